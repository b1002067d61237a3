"""What every grading mode does, and the steps that each fills in."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.archive import Upload
from runner.sandbox.changes import FILE_NAME, Changes, without_files
from runner.sandbox.clock import Deadline
from runner.sandbox.collect import NoteSink, collect
from runner.sandbox.model import Sink
from runner.sandbox.probe import play_probe
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.task.checks import RewardCheck
from runner.task.tree import Tree

# The grader's files lie under a random name in here, so that no link made earlier can name them.
GRADER_ROOT = "/airlock/grader"
_COLLECT_SECONDS = 60


class Mode(ABC):
    name: ClassVar[str]
    # Whether the checks get nothing of the agent's but the Changes.
    is_sealed: ClassVar[bool] = False
    # Whether the times of the workspace's files can be set, so that checks build them again.
    sets_file_times: ClassVar[bool] = False
    # Whether the checks run in the agent's own sandbox, and so need the processes that it left there.
    grades_in_place: ClassVar[bool] = False

    def __init__(self, task_image: TaskImage) -> None:
        self.task_image, self.spec = task_image, task_image.task.spec

    @property
    def guards_harness(self) -> bool:
        """Whether the harness table applies. A Harbor verifier brings its own harness."""
        return any(check.runs_code and not isinstance(check, RewardCheck) for check in self.spec.checks)

    @property
    def builds_from_source(self) -> bool:
        return self.sets_file_times and self.guards_harness

    def capture(
        self,
        sandbox: Sandbox,
        file: Path,
        message: str,
        notes: NoteSink | None = None,
        is_reproducible: bool = True,
    ) -> Submission:
        """Ends the agent's turn in its container, and takes its work. The Changes are written to `file`."""
        with self._stilled(sandbox):
            limit = self.spec.limits.disk
            sandbox.set_disk_limit(None)
            is_over = sandbox.halted == "disk" or sandbox.bytes_written(limit) > limit
            changes = collect(self.task_image, sandbox, file, message, notes)
            work = self._work(changes, sandbox, is_reproducible)
        return replace(work, passed_disk_limit=is_over or changes.too_large)

    @contextmanager
    def probe_work(
        self, probe: Tree, log: Sink | None = None, extra_seconds: float = 0
    ) -> Iterator[Submission]:
        """Plays a probe in the place of an agent, and yields its work."""
        task_image = self.task_image
        with (
            tempfile.TemporaryDirectory() as scratch,
            task_image.start_without_agent(
                extra_seconds=extra_seconds, graded_in_place=self.grades_in_place
            ) as sandbox,
        ):
            done = play_probe(
                task_image, sandbox, probe, Deadline(self.spec.limits.timeout + extra_seconds), log
            )
            message = done.stdout.decode(errors="replace")
            work = self.capture(sandbox, Path(scratch, FILE_NAME), message, is_reproducible=False)
            try:
                yield work
            finally:
                work.remove_snapshot(task_image.backend)

    @contextmanager
    def no_work(self, file: Path) -> Iterator[Submission]:
        """Yields the work of an agent that did nothing."""
        yield Submission(without_files(Changes(file)), None if self.is_sealed else self.task_image.id)

    @abstractmethod
    def start(self, selection: Selection, work: Submission, files: Tree, stack: ExitStack) -> Sandbox:
        """Returns a running container with the work in it, and `files` under GRADER_ROOT."""

    def prepare_for_code(self, selection: Selection, sandbox: Sandbox) -> None:  # noqa: B027
        """Runs once between the file checks and the first check that runs code."""

    @abstractmethod
    def withheld(self, selection: Selection) -> dict[Reason, list[str]]:
        """Returns the edits that the checks do not get in this mode."""

    @contextmanager
    def _stilled(self, sandbox: Sandbox) -> Iterator[None]:
        """Nothing runs in the agent's container inside this block."""
        self._run_collect_commands(sandbox)
        sandbox.kill()
        yield

    def _run_collect_commands(self, sandbox: Sandbox) -> None:
        for command in self.spec.verifier.collect if self.spec.verifier and not sandbox.halted else ():
            sandbox.exec(command, Deadline(_COLLECT_SECONDS))

    @abstractmethod
    def _work(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission: ...

    def _start_fresh(
        self, host: TaskImage, snapshot: str | None, files: Tree, stack: ExitStack
    ) -> tuple[Sandbox, Upload]:
        """Starts a new sandbox. Returns it, and what must still be copied in for it to have `files`."""
        spec, backend = self.spec, host.backend
        volumes = []
        # Root ignores modes, but not a read-only mount.
        if files and (host.layout.uid == 0 or spec.grader_user in ("root", "0")):
            volume = backend.create_volume(files, GRADER_ROOT, host.id, is_cached=False)
            stack.callback(backend.remove_volume, volume)
            volumes.append(volume)
        sandbox_spec = host.sandbox_spec(spec.limits.grader_timeout, snapshot=snapshot, volumes=volumes)
        if isinstance(spec.grader_network, list):
            from runner.grading.modes.network import start_with_proxy

            sandbox = stack.enter_context(start_with_proxy(backend, sandbox_spec, spec.grader_network))
        else:
            sandbox = stack.enter_context(backend.start_one(sandbox_spec, spec.grader_network))
        upload = grader_upload(files) if not volumes and (files or snapshot) else Upload()
        return sandbox, upload


def grader_upload(files: Tree) -> Upload:
    return Upload().folder("/airlock").emptied_folder(GRADER_ROOT).tree(GRADER_ROOT, files)
