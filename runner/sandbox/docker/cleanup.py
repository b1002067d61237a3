"""Removes what dead runs left, and on request Airlock's images and volumes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from docker.errors import APIError, NotFound

from runner.sandbox.docker.base_image import ALIAS
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import IMAGE_LABEL, OWNER_LABEL, is_abandoned, is_airlocks, scope
from runner.sandbox.docker.snapshots import SNAPSHOTS
from runner.sandbox.docker.volumes import volume_owner
from runner.sandbox.model import CleanOptions, Removed
from runner.text import counted

_REPOSITORIES = ("airlock-task", "airlock-env", "airlock-draft", SNAPSHOTS, ALIAS)


@dataclass(frozen=True)
class Leftover:
    kind: str
    name: str
    created: float
    remove: Callable[[], object]


def remove_abandoned_containers(engine: Engine) -> None:
    """Removes dead runs' containers. One that the engine cannot remove does not hold up this run."""
    with engine.calling("list containers") as api:
        names = [leftover.name for leftover in _containers(api)]
    for name in names:
        engine.remove(name)


def clean(engine: Engine, options: CleanOptions) -> list[Removed]:
    """Returns what was removed. The engine refuses to remove an image or a volume that a container uses."""
    removes_images = options.images
    if removes_images and _has_live_run(engine):
        removes_images = False
        engine.notify("A run is going on, so images and volumes stay.")
    cutoff = time.time() - options.older_than if options.older_than else math.inf
    removed = []
    with engine.calling("clean up", slow=True) as api:
        leftovers = list(_containers(api))
        if removes_images:
            leftovers += _images(api, cutoff if options.snapshots else -math.inf)
            leftovers += _volumes(api)
        for leftover in leftovers:
            if leftover.created > cutoff:
                continue
            try:
                if not options.dry_run:
                    leftover.remove()
                removed.append(Removed(leftover.kind, leftover.name))
            except APIError as error:
                if not error.is_client_error():
                    raise
    if removes_images and not options.snapshots and (kept := _count_snapshots(engine)):
        engine.notify(
            f"Keeping {counted(kept, 'snapshot')} for `repro`. To remove those too, pass --snapshots."
        )
    return removed


def _has_live_run(engine: Engine) -> bool:
    """Of this scope."""
    with engine.calling("list containers") as api:
        listed = _of_this_scope(api)
    names = [container["Names"][0] for container in listed if container["Names"]]
    return any(is_airlocks(name) and not is_abandoned(name) for name in names)


def _count_snapshots(engine: Engine) -> int:
    with engine.calling("list images") as api:
        return sum(map(_is_snapshot, _images_of_this_scope(api)))


def _images_of_this_scope(api: Any) -> Any:
    return api.images(filters={"label": f"{IMAGE_LABEL}={scope()}"})


def _of_this_scope(api: Any) -> Any:
    return api.containers(all=True, filters={"name": "airlock-", "label": f"{IMAGE_LABEL}={scope()}"})


def _containers(api: Any) -> Iterator[Leftover]:
    for container in _of_this_scope(api):
        if container["Names"] and is_abandoned(name := container["Names"][0].lstrip("/")):
            remove = partial(api.remove_container, name, force=True, v=True)
            yield Leftover("container", name, container["Created"], remove)


def _images(api: Any, snapshot_cutoff: float) -> Iterator[Leftover]:
    """Leaves out the snapshots that were made after the cutoff, and the images that they were made from."""
    # Users' own images inherit the label from ours, so the name decides too. Children go before parents.
    used = {container["ImageID"] for container in api.containers(all=True)}
    listed = _images_of_this_scope(api)
    kept = [
        _layers(api, image) for image in listed if _is_snapshot(image) and image["Created"] > snapshot_cutoff
    ]
    # A snapshot is graded against its task's image, and a new build of that may differ.
    needed = {layers[:depth] for layers in kept for depth in range(1, len(layers) + 1)}
    for image in sorted(listed, key=lambda image: -image["Created"]):
        if image["Id"] in used or (needed and _layers(api, image) in needed):
            continue
        for name in image["RepoTags"] or []:
            if name.rpartition(":")[0] in _REPOSITORIES:
                yield Leftover("image", name, image["Created"], partial(api.remove_image, name))


def _is_snapshot(image: Any) -> bool:
    return any(name.rpartition(":")[0] == SNAPSHOTS for name in image["RepoTags"] or [])


def _layers(api: Any, image: Any) -> tuple[str, ...]:
    with suppress(NotFound):
        return tuple(api.inspect_image(image["Id"])["RootFS"].get("Layers") or ())
    return ()


def _volumes(api: Any) -> Iterator[Leftover]:
    wanted = {"label": f"{OWNER_LABEL}={volume_owner()}", "dangling": True}
    volumes = {volume["Name"]: volume for volume in api.volumes(filters=wanted)["Volumes"] or []}
    for name, volume in sorted(volumes.items(), reverse=True):
        if name.removesuffix("-whole") in volumes:
            created = datetime.fromisoformat(volume["CreatedAt"]).timestamp()
            yield Leftover("volume", name, created, partial(api.remove_volume, name))
