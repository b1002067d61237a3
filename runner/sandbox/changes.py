"""Changes: what an agent added, edited or deleted in the workspace, and its final message.

changes.tar.gz holds each new or changed path under `files/`, then `changes.json`. It is written and read as a
stream, so that memory does not depend on what an agent wrote.
"""

import gzip
import hashlib
import json
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from runner.errors import BadInput
from runner.files import replacing
from runner.masking import Masker, masked
from runner.sandbox.archive import Member, append, members, text_member
from runner.sandbox.container import Container
from runner.sandbox.environment import Environment, Node, kind_of
from runner.task.model import NOTE_FOLDERS

FILE_NAME = "changes.tar.gz"
_INDEX = "changes.json"
_PREFIX = "files/"
# What an empty file takes on a disk.
_BLOCK = 4096
# Names and link targets are the only part of Changes that is ever held in memory.
_MAX_NAME_BYTES = 24 << 20
_MAX_LINKS = 100_000

NoteSink = Callable[[tarfile.TarInfo, IO[bytes]], None]


class _TooLarge(Exception):
    pass


@dataclass(frozen=True)
class Changes:
    file: Path
    final_message: str = ""
    deleted: list[str] = field(default_factory=list)
    # Paths added, edited or deleted outside .git and __pycache__.
    edits: int = 0
    # Over the disk limit. No file was kept.
    too_large: bool = False

    @classmethod
    def open(cls, file: Path) -> "Changes":
        try:
            with gzip.open(file) as source:
                for member, content in members(source):  # type: ignore[arg-type]
                    parts = member.name.split("/")
                    if ".." in parts or "" in parts:
                        raise ValueError(f"it names {member.name!r}")
                    if member.name == _INDEX and content:
                        index = json.load(content)
                        return cls(file, *(index[key] for key in _INDEX_KEYS))
            raise ValueError(f"it has no {_INDEX}")
        except (OSError, EOFError, ValueError, KeyError, tarfile.TarError, zlib.error) as error:
            raise BadInput(f"{file}: is missing or damaged ({error}). Run the trial again.") from None

    def members(self) -> Iterator[Member]:
        """New and changed paths, relative to the workspace."""
        with gzip.open(self.file) as source:
            for member, content in members(source):  # type: ignore[arg-type]
                if member.name.startswith(_PREFIX):
                    member.name = member.name.removeprefix(_PREFIX)
                    yield member, content


_INDEX_KEYS = ("final_message", "deleted", "edits", "too_large")


def is_edit(path: str) -> bool:
    """`git status` and an import write files too, and are no work."""
    return {".git", "__pycache__", ".pytest_cache"}.isdisjoint(path.split("/"))


def collect(
    environment: Environment,
    container: Container,
    file: Path,
    message: str,
    notes: NoteSink | None,
    mask: Masker,
) -> Changes:
    """Compares a container's workspace with its image's. Nothing may be running in it."""
    try:
        with _writing(file) as tar:
            collector = _Collector(environment, tar, notes, mask)
            collector.walk(container)
            deleted = sorted(collector.unseen)
            changes = Changes(file, message, deleted, collector.edits + sum(map(is_edit, deleted)))
            _finish(tar, changes)
    except _TooLarge:
        changes = Changes(file, message, edits=1, too_large=True)
        with _writing(file) as tar:
            _finish(tar, changes)
    return changes


def no_changes(file: Path) -> Changes:
    with _writing(file) as tar:
        _finish(tar, Changes(file))
    return Changes(file)


@contextmanager
def _writing(file: Path) -> Iterator[tarfile.TarFile]:
    with replacing(file) as draft, tarfile.open(draft, "w:gz", compresslevel=1, encoding="utf-8") as tar:
        yield tar


def _finish(tar: tarfile.TarFile, changes: Changes) -> None:
    index = {"format": 1} | {key: getattr(changes, key) for key in _INDEX_KEYS}
    append(tar, *text_member(_INDEX, json.dumps(index)))


def _is_note(path: str) -> bool:
    return path.partition("/")[0] in NOTE_FOLDERS


class _Collector:
    def __init__(
        self, environment: Environment, tar: tarfile.TarFile, notes: NoteSink | None, mask: Masker
    ) -> None:
        self._environment, self._tar, self._notes, self._mask = environment, tar, notes, mask
        self._manifest = environment.manifest
        self._room = environment.task.spec.limits.disk
        self._name_room, self._link_room = _MAX_NAME_BYTES, _MAX_LINKS
        self.unseen = {path for path in self._manifest if not _is_note(path)}
        self.edits = 0

    def walk(self, container: Container) -> None:
        aliases: dict[str, list[str]] = {}
        for member, content in self._environment.workspace(container):
            if _is_note(member.name):
                self._spend(member)
                if content and self._notes:
                    self._notes(member, content)
            elif member.islnk():
                self._spend(member)
                aliases.setdefault(member.linkname, []).append(member.name)
            elif kind_of(member):
                self._compare(member, content, [member.name])
        # A hard link comes without content. Stored as a copy, it stands even if its twin is held back.
        for member, content in self._environment.workspace(container) if aliases else ():
            if member.name in aliases and kind_of(member):
                self._compare(member, content, aliases[member.name])

    def _compare(self, member: tarfile.TarInfo, content: IO[bytes] | None, paths: list[str]) -> None:
        self.unseen.difference_update(paths)
        known = [self._manifest.get(path) for path in paths]
        if content is None:
            for path, node in zip(paths, known, strict=True):
                if node != Node(kind_of(member) or "file", member.mode & 0o7777, 0, member.linkname):
                    self._store(path, member, None)
        elif len(paths) == 1 and (known[0] is None or known[0].size != member.size):
            self._store(paths[0], member, content)
        else:
            with tempfile.SpooledTemporaryFile(1 << 20) as spool:
                checksum = hashlib.sha256()
                while block := content.read(1 << 18):
                    checksum.update(block)
                    spool.write(block)
                for path, node in zip(paths, known, strict=True):
                    if node != Node("file", member.mode & 0o7777, member.size, checksum.hexdigest()):
                        spool.seek(0)
                        self._store(path, member, spool)

    def _store(self, path: str, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        self._spend(member)
        self.edits += is_edit(path)
        stored = copy(member)
        stored.name, stored.mtime, stored.uid, stored.gid = _PREFIX + path, 0, 0, 0
        stored.uname = stored.gname = ""
        stored.name, stored.linkname = self._mask.text(stored.name), self._mask.text(stored.linkname)
        if content is None or not self._mask.secrets:
            append(self._tar, stored, content)
            return
        with tempfile.TemporaryFile() as spool:
            spool.writelines(masked(content, self._mask))
            stored.size = spool.tell()
            spool.seek(0)
            append(self._tar, stored, spool)

    def _spend(self, member: tarfile.TarInfo) -> None:
        # Judged by the header, since a sparse file would arrive at its full size.
        self._room -= max(member.size, _BLOCK)
        if member.issym() or member.islnk():
            self._link_room -= 1
            self._name_room -= len(member.name) + len(member.linkname)
        if min(self._room, self._name_room, self._link_room) < 0:
            raise _TooLarge
