"""Defines sealed grading, which is the default mode."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.errors import Fault
from runner.grading.modes.base import Mode, StartRequest
from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.apply import apply, file_times
from runner.sandbox.changes import Changes
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission


class Sealed(Mode):
    """Runs the checks in a fresh sandbox of the task's image, with the selected Changes applied."""

    name = "sealed"
    is_sealed = True
    sets_file_times = True
    accepts_overlay = True

    @property
    def guards_harness(self) -> bool:
        return any(check.runs_code for check in self.spec.checks)

    @contextmanager
    def agent_stopped(self, sandbox: Sandbox) -> Iterator[None]:
        """Pauses the sandbox for good, which is quicker than a kill. Its removal then ends the processes."""
        is_paused = False
        # A pause fails if the agent has ended its own sandbox.
        with suppress(Fault):
            if not sandbox.halted:
                sandbox.set_paused(True)
                is_paused = True
        if not is_paused:
            sandbox.kill()
        yield

    def make_submission(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        return Submission(changes)

    def start(self, request: StartRequest) -> Sandbox:
        sandbox, upload = self.start_fresh(self.task_image, request)
        selection = request.selection
        changes = request.submission.changes
        stale = {path for path in (*changes.listing, *changes.touched) if selection.rules.is_stale(path)}
        times = file_times(self.task_image, changes, stale)
        apply(
            self.task_image, sandbox, selection.deleted, selection.members(), times, upload, request.overlay
        )
        return sandbox

    def withheld(self, selection: Selection) -> dict[Reason, list[str]]:
        edits = selection.withheld_edits()
        if self.guards_harness:
            return edits
        return {reason: paths for reason, paths in edits.items() if reason is Reason.PROTECTED}
