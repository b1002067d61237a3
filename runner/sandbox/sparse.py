"""Stores and restores sparse files, which are mostly holes: long runs of zeros that take no room on a disk.

The engine sends and receives such a file at its full size, so Airlock finds the holes itself.
"""

import io
import math
import shlex
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from typing import IO, NamedTuple

from runner.sandbox.archive import ROOT, Upload, append

# A file is stored as sparse if its holes add up to this much, and to at least half of its size.
MIN_HOLE_BYTES = 4 << 20
_BLOCK_BYTES = 64 << 10
_ZERO_BLOCK = bytes(_BLOCK_BYTES)
# A larger copy goes to a temporary file.
_MAX_BYTES_IN_MEMORY = 1 << 20


class _Extent(NamedTuple):
    """Locates a run of data between two holes."""

    start: int
    length: int

    @property
    def end(self) -> int:
        return self.start + self.length


def blocks(content: IO[bytes]) -> Iterator[bytes]:
    """Yields the rest of a file in blocks of the size in which holes are found."""
    while block := content.read(_BLOCK_BYTES):
        yield block


def write_with_holes(chunks: Iterable[bytes], file: IO[bytes]) -> None:
    """Writes the chunks, and leaves a hole for each one that is a block or more of zeros."""
    for chunk in chunks:
        if chunk == _ZERO_BLOCK or (len(chunk) > _BLOCK_BYTES and chunk == bytes(len(chunk))):
            file.seek(len(chunk), io.SEEK_CUR)
        else:
            file.write(chunk)
    # This extends the file over a hole at its end.
    file.truncate()


@contextmanager
def spooled(chunks: Iterable[bytes], size: int) -> Iterator[IO[bytes]]:
    """Yields the chunks as a file that can be read many times, and whose holes take no room on the host."""
    if size <= _MAX_BYTES_IN_MEMORY:
        yield io.BytesIO(b"".join(chunks))
        return
    with tempfile.TemporaryFile() as file:
        write_with_holes(chunks, file)
        file.seek(0)
        yield file


def seekable_copy(member: tarfile.TarInfo, content: IO[bytes] | None) -> AbstractContextManager[IO[bytes]]:
    """Spools the content of a tar stream's member. A member with no content gives an empty file."""
    return spooled(blocks(content) if content else (), member.size)


def append_packed(tar: tarfile.TarFile, member: tarfile.TarInfo, content: IO[bytes]) -> int:
    """Adds a seekable file, in GNU's sparse format 1.0 if it has enough holes. Returns the bytes stored."""
    size = content.seek(0, io.SEEK_END)
    member.size = size
    extents = _find_extents(content) if size >= MIN_HOLE_BYTES else [_Extent(0, size)]
    data_bytes = sum(extent.length for extent in extents)
    content.seek(0)
    if size - data_bytes < max(MIN_HOLE_BYTES, data_bytes):
        append(tar, member, content)
        return size
    headers = {
        "GNU.sparse.major": "1",
        "GNU.sparse.minor": "0",
        "GNU.sparse.name": member.name,
        "GNU.sparse.realsize": str(size),
    }
    with tempfile.TemporaryFile() as packed:
        packed.write(_sparse_map(extents, size))
        _copy_extents(content, extents, packed)
        member.size = packed.tell()
        packed.seek(0)
        append(tar, member, packed, headers)
    return data_bytes


def upload_packed(
    upload: Upload, member: tarfile.TarInfo, content: IO[bytes], path: str, data_path: str
) -> str:
    """Adds a sparse member's data, without its holes, to the upload as the file `data_path`.

    Returns a shell script that writes each run of that data to its place in the empty file `path`.
    """
    with seekable_copy(member, content) as file, tempfile.TemporaryFile() as data:
        extents = _find_extents(file)
        _copy_extents(file, extents, data)
        header = copy(member)
        header.size = data.tell()
        header.mode = 0o644
        header.linkname = ""
        data.seek(0)
        upload.member(data_path, header, data, ROOT)
    target = shlex.quote(path)
    steps = [f"chmod u+w {target}", f"dd if=/dev/null of={target} bs=1 seek={member.size}"]
    blocks_copied = 0
    for extent in extents:
        count = math.ceil(extent.length / _BLOCK_BYTES)
        position = f"skip={blocks_copied} seek={extent.start // _BLOCK_BYTES} count={count}"
        steps.append(f"dd if={data_path} of={target} bs={_BLOCK_BYTES} {position} conv=notrunc")
        blocks_copied += count
    steps.append(f"chmod {member.mode & 0o7777:o} {target}")
    return "\n".join(steps) + "\n"


def _sparse_map(extents: list[_Extent], size: int) -> bytes:
    """Returns the list of extents that starts a sparse member. An empty last one marks the file's end."""
    entries = [*extents, _Extent(size, 0)]
    text = f"{len(entries)}\n" + "".join(f"{entry.start}\n{entry.length}\n" for entry in entries)
    padding = bytes(-len(text) % tarfile.BLOCKSIZE)
    return text.encode() + padding


def _find_extents(content: IO[bytes]) -> list[_Extent]:
    extents: list[_Extent] = []
    content.seek(0)
    for number, block in enumerate(blocks(content)):
        if block == _ZERO_BLOCK:
            continue
        start = number * _BLOCK_BYTES
        if extents and extents[-1].end == start:
            previous = extents.pop()
            extents.append(_Extent(previous.start, previous.length + len(block)))
        else:
            extents.append(_Extent(start, len(block)))
    return extents


def _copy_extents(content: IO[bytes], extents: list[_Extent], target: IO[bytes]) -> None:
    for extent in extents:
        content.seek(extent.start)
        for _ in range(0, extent.length, _BLOCK_BYTES):
            target.write(content.read(_BLOCK_BYTES))
