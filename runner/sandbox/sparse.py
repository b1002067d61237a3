"""Stores and restores files that are mostly holes, which the engine sends and takes at their full size."""

import io
import shlex
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import IO

from runner.sandbox.archive import Upload, append

# A file is stored as sparse if its holes come to this much, and to half of it.
MIN_HOLE_BYTES = 4 << 20
_BLOCK = 64 << 10
_ZEROS = bytes(_BLOCK)

# Where a run of data starts, and its length.
Extent = tuple[int, int]


def blocks(content: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: content.read(_BLOCK), b"")


def write_with_holes(chunks: Iterable[bytes], file: IO[bytes]) -> int:
    """Returns the file's size."""
    for chunk in chunks:
        if chunk == _ZEROS or (len(chunk) > _BLOCK and chunk == bytes(len(chunk))):
            file.seek(len(chunk), io.SEEK_CUR)
        else:
            file.write(chunk)
    return file.truncate()


@contextmanager
def spooled(chunks: Iterable[bytes], size: int) -> Iterator[IO[bytes]]:
    """Yields a copy that can be read many times, and whose holes take no room on the host."""
    with io.BytesIO() if size <= 1 << 20 else tempfile.TemporaryFile() as file:
        if isinstance(file, io.BytesIO):
            file.writelines(chunks)
        else:
            write_with_holes(chunks, file)
        file.seek(0)
        yield file


def append_packed(tar: tarfile.TarFile, member: tarfile.TarInfo, content: IO[bytes]) -> int:
    """Adds a seekable file, in GNU's sparse format 1.0 if it has holes enough. Returns the bytes stored."""
    size = member.size = content.seek(0, io.SEEK_END)
    extents = _extents(content) if size >= MIN_HOLE_BYTES else [(0, size)]
    used = sum(length for _, length in extents)
    content.seek(0)
    if size - used < max(MIN_HOLE_BYTES, used):
        append(tar, member, content)
        return size
    numbers = [len(extents) + 1, *(number for extent in extents for number in extent), size, 0]
    index = "".join(f"{number}\n" for number in numbers).encode()
    headers = {"major": "1", "minor": "0", "name": member.name, "realsize": str(size)}
    with tempfile.TemporaryFile() as packed:
        packed.write(index + bytes(-len(index) % tarfile.BLOCKSIZE))
        _copy_extents(content, extents, packed)
        member.size = packed.tell()
        packed.seek(0)
        append(tar, member, packed, {f"GNU.sparse.{key}": value for key, value in headers.items()})
    return used


def upload_packed(upload: Upload, member: tarfile.TarInfo, content: IO[bytes], path: str, spare: str) -> str:
    """Uploads a sparse member's data to `spare`. Returns the script that spreads it over the file `path`."""
    with spooled(blocks(content), member.size) as file, tempfile.TemporaryFile() as data:
        extents = _extents(file)
        _copy_extents(file, extents, data)
        header = copy(member)
        header.size, header.mode, header.linkname = data.tell(), 0o644, ""
        data.seek(0)
        upload.member(spare, header, data, (0, 0))
    target = shlex.quote(path)
    steps = [f"chmod u+w {target}", f"dd if=/dev/null of={target} bs=1 seek={member.size}"]
    done = 0
    for start, length in extents:
        count = -(-length // _BLOCK)
        place = f"bs={_BLOCK} skip={done} seek={start // _BLOCK} count={count}"
        steps.append(f"dd if={spare} of={target} {place} conv=notrunc")
        done += count
    return "\n".join([*steps, f"chmod {member.mode & 0o7777:o} {target}", ""])


def _extents(content: IO[bytes]) -> list[Extent]:
    extents: list[Extent] = []
    content.seek(0)
    for number, block in enumerate(blocks(content)):
        if block == _ZEROS:
            continue
        start = number * _BLOCK
        if extents and sum(extents[-1]) == start:
            extents[-1] = extents[-1][0], extents[-1][1] + len(block)
        else:
            extents.append((start, len(block)))
    return extents


def _copy_extents(content: IO[bytes], extents: list[Extent], target: IO[bytes]) -> None:
    for start, length in extents:
        content.seek(start)
        for _ in range(0, length, _BLOCK):
            target.write(content.read(_BLOCK))
