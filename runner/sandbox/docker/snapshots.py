"""Saves a container's whole file system as an image, including the volumes that its image declares."""

import posixpath
import secrets
import tarfile
from collections.abc import Iterator
from contextlib import suppress

from docker.errors import APIError
from docker.types import Mount

from runner.errors import Fault
from runner.sandbox.archive import Member, copy_of, drop_top_folder
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.image_store import SNAPSHOT_REPOSITORY, remove_image
from runner.sandbox.docker.layer import LAYER_MOUNT_PATH, driver_folders, load_layer

# A commit leaves out volumes, so their files are first copied to this folder, under their own paths.
_VOLUME_COPIES = "/airlock/volumes"
# An idle container has two processes: the init, and its `sleep`.
_IDLE_PROCESSES = 2


def take_snapshot(container: Container) -> str:
    """Saves a stopped or paused container, and returns the name of the new image."""
    name = f"{SNAPSHOT_REPOSITORY}:{secrets.token_hex(10)}"
    for volume in _declared_volumes(container):
        container.upload(copy_of(container.download(volume), _VOLUME_COPIES + volume))
    if not _save_from_driver_folder(container, name):
        container.commit(name)
    return name


def restore_volumes(container: Container) -> None:
    """Fills the volumes of a container that was made from a snapshot. It leaves any other container alone."""
    if container.image.startswith(f"{SNAPSHOT_REPOSITORY}:"):
        for volume in _declared_volumes(container):
            container.upload(copy_of(container.download(_VOLUME_COPIES + volume), volume))


def _declared_volumes(container: Container) -> list[str]:
    description = container.engine.inspect_image(container.image) or {}
    return sorted(description.get("Config", {}).get("Volumes") or {})


def _save_from_driver_folder(container: Container, name: str) -> bool:
    """Takes the quick snapshot, by loading the driver's folder of the container's writes as a new layer.

    Only fuse-overlayfs needs this. A commit there is slow, and brings back the files of a folder that was
    deleted and made again. Returns False on other drivers, or if it does not work.
    """
    engine = container.engine
    if engine.info.get("Driver") != "fuse-overlayfs":
        return False
    folder = driver_folders(container.inspect()).get("UpperDir")
    if not folder:
        return False
    if _may_have_open_files(container):
        # Writes to an open file may not have reached the driver's folder. A commit reads each changed file
        # through the driver, which flushes it.
        remove_image(engine, container.commit(name))
    image = container.inspect()["Image"]
    mount = Mount(LAYER_MOUNT_PATH, folder, "bind", read_only=True)
    with suppress(Fault), Container(engine, image, mounts=[mount]) as reader:
        return load_layer(engine, image, _mounted_layer(reader), name)
    return False


def _may_have_open_files(container: Container) -> bool:
    if not container.state["Running"]:
        return False
    with container.engine.calling("list a container's processes") as api, suppress(APIError):
        return len(api.top(container.name)["Processes"]) > _IDLE_PROCESSES
    return True


def _mounted_layer(reader: Container) -> Iterator[Member]:
    """Yields the driver's folder that `reader` has mounted, in the format of an image's layer."""
    # The empty name is that of the folder itself.
    seen = {""}
    for member, content in reader.download(LAYER_MOUNT_PATH):
        drop_top_folder(member)
        # The driver marks a deletion with the device 0:0, and an image marks it with a file named .wh.NAME.
        if member.ischr() and member.devmajor == member.devminor == 0:
            folder, file = posixpath.split(member.name)
            member.name = posixpath.join(folder, f".wh.{file}")
            member.type = tarfile.REGTYPE
        # The driver marks a new folder in both ways, and the engine refuses a name that comes twice.
        if member.name not in seen:
            seen.add(member.name)
            yield member, content
