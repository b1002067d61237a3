"""A task on an engine: its built image, what its workspace holds at the start, and containers of it."""

import hashlib
import json
import math
import os
import re
import tarfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any, Literal, NamedTuple

from docker.types import Mount

from runner.errors import BadInput, Fault
from runner.files import cache_dir, write_text
from runner.sandbox.archive import Member
from runner.sandbox.container import HOSTNAME, Container
from runner.sandbox.engine import Engine
from runner.sandbox.images import ensure_image
from runner.sandbox.process import Clock, Shell
from runner.task.model import Task
from runner.text import ending

PROMPT_FILE = "/airlock/prompt.md"
_HOSTS = f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "GOMAXPROCS"),
    *("RAYON_NUM_THREADS", "CARGO_BUILD_JOBS", "PYTEST_XDIST_AUTO_NUM_WORKERS", "PYTHON_CPU_COUNT"),
)
_VARIABLE = re.compile(r"\$\$(?=\{)|\$\{(\w+)(?::-([^}]*))?\}")
# Covers starting, copying and committing, none of which is on a clock.
_SLACK_SECONDS = 45

Kind = Literal["file", "link", "folder"]


class Node(NamedTuple):
    kind: Kind
    mode: int
    size: int
    # A file's SHA-256, or a link's target.
    content: str


def kind_of(member: tarfile.TarInfo) -> Kind | None:
    """None for devices and pipes, which are no part of anyone's work."""
    if member.isreg() or member.islnk():
        return "file"
    return "folder" if member.isdir() else "link" if member.issym() else None


def sha256(content: IO[bytes]) -> str:
    return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload,no-any-return]


def expand(values: Mapping[str, str]) -> dict[str, str]:
    """Fills ${VAR} and ${VAR:-fallback} from the host. $${ is a literal ${."""

    def fill(found: re.Match[str]) -> str:
        if found[1] is None:
            return "$"
        if found[1] not in os.environ and found[2] is None:
            raise BadInput(f"needs the variable {found[1]}. Export it, and run again.")
        return os.environ.get(found[1]) or found[2] or ""

    return {name: _VARIABLE.sub(fill, value) for name, value in values.items()}


class Environment:
    """Making one builds the image if the engine lacks it."""

    def __init__(self, engine: Engine, task: Task) -> None:
        self.engine, self.task = engine, task
        self.image, self.layout = ensure_image(engine, task)
        self._manifest: dict[str, Node] | None = None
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
        options |= {"limits": spec.limits, "privileges": layout.uid == 0, "entrypoint": layout.entrypoint}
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
            identity = {"HOME": layout.home, "USER": layout.user, "LANG": "C.UTF-8"}
            yield Shell(container, layout.user, layout.workdir, threads | identity | expand(spec.env))

    @contextmanager
    def start_for_work(
        self,
        *,
        network: str | None = None,
        mounts: Sequence[Mount] = (),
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
            texts={PROMPT_FILE: spec.prompt},
        ) as shell:
            self._await_readiness(shell)
            yield shell

    @property
    def manifest(self) -> dict[str, Node]:
        """The workspace in the image, by relative path."""
        with self._lock:
            if self._manifest is None:
                file = cache_dir("manifests") / f"{self.image.rpartition(':')[2]}.json"
                try:
                    self._manifest = {
                        path: Node(*node) for path, node in json.loads(file.read_text()).items()
                    }
                except (OSError, ValueError):
                    self._manifest = self._survey()
                    write_text(file, json.dumps(self._manifest))
            return self._manifest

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
        node, entry = self.manifest.get(path), self.task.template.get(path)
        if node is None or node.kind != "file":
            return None
        if (
            entry
            and entry.size == node.size <= limit
            and hashlib.sha256(data := entry.read()).hexdigest() == node.content
        ):
            return data
        with Container(self.engine, self.image) as container:
            return container.read(f"{self.layout.workdir}/{path}", limit)

    def _survey(self) -> dict[str, Node]:
        nodes: dict[str, Node] = {}
        with Container(self.engine, self.image) as container:
            for member, content in self.workspace(container):
                if member.islnk() and member.linkname in nodes:
                    nodes[member.name] = nodes[member.linkname]
                elif kind := kind_of(member):
                    held = sha256(content) if content else member.linkname
                    nodes[member.name] = Node(kind, member.mode & 0o7777, member.size, held)
        return nodes

    def _readiness_seconds(self) -> float:
        check = self.task.spec.healthcheck
        return (
            (check.start_period or 0) + (check.retries + 1) * (check.interval + check.timeout) if check else 0
        )

    def _await_readiness(self, shell: Shell) -> None:
        check = self.task.spec.healthcheck
        if check is None:
            return
        grace, failures = Clock(check.start_period or 0), 0
        while (done := shell.run(check.command, Clock(check.timeout))).code != 0:
            failures += grace.remaining <= 0
            if failures >= check.retries or done.code is None:
                message = (
                    f"the container never became ready: `{check.command}` gave: {ending(done.output, 500)}"
                )
                raise Fault("task", message, transient=True)
            self.engine.stopping.wait(check.interval)
