"""Lists what the workspace of a task's image holds, so that an agent's work can be compared with it."""

import hashlib
import posixpath
import tarfile
from collections.abc import Iterable
from typing import IO, Literal, NamedTuple

from runner.sandbox.archive import Member
from runner.task.patterns import IGNORE_FILE

Kind = Literal["file", "link", "folder"]


class Node(NamedTuple):
    kind: Kind
    mode: int
    size: int
    # A file's SHA-256, or a link's target.
    content: str
    # In whole seconds, as the engine reports it.
    mtime: int

    def is_like(self, other: "Node | None") -> bool:
        """Whether the two differ in nothing but their times."""
        return other is not None and self._replace(mtime=other.mtime) == other


class Survey(NamedTuple):
    nodes: dict[str, Node]
    # The text of each .gitignore, by path.
    ignore_files: dict[str, str]


def kind_of(member: tarfile.TarInfo) -> Kind | None:
    """None for devices and pipes, which are no part of anyone's work."""
    if member.isreg() or member.islnk():
        return "file"
    return "folder" if member.isdir() else "link" if member.issym() else None


def node_of(member: tarfile.TarInfo, content: str) -> Node:
    return Node(kind_of(member) or "file", member.mode & 0o7777, member.size, content, int(member.mtime))


def member_of(path: str, node: Node) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path)
    member.type = {"file": tarfile.REGTYPE, "link": tarfile.SYMTYPE, "folder": tarfile.DIRTYPE}[node.kind]
    member.mode, member.size, member.mtime = node.mode, node.size, node.mtime
    member.linkname = node.content if node.kind == "link" else ""
    return member


def sha256(content: IO[bytes]) -> str:
    return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload,no-any-return]


def survey(members: Iterable[Member]) -> Survey:
    found = Survey({}, {})
    for member, content in members:
        if member.islnk() and member.linkname in found.nodes:
            found.nodes[member.name] = found.nodes[member.linkname]
        elif content and posixpath.basename(member.name) == IGNORE_FILE:
            data = content.read()
            found.ignore_files[member.name] = data.decode("utf-8-sig", errors="replace")
            found.nodes[member.name] = node_of(member, hashlib.sha256(data).hexdigest())
        elif kind_of(member):
            found.nodes[member.name] = node_of(member, sha256(content) if content else member.linkname)
    return found
