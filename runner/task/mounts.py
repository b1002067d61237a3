"""Reads the entries of a service's `volumes` and `tmpfs`, which are written as in a Compose file."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from runner.units import parse_size

_VOLUME_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
# Only `ro` and `nocopy` make a difference. The others tune how a folder of the host is shared.
_VOLUME_OPTIONS = {"ro", "rw", "nocopy", "z", "Z", "cached", "consistent", "delegated"}
_TMPFS_OPTION = re.compile(r"size=\S+|mode=[0-7]{3,4}|[ug]id=\d+|r[ow]|(no)?exec|nosuid|nodev|noatime")


@dataclass(frozen=True)
class Mount:
    """Describes what a container has at one path. No kind of mount leads to a file of the host."""

    # A `volume` starts with what the image has at the path, and a `copy` with files of the task.
    kind: Literal["volume", "copy", "tmpfs"]
    # This is a volume's name, or a copy's path in the task. It is empty if no other container can share it.
    source: str
    path: str
    options: tuple[str, ...] = ()

    @property
    def is_read_only(self) -> bool:
        return "ro" in self.options


def absolute_path(path: str) -> str:
    if not path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise ValueError(f"'{path}' is not an absolute path. Write it like /workspace")
    return str(PurePosixPath(path))


def is_host_path(source: str) -> bool:
    """Returns True if the source of an entry of `volumes` lies outside the task, or may do so."""
    return source.startswith(("/", "~")) or "$" in source or ".." in PurePosixPath(source).parts


def parse_volume(entry: str) -> Mount:
    """Reads `PATH`, `NAME:PATH` or `./FILES:PATH`. The last two may end in options, such as `:ro`."""
    source, colon, rest = entry.partition(":")
    if not colon:
        return Mount("volume", "", absolute_path(entry))
    path, _, option_list = rest.partition(":")
    options = tuple(option_list.split(",")) if option_list else ()
    if unknown := sorted(set(options) - _VOLUME_OPTIONS):
        raise ValueError(f"'{unknown[0]}' is not an option of a volume. Write ro, or leave it out")
    if is_host_path(source):
        raise ValueError(f"'{source}' is a host path. Put the files in the task, and write ./FOLDER:{path}")
    if source == "." or source.startswith("./"):
        return Mount("copy", str(PurePosixPath(source)), absolute_path(path), options)
    if not _VOLUME_NAME.fullmatch(source):
        raise ValueError(f"'{source}' is not a volume's name. For files of the task, write ./{source}")
    return Mount("volume", source, absolute_path(path), options)


def parse_tmpfs(entry: str) -> Mount:
    """Reads `PATH`, or `PATH:OPTIONS` as in `/cache:size=100M,mode=755`."""
    path, _, option_list = entry.partition(":")
    options = []
    for option in option_list.split(",") if option_list else ():
        if not _TMPFS_OPTION.fullmatch(option):
            raise ValueError(f"'{option}' is not an option of a tmpfs. Write it like {path}:size=100M")
        size = option.removeprefix("size=")
        has_unit = size != option and not size.isdigit()
        options.append(f"size={parse_size(size)}" if has_unit else option)
    return Mount("tmpfs", "", absolute_path(path), tuple(options))
