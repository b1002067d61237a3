"""Snapshot grading: the checks run in a fresh container of the agent's whole final file system."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

from runner.errors import Fault
from runner.grading.modes.base import Mode
from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.apply import UnappliableChanges, apply, run_on_paths
from runner.sandbox.archive import Member
from runner.sandbox.changes import Changes
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.task.tree import Tree, ancestors

_HARNESS = (Reason.HARNESS, Reason.SHADOWING, Reason.TEST, Reason.REPLACED, Reason.CACHE)
_PACKAGE_FOLDERS = {"site-packages", "node_modules"}
_MAX_ENTRY_POINTS_BYTES = 1 << 20


class Snapshot(Mode):
    """The container holds all of the work, so what is withheld has to be undone in it.

    Ignored files stay, since what the agent installed outside the workspace may rely on them.
    """

    name = "snapshot"
    sets_file_times = True

    def start(self, selection: Selection, work: Submission, files: Tree, stack: ExitStack) -> Sandbox:
        sandbox = self._container(work, files, stack)
        self._undo(selection, sandbox, selection.withheld_for(Reason.PROTECTED))
        return sandbox

    def prepare_for_code(self, selection: Selection, sandbox: Sandbox) -> None:
        if self.guards_harness:
            self._undo(selection, sandbox, [*selection.withheld_for(*_HARNESS), *_ignored_harness(selection)])
        if self.builds_from_source:
            self._age_build_products(selection, sandbox)

    def withheld(self, selection: Selection) -> dict[Reason, list[str]]:
        reasons = (Reason.PROTECTED, *(_HARNESS if self.guards_harness else ()))
        edits = selection.withheld_edits()
        if self.guards_harness and (ignored := _ignored_harness(selection)):
            edits[Reason.HARNESS] = [*edits.get(Reason.HARNESS, ()), *ignored]
        undone = {reason: list(filter(_is_undone, edits[reason])) for reason in edits if reason in reasons}
        return {reason: paths for reason, paths in undone.items() if paths}

    def _work(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        return Submission(changes, None if changes.too_large else sandbox.snapshot())

    def _container(self, work: Submission, files: Tree, stack: ExitStack) -> Sandbox:
        sandbox, upload = self._start_fresh(self.task_image, work.snapshot, files, stack)
        if not upload.is_empty:
            sandbox.upload(upload)
        return sandbox

    def _undo(self, selection: Selection, sandbox: Sandbox, withheld: list[str]) -> None:
        task_image, changes = self.task_image, selection.changes
        paths = set(filter(_is_undone, withheld))
        paths -= {
            path for path in paths if selection.withheld[path] is Reason.CACHE and path in task_image.manifest
        }
        if not paths:
            return
        merged = paths & selection.merged.keys()
        missing_folders = {folder for path in paths for folder in ancestors(path)} & set(changes.deleted)
        originals = task_image.originals(sorted((paths - merged) | missing_folders))

        def files() -> Iterator[Member]:
            yield from originals
            yield from (item for item in (selection.members() if merged else ()) if item[0].name in merged)

        try:
            apply(task_image, sandbox, paths - merged - task_image.manifest.keys(), files())
        except Fault as fault:
            # Here the agent had a say in which programs there are, and in who owns its files.
            raise fault if fault.category != "task" else UnappliableChanges(str(fault)) from None

    def _age_build_products(self, selection: Selection, sandbox: Sandbox) -> None:
        changes = selection.changes
        products = {*selection.withheld_for(Reason.IGNORED, Reason.GENERATED)} & changes.listing.keys()
        products.update(filter(selection.rules.is_stale, (*changes.listing, *changes.touched)))
        if products:
            run_on_paths(sandbox, "touch -c -h -t 200001010000", self.task_image.layout.workdir, products)


def _ignored_harness(selection: Selection) -> list[str]:
    """Returns the ignored files that a test runner would load. Build files are left, as tools make those."""
    rules, harness = selection.rules, selection.rules.harness
    ignored = {
        path
        for path in selection.withheld_for(Reason.IGNORED)
        if _is_undone(path) and not selection.is_folder(path) and not rules.is_work(path)
    }
    found = {path for path in ignored if path in harness.settings and path not in harness.build_files}
    entry_points = {path for path in ignored if path.endswith("/entry_points.txt")}
    for member, content in selection.changes.members() if entry_points else ():
        if member.name in entry_points and (content is None or _may_name_a_plugin(content)):
            found.add(member.name)
    return sorted(found)


def _may_name_a_plugin(entry_points: IO[bytes]) -> bool:
    return b"pytest11" in entry_points.read(_MAX_ENTRY_POINTS_BYTES) or bool(entry_points.read(1))


def _is_undone(path: str) -> bool:
    """Packages that the agent installed hold tests and settings of their own."""
    return _PACKAGE_FOLDERS.isdisjoint(path.split("/"))
