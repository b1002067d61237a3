"""A Harbor task's Compose file, where one plain container does the same job."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from runner.documents import read_yaml
from runner.errors import BadInput
from runner.task.checks import InnerPath
from runner.task.formats.foreign import Foreign, unsupported
from runner.task.model import AbsolutePath
from runner.units import Size

FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
# Harbor sets these itself. None leaves the matter to task.toml.
_HARBOR_VARIABLES: dict[str, str | None] = {
    **dict.fromkeys(("CPUS", "MEMORY", "MAIN_IMAGE_NAME", "PREBUILT_IMAGE_NAME")),
    "CONTEXT_DIR": ".",
    "TEST_DIR": "/tests",
    "ENV_AGENT_LOGS_PATH": "/logs/agent",
    "ENV_VERIFIER_LOGS_PATH": "/logs/verifier",
    "ENV_ARTIFACTS_PATH": "/logs/artifacts",
}
_NO_BEARING = {"container_name", "expose", "init", "labels", "pull_policy", "restart", "stdin_open", "tty"}
_IDLE = re.compile(r"""((/bin/)?(ba)?sh -c )?["']?(sleep infinity|tail -f /dev/null)["']?""")


def _as_mapping(value: object) -> object:
    """`NAME=value` lines become a mapping. A name with no value takes the host's."""
    if isinstance(value, list):
        value = {
            name: text if equals else None for name, equals, text in (str(v).partition("=") for v in value)
        }
    if isinstance(value, dict):
        return {name: f"${{{name}:-}}" if text is None else text for name, text in value.items()}
    return value


Variables = Annotated[dict[str, str], BeforeValidator(_as_mapping)]


class Build(Foreign):
    context: InnerPath = "."
    dockerfile: InnerPath = "Dockerfile"
    args: Variables = {}


class Ceilings(Foreign):
    cpus: float | None = Field(default=None, gt=0)
    memory: Size | None = None


class Resources(Foreign):
    limits: Ceilings = Field(default_factory=Ceilings)


class Deploy(Foreign):
    resources: Resources = Field(default_factory=Resources)


class Service(Foreign):
    image: str | None = None
    build: Annotated[Build, BeforeValidator(lambda it: {"context": it} if isinstance(it, str) else it)] = (
        Field(default_factory=Build)
    )
    platform: str = "linux"
    command: str | list[str] = "sleep infinity"
    environment: Variables = {}
    working_dir: AbsolutePath | None = None
    user: str | None = None
    network_mode: str | None = None
    volumes: list[str | dict[str, Any]] = []
    cpus: float | None = Field(default=None, gt=0)
    mem_limit: Size | None = None
    deploy: Deploy = Field(default_factory=Deploy)


class _File(Foreign):
    services: dict[str, Service]


def find(folder: Path) -> Path | None:
    found = [folder / name for name in FILES if (folder / name).is_file()]
    if len(found) > 1:
        raise BadInput(f"{folder}: holds both {found[0].name} and {found[1].name}. Keep one of them.")
    return found[0] if found else None


def main_service(folder: Path) -> Service:
    if not (path := find(folder)):
        return Service()
    document = read_yaml(path)
    document.data = _filled(document.data)
    services = document.parse(_File).services
    for name in services:
        if name != "main":
            raise unsupported(document.place("services", name), f"sidecars (the service '{name}')")
    main = services.get("main") or Service()
    resources = main.deploy.resources
    others = [
        key
        for part in (main, main.build, main.deploy, resources, resources.limits)
        for key in part.model_extra or {}
    ]
    refused = {
        key: f"the Compose key '{key}'" for key in others if key not in _NO_BEARING and key[:2] != "x-"
    }
    if not main.platform.startswith("linux"):
        refused["platform"] = f"the platform {main.platform}"
    if not _IDLE.fullmatch(main.command if isinstance(main.command, str) else " ".join(main.command)):
        refused["command"] = "a command that does more than idle"
    if main.network_mode not in (None, "none", "bridge"):
        refused["network_mode"] = f"network_mode: {main.network_mode}"
    if not all(re.search(r"\$\{HOST_(\w+_LOGS|ARTIFACTS)_PATH\}", str(mount)) for mount in main.volumes):
        refused["volumes"] = "volumes other than Harbor's log folders"
    if any("$" in value for value in main.build.args.values()):
        refused["build"] = "build arguments taken from the host"
    if refused:
        raise unsupported(
            document.place("services", "main", next(iter(refused))), " or ".join(refused.values())
        )
    return main


def _filled(value: Any) -> Any:
    if isinstance(value, dict):
        left_to_toml = [f"${{{name}}}" for name, text in _HARBOR_VARIABLES.items() if text is None]
        return {key: _filled(item) for key, item in value.items() if item not in left_to_toml}
    if isinstance(value, list):
        return [_filled(item) for item in value]
    if not isinstance(value, str):
        return value

    def fill(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return (_HARBOR_VARIABLES.get(name) or f"${{{name}}}") if name else found[0]

    return re.sub(r"\$\$|\$\{(\w+)\}|\$([A-Za-z_]\w*)", fill, value)
