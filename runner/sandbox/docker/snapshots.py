"""Saves a container's whole file system as an image, including the volumes that its image declares."""

import secrets

from runner.sandbox.archive import copy_of
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.layer import save_snapshot

SNAPSHOTS = "airlock-snapshot"
# A commit leaves out volumes, so their files are first copied to this folder, under their own paths.
_VOLUME_COPIES = "/airlock/volumes"


def take_snapshot(container: Container) -> str:
    """Saves a stopped or paused container, and returns the name of the new image."""
    name = f"{SNAPSHOTS}:{secrets.token_hex(10)}"
    for volume in _declared_volumes(container):
        container.put(copy_of(container.download(volume), _VOLUME_COPIES + volume))
    save_snapshot(container, name)
    return name


def restore_volumes(container: Container) -> None:
    """Fills the volumes of a container that was made from a snapshot. It leaves any other container alone."""
    if container.image.startswith(f"{SNAPSHOTS}:"):
        for volume in _declared_volumes(container):
            container.put(copy_of(container.download(_VOLUME_COPIES + volume), volume))


def _declared_volumes(container: Container) -> list[str]:
    described = container.engine.image(container.image) or {}
    return sorted(described.get("Config", {}).get("Volumes") or {})
