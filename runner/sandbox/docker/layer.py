"""Saves a container's files as a new layer on top of its image, in the quickest way that is exact.

Storage drivers with no diff of their own walk the whole file system for a commit, which takes many seconds.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox.archive import Member
from runner.sandbox.docker import containerd_layer
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_store import remove_image
from runner.sandbox.docker.layer_folder import driver_folders, layer_reader, mounted_layer, path_of
from runner.sandbox.docker.layer_load import layer_of, load_layer

# An idle container has two processes: the init, and its `sleep`.
_IDLE_PROCESSES = 2


def commits_slowly(engine: Engine) -> bool:
    """The containerd store is slow too, but it loads a layer only together with its parent's manifest."""
    return engine.info.get("Driver") in ("fuse-overlayfs", "vfs") and not engine.uses_containerd_store


def save_container(container: Container, name: str, comment: str = "") -> set[str] | None:
    """Makes the image `name` from all that a stopped or paused container has written.

    Returns the absolute paths that the container wrote or deleted, if they were seen on the way.
    """
    engine = container.engine
    written = None
    if folder := driver_folders(container, container.inspect()).get("UpperDir"):
        if engine.uses_containerd_store:
            written = containerd_layer.save(container, folder, name, comment)
        elif engine.info.get("Driver") == "fuse-overlayfs":
            written = _save_from_fuse_folder(container, folder, name, comment)
    if written is None:
        container.commit(name, comment)
    return written


def save_paths(container: Container, parent: str, paths: Sequence[str], name: str, comment: str) -> bool:
    """Makes the image `name` from `parent` and these paths of a container. Returns False if that is refused.

    Nothing under `paths` may have been deleted from the parent.
    """
    with layer_of(_download_paths(container, paths)) as layer:
        return load_layer(container.engine, parent, layer, name, comment)


def has_processes(container: Container) -> bool:
    """Tells whether anything but the idle command runs in a container."""
    if not container.state["Running"]:
        return False
    with container.engine.calling("list a container's processes") as api, suppress(APIError):
        return len(api.top(container.name)["Processes"]) > _IDLE_PROCESSES
    return True


def _save_from_fuse_folder(container: Container, folder: str, name: str, comment: str) -> set[str] | None:
    """Loads the folder of fuse-overlayfs as a new layer. Returns its paths, or None if that does not work.

    A commit there is slow, and brings back the files of a folder that was deleted and made again.
    """
    engine = container.engine
    if has_processes(container):
        # Writes to an open file may not have reached the driver's folder. A commit reads each changed file
        # through the driver, which flushes it.
        remove_image(engine, container.commit(name))
    paths = set()

    def listed(members: Iterator[Member]) -> Iterator[Member]:
        for member, content in members:
            paths.add(path_of(member))
            yield member, content

    with (
        suppress(Fault),
        layer_reader(container, folder) as reader,
        layer_of(listed(mounted_layer(reader))) as layer,
    ):
        if load_layer(engine, reader.image, layer, name, comment):
            return set(filter(None, paths))
    return None


def _download_paths(container: Container, paths: Sequence[str]) -> Iterator[Member]:
    """Yields these absolute paths and all that is under them, with names relative to the root."""
    # Without an entry of its own, a parent gets a mode that depends on the driver.
    parents = {PurePosixPath(path).parent for path in paths} - {PurePosixPath("/")}
    for parent in sorted(parents):
        if folder := container.stat(str(parent)):
            yield folder, None
    for path in paths:
        prefix = PurePosixPath(path).parent.relative_to("/")
        for member, content in container.download(path):
            member.name = str(prefix / member.name)
            if member.islnk():
                member.linkname = str(prefix / member.linkname)
            yield member, content
