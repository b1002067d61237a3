"""Names a task's image by a digest of its inputs, and builds it unless the engine already has it.

A task's image adds the workspace to a parent image. The parent is built from the task's Dockerfile, or is the
image that the task names, or is Airlock's base image.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from runner.errors import Fault
from runner.files import digest
from runner.sandbox.docker import dockerfile, platforms, registry
from runner.sandbox.docker.base_image import base_name, ensure_base
from runner.sandbox.docker.dockerfile_build import build_dockerfile
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_build import ImageDetails, build_task_image
from runner.sandbox.docker.image_store import BASE_REPOSITORY, DOCKERFILE_REPOSITORY, TASK_REPOSITORY
from runner.sandbox.docker.space import warn_of_low_disk
from runner.sandbox.model import BuiltImage, ImageSource, Layout, scope
from runner.sandbox.task_image import uses_harbor_paths
from runner.task.model import Task
from runner.task.tree import Entry, modes_of, tree_digest

# Raise this whenever the same inputs would give another image. Every user's images are then built again.
_BUILD_VERSION = 3
# These settings of a task change its image.
_IMAGE_SETTINGS = {"setup", "workdir", "user", "git"}


def ensure_image(engine: Engine, task: Task) -> BuiltImage:
    """Returns the task's image. If it must be built, only one thread or process of this machine does so."""
    if task.context and task.spec.image:
        # A SWE-bench folder names its published image, and has a Dockerfile for when that cannot be had.
        with suppress(Fault):
            _ensure_pulled(engine, task.spec.image)
            task = replace(task, context={})
    source = _source_of(engine, task)
    parent = _parent_name(engine, source)
    name = _image_name(task, parent)
    image = _inspect_if_current(engine, source, name)
    if image is None:
        with engine.lock(name):
            if _inspect_if_current(engine, source, name) is None:
                warn_of_low_disk(engine)
                parent = _ensure_parent(engine, source, parent)
                engine.notify(f"Building the image of {task.name}.")
                build_task_image(engine, task, parent, name, lambda: _source_ids(engine, source))
        image = engine.inspect_image(name)
    if image is None:
        raise Fault("engine", f"the image of {task.name} was removed as soon as it was built", transient=True)
    return BuiltImage(image["Id"], Layout.model_validate_json(image["Comment"]))


def missing_images(engine: Engine, task: Task) -> list[str]:
    """Names what `ensure_image` would build or pull, and does neither."""
    if task.context and task.spec.image and engine.has_image(task.spec.image):
        task = replace(task, context={})
    source = _source_of(engine, task)
    own = f"the image of {task.name}"
    if not source.context and not _needs_base(source) and not engine.has_image(str(source.image)):
        return [f"a pull of {source.image}", own]
    if _inspect_if_current(engine, source, _image_name(task, _parent_name(engine, source))):
        return []
    return ["the base image", own] if _needs_base(source) and not engine.has_image(base_name()) else [own]


def ensure_service_image(engine: Engine, source: ImageSource) -> str:
    """Returns the id of a service's image. That is like a parent image, to which nothing is added."""
    source = _for_engine(engine, source)
    image = engine.inspect_image(_ensure_parent(engine, source, _parent_name(engine, source)))
    if image is None:
        raise Fault("engine", "its image was removed as soon as it was built", transient=True)
    return str(image["Id"])


def _source_of(engine: Engine, task: Task) -> ImageSource:
    spec = task.spec
    source = ImageSource(task.name, spec.image, task.context, spec.limits.build_timeout, spec.platform)
    return _for_engine(engine, source)


def _for_engine(engine: Engine, source: ImageSource) -> ImageSource:
    """Returns the source with a `platform` only if that is not the engine's own."""
    platform = platforms.foreign(engine, source.platform)
    if platform is None:
        return replace(source, platform=None)
    if _needs_base(source):
        raise Fault(
            "build",
            f"Airlock's base image exists only for this engine's {platforms.native(engine)}, and not for "
            f"{platform}. Name another image, or drop `platform`.",
        )
    # One name can stand for an image of each CPU. A build picks one of them, and gives it a name of its own.
    context = source.context or {"Dockerfile": Entry(f"FROM {source.image}\n".encode())}
    return replace(source, context=context, platform=platform)


def _image_name(task: Task, parent: str) -> str:
    settings = task.spec.model_dump_json(include=_IMAGE_SETTINGS)
    files = (task.visible_digest, modes_of(task.template), modes_of(task.context))
    tag = digest(_BUILD_VERSION, scope(), parent, files, settings, uses_harbor_paths(task))
    return f"{TASK_REPOSITORY}:{tag}"


def _inspect_if_current(engine: Engine, source: ImageSource, name: str) -> dict[str, Any] | None:
    """Describes the image, unless the engine lacks it or an image that its Dockerfile names was replaced."""
    image = engine.inspect_image(name)
    if image is None:
        return None
    built_from = ImageDetails.model_validate_json(image["Comment"]).sources
    is_current = _source_ids(engine, source).items() <= built_from.items()
    return image if is_current else None


def _source_ids(engine: Engine, source: ImageSource) -> dict[str, str]:
    """Returns the id of each image that the Dockerfile names and the engine has."""
    if not source.context:
        return {}
    ids = {}
    for name in dockerfile.source_images(source.context):
        # The base image's digest is already a part of the parent's name.
        if name.removesuffix(":latest") == BASE_REPOSITORY:
            continue
        # If a name is invalid, the build will say so.
        with suppress(Fault):
            if image := engine.inspect_image(name):
                ids[name] = image["Id"]
    return ids


def _needs_base(source: ImageSource) -> bool:
    if source.context:
        return dockerfile.starts_from(source.context, BASE_REPOSITORY)
    return source.image in (None, BASE_REPOSITORY, f"{BASE_REPOSITORY}:latest")


def _parent_name(engine: Engine, source: ImageSource) -> str:
    """Returns a name that changes when the parent image does. This may pull an image, but builds none."""
    if source.context:
        # Existing images are named by a digest of exactly these values, including the False.
        base = base_name() if _needs_base(source) else False
        platform = [source.platform] if source.platform else []
        return f"{DOCKERFILE_REPOSITORY}:{digest(scope(), tree_digest(source.context), base, *platform)}"
    if _needs_base(source):
        return base_name()
    return _ensure_pulled(engine, str(source.image))


def _ensure_pulled(engine: Engine, name: str) -> str:
    """Pulls an image unless the engine has it, and returns its id."""
    if not engine.has_image(name):
        engine.notify(f"Pulling {name}.")
    with engine.lock(name):
        failure = None if engine.has_image(name) else registry.pull(engine, name)
    image = engine.inspect_image(name)
    if image is None:
        fix = registry.advice(engine, failure or "") or "Check the name, or `docker load` the image."
        raise Fault("build", f"could not pull {name}: {failure}. {fix}")
    return str(image["Id"])


def _ensure_parent(engine: Engine, source: ImageSource, parent: str) -> str:
    """Builds the parent image if need be, and returns its full name."""
    if _needs_base(source):
        ensure_base(engine)
    if source.context:
        further_inputs = [*_source_ids(engine, source).items(), *modes_of(source.context)]
        if further_inputs:
            parent += f"-{digest(further_inputs)}"
        with engine.lock(parent):
            if not engine.has_image(parent):
                engine.notify(f"Building the Dockerfile of {source.title}.")
                build_dockerfile(engine, source.context, parent, source.build_timeout, source.platform)
    return parent
