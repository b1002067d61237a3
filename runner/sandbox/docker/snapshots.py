"""Saves a container's whole file system as an image, including its writable volumes."""

import posixpath
import secrets

from runner.sandbox.archive import Upload, copy_of
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.image_store import SNAPSHOT_REPOSITORY, is_snapshot
from runner.sandbox.docker.layer import save_container

# A commit leaves out volumes, so their files are first copied to this folder, under their own paths.
_VOLUME_COPIES = "/airlock/volumes"


def take_snapshot(container: Container) -> tuple[str, set[str] | None]:
    """Saves a stopped or paused container. Returns the image's name, and what `save_container` does."""
    name = f"{SNAPSHOT_REPOSITORY}:{secrets.token_hex(10)}"
    if volumes := _writable_volumes(container):
        # Whatever an agent left in this folder would otherwise appear in the volumes of the next container.
        container.upload(Upload().folder("/airlock").emptied_folder(_VOLUME_COPIES))
    for volume in volumes:
        container.upload(copy_of(container.download(volume), _VOLUME_COPIES + volume))
    return name, save_container(container, name)


def restore_volumes(container: Container, *, is_joining: bool = False) -> None:
    """Fills the volumes of a container that was made from a snapshot. It leaves any other container alone.

    One that `is_joining` a running sandbox shares the mounts of that, and so those are left as they are.
    """
    if not is_snapshot(container.image):
        return
    shared = {mount["Target"] for mount in container.mounts} if is_joining else set()
    for volume in _writable_volumes(container):
        if volume not in shared:
            container.upload(copy_of(container.download(_VOLUME_COPIES + volume), volume))


def paths_in_volumes(container: Container) -> set[str]:
    """Returns the absolute paths of all that the writable volumes of a container hold."""
    return {
        posixpath.join(posixpath.dirname(posixpath.normpath(volume)), member.name)
        for volume in _writable_volumes(container)
        for member, _ in container.download(volume)
    }


def _writable_volumes(container: Container) -> list[str]:
    mounted = {mount["Target"]: not mount["ReadOnly"] for mount in container.mounts}
    volumes = dict.fromkeys(_declared_volumes(container), True) | mounted
    return sorted(path for path, is_writable in volumes.items() if is_writable)


def _declared_volumes(container: Container) -> list[str]:
    return sorted(container.inspect()["Config"].get("Volumes") or {})
