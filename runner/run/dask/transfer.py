"""Packs files into one archive and unpacks them, since a cluster's machines share no file system."""

import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO


def pack(paths: Iterable[Path], archive: IO[bytes]) -> None:
    """Writes these files and folders to the archive, each under its own name."""
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for path in sorted(paths):
            tar.add(path, path.name)


def unpack(archive: IO[bytes], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    archive.seek(0)
    with tarfile.open(fileobj=archive) as tar:
        # Python has had filters since 3.11.4. This one keeps a template's absolute links.
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)
        tar.extractall(folder)
