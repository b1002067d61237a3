"""Imports and removes images, and names the repositories in which Airlock keeps its own."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from docker.auth import INDEX_NAME
from docker.errors import NotFound

from runner.errors import Fault
from runner.files import digest
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine, api_url
from runner.sandbox.docker.owner import IMAGE_LABEL
from runner.sandbox.model import scope
from runner.text import tail

# containerd and Podman put this before a name that has no registry.
FULL_NAME_PREFIX = f"{INDEX_NAME}/library/"
# A task's Dockerfile names this after FROM to start from Airlock's base image.
BASE_REPOSITORY = "airlock-base"
DOCKERFILE_REPOSITORY = "airlock-env"
TASK_REPOSITORY = "airlock-task"
SNAPSHOT_REPOSITORY = "airlock-snapshot"
_DRAFT_REPOSITORY = "airlock-draft"
REPOSITORIES = (
    BASE_REPOSITORY,
    DOCKERFILE_REPOSITORY,
    TASK_REPOSITORY,
    SNAPSHOT_REPOSITORY,
    _DRAFT_REPOSITORY,
)


def draft_name(name: str) -> str:
    """Returns the name of a temporary image from which the image `name` is made."""
    return f"{_DRAFT_REPOSITORY}:{digest(name)}"


def repository_of(name: str) -> str:
    """Returns an image's name without its tag, and without the prefix that Podman puts before it."""
    return name.rpartition(":")[0].removeprefix(FULL_NAME_PREFIX).removeprefix("localhost/")


def is_snapshot(name: str) -> bool:
    return repository_of(name) == SNAPSHOT_REPOSITORY


def flatten(
    container: Container, name: str, instructions: Iterable[str], platform: str | None = None
) -> None:
    """Saves a container's files as an image of one layer, with no history."""
    with container.engine.calling("flatten an image", timeout="long") as api:
        import_image(container.engine, api.export(container.name), name, instructions, platform)


def import_image(
    engine: Engine,
    archive: Iterator[bytes],
    name: str,
    instructions: Iterable[str],
    platform: str | None = None,
) -> None:
    """Makes an image from a tar archive of its files, and Dockerfile instructions for its settings."""
    repository, _, tag = name.rpartition(":")
    label = f"LABEL {IMAGE_LABEL}={json.dumps(scope())}"
    with engine.calling("import an image", timeout="long") as api:
        # The SDK's own method takes no platform.
        settings = {"repo": repository, "tag": tag, "changes": [*instructions, label], "platform": platform}
        url = api_url(api, "/images/create?fromSrc=-")
        answer = api._result(api.post(url, data=archive, params=settings, timeout=api.timeout))
    if not engine.has_image(name):
        raise Fault("build", f"the engine could not import {name}: {tail(answer, 300)}")


def remove_image(engine: Engine, name: str) -> None:
    with engine.calling("remove an image") as api, suppress(NotFound):
        api.remove_image(name, force=True)
