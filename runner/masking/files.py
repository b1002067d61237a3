"""Finds secrets inside compressed files, and masks the one kind that can be written again: a git object."""

import bz2
import gzip
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Literal

from runner.masking.masker import Masker
from runner.masking.reversible import ReversibleMasker

# What a file needs before it may be stored.
Treatment = Literal["keep", "mask", "leave out"]

_GIT_OBJECT = re.compile(r"(?:^|/)objects/[0-9a-f]{2}/[0-9a-f]{38}(?:[0-9a-f]{24})?$")
_ZLIB_STARTS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_CHUNK = 1 << 16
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


class _TooLarge(Exception):
    pass


def treatment_of(path: str, content: IO[bytes], mask: Masker) -> Treatment:
    """Reads a seekable file. A secret cannot be taken out of an archive or a git pack."""
    search = _Search(mask)
    try:
        if not _is_git_object(path, content):
            return "leave out" if search.inside(content) else "mask" if search.in_bytes(content) else "keep"
        with search.spooled(_inflated(content)) as body:
            # A committed archive follows the object's header.
            if search.inside(body, start=body.read(32).find(b"\0") + 1):
                return "leave out"
            return "mask" if search.in_bytes(body) else "keep"
    except (_TooLarge, zlib.error):
        return "leave out"
    finally:
        content.seek(0)


def rewritten(
    path: str, content: IO[bytes], change: Callable[[IO[bytes]], Iterable[bytes]]
) -> Iterator[bytes]:
    """Yields a seekable file's content after `change`, which gets a git object uncompressed."""
    if not _is_git_object(path, content):
        yield from change(content)
        return
    with tempfile.SpooledTemporaryFile(1 << 20) as body:
        for chunk in _inflated(content):
            body.write(chunk)
        body.seek(0)
        compressor = zlib.compressobj(1)
        yield from map(compressor.compress, change(body))
        yield compressor.flush()


class _Search:
    def __init__(self, mask: Masker) -> None:
        self._mask, self._room = mask, _MAX_UNPACKED_BYTES

    def in_bytes(self, content: IO[bytes]) -> bool:
        masker = ReversibleMasker(self._mask.secrets)
        content.seek(0)
        return any(masker.used for _ in masker.file(content))

    def inside(self, content: IO[bytes], depth: int = 1, start: int = 0) -> bool:
        """Tells whether a secret is in anything that the file holds in compressed form."""
        if start:
            content.seek(start)
            with self.spooled(_chunks(content)) as rest:
                return self.inside(rest, depth)
        with suppress(*_UNREADABLE):
            for chunks, is_compressed in _contents(content) if depth <= _MAX_DEPTH else ():
                with self.spooled(chunks) as inner:
                    if (is_compressed and self.in_bytes(inner)) or self.inside(inner, depth + 1):
                        return True
        return False

    def spooled(self, chunks: Iterable[bytes]) -> IO[bytes]:
        file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        with suppress(*_UNREADABLE):
            for chunk in chunks:
                self._room -= file.write(chunk)
                if self._room < 0:
                    file.close()
                    raise _TooLarge
        file.seek(0)
        return file


def _contents(file: IO[bytes]) -> Iterator[tuple[Iterable[bytes], bool]]:
    """Yields each thing that an archive holds, and whether it is compressed there."""
    file.seek(0)
    start = file.read(262)
    file.seek(0)
    streams = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
    if opener := next((opener for magic, opener in streams.items() if start.startswith(magic)), None):
        yield _chunks(opener(file)), True  # type: ignore[operator]
    elif start.startswith(_ZLIB_STARTS):
        yield _inflated(file), True
    elif start.startswith(b"PACK\0\0\0"):
        yield from ((body, True) for body in _git_pack(file))
    elif start.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(file)
        yield from ((_chunks(archive.open(member)), True) for member in archive.infolist())
    elif start.endswith(b"ustar"):
        tar = tarfile.TarFile(fileobj=file)
        yield from (
            (_chunks(inner), False) for member in tar if member.isreg() and (inner := tar.extractfile(member))
        )


def _git_pack(file: IO[bytes]) -> Iterator[Iterable[bytes]]:
    """Each entry is its type and size, then a delta's base, then a zlib stream."""

    def skip_number() -> None:
        while file.read(1)[0] & 0x80:
            pass

    for _ in range(int.from_bytes(file.read(12)[8:])):
        first = file.read(1)[0]
        if first & 0x80:
            skip_number()
        kind = first >> 4 & 7
        if kind == 6:
            skip_number()
        elif kind == 7:
            file.read(20)
        yield _inflated(file)


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    """Reads one zlib stream, and leaves the file at its end."""
    inflater = zlib.decompressobj()
    while not inflater.eof and (chunk := file.read(4096)):
        yield inflater.decompress(chunk)
    file.seek(file.tell() - len(inflater.unused_data))


def _is_git_object(path: str, content: IO[bytes]) -> bool:
    if not _GIT_OBJECT.search(path):
        return False
    try:
        return sum(map(len, _inflated(content))) > 0 and not content.read(1)
    except zlib.error:
        return False
    finally:
        content.seek(0)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    # Unlike `read`, this gives what it has before it meets the end of a file that was cut short.
    return iter(lambda: file.read1(_CHUNK), b"")  # type: ignore[attr-defined]
