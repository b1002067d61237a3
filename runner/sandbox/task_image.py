"""Represents a task's built image: what its workspace holds at the start, and how its sandboxes are made."""

import json
import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from runner.errors import Fault
from runner.files import cache_dir, digest, write_text
from runner.sandbox import sparse
from runner.sandbox.archive import Member, drop_top_folder
from runner.sandbox.clock import Deadline, awake_time
from runner.sandbox.ignored import TRACKED_LIST, IgnoredPaths
from runner.sandbox.manifest import FileInfo, FileScan, member_of, scan_files, sha256
from runner.sandbox.model import ImageSource, SandboxSpec, ServiceGroup, ServiceLogSink, Volume, network_mode
from runner.sandbox.protocols import Backend, FileSource, Sandbox
from runner.secrets import expand, expand_text
from runner.task.checks import RewardCheck
from runner.task.model import Task
from runner.task.service_files import files_under
from runner.task.services import MAIN, Service
from runner.task.tree import Entry
from runner.text import tail

PROMPT_FILE = "/airlock/prompt.md"
# Hardened grading may run the checks, install packages, and run the checks again.
_MAX_GRADING_STEPS = 3
# A person may stay in `airlock shell` for this long.
SHELL_SECONDS = 12 * 3600
# These libraries would otherwise start a thread for each of the host's CPUs, whatever the limit is.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "GOMAXPROCS",
    "RAYON_NUM_THREADS",
    "CARGO_BUILD_JOBS",
    "PYTEST_XDIST_AUTO_NUM_WORKERS",
    "PYTHON_CPU_COUNT",
)
# A sandbox lives this much longer than its commands may run, to cover starting, copying and snapshots.
_SLACK_SECONDS = 45


def uses_harbor_paths(task: Task) -> bool:
    """Returns True for a task with a Harbor verifier, which expects /logs, sudo and the entrypoint."""
    return any(isinstance(check, RewardCheck) for check in task.spec.checks)


class TaskImage:
    """Represents one task's image on one back end. Making one builds the image if the engine lacks it."""

    def __init__(self, backend: Backend, task: Task) -> None:
        self.backend = backend
        self.task = task
        self.id, self.layout = backend.build(task)
        self._services = {
            name: self._with_image(name, service) for name, service in task.spec.services.items()
        }
        self._scan: FileScan | None = None
        self._lock = threading.Lock()

    def sandbox_spec(
        self,
        seconds: float,
        *,
        snapshot: str | None = None,
        volumes: Sequence[Volume] = (),
        files: Mapping[str, str] | None = None,
        service_log: ServiceLogSink | None = None,
    ) -> SandboxSpec:
        """Describes a sandbox under the task's limits and user, in which commands may run for `seconds`."""
        spec = self.task.spec
        layout = self.layout
        threads = math.ceil(min(spec.limits.cpus, self.backend.cpus))
        defaults = dict.fromkeys(_THREAD_VARIABLES, str(threads))
        defaults |= {"HOME": layout.home, "USER": layout.user, "LANG": "C.UTF-8"}
        env = {name: value for name, value in defaults.items() if name not in layout.variables}
        # Harbor runs a task with Docker's defaults, so its images may rely on sudo.
        allows_sudo = uses_harbor_paths(self.task)
        return SandboxSpec(
            image=self.id,
            snapshot=snapshot,
            lifetime=seconds + self._health_check_seconds() + _SLACK_SECONDS,
            limits=spec.limits,
            user=layout.user,
            workdir=layout.workdir,
            env=env | expand(spec.env),
            has_capabilities=layout.uid == 0 or allows_sudo,
            allows_sudo=allows_sudo,
            entrypoint=layout.entrypoint,
            volumes=volumes,
            files=files or {},
            services=self.service_group(service_log),
        )

    def service_group(self, log: ServiceLogSink | None = None) -> ServiceGroup | None:
        """Describes the task's services with their images and the host's variables, if it has any."""
        if not self._services:
            return None
        task = self.task
        services = {name: service.with_texts(expand_text) for name, service in self._services.items()}
        return ServiceGroup(services, task.service_files, task.spec.limits.build_timeout, task.masker(), log)

    @property
    def services_digest(self) -> str:
        """This hash changes with a service's image, and with a value that it takes from the host."""
        group = self.service_group()
        return digest([service.model_dump_json() for service in group.services.values()] if group else [])

    def agent_sandbox_spec(
        self,
        *,
        extra_seconds: float = 0,
        graded_in_place: bool = False,
        snapshot: str | None = None,
        volumes: Sequence[Volume] = (),
        service_log: ServiceLogSink | None = None,
    ) -> SandboxSpec:
        """Describes the sandbox that an agent gets. With `graded_in_place`, it also outlasts the checks."""
        spec = self.task.spec
        seconds = spec.limits.timeout + extra_seconds
        if graded_in_place:
            seconds += _MAX_GRADING_STEPS * spec.limits.grader_timeout
        return self.sandbox_spec(
            seconds,
            snapshot=snapshot,
            volumes=volumes,
            files={PROMPT_FILE: spec.prompt},
            service_log=service_log,
        )

    @contextmanager
    def start_without_agent(
        self,
        *,
        extra_seconds: float = 0,
        graded_in_place: bool = False,
        snapshot: str | None = None,
        service_log: ServiceLogSink | None = None,
    ) -> Iterator[Sandbox]:
        """Starts a sandbox as an agent would find it, but with no agent's programs and no gateway."""
        spec = self.agent_sandbox_spec(
            extra_seconds=extra_seconds,
            graded_in_place=graded_in_place,
            snapshot=snapshot,
            service_log=service_log,
        )
        later = self.task.spec.grader_network if graded_in_place else None
        with self.backend.start_one(spec, network_mode(self.task.spec.network, later)) as sandbox:
            self.wait_until_healthy(sandbox)
            yield sandbox

    def wait_until_healthy(self, sandbox: Sandbox) -> None:
        """Runs the task's health check until it passes. Raises a Fault if it never does."""
        check = self.task.spec.healthcheck
        if check is None:
            return
        grace_ends = awake_time() + (check.start_period or 0)
        failures = 0
        while (done := sandbox.exec(check.command, Deadline(check.timeout))).code != 0:
            if awake_time() >= grace_ends:
                failures += 1
            if failures >= check.retries or done.code is None:
                message = (
                    f"the container never became ready: `{check.command}` gave: {tail(done.output, 500)}"
                )
                raise Fault("task", message, transient=True)
            self.backend.closing.wait(check.interval)

    @property
    def manifest(self) -> dict[str, FileInfo]:
        """This lists the workspace as the image has it, by relative path."""
        return self._scan_workspace().files

    @cached_property
    def ignored(self) -> IgnoredPaths:
        tracked = set(self.task.template)
        if (listing := self.manifest.get(TRACKED_LIST)) and listing.size:
            paths = self.original(TRACKED_LIST, listing.size) or b""
            tracked.update(paths.decode(errors="surrogateescape").split("\0"))
        return IgnoredPaths(self._scan_workspace(), tracked)

    def workspace(self, source: FileSource) -> Iterator[Member]:
        """Yields the workspace of a sandbox or an image, by relative path."""
        # A workdir of / is too much to copy, so it counts as empty.
        if self.layout.workdir == "/":
            return
        for member, content in source.download(self.layout.workdir):
            drop_top_folder(member)
            if member.name:
                yield member, content

    def original(self, path: str, limit: int) -> bytes | None:
        """Returns the first `limit` bytes of a workspace file as the image has it."""
        for _, content in self.originals([path]):
            return content.read(limit) if content else None
        return None

    def originals(self, paths: Iterable[str]) -> Iterator[Member]:
        """Yields these workspace paths as the image has them, in any order. It skips those that it lacks."""
        # The template on the host can supply most files. The others are grouped by their content's hash.
        only_in_image: dict[str, list[str]] = {}
        for path in paths:
            info = self.manifest.get(path)
            if info is None:
                continue
            entry = self.task.template.get(path)
            if info.kind != "file":
                yield member_of(path, info), None
            elif entry and entry.size == info.size and _has_digest(entry, info.content):
                with entry.open() as file:
                    yield member_of(path, info), file
            else:
                only_in_image.setdefault(info.content, []).append(path)
        if only_in_image:
            with self.backend.open_image(self.id) as image:
                yield from self._read_from_image(image, only_in_image)

    def _read_from_image(self, image: FileSource, paths_by_hash: dict[str, list[str]]) -> Iterator[Member]:
        """Yields all the paths in `paths_by_hash`, and reads each distinct content only once."""
        # A download of each file is quicker than one of the whole workspace, up to a point.
        if len(paths_by_hash) < 10 + len(self.manifest) // 100:
            members = self._download_each(image, [paths[0] for paths in paths_by_hash.values()])
        else:
            members = self.workspace(image)
        for member, content in members:
            if content and (paths := paths_by_hash.pop(self.manifest[member.name].content, None)):
                with sparse.seekable_copy(member, content) as shared:
                    for path in paths:
                        shared.seek(0)
                        yield member_of(path, self.manifest[path]), shared

    def _download_each(self, image: FileSource, paths: list[str]) -> Iterator[Member]:
        for path in paths:
            for member, content in image.download(f"{self.layout.workdir}/{path}"):
                member.name = path
                yield member, content

    def _scan_workspace(self) -> FileScan:
        """Lists the image's workspace once, and keeps the list in the cache for later runs."""
        with self._lock:
            if self._scan is None:
                cache_file = cache_dir("surveys") / f"{self.id.rpartition(':')[2]}.json"
                try:
                    rows, ignore_files = json.loads(cache_file.read_text())
                    self._scan = FileScan({path: FileInfo(*row) for path, row in rows.items()}, ignore_files)
                except (OSError, ValueError):
                    with self.backend.open_image(self.id) as image:
                        self._scan = scan_files(self.workspace(image))
                    write_text(cache_file, json.dumps(self._scan))
            return self._scan

    def _with_image(self, name: str, service: Service) -> Service:
        """Returns the service with the id of its image, which is pulled or built if need be."""
        if name == MAIN:
            return service
        task, layout = self.task, self.layout
        if not service.image and not service.build:
            user = service.user or layout.user
            return service.model_copy(
                update={"image": self.id, "user": user, "workdir": service.workdir or layout.workdir}
            )
        title = f"the service '{name}' of {task.name}"
        context = files_under(task.service_files, service.build) if service.build else {}
        source = ImageSource(title, service.image, context, task.spec.limits.build_timeout, service.platform)
        try:
            image = self.backend.build_service(source)
        except Fault as fault:
            raise Fault(fault.category, f"the service '{name}': {fault}", transient=fault.transient) from None
        return service.model_copy(update={"image": image, "build": None})

    def _health_check_seconds(self) -> float:
        check = self.task.spec.healthcheck
        if check is None:
            return 0
        return (check.start_period or 0) + (check.retries + 1) * (check.interval + check.timeout)


def _has_digest(entry: Entry, expected: str) -> bool:
    with entry.open() as content:
        return sha256(content) == expected
