"""Defines Changes, which are what an agent added, edited or deleted in the workspace, and its final message.

Their archive is a .tar.gz file. It holds each new or changed path under `files/`, and then the index
`changes.json` with the fields of Changes. It is written and read as a stream, so only names are in memory.
"""

import gzip
import json
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from runner.errors import BadInput
from runner.files import replacing
from runner.sandbox import sparse
from runner.sandbox.archive import Member, append, members, text_member
from runner.sandbox.ignored import CACHES
from runner.sandbox.manifest import Kind, kind_of

FILES_PREFIX = "files/"
_INDEX_NAME = "changes.json"
_SIDE_EFFECT_FOLDERS = frozenset({".git", *CACHES})
# As in git, a file is binary if this much of its start has a NUL byte.
_BINARY_TEST_BYTES = 8000


class ChangedFile(NamedTuple):
    """Describes a new or changed file, link or folder, without its content."""

    kind: Kind
    mtime: int
    # This is a symbolic link's target, and empty for anything else.
    target: str
    is_binary: bool


@dataclass(frozen=True)
class Changes:
    """Holds the index of an archive of Changes, and reads the files from that archive on request."""

    file: Path
    final_message: str = ""
    deleted: list[str] = field(default_factory=list)
    # This counts the paths that were added, edited or deleted outside .git and caches.
    edits: int = 0
    # The Changes were over the disk limit. Then only the paths in `left_out` are missing from the archive,
    # or all files if that list is empty.
    too_large: bool = False
    left_out: list[str] = field(default_factory=list)
    # These are the times of source files that were written, but ended up as the image has them.
    touched: dict[str, int] = field(default_factory=dict)
    # These are the other names of each stored file that has hard links.
    hard_links: dict[str, list[str]] = field(default_factory=dict)
    # In Changes that were stored without their secrets, these files hold placeholders.
    masked: list[str] = field(default_factory=list)
    # This has a checksum of each variable whose value a placeholder replaces.
    secrets: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, file: Path) -> "Changes":
        """Reads an archive's index. Raises BadInput if it is damaged, or has a path outside the workspace."""
        try:
            with gzip.open(file) as source:
                for member, content in members(source):  # type: ignore[arg-type]
                    _require_inside(member.name)
                    if member.name == _INDEX_NAME and content:
                        index = json.load(content)
                        changes = cls(file, **{key: index[key] for key in _INDEX_KEYS if key in index})
                        for names in changes.hard_links.values():
                            _require_inside(*names)
                        return changes
            raise ValueError(f"it has no {_INDEX_NAME}")
        except (OSError, EOFError, ValueError, KeyError, tarfile.TarError, zlib.error) as error:
            raise BadInput(f"{file}: is missing or damaged ({error}). Run the trial again.") from None

    def members(self) -> Iterator[Member]:
        """Yields each new or changed path, relative to the workspace.

        Every name of a hard-linked file comes as a file with its content, and with the first name as its
        `linkname`.
        """
        for member, content in self.raw_members():
            if member.islnk():
                continue
            member.name = member.name.removeprefix(FILES_PREFIX)
            if content is None or member.name not in self.hard_links:
                yield member, content
                continue
            with sparse.seekable_copy(member, content) as shared:
                for name in (member.name, *self.hard_links[member.name]):
                    linked = copy(member)
                    linked.name = name
                    linked.linkname = member.name
                    shared.seek(0)
                    yield linked, shared

    def raw_members(self) -> Iterator[Member]:
        """Yields the members under FILES_PREFIX, with the names and hard links that the archive has."""
        with gzip.open(self.file) as source:
            for member, content in members(source):  # type: ignore[arg-type]
                if member.name.startswith(FILES_PREFIX):
                    yield member, content

    @cached_property
    def listing(self) -> dict[str, ChangedFile]:
        """This describes each new or changed path."""
        return {
            member.name: ChangedFile(
                kind=kind_of(member) or "file",
                mtime=int(member.mtime),
                target=member.linkname if member.issym() else "",
                is_binary=content is not None and b"\0" in content.read(_BINARY_TEST_BYTES),
            )
            for member, content in self.members()
        }


_INDEX_KEYS = tuple(item.name for item in fields(Changes) if item.name != "file")


def is_edit(path: str) -> bool:
    """Returns False for a path in .git or a cache, which even `git status` or an import writes to."""
    return _SIDE_EFFECT_FOLDERS.isdisjoint(path.split("/"))


@contextmanager
def new_archive(file: Path) -> Iterator[tarfile.TarFile]:
    """Opens an archive that becomes `file` when the block ends. Call `append_index` last in the block."""
    with replacing(file) as draft, tarfile.open(draft, "w:gz", compresslevel=1, encoding="utf-8") as tar:
        yield tar


def append_index(tar: tarfile.TarFile, changes: Changes) -> None:
    index = {"format": 1} | {key: getattr(changes, key) for key in _INDEX_KEYS}
    header, content = text_member(_INDEX_NAME, json.dumps(index))
    append(tar, header, content)


def without_files(changes: Changes) -> Changes:
    """Writes an archive that holds only the index of these Changes, and returns them."""
    with new_archive(changes.file) as tar:
        append_index(tar, changes)
    return changes


def _require_inside(*names: str) -> None:
    """Raises ValueError for a path that is absolute, or that could climb out of the workspace."""
    for name in names:
        parts = name.split("/")
        if ".." in parts or "" in parts:
            raise ValueError(f"it names {name!r}")
