"""Removes the containers, networks and volumes of dead runs, and on request Airlock's images and agents."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from docker.errors import APIError, NotFound

from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_store import REPOSITORIES, is_snapshot, repository_of
from runner.sandbox.docker.owner import IMAGE_LABEL, OWNER_LABEL, is_abandoned, is_airlock_container
from runner.sandbox.docker.volumes import COMPLETE_SUFFIX, volume_owner
from runner.sandbox.model import CleanOptions, Removed, scope
from runner.text import counted


@dataclass(frozen=True)
class _Leftover:
    """Describes a container, a network, an image or a volume that may be removed."""

    kind: str
    name: str
    created: float
    remove: Callable[[], object]


def remove_abandoned(engine: Engine) -> None:
    """Removes what dead runs left. Anything that the engine cannot remove does not hold up this run."""
    with engine.calling("list containers") as api:
        names = [leftover.name for leftover in _abandoned_containers(api)]
    for name in names:
        engine.remove_container(name)
    with engine.calling("list networks and volumes") as api:
        for leftover in _abandoned_attachments(api):
            with suppress(APIError):
                leftover.remove()


def clean(engine: Engine, options: CleanOptions) -> list[Removed]:
    """Does the work of `airlock clean` in this scope, and returns what was removed."""
    removes_images = options.images
    if removes_images and _has_live_run(engine):
        removes_images = False
        engine.notify("A run is going on, so images and volumes stay.")
    # Anything that was created after the cutoff stays.
    cutoff = time.time() - options.older_than if options.older_than else math.inf
    snapshot_cutoff = cutoff if options.snapshots else -math.inf
    removed = []
    with engine.calling("clean up", timeout="long") as api:
        leftovers = [*_abandoned_containers(api), *_abandoned_attachments(api)]
        if removes_images:
            leftovers += _unused_images(api, snapshot_cutoff)
            leftovers += _unused_volumes(api)
        for leftover in leftovers:
            if leftover.created > cutoff:
                continue
            try:
                if not options.dry_run:
                    leftover.remove()
                removed.append(Removed(leftover.kind, leftover.name))
            except APIError as error:
                # The engine refuses to remove an image or a volume that a container uses.
                if not error.is_client_error():
                    raise
    if removes_images and not options.snapshots:
        _notify_of_kept_snapshots(engine)
    return removed


def _has_live_run(engine: Engine) -> bool:
    """Returns True if a living process has a container in this scope."""
    with engine.calling("list containers") as api:
        containers = _containers_in_scope(api)
    names = [container["Names"][0] for container in containers if container["Names"]]
    return any(is_airlock_container(name) and not is_abandoned(name) for name in names)


def _notify_of_kept_snapshots(engine: Engine) -> None:
    with engine.calling("list images") as api:
        snapshots = [image for image in _images_in_scope(api) if _is_snapshot(image)]
    if snapshots:
        count = counted(len(snapshots), "snapshot")
        engine.notify(f"Keeping {count} for `repro`. To remove those too, pass --snapshots.")


def _images_in_scope(api: Any) -> list[dict[str, Any]]:
    return list(api.images(filters={"label": f"{IMAGE_LABEL}={scope()}"}))


def _containers_in_scope(api: Any) -> list[dict[str, Any]]:
    return list(api.containers(all=True, filters={"name": "airlock-", "label": f"{IMAGE_LABEL}={scope()}"}))


def _abandoned_containers(api: Any) -> Iterator[_Leftover]:
    for container in _containers_in_scope(api):
        if not container["Names"]:
            continue
        name = container["Names"][0].lstrip("/")
        if is_abandoned(name):
            remove = partial(api.remove_container, name, force=True, v=True)
            yield _Leftover("container", name, container["Created"], remove)


def _abandoned_attachments(api: Any) -> Iterator[_Leftover]:
    """Yields the networks and volumes of dead runs' services, which are named as containers are."""
    filters = {"name": "airlock-", "label": f"{IMAGE_LABEL}={scope()}"}
    for network in api.networks(filters=filters):
        if is_abandoned(name := network["Name"]):
            created = datetime.fromisoformat(network["Created"]).timestamp()
            yield _Leftover("network", name, created, partial(api.remove_network, name))
    for volume in api.volumes(filters=filters)["Volumes"] or []:
        if is_abandoned(name := volume["Name"]):
            created = datetime.fromisoformat(volume["CreatedAt"]).timestamp()
            yield _Leftover("volume", name, created, partial(api.remove_volume, name))


def _unused_images(api: Any, snapshot_cutoff: float) -> Iterator[_Leftover]:
    """Yields the images that no container uses, except for snapshots after the cutoff and their parents."""
    in_use = {container["ImageID"] for container in api.containers(all=True)}
    images = _images_in_scope(api)
    # A snapshot is graded against its task's image, and a new build of that may differ. So each image stays
    # whose layers are the first layers of a kept snapshot.
    kept_layers: set[tuple[str, ...]] = set()
    for image in images:
        if _is_snapshot(image) and image["Created"] > snapshot_cutoff:
            layers = _layers_of(api, image)
            kept_layers.update(layers[:depth] for depth in range(1, len(layers) + 1))
    # The newest come first, so that children are removed before their parents.
    for image in sorted(images, key=lambda image: image["Created"], reverse=True):
        if image["Id"] in in_use or (kept_layers and _layers_of(api, image) in kept_layers):
            continue
        for name in image["RepoTags"] or []:
            # Users' own images inherit the label from ours, so the name decides too.
            if repository_of(name) in REPOSITORIES:
                yield _Leftover("image", name, image["Created"], partial(api.remove_image, name))


def _is_snapshot(image: dict[str, Any]) -> bool:
    return any(map(is_snapshot, image["RepoTags"] or []))


def _layers_of(api: Any, image: dict[str, Any]) -> tuple[str, ...]:
    with suppress(NotFound):
        return tuple(api.inspect_image(image["Id"])["RootFS"].get("Layers") or ())
    return ()


def _unused_volumes(api: Any) -> Iterator[_Leftover]:
    filters = {"label": f"{OWNER_LABEL}={volume_owner()}", "dangling": True}
    unused = {volume["Name"]: volume for volume in api.volumes(filters=filters)["Volumes"] or []}
    # In this order, the marker that says a volume is complete is removed before the volume.
    for name in sorted(unused, reverse=True):
        # No container ever uses a marker, so it stays for as long as its volume is in use.
        if name.removesuffix(COMPLETE_SUFFIX) in unused:
            created = datetime.fromisoformat(unused[name]["CreatedAt"]).timestamp()
            yield _Leftover("volume", name, created, partial(api.remove_volume, name))
