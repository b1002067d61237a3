"""Defines snapshot grading, for tasks whose work lies partly outside the workspace."""

from collections.abc import Iterator

from runner.errors import Fault
from runner.grading.hardening.locations import is_in_installed_package
from runner.grading.modes.base import Mode, StartRequest
from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.apply import UnappliableChanges, apply, run_on_paths
from runner.sandbox.archive import Member
from runner.sandbox.changes import Changes
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.task.tree import ancestors

# Edits that are withheld for these reasons are reverted before the first check that runs code.
_HARNESS_REASONS = (Reason.HARNESS, Reason.SHADOWING, Reason.TEST, Reason.REPLACED, Reason.CACHE)
_SET_TIME_TO_YEAR_2000 = "touch -c -h -t 200001010000"


class Snapshot(Mode):
    """Runs the checks in a fresh sandbox of the agent's whole final file system.

    That sandbox holds all of the agent's edits, so those that are withheld have to be reverted in it.
    Ignored files stay, since what the agent installed outside the workspace may rely on them.
    """

    name = "snapshot"
    sets_file_times = True

    def make_submission(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        return Submission(changes, snapshot=None if changes.too_large else sandbox.snapshot())

    def start(self, request: StartRequest) -> Sandbox:
        sandbox = self.open_sandbox(request)
        self._revert(request.selection, sandbox, request.selection.withheld_for(Reason.PROTECTED))
        return sandbox

    def open_sandbox(self, request: StartRequest) -> Sandbox:
        """Returns a sandbox with the agent's files and the grader's, before any edit is reverted."""
        sandbox, upload = self.start_fresh(self.task_image, request, request.submission.snapshot)
        if not upload.is_empty:
            sandbox.upload(upload)
        return sandbox

    def prepare_for_code(self, selection: Selection, sandbox: Sandbox) -> None:
        if self.guards_harness:
            paths = [*selection.withheld_for(*_HARNESS_REASONS), *selection.ignored_harness_files]
            self._revert(selection, sandbox, paths)
        if self.builds_from_source:
            self._backdate_build_products(selection, sandbox)

    def withheld(self, selection: Selection) -> dict[Reason, list[str]]:
        edits = selection.withheld_edits()
        reasons = [Reason.PROTECTED]
        if self.guards_harness:
            reasons += _HARNESS_REASONS
            if selection.ignored_harness_files:
                edits.setdefault(Reason.HARNESS, []).extend(selection.ignored_harness_files)
        withheld = {}
        for reason, paths in edits.items():
            reverted = [path for path in paths if not is_in_installed_package(path)]
            if reverted and reason in reasons:
                withheld[reason] = reverted
        return withheld

    def _revert(self, selection: Selection, sandbox: Sandbox, withheld: list[str]) -> None:
        """Makes these paths what they are in the task's image, or in `selection.merged`."""
        task_image = self.task_image
        paths = set()
        for path in withheld:
            is_cache_of_image = selection.withheld[path] is Reason.CACHE and path in task_image.manifest
            if not is_cache_of_image and not is_in_installed_package(path):
                paths.add(path)
        if not paths:
            return
        merged = paths & selection.merged.keys()
        unmerged = paths - merged
        folders = {folder for path in paths for folder in ancestors(path)}
        deleted_folders = folders.intersection(selection.changes.deleted)
        originals = task_image.originals(sorted(unmerged | deleted_folders))

        def files_to_write() -> Iterator[Member]:
            yield from originals
            if merged:
                yield from (member for member in selection.members() if member[0].name in merged)

        try:
            apply(task_image, sandbox, unmerged - task_image.manifest.keys(), files_to_write())
        except Fault as fault:
            if fault.category != "task":
                raise
            # The task is not to blame: the agent decided which programs there are, and who owns its files.
            raise UnappliableChanges(str(fault)) from None

    def _backdate_build_products(self, selection: Selection, sandbox: Sandbox) -> None:
        """Makes what the agent built older than its sources, so that build tools make it again."""
        changes = selection.changes
        products = changes.listing.keys() & selection.withheld_for(Reason.IGNORED, Reason.GENERATED)
        products.update(filter(selection.rules.is_stale, (*changes.listing, *changes.touched)))
        if products:
            run_on_paths(sandbox, _SET_TIME_TO_YEAR_2000, self.task_image.layout.workdir, products)
