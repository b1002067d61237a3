"""Selects the part of a submission's Changes that is given to the checks that run code."""

import io
import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO

from runner.grading import shared_settings
from runner.grading.hardening.locations import is_in_installed_package
from runner.grading.hardening.records import Reverts
from runner.grading.links import LinkResolver
from runner.grading.rules import Reason, WithholdingRules
from runner.sandbox.archive import Member
from runner.sandbox.changes import Changes
from runner.task.checks import PytestCheck
from runner.task.tree import folders_of

_OBJECT_FILES = (".o", ".obj", ".class")
_MAX_ENTRY_POINTS_BYTES = 1 << 20
_RANK_OF_REASON = {reason: rank for rank, reason in enumerate(Reason)}


class Selection:
    """Divides a submission's Changes into those that the checks get and those that are withheld."""

    def __init__(self, rules: WithholdingRules, changes: Changes) -> None:
        self.rules = rules
        self.changes = changes
        self.task_image = rules.task_image
        self._manifest = self.task_image.manifest
        self._listing = changes.listing
        # The checks get this content for each file of settings whose test settings the agent changed.
        self.merged: dict[str, bytes] = {}
        # Hardened grading sets this, which covers the whole file system.
        self.reverts: Reverts | None = None
        # This gives the reason for each changed path that the checks do not get.
        self.withheld: dict[str, Reason] = {}
        for path in (*self._listing, *changes.deleted):
            if reason := rules.reason_to_withhold(path, self.is_folder(path)):
                self.withheld[path] = reason
        # The rules see one path at a time. These steps depend on a file's content, or on other paths.
        self._merge_settings()
        self._allow_tests_of_build_files()
        self._keep_folders_whole()
        self._withhold_links()

    @property
    def deleted(self) -> list[str]:
        """These are the paths to delete before the checks run.

        They include the image's object files of deleted sources, which make would otherwise still link.
        """
        paths = [path for path in self.changes.deleted if path not in self.withheld]
        if not paths:
            return []
        stems = {PurePosixPath(path).stem for path in paths}
        for path in self._manifest:
            is_orphan = path.endswith(_OBJECT_FILES) and PurePosixPath(path).stem in stems
            if is_orphan and self.task_image.ignored.root(path):
                paths.append(path)
        return paths

    def members(self) -> Iterator[Member]:
        """Yields the files to write. One that was edited and then restored comes too, to get a new time."""
        for member, content in self.changes.members():
            merged = self.merged.get(member.name)
            if merged is not None:
                member.type = tarfile.REGTYPE
                member.linkname = ""
                member.size = len(merged)
                yield member, io.BytesIO(merged)
            elif member.name not in self.withheld:
                yield member, content
        yield from self.task_image.originals(self.changes.touched)

    def is_folder(self, path: str) -> bool:
        """Tells whether a changed path is a folder, or was one before it was deleted."""
        return (self._listing.get(path) or self._manifest[path]).kind == "folder"

    def withheld_for(self, *reasons: Reason) -> list[str]:
        return [path for path, reason in self.withheld.items() if reason in reasons]

    def withheld_edits(self) -> dict[Reason, list[str]]:
        """Returns the withheld paths that are worth reporting, with the likeliest cause of a failure first.

        Caches and what the checks build are left out, and an ignored folder is named in place of its files.
        """
        ignored = self.task_image.ignored
        written = self.rules.findings.written
        rebuilt_roots = {ignored.root(path) for path in written}
        # Checks write the hidden files too, but those are not build products.
        products = written - self.task_image.task.grader.keys()
        edits: dict[Reason, list[str]] = defaultdict(list)
        for path, reason in sorted(self.withheld.items(), key=_likeliest_cause_first):
            if reason is Reason.IGNORED:
                root = ignored.root(path)
                if root and root not in rebuilt_roots:
                    is_single_file = root == path and not self.is_folder(path)
                    edits[reason].append(root if is_single_file else f"{root}/")
            elif reason is Reason.CACHE or (self.is_folder(path) and reason is not Reason.HARNESS):
                continue
            elif path not in products or reason in (Reason.PROTECTED, Reason.LINK):
                edits[reason].append(path)
        return {reason: list(dict.fromkeys(paths)) for reason, paths in edits.items()}

    @cached_property
    def ignored_harness_files(self) -> list[str]:
        """These are the ignored files that a test runner would load, in a mode that keeps ignored files.

        Build files are not among them, because tools generate those.
        """
        harness = self.rules.harness
        ignored = {
            path
            for path in self.withheld_for(Reason.IGNORED)
            if not (is_in_installed_package(path) or self.is_folder(path) or self.rules.is_work(path))
        }
        loaded = {path for path in ignored if path in harness.settings and path not in harness.build_files}
        entry_points = {path for path in ignored if path.endswith("/entry_points.txt")}
        if entry_points:
            for member, content in self.changes.members():
                if member.name in entry_points and (content is None or _may_name_pytest_plugin(content)):
                    loaded.add(member.name)
        return sorted(loaded)

    def _merge_settings(self) -> None:
        """Puts the template's test settings back into files such as pyproject.toml."""
        paths = {
            path
            for path in (*self._listing, *self.changes.deleted)
            if posixpath.basename(path) in shared_settings.NAMES
            and path not in self.withheld
            and not (self.rules.is_work(path) or self.task_image.ignored.root(path))
        }
        if not paths:
            return
        originals = {
            member.name: content.read(shared_settings.MAX_BYTES)
            for member, content in self.task_image.originals(paths)
            if content
        }
        for path, edited in self._edited_settings(paths).items():
            if edited is None:
                self.withheld[path] = Reason.HARNESS
                continue
            name = posixpath.basename(path)
            merged = shared_settings.with_test_settings_of(name, originals.get(path, b""), edited)
            if merged != edited:
                self.withheld[path] = Reason.HARNESS
                if path in self._listing:
                    self.merged[path] = merged

    def _edited_settings(self, paths: set[str]) -> dict[str, bytes | None]:
        """Returns each file's new content: empty if it was deleted, None if it is too large or no file."""
        contents: dict[str, bytes | None] = {path: b"" for path in paths if path not in self._listing}
        for member, content in self.changes.members():
            if member.name in paths:
                is_small = member.size <= shared_settings.MAX_BYTES
                contents[member.name] = content.read() if content and is_small else None
        return contents

    def _allow_tests_of_build_files(self) -> None:
        """Lets new tests through along with an edited build file, which may list them and so need them."""
        harness = self.rules.harness
        if any(path in harness.build_files and path not in self.withheld for path in self._listing):
            for path in self.withheld_for(Reason.TEST):
                if path not in self._manifest and path not in harness.discovered_tests:
                    del self.withheld[path]

    def _keep_folders_whole(self) -> None:
        """Makes the decision on each folder agree with the decisions on what it holds."""
        gone = set(self.changes.deleted)
        # A folder is also gone if a file has taken its place.
        gone.update(path for path in self._listing if path in self._manifest and not self.is_folder(path))

        # A deleted folder takes its build products with it.
        for path in self.changes.deleted:
            is_product = self.withheld.get(path) in (Reason.IGNORED, Reason.CACHE)
            if is_product and not self.rules.is_outside_patch(path):
                root = self.task_image.ignored.root(path, self.is_folder(path)) or path
                if posixpath.dirname(root) in gone:
                    del self.withheld[path]

        # A file whose deletion is withheld keeps its folders.
        for path in self.changes.deleted:
            if path in self.withheld:
                folder = posixpath.dirname(path)
                while folder in gone and folder not in self.withheld:
                    self.withheld[folder] = self.withheld[path]
                    folder = posixpath.dirname(folder)

        # A file that reaches the checks brings its folders.
        allowed = [path for path in self._listing if path not in self.withheld or path in self.merged]
        for folder in folders_of(allowed):
            self.withheld.pop(folder, None)

    def _withhold_links(self) -> None:
        """Withholds each new link that could lead the submission's code to a hidden file."""
        new_links = [path for path, listed in self._listing.items() if listed.kind == "link"]
        if not new_links:
            return
        task = self.task_image.task
        forbidden_targets: set[str] = set()
        # A pytest check copies the grader's files into the workspace, at paths that can be guessed.
        if any(isinstance(check, PytestCheck) for check in task.spec.checks):
            hidden_files = task.grader.keys() - self._manifest.keys()
            hidden_folders = folders_of(hidden_files) - self._manifest.keys()
            workdir = self.task_image.layout.workdir
            forbidden_targets = {f"{workdir}/{path}" for path in hidden_files | hidden_folders}
        resolver = LinkResolver(self.task_image, self.changes, self.withheld)
        for path in new_links:
            if path not in self.withheld:
                target = resolver.resolve(path)
                if target is None or target in forbidden_targets:
                    self.withheld[path] = Reason.LINK


def _may_name_pytest_plugin(entry_points: IO[bytes]) -> bool:
    """Tells whether an entry_points.txt registers a pytest plugin, or is too large to rule that out."""
    return b"pytest11" in entry_points.read(_MAX_ENTRY_POINTS_BYTES) or bool(entry_points.read(1))


def _likeliest_cause_first(item: tuple[str, Reason]) -> tuple[int, int]:
    path, reason = item
    return _RANK_OF_REASON[reason], path.count("/")
