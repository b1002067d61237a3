"""Finds an agent's Changes, by comparing its sandbox's workspace with the image's."""

import tarfile
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import IO

from runner.sandbox import sparse
from runner.sandbox.archive import append
from runner.sandbox.changes import FILES_PREFIX, Changes, append_index, is_edit, new_archive, without_files
from runner.sandbox.manifest import FileInfo, info_of, kind_of, sha256
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.task.model import NOTE_FOLDERS
from runner.task.tree import ancestors

# Even an empty file counts as this much of a disk.
_MIN_FILE_BYTES = 4096
# Names and link targets are the only part of Changes that is ever held in memory.
_MAX_NAME_BYTES = 64 << 20
_MAX_LINKS = 100_000
# The engine sends holes as zeros, and reading more of them would take many minutes.
_MAX_HOLE_BYTES = 32 << 30

# Receives each file in the agent's folders of notes, which are no part of its Changes.
NoteSink = Callable[[tarfile.TarInfo, IO[bytes]], None]


class _TooLarge(Exception):
    """Signals that the Changes do not fit the disk limit."""


class _LooksTooLarge(_TooLarge):
    """Signals that the files' sizes pass the limit, although they might fit if they are sparse."""


def collect(
    task_image: TaskImage,
    sandbox: Sandbox,
    file: Path,
    message: str,
    notes: NoteSink | None = None,
    given: Collection[str] = (),
) -> Changes:
    """Writes the Changes to `file`, and returns them. Nothing may be running in the sandbox.

    The `given` paths differ from the image's through no work of the agent's, and count as unchanged.
    Changes over the disk limit are kept without their bulkiest paths or, failing that, without any file.
    """
    limit = task_image.task.spec.limits.disk

    def attempt(hole_bytes: int, left_out: Collection[str] = ()) -> Changes:
        with new_archive(file) as tar:
            collector = _Collector(
                task_image, sandbox, tar, _SizeBudget(limit, hole_bytes), {*left_out, *given}
            )
            collector.store_changed_files(notes)
            deleted = sorted(collector.unseen.difference(given))
            changes = Changes(
                file,
                message,
                deleted,
                edits=collector.edits + sum(map(is_edit, deleted)),
                too_large=bool(left_out),
                left_out=sorted(left_out),
                touched=collector.touched,
                hard_links=collector.hard_links,
            )
            append_index(tar, changes)
        return changes

    with suppress(_TooLarge):
        with suppress(_LooksTooLarge):
            return attempt(hole_bytes=0)
        # In the engine's copy a hole looks like written zeros, so only the disk can tell them apart. It is
        # measured between two copies, since the engine answers nothing about a container during one.
        if sandbox.bytes_written(limit) <= limit:
            return attempt(hole_bytes=_MAX_HOLE_BYTES)
    with suppress(_TooLarge):
        if left_out := _paths_to_leave_out(task_image, sandbox, limit):
            return attempt(hole_bytes=0, left_out=left_out)
    return without_files(Changes(file, message, edits=1, too_large=True))


def _paths_to_leave_out(task_image: TaskImage, sandbox: Sandbox, limit: int) -> set[str]:
    """Returns the paths without which the Changes fit: the ignored ones, and then the largest."""
    manifest = task_image.manifest
    budget = _SizeBudget(limit, _MAX_HOLE_BYTES)
    sizes = Counter[str]()
    left_out = set()
    for member, _ in task_image.workspace(sandbox):
        path = member.name
        if path in manifest and _looks_unchanged(member, manifest[path]):
            continue
        budget.count_header(member)
        if root := task_image.ignored.root(path, member.isdir()):
            left_out.add(root)
        else:
            # A new folder is left out as a whole, so that no half of one looks like the agent's work.
            new_folders = (folder for folder in ancestors(path) if folder not in manifest)
            sizes[next(new_folders, path)] += max(member.size, _MIN_FILE_BYTES)
    total = sizes.total()
    for path, size in sizes.most_common():
        if total > limit:
            left_out.add(path)
            total -= size
    return left_out


def _looks_unchanged(member: tarfile.TarInfo, original: FileInfo) -> bool:
    return member.isdir() or (member.size == original.size and int(member.mtime) == original.mtime)


def _is_note(path: str) -> bool:
    return path.partition("/")[0] in NOTE_FOLDERS


class _SizeBudget:
    """Counts what is collected against the disk limit, and raises _TooLarge once that is passed.

    The sizes in the files' headers may pass the limit by `hole_bytes`, because holes are not stored.
    """

    def __init__(self, limit: int, hole_bytes: int) -> None:
        self._limit = limit
        self._hole_bytes = hole_bytes
        self._apparent_bytes = 0
        self._stored_bytes = 0
        self._name_bytes = 0
        self._links = 0

    def count_header(self, member: tarfile.TarInfo) -> None:
        """Counts a member before its content is read."""
        self._apparent_bytes += member.size
        self._name_bytes += len(member.name) + len(member.linkname)
        if member.issym() or member.islnk():
            self._links += 1
        if self._name_bytes > _MAX_NAME_BYTES or self._links > _MAX_LINKS:
            raise _TooLarge
        if self._apparent_bytes > self._limit + _MAX_HOLE_BYTES:
            raise _TooLarge
        if self._apparent_bytes > self._limit + self._hole_bytes:
            raise _LooksTooLarge

    def count_stored(self, size: int) -> None:
        self._stored_bytes += max(size, _MIN_FILE_BYTES)
        if self._stored_bytes > self._limit:
            raise _TooLarge


class _Collector:
    """Makes one attempt to copy the paths that differ from the image's into an archive."""

    def __init__(
        self,
        task_image: TaskImage,
        sandbox: Sandbox,
        tar: tarfile.TarFile,
        budget: _SizeBudget,
        left_out: Collection[str],
    ) -> None:
        self._task_image = task_image
        self._sandbox = sandbox
        self._tar = tar
        self._budget = budget
        self._left_out = set(left_out)
        self._manifest = task_image.manifest
        self._stored_files: set[str] = set()
        # The image's paths that are still in this set at the end were deleted.
        self.unseen = {path for path in self._manifest if not _is_note(path)}
        # These three become the fields of Changes that have the same names.
        self.edits = 0
        self.touched: dict[str, int] = {}
        self.hard_links: dict[str, list[str]] = {}

    def store_changed_files(self, notes: NoteSink | None) -> None:
        # A hard link has no content in a tar stream, and names the path that came first. If that path was
        # not stored, the content needs a second copy of the workspace.
        links_by_target: dict[str, list[tarfile.TarInfo]] = {}
        for member, content in self._task_image.workspace(self._sandbox):
            if not kind_of(member):
                continue
            self.unseen.discard(member.name)
            if self._is_left_out(member.name):
                continue
            if _is_note(member.name):
                self._budget.count_header(member)
                self._budget.count_stored(member.size)
                if content and notes:
                    notes(member, content)
            elif not member.islnk():
                self._store_if_changed(member, content)
            elif member.linkname in self._stored_files:
                self._store_hard_link(member, member.linkname)
            elif not self._check_unchanged(member, self._manifest.get(member.linkname)):
                self._budget.count_header(member)
                links_by_target.setdefault(member.linkname, []).append(member)
        if links_by_target:
            self._store_links_with_content(links_by_target)

    def _is_left_out(self, path: str) -> bool:
        if not self._left_out:
            return False
        return path in self._left_out or not self._left_out.isdisjoint(ancestors(path))

    def _store_links_with_content(self, links_by_target: dict[str, list[tarfile.TarInfo]]) -> None:
        """Stores each target's content under the name of its first link, and the others as links to that."""
        for member, content in self._task_image.workspace(self._sandbox):
            links = links_by_target.get(member.name, [])
            for link in links:
                if links[0].name in self._stored_files:
                    self._store_hard_link(link, links[0].name)
                else:
                    member.name = link.name
                    self._store(member, content)

    def _store_if_changed(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        original = self._manifest.get(member.name)
        if content is None:
            if not info_of(member, member.linkname).is_like(original):
                self._store(member, None)
        elif original is None or original.size != member.size:
            self._store(member, content)
        else:
            with sparse.seekable_copy(member, content) as file:
                if not self._check_unchanged(member, info_of(member, sha256(file))):
                    file.seek(0)
                    self._store(member, file)

    def _check_unchanged(self, member: tarfile.TarInfo, found: FileInfo | None) -> bool:
        """Returns True if `found` is what the image has at this path. A new time then goes in `touched`."""
        path = member.name
        original = self._manifest.get(path)
        if original is None or not original.is_like(found):
            return False
        mtime = int(member.mtime)
        if mtime != original.mtime and is_edit(path) and not self._task_image.ignored.root(path):
            self.touched[path] = mtime
        return True

    def _store(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        self._count(member)
        header = _stored_header(member)
        if content is None or member.size < sparse.MIN_HOLE_BYTES:
            self._budget.count_stored(member.size)
            append(self._tar, header, content)
        else:
            with sparse.seekable_copy(member, content) as file:
                stored_bytes = sparse.append_packed(self._tar, header, file)
                self._budget.count_stored(stored_bytes)
        if content is not None:
            self._stored_files.add(member.name)

    def _store_hard_link(self, member: tarfile.TarInfo, target: str) -> None:
        self._count(member)
        header = _stored_header(member)
        header.linkname = FILES_PREFIX + target
        append(self._tar, header)
        self.hard_links.setdefault(target, []).append(member.name)

    def _count(self, member: tarfile.TarInfo) -> None:
        self._budget.count_header(member)
        if is_edit(member.name):
            self.edits += 1


def _stored_header(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Returns the header that a member has in the archive, which keeps no owners."""
    header = copy(member)
    header.name = FILES_PREFIX + member.name
    header.mtime = int(member.mtime)
    header.uid = header.gid = 0
    header.uname = header.gname = ""
    return header
