"""Defines what Airlock needs from a container engine.

A back end subclasses `Backend` and `Sandbox`, and must pass the tests in tests/contract. A method raises a
`Fault` of the category `engine` when the engine fails, and `Interrupted` once the back end has been closed.
"""

import tarfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol, Self

from runner.errors import Fault, Interrupted
from runner.results import Resources, Stop
from runner.sandbox.archive import Member, Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.model import (
    BuiltImage,
    CleanOptions,
    Demand,
    Diagnosis,
    ExecResult,
    ImageSource,
    NetworkMode,
    PathChange,
    Pipe,
    Removed,
    SandboxSpec,
    Sink,
    Volume,
)
from runner.task.model import Task
from runner.task.tree import Tree


class FileSource(Protocol):
    """Reads the files of a sandbox or an image from outside, so that none of its programs has a say."""

    @abstractmethod
    def download(self, path: str) -> Iterator[Member]:
        """Yields the file or folder at `path` as tar members, or nothing if there is no such path.

        The members' names start with the last component of `path`. Links are not followed.
        """

    def read(self, path: str, limit: int) -> bytes | None:
        """Returns the first `limit` bytes of a regular file, and None for anything else, a link included."""
        for _, content in self.download(path):
            return content.read(limit) if content else None
        return None

    def stat(self, path: str) -> tarfile.TarInfo | None:
        for member, _ in self.download(path):
            return member
        return None


class Stdio(Protocol):
    """Connects to the standard streams of a sandbox's entrypoint. Both methods block."""

    def frames(self) -> Iterable[tuple[int, bytes]]:
        """Yields STDOUT or STDERR with the next bytes, until the program ends."""

    def write(self, data: bytes) -> None: ...


class Sandbox(FileSource, Protocol):
    """Represents a started container. It idles between commands, and its files stay readable afterwards."""

    # Every command gets these variables. They start as those of the SandboxSpec, and may be changed.
    env: dict[str, str]

    @abstractmethod
    def exec(
        self,
        command: str,
        deadline: Deadline,
        *,
        stdin: str | Pipe = "/dev/null",
        user: str | None = None,
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        sink: Sink | None = None,
        quick_exit: bool = False,
    ) -> ExecResult:
        """Runs a command with `sh -c`. If the deadline passes first, the whole sandbox is halted.

        `stdin` is a path in the sandbox, or a Pipe that its writer must close. `env` adds to the sandbox's
        own variables. With `quick_exit`, the call returns as soon as the command does, even if a child still
        holds its output. The command could then forge its exit code, so a check never uses that.
        """

    @abstractmethod
    def upload(self, upload: Upload, folder: str = "/") -> None:
        """Copies files into an existing folder. Raises UploadRefused if the files themselves are at fault."""

    @property
    @abstractmethod
    def is_running(self) -> bool: ...

    @property
    @abstractmethod
    def halted(self) -> Stop | None:
        """This is the reason that was given to `kill`, such as the limit that was passed, if any."""

    @abstractmethod
    def kill(self, reason: Stop | None = None) -> None:
        """Ends all processes, and returns once they are gone. Any thread may call it.

        The first `reason` that is given becomes `halted`.
        """

    @abstractmethod
    def restart(self) -> None:
        """Starts a sandbox that has stopped, with its files as they were and `halted` cleared."""

    @abstractmethod
    def set_paused(self, paused: bool) -> None:
        """Freezes or resumes all processes."""

    @abstractmethod
    def set_online(self, online: bool) -> None:
        """Connects or disconnects the network of this sandbox, and so of all that share it.

        Its services are connected or disconnected with it, and stay within its reach either way.
        A network of the mode `none` cannot be connected.
        """

    @abstractmethod
    def set_disk_limit(self, limit: int | None) -> None:
        """Halts the sandbox for `disk` once its processes have written more. None removes the limit."""

    @abstractmethod
    def bytes_written(self, limit: int) -> int:
        """Returns how much its processes have written, exactly enough to compare it with `limit`."""

    @abstractmethod
    def changed_paths(self) -> dict[str, PathChange]:
        """Returns the paths that differ from the image's, relative to the root."""

    def written_paths(self) -> set[str]:
        """Returns each absolute path at which a snapshot would differ from the image, and perhaps others.

        Unlike `changed_paths`, it includes a file that was edited and then given its old size and time.
        """
        return {f"/{path}" for path in self.changed_paths()}

    @property
    def has_processes(self) -> bool:
        """This is false if the sandbox has stopped, or if it is known to run only its idle command."""
        return self.is_running

    @abstractmethod
    def snapshot(self) -> str:
        """Saves the files of a stopped or paused sandbox as an image, and returns that image's name."""

    @property
    def services(self) -> Mapping[str, "Sandbox"]:
        """These are the services that the sandbox reaches. Their commands run as the service's own user."""
        return {}

    @property
    def local_hosts(self) -> Sequence[str]:
        """These names lead to the sandbox or its services, so they must not go through a proxy."""
        return ()

    @property
    def disturbance(self) -> Fault | None:
        """This is set once a stall, or a shortage on the engine, may have harmed a command."""
        return None

    def resources(self) -> Resources:
        """Returns the memory and CPU time that were used so far, where the back end can measure them."""
        return Resources()

    def demand(self) -> Demand | None:
        """Returns None if the sandbox cannot be measured, or has stopped."""
        return None

    @property
    def seconds_given_back(self) -> float:
        """This is the time that its commands got back under `SandboxSpec.may_wait`."""
        return 0

    def stop_yielding(self) -> None:
        """Gives a sandbox that was started with `may_wait` its full share of the CPUs."""
        return

    def ran_out_of_memory(self) -> bool:
        return False

    @property
    def stdio(self) -> Stdio:
        """This needs `SandboxSpec.has_stdio`. The gateway's relay speaks through it."""
        raise Fault("engine", "this sandbox back end cannot connect an agent to the gateway")

    def interact(self, command: Sequence[str] = ()) -> int:
        """Connects the user's terminal to a command, by default a shell, and returns its exit code."""
        raise Fault("engine", "this sandbox back end cannot open a shell")


class Backend(Protocol):
    """Builds images and starts sandboxes on one engine. Many threads use it at once."""

    # This is set by `close`. A thread that waits on it wakes when the run ends.
    closing: threading.Event

    @abstractmethod
    def __init__(self, notify: Callable[[str], None], build_network: str | None) -> None:
        """Connects to the engine. `notify` shows the user a notice, such as that a build has begun."""

    @abstractmethod
    def notify(self, text: str) -> None:
        """Shows the user a notice, without waiting for a blocked terminal."""

    @property
    @abstractmethod
    def cpus(self) -> int: ...

    @property
    @abstractmethod
    def memory_bytes(self) -> int: ...

    def available_memory(self) -> int | None:
        """Returns the bytes that are free now, or None if the back end measures no sandbox's `demand`."""
        return None

    @abstractmethod
    def build(self, task: Task) -> BuiltImage:
        """Returns the image that holds the task's workspace, and builds it first if need be."""

    def missing_images(self, task: Task) -> Sequence[str]:
        """Names the images that `build` would have to make or pull, as in "the image of NAME"."""
        return ()

    def is_installed(self, script: str, path: str) -> bool:
        """Tells whether `install` would find its volume ready."""
        return True

    def build_service(self, source: ImageSource) -> str:
        """Returns the id of a service's image, and pulls or builds it first if need be."""
        raise Fault("engine", "this sandbox back end cannot run services")

    @abstractmethod
    def base_image(self) -> str:
        """Returns the name of Airlock's own image, which has Python, and builds it first if need be."""

    @abstractmethod
    def has_image(self, name: str) -> bool: ...

    @abstractmethod
    def open_image(self, name: str) -> AbstractContextManager[FileSource]:
        """Gives access to the files of an image or a snapshot, without running anything."""

    @abstractmethod
    def remove_image(self, name: str) -> None: ...

    @abstractmethod
    def start(
        self, specs: Mapping[str, SandboxSpec], network: NetworkMode | Sandbox = "none"
    ) -> AbstractContextManager[Mapping[str, Sandbox]]:
        """Starts a set of sandboxes in order, and starts to remove them all when the block ends.

        They share one network, and so reach each other on localhost. If `network` is a running sandbox, they
        join the network of that one.

        At most one of the specs has `services`. Those are ready when the block begins, and `start_group` of
        runner.sandbox.services says what that means. Each has a network of its own, which reaches the
        outside only while the set's does.
        """

    @abstractmethod
    def install(self, name: str, script: str, path: str) -> Volume:
        """Returns a volume that `script` fills once, as root in the base image, with `path` in $PREFIX."""

    def run_build_step(self, script: str, files: Tree, volumes: Sequence[Volume] = ()) -> ExecResult:
        """Runs a script as an install would run, in a folder that holds `files`. Only its output is kept."""
        raise Fault("engine", "this sandbox back end cannot download a project's dependencies")

    @abstractmethod
    def create_volume(self, files: Tree, path: str, image: str, *, is_cached: bool) -> Volume:
        """Returns a volume that holds `files`. The back end may use `image`, which exists, to fill it.

        A cached volume is reused by later runs. Any other goes with `remove_volume` or `close`.
        """

    @abstractmethod
    def remove_volume(self, volume: Volume) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Sets `closing`, and removes every sandbox that is left. It may be called twice."""

    def prepare(self) -> None:
        """Runs before a run's first trial. Raises a Fault if the engine cannot enforce the limits."""
        return

    def is_reachable(self) -> bool:
        """Tells whether the engine answers. A run asks this to wait for an engine that it has lost."""
        return True

    def describe(self) -> Mapping[str, str | int | None]:
        """Returns facts about the engine, for a trial's environment.json."""
        return {}

    def diagnose(self) -> Sequence[Diagnosis]:
        """Returns the lines of `airlock doctor` that concern the engine."""
        return ()

    def clean(self, options: CleanOptions) -> Sequence[Removed]:
        """Removes what earlier runs left on the engine."""
        return ()

    def check_open(self) -> None:
        if self.closing.is_set():
            raise Interrupted

    @contextmanager
    def start_one(self, spec: SandboxSpec, network: NetworkMode | Sandbox = "none") -> Iterator[Sandbox]:
        with self.start({"main": spec}, network) as sandboxes:
            yield sandboxes["main"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
