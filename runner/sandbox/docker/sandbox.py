"""Implements `Sandbox` on one Docker container."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from docker.errors import APIError

from runner.errors import Fault
from runner.results import Resources, Stop
from runner.sandbox.archive import Member, Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker import layer, layer_folder, space, terminal
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.process import Shell
from runner.sandbox.docker.snapshots import paths_in_volumes, take_snapshot
from runner.sandbox.model import Demand, ExecResult, PathChange, Pipe, SandboxSpec, Sink, UploadRefused
from runner.sandbox.protocols import Sandbox, Stdio

if TYPE_CHECKING:
    from runner.sandbox.docker.services import RunningServices

# The engine numbers the kinds of change in this order.
_PATH_CHANGES: tuple[PathChange, ...] = ("edited", "added", "deleted")


@dataclass
class SharedNetwork:
    """Represents the network of a set of sandboxes. The first container owns it, and the others join."""

    owner: Container
    is_online: bool
    services: "RunningServices | None" = None

    def set_online(self, online: bool) -> None:
        if online != self.is_online:
            self.owner.set_online(online)
            if self.services:
                self.services.set_online(online)
            self.is_online = online


class DockerSandbox(Sandbox):
    """Wraps a container as a Sandbox. It is made before the container starts, so as to miss no output."""

    def __init__(self, container: Container, spec: SandboxSpec, network: SharedNetwork) -> None:
        self.env = dict(spec.env)
        self.network = network
        self._container = container
        self._spec = spec
        self._disk_limit = ExitStack()
        # These are the paths in the latest snapshot, for as long as nothing can have changed since.
        self._saved_paths: set[str] | None = None
        self._stdio = container.attach() if spec.has_stdio else None

    def close(self) -> None:
        self._disk_limit.close()
        if self._stdio:
            self._stdio.close()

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
        shell = Shell(self._container, user or self._spec.user, workdir or self._spec.workdir, self.env)
        return shell.run(command, deadline, stdin=stdin, env=env, sink=sink, quick_exit=quick_exit)

    def upload(self, upload: Upload, folder: str = "/") -> None:
        self._saved_paths = None
        try:
            self._container.upload(upload, folder)
        except Fault as fault:
            is_refusal = isinstance(fault.__cause__, APIError) and "no space" not in str(fault)
            if is_refusal and self.is_running:
                raise UploadRefused(str(fault)) from fault
            raise

    def download(self, path: str) -> Iterator[Member]:
        return self._container.download(path)

    @property
    def is_running(self) -> bool:
        return bool(self._container.state["Running"])

    @property
    def halted(self) -> Stop | None:
        return self._container.halted

    def kill(self, reason: Stop | None = None) -> None:
        if reason:
            self._container.halt(reason)
        else:
            self._container.kill()

    def restart(self) -> None:
        self._saved_paths = None
        self._container.start()

    def set_paused(self, paused: bool) -> None:
        self._saved_paths = None
        self._container.set_paused(paused)

    def set_online(self, online: bool) -> None:
        self.network.set_online(online)

    def set_disk_limit(self, limit: int | None) -> None:
        self._disk_limit.close()
        if limit is not None:
            self._disk_limit.enter_context(space.disk_limit(self._container, self._spec.image, limit))

    def bytes_written(self, limit: int) -> int:
        return space.bytes_written(self._container, self._spec.image, limit)

    def changed_paths(self) -> dict[str, PathChange]:
        with self._container.engine.calling("list a container's changes", timeout="long") as api:
            changes = api.diff(self._container.name) or ()
        return {change["Path"].lstrip("/"): _PATH_CHANGES[change["Kind"]] for change in changes}

    def written_paths(self) -> set[str]:
        # The engine's own list goes by sizes and times, and so does a commit on a driver with no such folder.
        container = self._container
        in_layer = self._saved_paths or layer_folder.paths_in_layer(container) or super().written_paths()
        return in_layer | paths_in_volumes(container)

    @property
    def has_processes(self) -> bool:
        return layer.has_processes(self._container)

    @property
    def container_name(self) -> str:
        return self._container.name

    def snapshot(self) -> str:
        name, self._saved_paths = take_snapshot(self._container)
        return name

    @property
    def disturbance(self) -> Fault | None:
        services = self.network.services
        return self._container.disturbance or (services.disturbance() if services else None)

    @property
    def services(self) -> Mapping[str, Sandbox]:
        return self.network.services.sandboxes if self.network.services else {}

    @property
    def local_hosts(self) -> Sequence[str]:
        return self.network.services.group.host_names if self.network.services else ()

    def resources(self) -> Resources:
        return self._container.usage.resources

    def demand(self) -> Demand | None:
        return self._container.usage.demand()

    @property
    def seconds_given_back(self) -> float:
        cpu_wait = self._container.usage.cpu_wait
        return cpu_wait.seconds if cpu_wait else 0

    def stop_yielding(self) -> None:
        self._container.usage.stop_yielding()

    def ran_out_of_memory(self) -> bool:
        return self._container.ran_out_of_memory()

    @property
    def stdio(self) -> Stdio:
        assert self._stdio, "the sandbox was started without has_stdio"
        return self._stdio

    def interact(self, command: Sequence[str] = ()) -> int:
        shell = Shell(self._container, self._spec.user, self._spec.workdir, self.env)
        return terminal.interact(shell, command)
