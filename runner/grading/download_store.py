"""Keeps the archives of verifiers' downloads in the host's cache, within a limit on their total size."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.errors import BadInput
from runner.files import cache_dir, replacing, safe_name
from runner.sandbox.model import CleanOptions, Removed, scope
from runner.units import parse_size

_SIZE_VARIABLE = "AIRLOCK_DOWNLOAD_CACHE"
_DEFAULT_SIZE = "5G"
# After this long, so many packages have new releases that an archive is made again.
_MAX_AGE_SECONDS = 7 * 24 * 3600


def size_limit() -> int:
    """Returns how many bytes all archives may take. With 0, there are none."""
    text = os.environ.get(_SIZE_VARIABLE, "").strip() or _DEFAULT_SIZE
    try:
        return 0 if text == "0" else parse_size(text)
    except ValueError as error:
        raise BadInput(f"{_SIZE_VARIABLE}: {error}") from None


def path_of(key: str) -> Path:
    return _folder() / f"{key}.tar"


def is_fresh(archive: Path) -> bool:
    with suppress(OSError):
        return time.time() - archive.stat().st_mtime < _MAX_AGE_SECONDS
    return False


@contextmanager
def writing(archive: Path) -> Iterator[Path]:
    """Yields the file to fill. Then the oldest archives go, until all that are left fit the limit."""
    with replacing(archive) as draft:
        yield draft
    room = size_limit()
    for each, status in _newest_first():
        room -= status.st_size
        if room < 0:
            each.unlink(missing_ok=True)


def clean(options: CleanOptions) -> list[Removed]:
    """Does this cache's part of `airlock clean`."""
    cutoff = time.time() - options.older_than if options.older_than else math.inf
    old = [archive for archive, status in _newest_first() if options.images and status.st_mtime <= cutoff]
    for archive in () if options.dry_run else old:
        archive.unlink(missing_ok=True)
    return [Removed("downloads", archive.name) for archive in old]


def _folder() -> Path:
    return cache_dir("downloads", safe_name(scope()))


def _newest_first() -> list[tuple[Path, os.stat_result]]:
    found = []
    for archive in _folder().glob("*.tar"):
        # Another run may remove it meanwhile.
        with suppress(FileNotFoundError):
            found.append((archive, archive.stat()))
    return sorted(found, key=lambda each: each[1].st_mtime, reverse=True)
