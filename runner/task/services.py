"""Defines a task's services: containers beside the agent's, such as a database, that it reaches by name."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyAddress, model_validator

from runner.documents import Strict, error_at
from runner.errors import suggest
from runner.task.checks import InnerPath
from runner.task.mounts import Mount, absolute_path, parse_tmpfs, parse_volume
from runner.units import Duration, Size

# Among the services, this name stands for the container of the agent or the checks.
MAIN = "main"
_KEYS_OF_MAIN = ("volumes", "tmpfs", "depends_on", "aliases", "networks", "extra_hosts")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)
_PLATFORM = re.compile(
    r"linux/(amd64|x86_64|386|i386|arm|arm64|aarch64|ppc64le|s390x|riscv64|loong64|mips64le)(/v[\d.]+)?"
)
# People who know Compose write these keys, which would open the host to a service.
_REFUSED_KEYS = {"privileged", "cap_add", "devices", "network_mode", "pid", "ipc", "security_opt"}
_FIXES_FOR_COMPOSE_KEYS = {
    "environment": "Write it as 'env'.",
    "working_dir": "Write it as 'workdir'.",
    "shm_size": "Write it like limits: {shm: 1G}.",
    "ports": "Drop it. The agent reaches every port of a service, and the host reaches none.",
}

Condition = Literal["service_started", "service_healthy", "service_completed_successfully"]


def _host_name(name: str) -> str:
    if not _NAME.fullmatch(name) or name == "localhost":
        raise ValueError(f"'{name}' cannot be a name here. Use letters, digits, - and _, as in db or web-1")
    return name


def _as_words(command: object) -> object:
    if not isinstance(command, str):
        return command
    try:
        return shlex.split(command)
    except ValueError:
        raise ValueError("has a quote that is never closed. Close it, or write a list of words") from None


def _as_conditions(value: object) -> object:
    """Reads a list of names, and `{condition: ...}` in the place of a condition, as Compose does."""
    if isinstance(value, list):
        return {str(name): "service_started" for name in value}
    if not isinstance(value, dict):
        return value
    return {
        name: wanted.get("condition", "service_started") if isinstance(wanted, dict) else wanted
        for name, wanted in value.items()
    }


def _checked_by(parse: Callable[[str], Mount]) -> AfterValidator:
    def check(entry: str) -> str:
        parse(entry)
        return entry

    return AfterValidator(check)


def _platform(name: str) -> str:
    if not _PLATFORM.fullmatch(name):
        raise ValueError(f"'{name}' is not a platform of Linux. Write it like linux/amd64 or linux/arm64")
    return name


Platform = Annotated[str, AfterValidator(_platform)]
HostName = Annotated[str, AfterValidator(_host_name)]
ContainerPath = Annotated[str, AfterValidator(absolute_path)]
Words = Annotated[list[str], BeforeValidator(_as_words, json_schema_input_type=str | list[str])]
Dependencies = Annotated[
    dict[str, Condition],
    BeforeValidator(_as_conditions, json_schema_input_type=list[str] | dict[str, Condition]),
]


class ServiceHealthCheck(Strict):
    """Describes a command that the service runs again and again, and that exits with 0 once it is ready."""

    # Text runs in `sh`, and a list needs no shell. With none, the image's own command runs.
    command: str | list[str] | None = None
    interval: Duration = 5.0
    timeout: Duration = 30.0
    start_period: Duration | None = None
    # With the default interval, a service gets the 90 seconds that Docker gives it.
    retries: int = Field(default=18, ge=1)
    # This turns off the image's own health check.
    disable: bool = False


class ServiceLimits(Strict):
    """Caps what one service may use, on top of the limits of the agent's container."""

    memory: Size = Field(default=1 << 30, ge=6 << 20)
    cpus: float = Field(default=1.0, ge=0.01)
    pids: int = Field(default=512, ge=8)
    disk: Size = 2 << 30
    shm: Size | None = None


class Service(Strict):
    """Describes one container that starts before the agent, and is removed with the agent's."""

    # With neither of these two, the service runs the task's own image.
    image: str | None = None
    # This folder of the task holds a Dockerfile.
    build: InnerPath | None = None
    platform: Platform | None = None
    # These two replace the image's own. Text is split into words, and no shell runs it.
    entrypoint: Words | None = None
    command: Words | None = None
    # These, the two above and the health check may hold ${VAR} or ${VAR:-fallback}, filled from the host.
    env: dict[str, str] = {}
    user: str | None = None
    workdir: ContainerPath | None = None
    healthcheck: ServiceHealthCheck | None = None
    depends_on: Dependencies = {}
    restart: Literal["no", "on-failure", "always"] = "no"
    limits: ServiceLimits = ServiceLimits()

    volumes: list[Annotated[str, _checked_by(parse_volume)]] = []
    tmpfs: list[Annotated[str, _checked_by(parse_tmpfs)]] = []

    hostname: HostName | None = None
    aliases: list[HostName] = []
    # Two containers reach each other if they have one of these names in common.
    networks: list[HostName] = Field(default=["default"], min_length=1)
    # This keeps the service from the outside network even where the task's `network` is open.
    offline: bool = False
    extra_hosts: dict[HostName, IPvAnyAddress] = {}
    # As in Compose, this only tells the reader which ports the service uses.
    expose: list[str] = []

    # These commands run in the service once the agent has stopped.
    collect: list[str] = []
    # These paths are then copied from the service to the task's `verifier`.
    artifacts: list[ContainerPath] = []

    @classmethod
    def fix_for_unknown_key(cls, key: str) -> str:
        if key in _REFUSED_KEYS:
            return "Airlock does not support it, since it would weaken the host. Drop it."
        return _FIXES_FOR_COMPOSE_KEYS.get(key) or super().fix_for_unknown_key(key)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.image and self.build:
            raise ValueError("has both image and build. Keep one of the two")
        paths = [mount.path for mount in self.mounts]
        for path in paths:
            if path == "/" or paths.count(path) > 1:
                raise ValueError(f"cannot mount {path}. Give each mount a path of its own, other than /")
        return self

    @property
    def mounts(self) -> list[Mount]:
        return [*map(parse_volume, self.volumes), *map(parse_tmpfs, self.tmpfs)]

    def with_texts(self, change: Callable[[str], str]) -> "Service":
        """Returns a copy in which `change` has replaced each text that may name a variable of the host."""

        def changed(value: str | list[str] | None) -> str | list[str] | None:
            if isinstance(value, list):
                return [change(word) for word in value]
            return value and change(value)

        check = self.healthcheck
        update = {
            "env": {name: change(value) for name, value in self.env.items()},
            "entrypoint": changed(self.entrypoint),
            "command": changed(self.command),
            "healthcheck": check and check.model_copy(update={"command": changed(check.command)}),
        }
        return self.model_copy(update=update)

    @property
    def texts(self) -> Iterator[str]:
        """These are the texts that may name a variable of the host."""
        yield from self.env.values()
        for value in (self.entrypoint, self.command, self.healthcheck and self.healthcheck.command):
            yield from [value] if isinstance(value, str) else value or ()


def start_order(services: Mapping[str, Service]) -> list[str]:
    """Returns the names of the services, each after those that it depends on."""
    graph = {name: list(service.depends_on) for name, service in services.items()}
    return list(TopologicalSorter(graph).static_order())


def _fit_together(services: dict[str, Service]) -> dict[str, Service]:
    for name, service in services.items():
        if problem := next(_problems(name, service, services), None):
            raise error_at(name, f"the service '{name}' {problem}")
    try:
        start_order(services)
    except CycleError as error:
        cycle = error.args[1]
        message = f"services depend on each other in a circle ({', '.join(cycle)}). Drop one depends_on."
        raise error_at(cycle[0], message) from None
    return services


def _problems(name: str, service: Service, services: Mapping[str, Service]) -> Iterator[str]:
    if name == MAIN:
        for key in service.model_dump(exclude_defaults=True, exclude=set(_KEYS_OF_MAIN)):
            yield f"is the agent's own container, and takes no '{key}'. Use only {', '.join(_KEYS_OF_MAIN)}."
    elif not (service.image or service.build or service.command or service.entrypoint):
        yield "has nothing to run. Give it an image, a build folder, or a command for the task's image."
    for other, condition in service.depends_on.items():
        if other != MAIN and other not in services:
            hint = suggest(other, {MAIN, *services} - {name})
            yield f"depends on '{other}', which is not a service. {hint}"
        elif other == MAIN and condition != "service_started":
            yield f"can only wait for '{MAIN}' to start. Write service_started."


Services = Annotated[dict[HostName, Service], AfterValidator(_fit_together)]
