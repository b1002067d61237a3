"""Lists what the workspace of a task's image holds, so that an agent's work can be compared with it."""

import hashlib
import posixpath
import tarfile
from collections.abc import Iterable
from typing import IO, Literal, NamedTuple

from runner.sandbox.archive import Member
from runner.task.patterns import IGNORE_FILE, ignore_file_text

Kind = Literal["file", "link", "folder"]
_TAR_TYPES = {"file": tarfile.REGTYPE, "link": tarfile.SYMTYPE, "folder": tarfile.DIRTYPE}


class FileInfo(NamedTuple):
    """Describes one file, link or folder. The cache stores these fields in this order."""

    kind: Kind
    mode: int
    size: int
    # This is a file's SHA-256, or a link's target.
    content: str
    # This is in whole seconds, as the engine reports it.
    mtime: int

    def is_like(self, other: "FileInfo | None") -> bool:
        """Returns True if the two differ in nothing but their times."""
        return other is not None and self._replace(mtime=other.mtime) == other


class FileScan(NamedTuple):
    """Holds what `scan_files` found in a folder. The cache stores these fields in this order."""

    # This describes every path.
    files: dict[str, FileInfo]
    # This has the text of each .gitignore, by path.
    ignore_files: dict[str, str]


def kind_of(member: tarfile.TarInfo) -> Kind | None:
    """Returns the member's kind, or None for a device or a pipe, which is no part of anyone's work."""
    if member.isreg() or member.islnk():
        return "file"
    if member.isdir():
        return "folder"
    if member.issym():
        return "link"
    return None


def info_of(member: tarfile.TarInfo, content: str) -> FileInfo:
    return FileInfo(kind_of(member) or "file", member.mode & 0o7777, member.size, content, int(member.mtime))


def member_of(path: str, info: FileInfo) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path)
    member.type = _TAR_TYPES[info.kind]
    member.mode = info.mode
    member.size = info.size
    member.mtime = info.mtime
    member.linkname = info.content if info.kind == "link" else ""
    return member


def sha256(content: IO[bytes]) -> str:
    return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload,no-any-return]


def scan_files(members: Iterable[Member]) -> FileScan:
    """Describes each member of a downloaded folder, and reads its .gitignore files."""
    files: dict[str, FileInfo] = {}
    ignore_files = {}
    for member, content in members:
        if member.islnk() and member.linkname in files:
            files[member.name] = files[member.linkname]
        elif content and posixpath.basename(member.name) == IGNORE_FILE:
            data = content.read()
            ignore_files[member.name] = ignore_file_text(data)
            files[member.name] = info_of(member, hashlib.sha256(data).hexdigest())
        elif kind_of(member):
            files[member.name] = info_of(member, sha256(content) if content else member.linkname)
    return FileScan(files, ignore_files)
