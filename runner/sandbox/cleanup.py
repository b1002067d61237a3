"""Removes what dead runs left, and on request Airlock's images and volumes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from docker.errors import APIError

from runner.sandbox.base import ALIAS
from runner.sandbox.engine import Engine
from runner.sandbox.owner import IMAGE_LABEL, OWNER_LABEL, is_abandoned, is_airlocks, scope
from runner.sandbox.volumes import volume_owner
from runner.sandbox.work import SNAPSHOTS

_REPOSITORIES = ("airlock-task", "airlock-env", "airlock-draft", SNAPSHOTS, ALIAS)


@dataclass(frozen=True)
class Leftover:
    kind: str
    name: str
    created: float
    remove: Callable[[], object]


def sweep(engine: Engine) -> None:
    clean(engine, images=False)


def clean(engine: Engine, *, images: bool, older_than: float = 0, dry_run: bool = False) -> list[Leftover]:
    """Returns what was removed. The engine refuses to remove an image or a volume that a container uses."""
    removed = []
    with engine.calling("clean up", slow=True) as api:
        found = [*_containers(api), *([*_images(api), *_volumes(api)] if images else [])]
        for leftover in found:
            if older_than and time.time() - leftover.created < older_than:
                continue
            try:
                if not dry_run:
                    leftover.remove()
                removed.append(leftover)
            except APIError as error:
                if not error.is_client_error():
                    raise
    return removed


def has_live_run(engine: Engine) -> bool:
    """Of this scope."""
    with engine.calling("list containers") as api:
        listed = _of_this_scope(api)
    names = [container["Names"][0] for container in listed if container["Names"]]
    return any(is_airlocks(name) and not is_abandoned(name) for name in names)


def _of_this_scope(api: Any) -> Any:
    return api.containers(all=True, filters={"name": "airlock-", "label": f"{IMAGE_LABEL}={scope()}"})


def _containers(api: Any) -> Iterator[Leftover]:
    for container in _of_this_scope(api):
        if container["Names"] and is_abandoned(name := container["Names"][0].lstrip("/")):
            remove = partial(api.remove_container, name, force=True, v=True)
            yield Leftover("container", name, container["Created"], remove)


def _images(api: Any) -> Iterator[Leftover]:
    # Users' own images inherit the label from ours, so the name decides too. Children go before parents.
    used = {container["ImageID"] for container in api.containers(all=True)}
    listed = api.images(filters={"label": f"{IMAGE_LABEL}={scope()}"})
    for image in sorted(listed, key=lambda image: -image["Created"]):
        for name in image["RepoTags"] or []:
            if name.rpartition(":")[0] in _REPOSITORIES and image["Id"] not in used:
                yield Leftover("image", name, image["Created"], partial(api.remove_image, name))


def _volumes(api: Any) -> Iterator[Leftover]:
    wanted = {"label": f"{OWNER_LABEL}={volume_owner()}", "dangling": True}
    volumes = {volume["Name"]: volume for volume in api.volumes(filters=wanted)["Volumes"] or []}
    for name, volume in sorted(volumes.items(), reverse=True):
        if name.removesuffix("-whole") in volumes:
            created = datetime.fromisoformat(volume["CreatedAt"]).timestamp()
            yield Leftover("volume", name, created, partial(api.remove_volume, name))
