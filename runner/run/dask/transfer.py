"""A folder's content as one file, to travel between machines that share no file system."""

import tarfile
from collections.abc import Container
from pathlib import Path
from typing import IO


def pack(folder: Path, parcel: IO[bytes], leave_out: Container[str] = ()) -> None:
    with tarfile.open(fileobj=parcel, mode="w:gz", compresslevel=1) as tar:
        for path in sorted(folder.iterdir()):
            if path.name not in leave_out:
                tar.add(path, path.name)


def unpack(parcel: IO[bytes], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    parcel.seek(0)
    with tarfile.open(fileobj=parcel) as tar:
        # Python has had filters since 3.11.4. This one keeps a template's absolute links.
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)
        tar.extractall(folder)
