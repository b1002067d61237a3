"""Sealed grading: the checks run in a fresh container of the task's image, with the Changes applied."""

from contextlib import ExitStack

from runner.grading.modes.base import Mode
from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.apply import apply
from runner.sandbox.changes import Changes
from runner.sandbox.file_times import file_times
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.task.tree import Tree


class Sealed(Mode):
    name = "sealed"
    is_sealed = True
    sets_file_times = True

    @property
    def guards_harness(self) -> bool:
        return any(check.runs_code for check in self.spec.checks)

    def start(
        self,
        selection: Selection,
        work: Submission,
        files: Tree,
        stack: ExitStack,
        overlay: Tree | None = None,
    ) -> Sandbox:
        sandbox, upload = self._start_fresh(self.task_image, None, files, stack)
        changes = work.changes
        stale = set(filter(selection.rules.is_stale, (*changes.listing, *changes.touched)))
        times = file_times(self.task_image, changes, stale)
        apply(self.task_image, sandbox, selection.deleted, selection.members(), times, upload, overlay)
        return sandbox

    def withheld(self, selection: Selection) -> dict[Reason, list[str]]:
        edits = selection.withheld_edits()
        return {
            reason: edits[reason] for reason in edits if self.guards_harness or reason is Reason.PROTECTED
        }

    def _work(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        return Submission(changes)
