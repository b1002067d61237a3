"""Changes: what an agent added, edited or deleted in the workspace, and its final message.

changes.tar.gz holds each new or changed path under `files/`, then `changes.json`. It is written and read as a
stream, so that only names are held in memory.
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

FILE_NAME = "changes.tar.gz"
PREFIX = "files/"
_INDEX = "changes.json"
_NO_WORK = frozenset({".git", *CACHES})


class Listed(NamedTuple):
    """What is known of a new or changed path without its content."""

    kind: Kind
    mtime: int
    # A link's target.
    target: str
    is_binary: bool


@dataclass(frozen=True)
class Changes:
    file: Path
    final_message: str = ""
    deleted: list[str] = field(default_factory=list)
    # Paths added, edited or deleted outside .git and caches.
    edits: int = 0
    # Over the disk limit. No file was kept, unless `left_out` names those that were not.
    too_large: bool = False
    left_out: list[str] = field(default_factory=list)
    # The times of source files that were written, and ended up as the image has them.
    touched: dict[str, int] = field(default_factory=dict)
    # The other names of each stored file that has hard links.
    hard_links: dict[str, list[str]] = field(default_factory=dict)
    # Of stored Changes: the files whose content holds placeholders, and a checksum of each masked variable.
    masked: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, file: Path) -> "Changes":
        try:
            with gzip.open(file) as source:
                for member, content in members(source):  # type: ignore[arg-type]
                    _require_inside(member.name)
                    if member.name == _INDEX and content:
                        index = json.load(content)
                        changes = cls(file, **{key: index[key] for key in _INDEX_KEYS if key in index})
                        for names in changes.hard_links.values():
                            _require_inside(*names)
                        return changes
            raise ValueError(f"it has no {_INDEX}")
        except (OSError, EOFError, ValueError, KeyError, tarfile.TarError, zlib.error) as error:
            raise BadInput(f"{file}: is missing or damaged ({error}). Run the trial again.") from None

    def members(self) -> Iterator[Member]:
        """Yields each new or changed path, relative to the workspace.

        Every name of a hard-linked file comes as a file with its content, and with the first name as its
        `linkname`.
        """
        for member, content in self.archive():
            if member.islnk():
                continue
            member.name = member.name.removeprefix(PREFIX)
            if content is None or member.name not in self.hard_links:
                yield member, content
                continue
            with sparse.spooled(sparse.blocks(content), member.size) as shared:
                for name in (member.name, *self.hard_links[member.name]):
                    twin = copy(member)
                    twin.name, twin.linkname = name, member.name
                    shared.seek(0)
                    yield twin, shared

    def archive(self) -> Iterator[Member]:
        """Yields the members under PREFIX, as the archive has them."""
        with gzip.open(self.file) as source:
            yield from (item for item in members(source) if item[0].name.startswith(PREFIX))  # type: ignore[arg-type]

    @cached_property
    def listing(self) -> dict[str, Listed]:
        return {
            member.name: Listed(
                kind_of(member) or "file",
                int(member.mtime),
                member.linkname if member.issym() else "",
                is_binary=bool(content and b"\0" in content.read(8000)),
            )
            for member, content in self.members()
        }


_INDEX_KEYS = tuple(item.name for item in fields(Changes))[1:]


def is_edit(path: str) -> bool:
    """`git status` and an import write files too, and are no work."""
    return _NO_WORK.isdisjoint(path.split("/"))


@contextmanager
def new_archive(file: Path) -> Iterator[tarfile.TarFile]:
    with replacing(file) as draft, tarfile.open(draft, "w:gz", compresslevel=1, encoding="utf-8") as tar:
        yield tar


def finish_archive(tar: tarfile.TarFile, changes: Changes) -> None:
    index = {"format": 1} | {key: getattr(changes, key) for key in _INDEX_KEYS}
    append(tar, *text_member(_INDEX, json.dumps(index)))


def without_files(changes: Changes) -> Changes:
    """Writes an archive that holds no file."""
    with new_archive(changes.file) as tar:
        finish_archive(tar, changes)
    return changes


def _require_inside(*names: str) -> None:
    for name in names:
        if {"..", ""} & set(name.split("/")):
            raise ValueError(f"it names {name!r}")
