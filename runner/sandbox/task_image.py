"""A task on an engine: its built image, what its workspace holds at the start, and containers of it."""

import json
import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from docker.types import Mount

from runner.errors import Fault
from runner.files import cache_dir, write_text
from runner.sandbox import sparse
from runner.sandbox.archive import Member
from runner.sandbox.clock import awake_time
from runner.sandbox.docker.container import HOSTNAME, Container
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.images import ensure_image, uses_harbor_paths
from runner.sandbox.docker.process import Deadline, Shell
from runner.sandbox.ignored import IgnoredPaths
from runner.sandbox.manifest import Node, Survey, member_of, sha256, survey
from runner.secrets import expand
from runner.task.model import Task
from runner.task.tree import Entry
from runner.text import tail

PROMPT_FILE = "/airlock/prompt.md"
_HOSTS = f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "GOMAXPROCS"),
    *("RAYON_NUM_THREADS", "CARGO_BUILD_JOBS", "PYTEST_XDIST_AUTO_NUM_WORKERS", "PYTHON_CPU_COUNT"),
)
# Covers starting, copying and committing, none of which is on a clock.
_SLACK_SECONDS = 45


def _has_digest(entry: Entry, digest: str) -> bool:
    with entry.open() as content:
        return sha256(content) == digest


class TaskImage:
    """Making one builds the image if the engine lacks it."""

    def __init__(self, engine: Engine, task: Task) -> None:
        self.engine, self.task = engine, task
        self.image, self.layout = ensure_image(engine, task)
        self._survey: Survey | None = None
        self._lock = threading.Lock()

    @contextmanager
    def start(
        self,
        seconds: float,
        *,
        image: str | None = None,
        network: str = "none",
        online: bool = True,
        mounts: Sequence[Mount] = (),
        volumes_from: Sequence[str] = (),
        texts: Mapping[str, str] | None = None,
    ) -> Iterator[Shell]:
        """A running container under the task's limits, for about `seconds` of work, as the task's user."""
        spec, layout = self.task.spec, self.layout
        options: dict[str, Any] = {"mounts": mounts, "volumes_from": volumes_from, "network": network}
        # Harbor runs a task with Docker's defaults, so its images may rely on sudo.
        allows_sudo = uses_harbor_paths(self.task)
        options |= {"privileges": layout.uid == 0 or allows_sudo, "allows_sudo": allows_sudo}
        options |= {"limits": spec.limits, "entrypoint": layout.entrypoint}
        if layout.entrypoint:
            options["user"] = layout.user
        lifetime = seconds + self._readiness_seconds() + _SLACK_SECONDS
        # The engine writes this file only for a container with networking.
        options["texts"] = {**(texts or {}), **({"/etc/hosts": _HOSTS} if network == "none" else {})}
        with Container(self.engine, image or self.image, lifetime=lifetime, **options) as container:
            if not online:
                container.set_online(False)
            container.start()
            cpus = self.engine.usable_cpus(spec.limits.cpus)
            threads = dict.fromkeys(_THREAD_VARIABLES, str(math.ceil(cpus)))
            defaults = threads | {"HOME": layout.home, "USER": layout.user, "LANG": "C.UTF-8"}
            env = {name: value for name, value in defaults.items() if name not in layout.variables}
            yield Shell(container, layout.user, layout.workdir, env | expand(spec.env))

    @contextmanager
    def start_for_work(
        self,
        *,
        network: str | None = None,
        mounts: Sequence[Mount] = (),
        volumes_from: Sequence[str] = (),
        extra_seconds: float = 0,
        image: str | None = None,
    ) -> Iterator[Shell]:
        """The container as an agent finds it. `network` replaces the task's own."""
        spec = self.task.spec
        is_live = spec.grading == "live"
        seconds = spec.limits.timeout + extra_seconds + (spec.limits.grader_timeout if is_live else 0)
        online = network is not None or spec.network == "open"
        wants_bridge = online or (is_live and spec.grader_network == "open")
        network = network or ("open" if wants_bridge else "none")
        with self.start(
            seconds,
            image=image,
            network=network,
            online=online or not wants_bridge,
            mounts=mounts,
            volumes_from=volumes_from,
            texts={PROMPT_FILE: spec.prompt},
        ) as shell:
            self._await_readiness(shell)
            yield shell

    @property
    def manifest(self) -> dict[str, Node]:
        """The workspace in the image, by relative path."""
        return self._surveyed().nodes

    @cached_property
    def ignored(self) -> IgnoredPaths:
        return IgnoredPaths(self._surveyed(), self.task.template)

    def workspace(self, container: Container) -> Iterator[Member]:
        """Its members, by relative path. A workdir of / is too much to copy, and counts as empty."""
        if self.layout.workdir == "/":
            return
        for member, content in container.members(self.layout.workdir):
            member.name = member.name.partition("/")[2]
            if member.islnk():
                member.linkname = member.linkname.partition("/")[2]
            if member.name:
                yield member, content

    def original(self, path: str, limit: int) -> bytes | None:
        """The start of a workspace file as the image has it."""
        for _, content in self.originals([path]):
            return content.read(limit) if content else None
        return None

    def originals(self, paths: Iterable[str]) -> Iterator[Member]:
        """Yields those of these workspace paths that the image has, as it has them, in any order."""
        # The paths that only the image can supply, by their content.
        wanted: dict[str, list[str]] = {}
        for path in paths:
            node, entry = self.manifest.get(path), self.task.template.get(path)
            if node is None:
                continue
            if node.kind != "file":
                yield member_of(path, node), None
            elif entry and entry.size == node.size and _has_digest(entry, node.content):
                with entry.open() as file:
                    yield member_of(path, node), file
            else:
                wanted.setdefault(node.content, []).append(path)
        if wanted:
            with Container(self.engine, self.image) as container:
                yield from self._read_from_image(container, wanted)

    def _read_from_image(self, container: Container, wanted: dict[str, list[str]]) -> Iterator[Member]:
        def one_by_one() -> Iterator[Member]:
            for path, *_ in list(wanted.values()):
                for member, content in container.members(f"{self.layout.workdir}/{path}"):
                    member.name = path
                    yield member, content

        # A call for each file is quicker than one copy of the whole workspace, up to a point.
        is_few = len(wanted) < 10 + len(self.manifest) // 100
        for member, content in one_by_one() if is_few else self.workspace(container):
            if content and (paths := wanted.pop(self.manifest[member.name].content, None)):
                with sparse.spooled(sparse.blocks(content), member.size) as shared:
                    for path in paths:
                        shared.seek(0)
                        yield member_of(path, self.manifest[path]), shared

    def _surveyed(self) -> Survey:
        with self._lock:
            if self._survey is None:
                file = cache_dir("surveys") / f"{self.image.rpartition(':')[2]}.json"
                try:
                    nodes, ignore_files = json.loads(file.read_text())
                    self._survey = Survey({path: Node(*node) for path, node in nodes.items()}, ignore_files)
                except (OSError, ValueError):
                    with Container(self.engine, self.image) as container:
                        self._survey = survey(self.workspace(container))
                    write_text(file, json.dumps(self._survey))
            return self._survey

    def _readiness_seconds(self) -> float:
        check = self.task.spec.healthcheck
        return (
            (check.start_period or 0) + (check.retries + 1) * (check.interval + check.timeout) if check else 0
        )

    def _await_readiness(self, shell: Shell) -> None:
        check = self.task.spec.healthcheck
        if check is None:
            return
        grace_ends, failures = awake_time() + (check.start_period or 0), 0
        while (done := shell.run(check.command, Deadline(check.timeout))).code != 0:
            failures += awake_time() >= grace_ends
            if failures >= check.retries or done.code is None:
                message = (
                    f"the container never became ready: `{check.command}` gave: {tail(done.output, 500)}"
                )
                raise Fault("task", message, transient=True)
            self.engine.stopping.wait(check.interval)
