"""Defines `Mode`, the base class of the grading modes.

A new mode implements `make_submission`, `start` and `withheld`, or subclasses a built-in mode. It may also
override the class attributes, `agent_stopped`, `empty_submission` and `prepare_for_code`.
"""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.archive import Upload
from runner.sandbox.changes import Changes, without_files
from runner.sandbox.clock import Deadline
from runner.sandbox.collect import NoteSink, collect
from runner.sandbox.model import Sink
from runner.sandbox.probe import play_probe
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.store import TrialPaths
from runner.task.checks import RewardCheck
from runner.task.tree import Tree

# The grader's files lie under a random name in here, so that no link made earlier can name them.
GRADER_ROOT = "/airlock/grader"
_COLLECT_COMMAND_SECONDS = 60


@dataclass(frozen=True)
class StartRequest:
    """Says what the sandbox in which the checks run must contain."""

    submission: Submission
    # This says which of the submission's Changes the checks may get.
    selection: Selection
    # These go under GRADER_ROOT, where the submission's code must not be able to change them.
    grader_files: Tree
    # This is closed after the last check. It removes the sandbox, and all else that was made for it.
    cleanup: ExitStack
    # These go into the workspace on top of the submission. Only a mode that `accepts_overlay` gets any.
    overlay: Tree | None = None


class Mode(ABC):
    """Takes a submission from an agent's sandbox, and provides the sandbox in which it is checked."""

    # This is the value of `grading` in task.yaml.
    name: ClassVar[str]
    # If true, the checks get nothing from the agent's sandbox but its Changes.
    is_sealed: ClassVar[bool] = False
    # If true, the mode sets the times of the workspace's files, so that the checks build them again.
    sets_file_times: ClassVar[bool] = False
    # If true, the checks run in the agent's own sandbox, and so need the processes that it left there.
    grades_in_place: ClassVar[bool] = False
    # If true, `start` copies in `StartRequest.overlay`, which saves a second copy through the engine.
    accepts_overlay: ClassVar[bool] = False

    def __init__(self, task_image: TaskImage) -> None:
        self.task_image = task_image
        self.spec = task_image.task.spec

    @abstractmethod
    def make_submission(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        """Returns the Changes together with whatever else this mode needs from the agent's sandbox.

        It runs inside `agent_stopped`. Only a submission that `is_reproducible` may be graded again later.
        """

    @abstractmethod
    def start(self, request: StartRequest) -> Sandbox:
        """Returns a running sandbox for the checks, which holds the submission and the grader's files."""

    @abstractmethod
    def withheld(self, selection: Selection) -> dict[Reason, list[str]]:
        """Returns the paths of the edits that the checks do not get in this mode, grouped by the reason."""

    @contextmanager
    def agent_stopped(self, sandbox: Sandbox) -> Iterator[None]:
        """Ensures that nothing runs in the agent's sandbox during the block. By default it is killed."""
        self.run_collect_commands(sandbox)
        sandbox.kill()
        yield

    @contextmanager
    def empty_submission(self) -> Iterator[Submission]:
        """Yields the submission of an agent that did nothing."""
        with tempfile.TemporaryDirectory() as scratch:
            changes = without_files(Changes(TrialPaths(Path(scratch)).changes))
            yield Submission(changes, snapshot=None if self.is_sealed else self.task_image.id)

    def prepare_for_code(self, selection: Selection, sandbox: Sandbox) -> None:
        """Runs once, after the checks that only read files and before the first check that runs code."""
        return

    @property
    def guards_harness(self) -> bool:
        """This is true if edits to the test harness are withheld. A Harbor verifier brings its own."""
        return any(check.runs_code and not isinstance(check, RewardCheck) for check in self.spec.checks)

    @property
    def builds_from_source(self) -> bool:
        """This is true if the checks are made to rebuild whatever the agent built."""
        return self.sets_file_times and self.guards_harness

    def capture(
        self,
        sandbox: Sandbox,
        changes_file: Path,
        final_message: str,
        notes: NoteSink | None = None,
        is_reproducible: bool = True,
        given: Collection[str] = (),
    ) -> Submission:
        """Stops the agent's processes and returns its submission. The arguments are as in `collect`."""
        with self.agent_stopped(sandbox):
            self.run_service_collect_commands(sandbox)
            limit = self.spec.limits.disk
            sandbox.set_disk_limit(None)
            is_over_limit = sandbox.halted == "disk" or sandbox.bytes_written(limit) > limit
            changes = collect(self.task_image, sandbox, changes_file, final_message, notes, given)
            submission = self.make_submission(changes, sandbox, is_reproducible)
        return replace(submission, exceeded_disk_limit=is_over_limit or changes.too_large)

    @contextmanager
    def probe_submission(
        self, probe: Tree, log: Sink | None = None, extra_seconds: float = 0
    ) -> Iterator[Submission]:
        """Runs a probe in place of an agent, and yields its submission."""
        task_image = self.task_image
        with (
            tempfile.TemporaryDirectory() as scratch,
            task_image.start_without_agent(
                extra_seconds=extra_seconds, graded_in_place=self.grades_in_place
            ) as sandbox,
        ):
            deadline = Deadline(self.spec.limits.timeout + extra_seconds)
            result = play_probe(task_image, sandbox, probe, deadline, log)
            final_message = result.stdout.decode(errors="replace")
            submission = self.capture(
                sandbox, TrialPaths(Path(scratch)).changes, final_message, is_reproducible=False
            )
            try:
                yield submission
            finally:
                submission.remove_snapshot(task_image.backend)

    def run_collect_commands(self, sandbox: Sandbox) -> None:
        """Runs the verifier's `collect` commands in the agent's sandbox, unless a limit has halted it."""
        if self.spec.verifier and not sandbox.halted:
            for command in self.spec.verifier.collect:
                sandbox.exec(command, Deadline(_COLLECT_COMMAND_SECONDS))

    def run_service_collect_commands(self, sandbox: Sandbox) -> None:
        """Runs the services' `collect` commands. No process of the agent's can interfere by then."""
        for name, service in sandbox.services.items():
            for command in self.spec.services[name].collect:
                service.exec(command, Deadline(_COLLECT_COMMAND_SECONDS))

    def start_fresh(
        self, task_image: TaskImage, request: StartRequest, snapshot: str | None = None
    ) -> tuple[Sandbox, Upload]:
        """Starts a new sandbox of `task_image`, or of a snapshot of it, with the grader's network.

        The task's services start afresh beside it.
        Returns the sandbox, and the upload that the caller must still make for it to have the grader's files.
        """
        spec = self.spec
        backend = task_image.backend
        files = request.grader_files
        volumes = []
        # Root ignores file modes, but not a read-only mount.
        if files and (task_image.layout.uid == 0 or spec.grader_user in ("root", "0")):
            volume = backend.create_volume(files, GRADER_ROOT, task_image.id, is_cached=False)
            request.cleanup.callback(backend.remove_volume, volume)
            volumes.append(volume)
        sandbox_spec = task_image.sandbox_spec(
            spec.limits.grader_timeout,
            snapshot=snapshot,
            volumes=volumes,
            service_log=request.submission.service_log,
        )
        if isinstance(spec.grader_network, list):
            # This imports aiohttp, which is slow to load.
            from runner.grading.modes.network import start_with_proxy

            starting = start_with_proxy(backend, sandbox_spec, spec.grader_network)
        else:
            starting = backend.start_one(sandbox_spec, spec.grader_network)
        sandbox = request.cleanup.enter_context(starting)
        # In a snapshot, the upload also removes whatever the agent left under GRADER_ROOT.
        if not volumes and (files or snapshot):
            return sandbox, grader_upload(files)
        return sandbox, Upload()


def grader_upload(files: Tree) -> Upload:
    """Returns an upload that leaves exactly these files under GRADER_ROOT."""
    return Upload().folder("/airlock").emptied_folder(GRADER_ROOT).tree(GRADER_ROOT, files)
