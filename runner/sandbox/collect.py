"""Finds an agent's Changes, by comparing its container's workspace with the image's."""

import tarfile
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import IO

from runner.sandbox import sparse
from runner.sandbox.archive import append
from runner.sandbox.changes import PREFIX, Changes, finish_archive, is_edit, new_archive, without_files
from runner.sandbox.manifest import Node, kind_of, node_of, sha256
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.task.model import NOTE_FOLDERS
from runner.task.tree import ancestors

# What an empty file takes on a disk.
_BLOCK = 4096
# Names and link targets are the only part of Changes that is ever held in memory.
_MAX_NAME_BYTES = 64 << 20
_MAX_LINKS = 100_000
# The engine sends holes as zeros, and reading more of them would take many minutes.
_MAX_HOLE_BYTES = 32 << 30

NoteSink = Callable[[tarfile.TarInfo, IO[bytes]], None]


class _TooLarge(Exception):
    pass


class _LooksTooLarge(_TooLarge):
    """The files' sizes pass the limit, but they may be sparse."""


def collect(
    task_image: TaskImage, sandbox: Sandbox, file: Path, message: str, notes: NoteSink | None = None
) -> Changes:
    """Writes the Changes to `file`. Nothing may be running in the container."""
    limit = task_image.task.spec.limits.disk

    def attempt(hole_bytes: int, left_out: Collection[str] = ()) -> Changes:
        with new_archive(file) as tar:
            collector = _Collector(task_image, sandbox, tar, _Allowance(limit, hole_bytes), left_out)
            collector.walk(notes)
            deleted = sorted(collector.unseen)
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
            finish_archive(tar, changes)
        return changes

    with suppress(_TooLarge):
        with suppress(_LooksTooLarge):
            return attempt(hole_bytes=0)
        # In the engine's copy a hole looks like written zeros, so only the disk can tell them apart. It is
        # measured between two copies, since the engine answers nothing about a container during one.
        if sandbox.bytes_written(limit) <= limit:
            return attempt(_MAX_HOLE_BYTES)
    with suppress(_TooLarge):
        if bulk := _bulk(task_image, sandbox, limit):
            return attempt(hole_bytes=0, left_out=bulk)
    return without_files(Changes(file, message, edits=1, too_large=True))


def _bulk(task_image: TaskImage, sandbox: Sandbox, limit: int) -> set[str]:
    """Returns the paths without which the Changes fit: the ignored ones, and then the largest."""
    manifest, allowance = task_image.manifest, _Allowance(limit, _MAX_HOLE_BYTES)
    sizes, bulk = Counter[str](), set()
    for member, _ in task_image.workspace(sandbox):
        path, known = member.name, manifest.get(member.name)
        if known and (member.isdir() or (known.size, known.mtime) == (member.size, int(member.mtime))):
            continue
        allowance.expect(member)
        if root := task_image.ignored.root(path, member.isdir()):
            bulk.add(root)
        else:
            # A new folder goes as a whole, so that no half of one looks like the agent's work.
            new_folders = (folder for folder in ancestors(path) if folder not in manifest)
            sizes[next(new_folders, path)] += max(member.size, _BLOCK)
    total = sizes.total()
    for path, size in sizes.most_common():
        if total > limit:
            bulk.add(path)
            total -= size
    return bulk


def _is_note(path: str) -> bool:
    return path.partition("/")[0] in NOTE_FOLDERS


class _Allowance:
    """Counts what is collected against the disk limit, and raises _TooLarge once that is passed."""

    def __init__(self, limit: int, hole_bytes: int) -> None:
        self._limit, self._hole_bytes = limit, hole_bytes
        self._apparent = self._stored = self._names = self._links = 0

    def expect(self, member: tarfile.TarInfo) -> None:
        """Judges a member by its header, before its content is read."""
        self._apparent += member.size
        self._names += len(member.name) + len(member.linkname)
        self._links += member.issym() or member.islnk()
        if self._names > _MAX_NAME_BYTES or self._links > _MAX_LINKS:
            raise _TooLarge
        if self._apparent > self._limit + _MAX_HOLE_BYTES:
            raise _TooLarge
        if self._apparent > self._limit + self._hole_bytes:
            raise _LooksTooLarge

    def spend(self, size: int) -> None:
        self._stored += max(size, _BLOCK)
        if self._stored > self._limit:
            raise _TooLarge


class _Collector:
    def __init__(
        self,
        task_image: TaskImage,
        sandbox: Sandbox,
        tar: tarfile.TarFile,
        allowance: _Allowance,
        left_out: Collection[str],
    ) -> None:
        self._task_image, self._container, self._tar = task_image, sandbox, tar
        self._manifest = task_image.manifest
        self._allowance, self._left_out = allowance, set(left_out)
        self._stored: set[str] = set()
        self.unseen = {path for path in self._manifest if not _is_note(path)}
        self.edits = 0
        self.touched: dict[str, int] = {}
        self.hard_links: dict[str, list[str]] = {}

    def walk(self, notes: NoteSink | None) -> None:
        # Hard links come without content, by the name that came first.
        needing_content: dict[str, list[tarfile.TarInfo]] = {}
        for member, content in self._task_image.workspace(self._container):
            if not kind_of(member):
                continue
            self.unseen.discard(member.name)
            if self._left_out and not self._left_out.isdisjoint([*ancestors(member.name), member.name]):
                continue
            if _is_note(member.name):
                self._allowance.expect(member)
                self._allowance.spend(member.size)
                if content and notes:
                    notes(member, content)
            elif not member.islnk():
                self._compare(member, content)
            elif member.linkname in self._stored:
                self._store_link(member, member.linkname)
            elif not self._is_unchanged(member.name, self._manifest.get(member.linkname), member.mtime):
                self._allowance.expect(member)
                needing_content.setdefault(member.linkname, []).append(member)
        for member, content in self._task_image.workspace(self._container) if needing_content else ():
            if member.name in needing_content:
                self._store_under(needing_content[member.name], member, content)

    def _store_under(
        self, names: list[tarfile.TarInfo], member: tarfile.TarInfo, content: IO[bytes] | None
    ) -> None:
        for link in names:
            if names[0].name in self._stored:
                self._store_link(link, names[0].name)
            else:
                member.name = link.name
                self._store(member, content)

    def _compare(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        known = self._manifest.get(member.name)
        if content is None:
            if not node_of(member, member.linkname).is_like(known):
                self._store(member, None)
        elif known is None or known.size != member.size:
            self._store(member, content)
        else:
            with sparse.spooled(sparse.blocks(content), member.size) as spool:
                if not self._is_unchanged(member.name, node_of(member, sha256(spool)), member.mtime):
                    spool.seek(0)
                    self._store(member, spool)

    def _is_unchanged(self, path: str, found: Node | None, mtime: float) -> bool:
        """Notes the time of a file that is as it was, and yet was written."""
        known = self._manifest.get(path)
        if known is None or not known.is_like(found):
            return False
        if int(mtime) != known.mtime and is_edit(path) and not self._task_image.ignored.root(path):
            self.touched[path] = int(mtime)
        return True

    def _store(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        stored = self._header(member)
        if content is None or member.size < sparse.MIN_HOLE_BYTES:
            self._allowance.spend(member.size)
            append(self._tar, stored, content)
        else:
            with sparse.spooled(sparse.blocks(content), member.size) as spool:
                self._allowance.spend(sparse.append_packed(self._tar, stored, spool))
        if content is not None:
            self._stored.add(member.name)

    def _store_link(self, member: tarfile.TarInfo, target: str) -> None:
        stored = self._header(member)
        stored.linkname = PREFIX + target
        append(self._tar, stored)
        self.hard_links.setdefault(target, []).append(stored.name.removeprefix(PREFIX))

    def _header(self, member: tarfile.TarInfo) -> tarfile.TarInfo:
        self._allowance.expect(member)
        self.edits += is_edit(member.name)
        stored = copy(member)
        stored.name = PREFIX + member.name
        stored.mtime, stored.uid, stored.gid, stored.uname, stored.gname = int(member.mtime), 0, 0, "", ""
        return stored
