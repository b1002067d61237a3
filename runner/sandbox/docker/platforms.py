"""Names the CPUs that engines and images are for, in Docker's spelling, such as linux/amd64."""

from collections.abc import Mapping
from typing import Any

from runner.sandbox.docker.engine import Engine

# The engine reports its CPU as `uname` does.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "i686": "386", "armv7l": "arm"}
EMULATION_ADVICE = (
    "To run it, install an emulator on the engine's machine (on Debian or Ubuntu, qemu-user-static)."
)


def native(engine: Engine) -> str:
    machine = engine.info["Architecture"]
    return f"linux/{_ARCHITECTURES.get(machine, machine)}"


def foreign(engine: Engine, platform: str | None) -> str | None:
    """Returns the platform, or None if it is the engine's own and so need not be asked for."""
    if platform is None:
        return None
    system, architecture, *variant = platform.split("/")
    name = f"{system}/{_ARCHITECTURES.get(architecture, architecture)}"
    return None if name == native(engine) else "/".join([name, *variant])


def of_image(description: Mapping[str, Any]) -> str:
    return f"{description['Os']}/{description['Architecture']}"


def build_arguments(engine: Engine, platform: str | None) -> dict[str, str]:
    """Returns the arguments, such as TARGETARCH, that BuildKit defines and the classic builder lacks."""
    arguments: dict[str, str] = {}
    for prefix, name in (("BUILD", native(engine)), ("TARGET", platform or native(engine))):
        system, architecture, variant, *_ = [*name.split("/"), ""]
        values = {"PLATFORM": name, "OS": system, "ARCH": architecture, "VARIANT": variant}
        arguments |= {prefix + key: value for key, value in values.items()}
    return arguments
