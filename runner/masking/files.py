"""Finds secrets inside compressed files, and masks the one kind that can be written again: a git object."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Literal, NamedTuple

from runner.masking.masker import Masker
from runner.masking.reversible import ReversibleMasker

# What must be done with a file before it may be stored.
Treatment = Literal["keep", "mask", "leave out"]

_GIT_OBJECT = re.compile(r"(?:^|/)objects/[0-9a-f]{2}/[0-9a-f]{38}(?:[0-9a-f]{24})?$")
_ZLIB_STARTS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_CHUNK_BYTES = 1 << 16
# The data that follows a zlib stream in a git pack is read too, and given back. Small reads waste little.
_ZLIB_CHUNK_BYTES = 4096
_IN_MEMORY_BYTES = 1 << 20
# A tar file's magic word ends here, later than that of any other format.
_MAGIC_BYTES = 262
_LONGEST_GIT_HEADER = 32
_SHA1_BYTES = 20
# The two types of entry in a git pack that are deltas against another entry.
_OFFSET_DELTA = 6
_REFERENCE_DELTA = 7
# How many archives may be nested in each other and still be searched.
_MAX_DEPTH = 4
# A file that unpacks to more than this cannot be shown to be free of secrets.
_MAX_UNPACKED_BYTES = 4 << 30
# What is damaged or encrypted is searched as far as it can be read.
_UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    IndexError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


class _UnpackLimitExceeded(Exception):
    """Signals that a file unpacks to too much data to be searched."""


class _Member(NamedTuple):
    """Holds the content of one file inside an archive, or of a compressed stream."""

    chunks: Iterable[bytes]
    # If it is not compressed, its bytes are also found by a search of the archive's own.
    is_compressed: bool


def treatment_of(path: str, content: IO[bytes], mask: Masker) -> Treatment:
    """Searches a seekable file for secrets, and returns what must be done before it is stored.

    A secret cannot be taken out of an archive or a git pack, so such a file is left out.
    """
    search = _ArchiveSearch(mask)
    try:
        if _is_git_object(path, content):
            return _treatment_of_git_object(content, search)
        if search.has_compressed_secret(content):
            return "leave out"
        return "mask" if search.has_plain_secret(content) else "keep"
    except (_UnpackLimitExceeded, zlib.error):
        return "leave out"
    finally:
        content.seek(0)


def rewritten(
    path: str, content: IO[bytes], change: Callable[[IO[bytes]], Iterable[bytes]]
) -> Iterator[bytes]:
    """Yields a seekable file's content as `change` returns it. A git object is uncompressed for `change`."""
    if not _is_git_object(path, content):
        yield from change(content)
        return
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as body:
        for chunk in _inflated(content):
            body.write(chunk)
        body.seek(0)
        compressor = zlib.compressobj(level=1)
        yield from map(compressor.compress, change(body))
        yield compressor.flush()


class _ArchiveSearch:
    """Searches one file and the archives nested in it, with one limit on all the data that it unpacks."""

    def __init__(self, mask: Masker) -> None:
        self._mask = mask
        self._bytes_left = _MAX_UNPACKED_BYTES

    def has_plain_secret(self, content: IO[bytes]) -> bool:
        """Whether a secret is in the file's own bytes."""
        masker = ReversibleMasker(self._mask.secrets)
        content.seek(0)
        return any(masker.used for _ in masker.file(content))

    def has_compressed_secret(self, content: IO[bytes], depth: int = 1) -> bool:
        """Whether a secret is in anything that the file holds in compressed form."""
        if depth > _MAX_DEPTH:
            return False
        with suppress(*_UNREADABLE):
            for member in _members(content):
                with self.unpack(member.chunks) as inner:
                    if member.is_compressed and self.has_plain_secret(inner):
                        return True
                    if self.has_compressed_secret(inner, depth + 1):
                        return True
        return False

    def unpack(self, chunks: Iterable[bytes]) -> IO[bytes]:
        """Returns a temporary file with as much of the data as can be read. The caller closes it."""
        file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        with suppress(*_UNREADABLE):
            for chunk in chunks:
                self._bytes_left -= file.write(chunk)
                if self._bytes_left < 0:
                    file.close()
                    raise _UnpackLimitExceeded
        file.seek(0)
        return file


def _treatment_of_git_object(content: IO[bytes], search: _ArchiveSearch) -> Treatment:
    with search.unpack(_inflated(content)) as body:
        # A committed file, which may be an archive, follows the object's header.
        header_length = body.read(_LONGEST_GIT_HEADER).find(b"\0") + 1
        body.seek(header_length)
        with search.unpack(_chunks(body)) as committed:
            if search.has_compressed_secret(committed):
                return "leave out"
        return "mask" if search.has_plain_secret(body) else "keep"


def _members(file: IO[bytes]) -> Iterator[_Member]:
    """Yields what an archive or a compressed file holds. Any other file yields nothing."""
    file.seek(0)
    magic = file.read(_MAGIC_BYTES)
    file.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        yield _Member(_chunks(gzip.GzipFile(fileobj=file, mode="rb")), is_compressed=True)
    elif magic.startswith(b"BZh"):
        yield _Member(_chunks(bz2.BZ2File(file)), is_compressed=True)
    elif magic.startswith(b"\xfd7zXZ"):
        yield _Member(_chunks(lzma.LZMAFile(file)), is_compressed=True)  # noqa: SIM115
    elif magic.startswith(_ZLIB_STARTS):
        yield _Member(_inflated(file), is_compressed=True)
    elif magic.startswith(b"PACK\0\0\0"):
        yield from _git_pack_members(file)
    elif magic.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(file)
        for zip_entry in archive.infolist():
            yield _Member(_chunks(archive.open(zip_entry)), is_compressed=True)
    elif magic.endswith(b"ustar"):
        tar = tarfile.TarFile(fileobj=file)
        for tar_entry in tar:
            if tar_entry.isreg() and (inner := tar.extractfile(tar_entry)):
                yield _Member(_chunks(inner), is_compressed=False)


def _git_pack_members(file: IO[bytes]) -> Iterator[_Member]:
    """Reads a git pack. Each entry is its type and size, then a delta's base, then a zlib stream."""

    def skip_varint() -> None:
        # The top bit of each byte says that another follows.
        while file.read(1)[0] & 0x80:
            pass

    # The header is a signature, a version and the number of entries, in four bytes each.
    entry_count = int.from_bytes(file.read(12)[8:])
    for _ in range(entry_count):
        first_byte = file.read(1)[0]
        if first_byte & 0x80:
            skip_varint()
        entry_type = (first_byte >> 4) & 0b111
        if entry_type == _OFFSET_DELTA:
            skip_varint()
        elif entry_type == _REFERENCE_DELTA:
            file.read(_SHA1_BYTES)
        yield _Member(_inflated(file), is_compressed=True)


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    """Reads one zlib stream, and leaves the file at its end."""
    inflater = zlib.decompressobj()
    while not inflater.eof and (chunk := file.read(_ZLIB_CHUNK_BYTES)):
        yield inflater.decompress(chunk)
    file.seek(file.tell() - len(inflater.unused_data))


def _is_git_object(path: str, content: IO[bytes]) -> bool:
    """Whether the file has the path of a loose git object, and is exactly one zlib stream."""
    if not _GIT_OBJECT.search(path):
        return False
    try:
        size = sum(map(len, _inflated(content)))
        return size > 0 and not content.read(1)
    except zlib.error:
        return False
    finally:
        content.seek(0)


def _chunks(file: IO[bytes] | io.BufferedIOBase) -> Iterator[bytes]:
    # Unlike `read`, `read1` gives what it has before it meets the end of a file that was cut short.
    return iter(lambda: file.read1(_CHUNK_BYTES), b"")  # type: ignore[union-attr]
