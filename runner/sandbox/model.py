"""Defines the values that pass between a sandbox back end and the rest of Airlock."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Literal, NamedTuple

from pydantic import Field

from runner.errors import Fault
from runner.masking import Masker
from runner.results import Record
from runner.sandbox.archive import Owner, Upload
from runner.task.limits import Limits, Network
from runner.task.services import MAIN, Service
from runner.task.tree import Tree

STDOUT = 1
STDERR = 2
# An ExecResult keeps this much of the end of stdout, and as much of stderr.
KEPT_BYTES = 1 << 20

# Receives a command's output as it arrives: STDOUT or STDERR, and the bytes.
Sink = Callable[[int, bytes], None]
# `offline` reaches nothing, as `none` does, but `Sandbox.set_online` can connect it later.
NetworkMode = Literal["none", "offline", "open"]
PathChange = Literal["edited", "added", "deleted"]
# Receives the name of a service and the end of its output, just before the service is removed.
ServiceLogSink = Callable[[str, bytes], None]


def scope() -> str:
    """Returns the name that keeps apart the images, volumes and `clean` of teams that share an engine."""
    return os.environ.get("AIRLOCK_SCOPE") or "default"


def network_mode(network: Network, later: Network | None = None) -> NetworkMode:
    """Returns the mode for a sandbox that must have `network` now, and perhaps another network `later`."""
    if network == "open":
        return "open"
    return "offline" if later == "open" else "none"


class Pipe:
    """Carries bytes from the host to the stdin of a running command. A write never blocks."""

    def __init__(self) -> None:
        self._chunks: SimpleQueue[bytes | None] = SimpleQueue()

    @property
    def backlog(self) -> int:
        """This is the number of writes that have not been passed on yet."""
        return self._chunks.qsize()

    def write(self, data: bytes) -> None:
        self._chunks.put(data)

    def close(self) -> None:
        self._chunks.put(None)

    def __iter__(self) -> Iterator[bytes]:
        """Yields each write as it comes, until `close`. The back end calls this."""
        return iter(self._chunks.get, None)


class Layout(Record):
    """Says in which folder, and as which user, work is done in a task's image."""

    workdir: str
    user: str
    uid: int
    gid: int
    home: str
    # This is the image's PATH variable.
    path: str
    entrypoint: list[str] = []
    # These are the names of the variables that the image sets.
    variables: list[str] = []

    @property
    def owner(self) -> Owner:
        return self.uid, self.gid


class BuiltImage(NamedTuple):
    """Identifies the image that a back end built for a task."""

    id: str
    layout: Layout


@dataclass(frozen=True)
class Volume:
    """Identifies a folder that a back end keeps, and that sandboxes mount read-only at `path`."""

    name: str
    path: str


@dataclass(frozen=True)
class ImageSource:
    """Says where an image comes from: a build context, or else a name, or else Airlock's base image."""

    # Notices and errors call the image by this.
    title: str
    image: str | None
    context: Tree
    build_timeout: float
    # This is like linux/amd64. With None, the image is for the engine's own CPU.
    platform: str | None = None


@dataclass(frozen=True)
class ServiceGroup:
    """Describes the services that run beside a sandbox, and the volumes that it shares with them."""

    # Each `image` is one that the back end has, and the host's variables are filled in. The entry `main`,
    # if there is one, describes the sandbox itself.
    services: Mapping[str, Service]
    # These are the files that the services' `volumes` copy.
    files: Tree = field(default_factory=dict)
    # All services must be ready within this many seconds.
    start_timeout: float = 600
    # This hides secrets where an error quotes a service's output.
    mask: Masker = field(default_factory=Masker)
    log: ServiceLogSink | None = None

    @property
    def main(self) -> Service:
        return self.services.get(MAIN) or Service()

    @property
    def others(self) -> dict[str, Service]:
        return {name: service for name, service in self.services.items() if name != MAIN}

    @property
    def host_names(self) -> list[str]:
        """These are all names by which the containers reach each other."""
        names = [MAIN, *self.main.aliases] if self.others else []
        for name, service in self.others.items():
            names += names_of(name, service)
        return names


def names_of(name: str, service: Service) -> list[str]:
    """Returns the names by which other containers reach a service."""
    return list(dict.fromkeys([name, service.hostname or name, *service.aliases]))


@dataclass(frozen=True)
class ServiceState:
    """Says what a service that has been started is doing."""

    # This is None while the service runs, or is about to be restarted.
    exit_code: int | None = None
    # This is None if the service has no health check.
    health: Literal["starting", "healthy", "unhealthy"] | None = None
    # This is what the last health check printed.
    health_output: str = ""
    restarts: int = 0
    ran_out_of_memory: bool = False


@dataclass(frozen=True)
class SandboxSpec:
    """Describes one sandbox for `Backend.start`."""

    image: str
    # The sandbox ends by itself after this many seconds, so that it does not outlive a dead Airlock.
    lifetime: float
    # If this is set, the sandbox starts from this snapshot of another sandbox of `image`.
    snapshot: str | None = None
    # Only Airlock's own helper programs run without limits.
    limits: Limits | None = None
    # If this is set, the sandbox yields busy CPUs to others, and its commands get the time that they lose
    # back, up to this many seconds. Its lifetime is that much longer.
    may_wait: float = 0
    # These three are the defaults of `Sandbox.exec`.
    user: str = "0"
    workdir: str = "/"
    env: Mapping[str, str] = field(default_factory=dict)
    # Without capabilities, even root cannot change a file's owner or ignore its mode.
    has_capabilities: bool = False
    allows_sudo: bool = False
    # This program runs as `user` when the sandbox starts. Its last arguments are a command that idles.
    entrypoint: Sequence[str] = ()
    # With this set, `Sandbox.stdio` connects to the entrypoint.
    has_stdio: bool = False
    volumes: Sequence[Volume] = ()
    # These text files exist once the sandbox has started. The keys are absolute paths.
    files: Mapping[str, str] = field(default_factory=dict)
    # This is copied in before any of the sandbox's programs runs, so it can replace those programs.
    first_upload: Upload | None = None
    # A sandbox that joins the network of another can also see that one's processes. They cannot reach into
    # its own processes that run as root.
    sees_processes: bool = False
    # These start with the sandbox, and go with it. One that joins another's network starts none, and gets
    # the services and the shared volumes of that other.
    services: ServiceGroup | None = None


class Demand(NamedTuple):
    """Says what a running sandbox asks of the engine."""

    # This is the time for which it has used a CPU so far, or waited for one.
    cpu_seconds: float
    memory_bytes: int


@dataclass
class ExecResult:
    """Holds the exit code of a command and the end of its output."""

    # This is None if the sandbox ended while the command ran. `Sandbox.halted` then gives the reason.
    code: int | None = None
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    stdout_is_whole: bool = True
    # This counts all output, including what was not kept.
    output_bytes: int = 0

    @property
    def output(self) -> bytes:
        return bytes(self.stdout + self.stderr)

    def add_output(self, channel: int, data: bytes) -> None:
        kept = self.stdout if channel == STDOUT else self.stderr
        kept += data
        self.output_bytes += len(data)
        if len(self.stdout) > KEPT_BYTES:
            self.stdout_is_whole = False
        del kept[:-KEPT_BYTES]


class UploadRefused(Fault):
    """Signals that a working sandbox rejects the files themselves, such as for a name that is too long."""

    def __init__(self, message: str) -> None:
        # A caller that does not expect a refusal treats it like any other failed call to the engine.
        super().__init__("engine", message, transient=True)


class Diagnosis(Record):
    """Holds one line of `airlock doctor`."""

    name: str
    status: Literal["ok", "warning", "problem"] = "ok"
    detail: str
    # This says how to fix a warning or a problem.
    advice: str | None = Field(default=None, serialization_alias="mend")


@dataclass(frozen=True)
class CleanOptions:
    """Says what `airlock clean` removes, beside the containers of dead runs."""

    images: bool = True
    snapshots: bool = False
    # Anything younger than this many seconds stays.
    older_than: float = 0
    dry_run: bool = False


class Removed(NamedTuple):
    """Names a container, a network, an image or a volume that `airlock clean` removed."""

    kind: str
    name: str
