"""Reads the folder in which the storage driver keeps what a container has written."""

import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from docker.types import Mount

from runner.errors import Fault
from runner.sandbox.archive import Member, drop_top_folder
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.image_store import is_snapshot

# One container reads the layer of another by mounting the driver's folder at this path.
LAYER_MOUNT_PATH = "/airlock-layer"
DELETION_PREFIX = ".wh."
_CONTAINERD_MOUNT = re.compile(r"(\S+ ){4}/ .* - overlay .*,upperdir=(?P<folder>/[^,\\]+/snapshots/\d+/fs),")


def driver_folders(container: Container, description: Mapping[str, Any]) -> dict[str, str]:
    """Returns the folders in which the storage driver keeps a container. `UpperDir` has its writes."""
    # containerd names no folder. The kernel does, but it speaks through a shell that a snapshot may replace.
    if (found := _CONTAINERD_MOUNT.match(container.root_mount)) and not is_snapshot(container.image):
        return {"UpperDir": found["folder"]}
    driver = description.get("GraphDriver") or {}
    return driver.get("Data") or {}


def paths_in_layer(container: Container) -> set[str] | None:
    """Returns the absolute paths that a container wrote or deleted, or None if the driver hides them."""
    description = container.inspect()
    folder = driver_folders(container, description).get("UpperDir")
    if not folder:
        return None
    with suppress(Fault), layer_reader(container, folder) as reader:
        paths = (path_of(member) for member, _ in mounted_layer(reader))
        return set(filter(None, paths)) or None
    return None


def path_of(member: tarfile.TarInfo) -> str | None:
    """Returns the absolute path that a member of a layer writes or deletes."""
    parent, name = posixpath.split(f"/{member.name}")
    # A name with the prefix twice marks a folder that was made again, and is no file.
    if name.startswith(DELETION_PREFIX * 2):
        return None
    return posixpath.join(parent, name.removeprefix(DELETION_PREFIX))


def layer_reader(container: Container, folder: str, *further_mounts: Mount) -> Container:
    """Returns a container of the same image that never starts, and has `folder` at LAYER_MOUNT_PATH."""
    mounts = [Mount(LAYER_MOUNT_PATH, folder, "bind", read_only=True), *further_mounts]
    options = ContainerOptions(is_removed_behind=container.options.is_removed_behind)
    return Container(container.engine, container.inspect()["Image"], options, mounts=mounts)


def mounted_layer(reader: Container) -> Iterator[Member]:
    """Yields the driver's folder that `reader` has mounted, in the format of an image's layer."""
    # The empty name is that of the folder itself.
    seen = {""}
    deletions = set()
    for member, content in reader.download(LAYER_MOUNT_PATH):
        drop_top_folder(member)
        # The driver marks a deletion with the device 0:0, or with a hard link to another such mark. An image
        # marks it with a file named .wh.NAME.
        is_mark = member.ischr() and member.devmajor == member.devminor == 0
        if is_mark or (member.islnk() and member.linkname in deletions):
            deletions.add(member.name)
            folder, file = posixpath.split(member.name)
            member.name = posixpath.join(folder, DELETION_PREFIX + file)
            member.type, member.linkname = tarfile.REGTYPE, ""
        # The driver marks a new folder in both ways, and the engine refuses a name that comes twice.
        if member.name not in seen:
            seen.add(member.name)
            yield member, content
