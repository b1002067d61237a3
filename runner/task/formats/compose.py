"""Reads a Harbor task's Compose file, and refuses one that needs more than a single plain container."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from runner.documents import read_yaml
from runner.errors import BadInput
from runner.task.checks import InnerPath
from runner.task.formats.foreign import LenientModel, unsupported
from runner.task.model import AbsolutePath
from runner.units import Size

FILE_NAMES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
# Harbor fills these variables from task.toml, so a setting that is just one of them is left to that file.
_VARIABLES_FROM_TASK_TOML = ("${CPUS}", "${MEMORY}", "${MAIN_IMAGE_NAME}", "${PREBUILT_IMAGE_NAME}")
# Harbor always gives these variables the same values.
_HARBOR_VARIABLES = {
    "CONTEXT_DIR": ".",
    "TEST_DIR": "/tests",
    "ENV_AGENT_LOGS_PATH": "/logs/agent",
    "ENV_VERIFIER_LOGS_PATH": "/logs/verifier",
    "ENV_ARTIFACTS_PATH": "/logs/artifacts",
}
# These keys of a service make no difference to a trial.
_HARMLESS_KEYS = {"container_name", "expose", "init", "labels", "pull_policy", "restart", "stdin_open", "tty"}
_IDLE_COMMAND = re.compile(r"""((/bin/)?(ba)?sh -c )?["']?(sleep infinity|tail -f /dev/null)["']?""")
_LOG_VOLUME = re.compile(r"\$\{HOST_(\w+_LOGS|ARTIFACTS)_PATH\}")
# This matches an escaped dollar sign, ${NAME} or $NAME.
_VARIABLE = re.compile(r"\$\$|\$\{(\w+)\}|\$([A-Za-z_]\w*)")


def _as_mapping(value: object) -> object:
    """Turns a list of `NAME=value` lines into a mapping. A name with no value takes the host's value."""
    if isinstance(value, list):
        value = dict(_split_assignment(str(line)) for line in value)
    if not isinstance(value, dict):
        return value
    return {name: "${" + name + ":-}" if text is None else text for name, text in value.items()}


def _split_assignment(line: str) -> tuple[str, str | None]:
    name, equals_sign, text = line.partition("=")
    return name, text if equals_sign else None


ComposeVariables = Annotated[dict[str, str], BeforeValidator(_as_mapping)]


class ComposeBuild(LenientModel):
    """Holds a service's `build` key."""

    context: InnerPath = "."
    dockerfile: InnerPath = "Dockerfile"
    args: ComposeVariables = {}


class ComposeLimits(LenientModel):
    """Holds a service's `deploy.resources.limits` key."""

    cpus: float | None = Field(default=None, gt=0)
    memory: Size | None = None


class ComposeResources(LenientModel):
    """Holds a service's `deploy.resources` key."""

    limits: ComposeLimits = Field(default_factory=ComposeLimits)


class ComposeDeploy(LenientModel):
    """Holds a service's `deploy` key."""

    resources: ComposeResources = Field(default_factory=ComposeResources)


def _expand_short_build(value: object) -> object:
    """Reads `build: FOLDER` as `build: {context: FOLDER}`."""
    return {"context": value} if isinstance(value, str) else value


class ComposeService(LenientModel):
    """Holds the keys of a Compose service that Airlock understands."""

    image: str | None = None
    build: Annotated[ComposeBuild, BeforeValidator(_expand_short_build)] = Field(default_factory=ComposeBuild)
    platform: str = "linux"
    command: str | list[str] = "sleep infinity"
    environment: ComposeVariables = {}
    working_dir: AbsolutePath | None = None
    user: str | None = None
    network_mode: str | None = None
    volumes: list[str | dict[str, Any]] = []
    cpus: float | None = Field(default=None, gt=0)
    mem_limit: Size | None = None
    deploy: ComposeDeploy = Field(default_factory=ComposeDeploy)


class ComposeFile(LenientModel):
    """Holds the content of a Compose file."""

    services: dict[str, ComposeService]


def find(folder: Path) -> Path | None:
    """Returns the Compose file in a folder, if there is one."""
    found = [folder / name for name in FILE_NAMES if (folder / name).is_file()]
    if len(found) > 1:
        raise BadInput(f"{folder}: holds both {found[0].name} and {found[1].name}. Keep one of them.")
    return found[0] if found else None


def main_service(folder: Path) -> ComposeService:
    """Returns the `main` service of the folder's Compose file, or the defaults if there is none."""
    path = find(folder)
    if not path:
        return ComposeService()
    document = read_yaml(path)
    document.data = _fill_harbor_variables(document.data)
    services = document.parse(ComposeFile).services
    for name in services:
        if name != "main":
            raise unsupported(document.place("services", name), f"sidecars (the service '{name}')")
    main = services.get("main") or ComposeService()
    if features := _unsupported_features(main):
        first_key = next(iter(features))
        raise unsupported(document.place("services", "main", first_key), " or ".join(features.values()))
    return main


def _unsupported_features(service: ComposeService) -> dict[str, str]:
    """Describes what a service needs beyond one plain container, by the key that asks for it."""
    features = {}
    resources = service.deploy.resources
    for part in (service, service.build, service.deploy, resources, resources.limits):
        for key in part.model_extra or {}:
            if key not in _HARMLESS_KEYS and not key.startswith("x-"):
                features[key] = f"the Compose key '{key}'"
    if not service.platform.startswith("linux"):
        features["platform"] = f"the platform {service.platform}"
    command = service.command if isinstance(service.command, str) else " ".join(service.command)
    if not _IDLE_COMMAND.fullmatch(command):
        features["command"] = "a command that does more than idle"
    if service.network_mode not in (None, "none", "bridge"):
        features["network_mode"] = f"network_mode: {service.network_mode}"
    if not all(_LOG_VOLUME.search(str(volume)) for volume in service.volumes):
        features["volumes"] = "volumes other than Harbor's log folders"
    if any("$" in value for value in service.build.args.values()):
        features["build"] = "build arguments taken from the host"
    return features


def _fill_harbor_variables(value: Any) -> Any:
    """Substitutes Harbor's own variables throughout the data. Others stay, and are written as ${NAME}."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item not in _VARIABLES_FROM_TASK_TOML}
        return {key: _fill_harbor_variables(item) for key, item in kept.items()}
    if isinstance(value, list):
        return [_fill_harbor_variables(item) for item in value]
    if isinstance(value, str):
        return _VARIABLE.sub(_fill_variable, value)
    return value


def _fill_variable(found: re.Match[str]) -> str:
    if found[0] == "$$":
        return found[0]
    name = found[1] or found[2]
    return _HARBOR_VARIABLES.get(name, "${" + name + "}")
