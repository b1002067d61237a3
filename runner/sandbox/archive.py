"""Tar streams, in and out, without holding them in memory."""

import io
import os
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import IO, Self

from runner.task.tree import Entry, Tree, folders_of

Owner = tuple[int, int]
ROOT: Owner = (0, 0)
Member = tuple[tarfile.TarInfo, IO[bytes] | None]


def members(source: IO[bytes]) -> Iterator[Member]:
    """Each member, with a regular file's content, which can be read only until the next."""
    with tarfile.open(fileobj=source, mode="r|", encoding="utf-8", bufsize=1 << 16) as tar:
        while member := tar.next():
            yield member, tar.extractfile(member) if member.isreg() else None
            tar.members.clear()  # type: ignore[attr-defined]


def append(
    tar: tarfile.TarFile,
    member: tarfile.TarInfo,
    content: IO[bytes] | None = None,
    headers: dict[str, str] | None = None,
) -> None:
    # Extended headers would bring back the name and times that the member was read with.
    member.pax_headers = headers or {}
    tar.addfile(member, content)
    tar.members.clear()  # type: ignore[attr-defined]


class Upload:
    """Files on their way into a container, by absolute path. By default their time is the present."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._tar = tarfile.TarFile(fileobj=self._file, mode="w", encoding="utf-8")
        self._now = time.time()
        # Those added by name, relative to the root.
        self.paths: set[str] = set()

    @property
    def is_empty(self) -> bool:
        return self._tar.offset == 0

    def member(
        self,
        path: str,
        member: tarfile.TarInfo,
        content: IO[bytes] | None,
        owner: Owner,
        mtime: float | None = None,
    ) -> Self:
        member.name, member.mtime = path.lstrip("/") or ".", mtime or self._now
        member.uid, member.gid = owner
        member.uname = member.gname = ""
        append(self._tar, member, content)
        return self

    def entry(self, path: str, entry: Entry, owner: Owner = ROOT, mode: int | None = None) -> Self:
        self.paths.add(path.lstrip("/"))
        member = tarfile.TarInfo()
        member.mode = mode or entry.permissions
        if entry.kind == "file":
            member.size = entry.size
            with entry.open() as content:
                return self.member(path, member, content, owner)
        member.type = tarfile.DIRTYPE if entry.kind == "folder" else tarfile.SYMTYPE
        member.linkname = os.fsdecode(entry.read())
        return self.member(path, member, None, owner)

    def file(self, path: str, text: str, owner: Owner = ROOT) -> Self:
        return self.entry(path, Entry(text.encode(errors="surrogateescape")), owner)

    def folder(self, path: str, owner: Owner = ROOT, mode: int = 0o755) -> Self:
        return self.entry(path, Entry(kind="folder"), owner, mode)

    def emptied_folder(self, path: str, owner: Owner = ROOT, mode: int = 0o755) -> Self:
        """The engine deletes a folder to put a file in its place, so nothing in the container runs."""
        return self.file(path, "").folder(path, owner, mode)

    def tree(self, folder: str, tree: Tree, owner: Owner = ROOT) -> Self:
        # The engine would make missing parents root's.
        for parent in sorted(folders_of(tree)):
            self.folder(f"{folder}/{parent}", owner)
        for path, entry in tree.items():
            self.entry(f"{folder}/{path}", entry, owner)
        return self

    def chunks(self) -> Iterator[bytes]:
        """The finished archive. It can be read once."""
        self._tar.close()
        with self._file:
            self._file.seek(0)
            yield from iter(lambda: self._file.read(1 << 18), b"")


def text_member(name: str, text: str) -> Member:
    data = text.encode()
    member = tarfile.TarInfo(name)
    member.size = len(data)
    return member, io.BytesIO(data)


def copy_of(downloaded: Iterable[Member], new_path: str) -> Upload:
    """Returns an upload that puts a downloaded file or folder at `new_path`, with its owners and modes."""
    upload = Upload()

    def moved(name: str) -> str:
        return str(PurePosixPath(new_path, name.partition("/")[2])).lstrip("/")

    for member, content in downloaded:
        if member.islnk():
            member.linkname = moved(member.linkname)
        if not member.isdev():
            upload.member(moved(member.name), member, content, (member.uid, member.gid))
    return upload
