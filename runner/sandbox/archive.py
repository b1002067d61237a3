"""Reads and writes the tar streams that carry files in and out of sandboxes, with little held in memory."""

import io
import os
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import IO, Self

from runner.task.tree import Entry, Tree, folders_of

# This is a user id and a group id.
Owner = tuple[int, int]
ROOT: Owner = (0, 0)
# This is a tar header and, for a regular file, the content.
Member = tuple[tarfile.TarInfo, IO[bytes] | None]

_READ_BUFFER_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 18
# A larger upload waits in a temporary file.
_MAX_BYTES_IN_MEMORY = 1 << 20


def members(source: IO[bytes]) -> Iterator[Member]:
    """Yields the members of a tar stream. A file's content can be read only until the next is yielded."""
    with tarfile.open(fileobj=source, mode="r|", encoding="utf-8", bufsize=_READ_BUFFER_BYTES) as tar:
        while member := tar.next():
            content = tar.extractfile(member) if member.isreg() else None
            yield member, content
            _forget_headers(tar)


def append(
    tar: tarfile.TarFile,
    member: tarfile.TarInfo,
    content: IO[bytes] | None = None,
    headers: dict[str, str] | None = None,
) -> None:
    """Adds a member to an archive, with `headers` as its only extended headers."""
    # The old extended headers would bring back the name and times that the member was read with.
    member.pax_headers = headers or {}
    tar.addfile(member, content)
    _forget_headers(tar)


def _forget_headers(tar: tarfile.TarFile) -> None:
    """Frees the headers that a TarFile has seen, which it would otherwise keep until it is closed."""
    tar.members.clear()  # type: ignore[attr-defined]


def drop_top_folder(member: tarfile.TarInfo) -> None:
    """Makes the names in a downloaded folder's member relative to that folder, whose own name becomes ""."""
    member.name = member.name.partition("/")[2]
    if member.islnk():
        member.linkname = member.linkname.partition("/")[2]


def text_member(name: str, text: str) -> Member:
    data = text.encode()
    member = tarfile.TarInfo(name)
    member.size = len(data)
    return member, io.BytesIO(data)


class Upload:
    """Builds a tar archive of files to copy into a sandbox.

    Each method that adds something returns the upload, so that calls can be chained. A path is relative to
    the folder that receives the upload, by default the root. Files get the time at which the upload was made.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self._tar = tarfile.TarFile(fileobj=self._file, mode="w", encoding="utf-8")
        self._now = time.time()
        # These paths were added by any method but `member`. They have no leading slash.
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
        """Adds a member of another archive under a new path. This changes the member's header."""
        member.name = path.lstrip("/") or "."
        member.mtime = mtime or self._now
        member.uid, member.gid = owner
        member.uname = member.gname = ""
        append(self._tar, member, content)
        return self

    def entry(self, path: str, entry: Entry, owner: Owner = ROOT, mode: int | None = None) -> Self:
        """Adds one file, link or folder of a Tree."""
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
        """Replaces whatever is at `path` with an empty folder, without running a program in the sandbox."""
        # The engine deletes a folder to put a file in its place, and then the file to make a folder.
        return self.file(path, "").folder(path, owner, mode)

    def tree(self, folder: str, tree: Tree, owner: Owner = ROOT) -> Self:
        """Adds all the files of a Tree under `folder`."""
        # A parent that the engine has to create would belong to root.
        for parent in sorted(folders_of(tree)):
            self.folder(f"{folder}/{parent}", owner)
        for path, entry in tree.items():
            self.entry(f"{folder}/{path}", entry, owner)
        return self

    def chunks(self) -> Iterator[bytes]:
        """Finishes the archive and yields its bytes. This can be done only once."""
        end = self._tar.offset + 2 * tarfile.BLOCKSIZE
        self._tar.close()
        with self._file:
            # Podman stops reading at the end marker, and may then fail on the padding that follows it.
            self._file.truncate(end)
            self._file.seek(0)
            while chunk := self._file.read(_CHUNK_BYTES):
                yield chunk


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
