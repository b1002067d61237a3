"""Defines the keys of a Compose file that Airlock understands, in their short and long spellings."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from runner.task.checks import InnerPath
from runner.task.formats.foreign import LenientModel
from runner.task.model import AbsolutePath
from runner.task.services import Dependencies
from runner.units import Duration, Size


def _as_mapping(value: object) -> object:
    """Turns a list of `NAME=value` lines into a mapping. A name with no value is left without one."""
    return dict(_split_assignment(str(line)) for line in value) if isinstance(value, list) else value


def _split_assignment(line: str) -> tuple[str, str | None]:
    name, equals_sign, text = line.partition("=")
    return name, text if equals_sign else None


def _as_addresses(value: object) -> object:
    """Turns a list of `HOST:ADDRESS` or `HOST=ADDRESS` lines into a mapping."""
    if not isinstance(value, list):
        return value
    pairs = (re.split("[=:]", f"{line}=", maxsplit=1) for line in value)
    return {host: address.strip("[]=") for host, address in pairs}


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _with_empty_settings(value: object) -> object:
    """Reads a list of names, or a mapping in which some have no value, as a mapping of names to settings."""
    if isinstance(value, list):
        return {str(name): {} for name in value}
    if isinstance(value, dict):
        return {name: settings or {} for name, settings in value.items()}
    return value or {}


def _bytes_by_default(value: object) -> object:
    return f"{value}B" if str(value).isdigit() else value


def _zero_as_none(value: object) -> object:
    return None if re.fullmatch(r"0+[a-z]*", str(value)) else value


def _short_for(key: str) -> BeforeValidator:
    """Reads text in the place of a mapping as the value of one key, as in `build: FOLDER`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


ComposeVariables = Annotated[dict[str, str | None], BeforeValidator(_as_mapping)]
ComposeSize = Annotated[Size, BeforeValidator(_bytes_by_default)]
ComposeDuration = Annotated[Duration | None, BeforeValidator(_zero_as_none)]


class ComposeBuild(LenientModel):
    """Holds a service's `build` key."""

    context: InnerPath = "."
    dockerfile: InnerPath = "Dockerfile"
    args: ComposeVariables = {}


class ComposeLimits(LenientModel):
    """Holds a service's `deploy.resources.limits` key."""

    cpus: float | None = Field(default=None, gt=0)
    memory: ComposeSize | None = None
    pids: int | None = None


class ComposeResources(LenientModel):
    """Holds a service's `deploy.resources` key."""

    limits: ComposeLimits = Field(default_factory=ComposeLimits)


class ComposeDeploy(LenientModel):
    """Holds a service's `deploy` key."""

    resources: ComposeResources = Field(default_factory=ComposeResources)


class ComposeHealthCheck(LenientModel):
    """Holds a service's `healthcheck` key."""

    test: str | list[str] | None = None
    interval: ComposeDuration = None
    timeout: ComposeDuration = None
    start_period: ComposeDuration = None
    # Engines before version 25 lack this, so Airlock keeps to `interval` on all.
    start_interval: ComposeDuration = None
    retries: int | None = None
    disable: bool = False


class ComposeVolume(LenientModel):
    """Holds an entry of a service's `volumes` in the long spelling."""

    type: str = "volume"
    source: str = ""
    target: str
    read_only: bool = False
    volume: dict[str, bool] = {}
    tmpfs: dict[str, str] = {}
    bind: dict[str, Any] = {}


class ComposeEnvFile(LenientModel):
    """Holds an entry of a service's `env_file`."""

    path: str
    required: bool = True


class ComposeAttachment(LenientModel):
    """Holds a service's settings for one of its `networks`."""

    aliases: list[str] = []


class ComposeService(LenientModel):
    """Holds one service of a Compose file."""

    image: str | None = None
    build: Annotated[ComposeBuild, _short_for("context")] = Field(default_factory=ComposeBuild)
    platform: str = "linux"
    profiles: list[str] = []
    entrypoint: str | list[str] | None = None
    command: str | list[str] | None = None
    environment: ComposeVariables = {}
    env_file: Annotated[list[Annotated[ComposeEnvFile, _short_for("path")]], BeforeValidator(_as_list)] = []
    working_dir: AbsolutePath | None = None
    user: str | None = None
    healthcheck: ComposeHealthCheck | None = None
    depends_on: Dependencies = {}
    restart: str = "no"
    privileged: bool = False

    volumes: list[str | ComposeVolume] = []
    tmpfs: Annotated[list[str], BeforeValidator(_as_list)] = []

    network_mode: str | None = None
    networks: Annotated[dict[str, ComposeAttachment], BeforeValidator(_with_empty_settings)] = {}
    container_name: str | None = None
    hostname: str | None = None
    links: list[str] = []
    extra_hosts: Annotated[dict[str, str], BeforeValidator(_as_addresses)] = {}

    cpus: float | None = Field(default=None, gt=0)
    mem_limit: ComposeSize | None = None
    pids_limit: int | None = None
    shm_size: ComposeSize | None = None
    deploy: ComposeDeploy = Field(default_factory=ComposeDeploy)

    @property
    def named_platform(self) -> str | None:
        """Compose also takes `linux` alone, which names no CPU."""
        return self.platform if "/" in self.platform else None

    @property
    def is_built(self) -> bool:
        """Beside `build`, Compose's `image` only names the result."""
        return "build" in self.model_fields_set


class ComposeVolumeDefinition(LenientModel):
    """Holds an entry of the file's own `volumes`."""

    name: str = ""
    driver: str = "local"


class ComposeNetworkDefinition(LenientModel):
    """Holds an entry of the file's own `networks`."""

    name: str = ""
    driver: str = "bridge"
    internal: bool = False


class ComposeFile(LenientModel):
    """Holds the content of a Compose file."""

    version: str = ""
    name: str = ""
    services: Annotated[dict[str, ComposeService], BeforeValidator(_with_empty_settings)] = {}
    volumes: Annotated[dict[str, ComposeVolumeDefinition], BeforeValidator(_with_empty_settings)] = {}
    networks: Annotated[dict[str, ComposeNetworkDefinition], BeforeValidator(_with_empty_settings)] = {}
