"""Pulls, imports and removes images, and names the repositories in which Airlock keeps its own."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from docker.errors import NotFound

from runner.errors import Fault
from runner.files import digest
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import ENGINE_ERRORS, Engine, cause_of, connect
from runner.sandbox.docker.owner import IMAGE_LABEL, scope
from runner.text import tail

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


def pull(engine: Engine, name: str, answer_seconds: int | None = None) -> str | None:
    """Pulls an image. Returns None if that worked, and otherwise the reason why not.

    `answer_seconds` limits the wait for the registry's first answer.
    """
    engine.check_open()
    try:
        if answer_seconds:
            connect(answer_seconds, engine.api.api_version).inspect_distribution(name)
        for event in engine.api.pull(name, stream=True, decode=True):
            if "error" in event:
                return str(event["error"])
    except ENGINE_ERRORS as error:
        return cause_of(error)
    return None


def flatten(container: Container, name: str, instructions: Iterable[str]) -> None:
    """Saves a container's files as an image of one layer, with no history."""
    with container.engine.calling("flatten an image", timeout="long") as api:
        import_image(container.engine, api.export(container.name), name, instructions)


def import_image(engine: Engine, archive: Iterator[bytes], name: str, instructions: Iterable[str]) -> None:
    """Makes an image from a tar archive of its files, and Dockerfile instructions for its settings."""
    repository, _, tag = name.rpartition(":")
    label = f"LABEL {IMAGE_LABEL}={json.dumps(scope())}"
    with engine.calling("import an image", timeout="long") as api:
        answer = api.import_image_from_data(archive, repository, tag, [*instructions, label])
    if not engine.has_image(name):
        raise Fault("build", f"the engine could not import {name}: {tail(answer, 300)}")


def remove_image(engine: Engine, name: str) -> None:
    with engine.calling("remove an image") as api, suppress(NotFound):
        api.remove_image(name, force=True)
