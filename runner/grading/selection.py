"""Selects the part of an agent's Changes that reaches the checks which run code."""

import io
import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO

from runner.grading import shared_settings
from runner.grading.links import Links
from runner.grading.rules import Reason, Rules
from runner.sandbox.archive import Member
from runner.sandbox.changes import Changes
from runner.task.checks import PytestCheck
from runner.task.tree import folders_of

_OBJECT_FILES = (".o", ".obj", ".class")
_PACKAGE_FOLDERS = {"site-packages", "node_modules"}
_MAX_ENTRY_POINTS_BYTES = 1 << 20
_RANKS = {reason: rank for rank, reason in enumerate(Reason)}


class Selection:
    """The Changes as checks get them. `withheld` gives the reason for each path that they do not get."""

    def __init__(self, rules: Rules, changes: Changes) -> None:
        self.rules, self.changes, self.task_image = rules, changes, rules.task_image
        self._manifest, self._listing = self.task_image.manifest, changes.listing
        # What checks get in place of a settings file whose test settings were changed.
        self.merged: dict[str, bytes] = {}
        self.withheld = {
            path: reason
            for path in (*self._listing, *changes.deleted)
            if (reason := rules.reason_to_withhold(path, self.is_folder(path)))
        }
        self._merge_settings()
        self._admit_listed_tests()
        self._keep_folders_whole()
        self._withhold_links()

    @property
    def deleted(self) -> list[str]:
        """The paths to delete, with the image's object files of deleted sources, which make would link."""
        paths = [path for path in self.changes.deleted if path not in self.withheld]
        stems = {PurePosixPath(path).stem for path in paths}
        objects = (path for path in self._manifest if stems and path.endswith(_OBJECT_FILES))
        return paths + [
            path
            for path in objects
            if PurePosixPath(path).stem in stems and self.task_image.ignored.root(path)
        ]

    def members(self) -> Iterator[Member]:
        """Yields the files to write. A file that was written and restored comes too, for its time."""
        for member, content in self.changes.members():
            if (data := self.merged.get(member.name)) is not None:
                member.type, member.linkname, member.size = tarfile.REGTYPE, "", len(data)
                yield member, io.BytesIO(data)
            elif member.name not in self.withheld:
                yield member, content
        yield from self.task_image.originals(self.changes.touched)

    def is_folder(self, path: str) -> bool:
        return (self._listing.get(path) or self._manifest[path]).kind == "folder"

    def withheld_for(self, *reasons: Reason) -> list[str]:
        return [path for path, reason in self.withheld.items() if reason in reasons]

    def withheld_edits(self) -> dict[Reason, list[str]]:
        """Returns the withheld paths that a person might miss. An ignored folder stands for its files."""
        ignored, observed = self.task_image.ignored, self.rules.observed
        rebuilt = {ignored.root(path) for path in observed.written}
        # Checks write the hidden files too, but those are not build products.
        products = observed.written - self.task_image.task.grader.keys()
        found: dict[Reason, dict[str, None]] = defaultdict(dict)
        for path, reason in sorted(self.withheld.items(), key=_likeliest_cause_first):
            if reason is Reason.IGNORED:
                if (root := ignored.root(path)) and root not in rebuilt:
                    found[reason][root if root == path and not self.is_folder(path) else f"{root}/"] = None
            elif reason is Reason.CACHE or (self.is_folder(path) and reason is not Reason.HARNESS):
                continue
            elif path not in products or reason in (Reason.PROTECTED, Reason.LINK):
                found[reason][path] = None
        return {reason: list(paths) for reason, paths in found.items()}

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
        paths = {
            path
            for path in (*self._listing, *self.changes.deleted)
            if posixpath.basename(path) in shared_settings.NAMES
            and path not in self.withheld
            and not (self.rules.is_work(path) or self.task_image.ignored.root(path))
        }
        limit = shared_settings.MAX_BYTES
        originals = {m.name: file.read(limit) for m, file in self.task_image.originals(paths) if file}
        edits: dict[str, bytes | None] = {path: b"" for path in paths if path not in self._listing}
        for member, content in self.changes.members() if paths else ():
            if member.name in paths:
                edits[member.name] = content.read() if content and member.size <= limit else None
        for path, edited in edits.items():
            if edited is None:
                self.withheld[path] = Reason.HARNESS
                continue
            name = posixpath.basename(path)
            merged = shared_settings.with_test_settings_of(name, originals.get(path, b""), edited)
            if merged != edited:
                self.withheld[path] = Reason.HARNESS
                if path in self._listing:
                    self.merged[path] = merged

    def _admit_listed_tests(self) -> None:
        """An edited build file may list a new test, and would not build without it."""
        harness = self.rules.harness
        if any(path in harness.build_files and path not in self.withheld for path in self._listing):
            for path in self.withheld_for(Reason.TEST):
                if path not in self._manifest and path not in harness.discovered_tests:
                    del self.withheld[path]

    def _keep_folders_whole(self) -> None:
        """A folder goes with all its build products, stays for a withheld file, and comes for a new one."""
        gone = set(self.changes.deleted)
        gone.update(path for path in self._listing if path in self._manifest and not self.is_folder(path))
        for path in self.changes.deleted:
            if self.withheld.get(path) in (Reason.IGNORED, Reason.CACHE):
                root = self.task_image.ignored.root(path, self.is_folder(path)) or path
                if posixpath.dirname(root) in gone:
                    del self.withheld[path]
        for path in self.changes.deleted:
            if (reason := self.withheld.get(path)) is None:
                continue
            while (path := posixpath.dirname(path)) in gone and path not in self.withheld:
                self.withheld[path] = reason
        admitted = (path for path in self._listing if path not in self.withheld or path in self.merged)
        for path in folders_of(admitted):
            self.withheld.pop(path, None)

    def _withhold_links(self) -> None:
        new_links = [path for path, listed in self._listing.items() if listed.kind == "link"]
        if not new_links:
            return
        task, workdir = self.task_image.task, self.task_image.layout.workdir
        # A pytest check lays the grader's files in the workspace, at paths that can be guessed.
        has_pytest = any(isinstance(check, PytestCheck) for check in task.spec.checks)
        hidden = task.grader.keys() - self._manifest.keys() if has_pytest else set()
        forbidden = {
            None,
            *(f"{workdir}/{path}" for path in hidden | folders_of(hidden) - self._manifest.keys()),
        }
        links = Links(self.task_image, self.changes, self.withheld)
        for path in new_links:
            if path not in self.withheld and links.resolve(path) in forbidden:
                self.withheld[path] = Reason.LINK


def is_in_installed_package(path: str) -> bool:
    """Tells whether a path belongs to an installed package, which may hold tests and settings of its own."""
    return not _PACKAGE_FOLDERS.isdisjoint(path.split("/"))


def _may_name_pytest_plugin(entry_points: IO[bytes]) -> bool:
    """Tells whether an entry_points.txt registers a pytest plugin, or is too large to rule that out."""
    return b"pytest11" in entry_points.read(_MAX_ENTRY_POINTS_BYTES) or bool(entry_points.read(1))


def _likeliest_cause_first(item: tuple[str, Reason]) -> tuple[int, int]:
    path, reason = item
    return _RANKS[reason], path.count("/")
