"""Saves a container's whole file system as an image, including the volumes that its image declares."""

import posixpath
import secrets

from runner.sandbox.archive import copy_of
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.image_store import SNAPSHOT_REPOSITORY
from runner.sandbox.docker.layer import save_container

# A commit leaves out volumes, so their files are first copied to this folder, under their own paths.
_VOLUME_COPIES = "/airlock/volumes"


def take_snapshot(container: Container) -> str:
    """Saves a stopped or paused container, and returns the name of the new image."""
    name = f"{SNAPSHOT_REPOSITORY}:{secrets.token_hex(10)}"
    for volume in _declared_volumes(container):
        container.upload(copy_of(container.download(volume), _VOLUME_COPIES + volume))
    save_container(container, name)
    return name


def restore_volumes(container: Container) -> None:
    """Fills the volumes of a container that was made from a snapshot. It leaves any other container alone."""
    if container.image.startswith(f"{SNAPSHOT_REPOSITORY}:"):
        for volume in _declared_volumes(container):
            container.upload(copy_of(container.download(_VOLUME_COPIES + volume), volume))


def paths_in_volumes(container: Container) -> set[str]:
    """Returns the absolute paths of all that the volumes of a container's image hold."""
    return {
        posixpath.join(posixpath.dirname(posixpath.normpath(volume)), member.name)
        for volume in _declared_volumes(container)
        for member, _ in container.download(volume)
    }


def _declared_volumes(container: Container) -> list[str]:
    description = container.engine.inspect_image(container.image) or {}
    return sorted(description.get("Config", {}).get("Volumes") or {})
