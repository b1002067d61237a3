"""Saves files as a new layer on top of an image, without a commit.

Storage drivers with no diff of their own walk the whole file system for a commit, which takes many seconds.
`docker load` takes a new layer at once, and does not open the layers that the engine already has.
"""

import json
import posixpath
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from docker.errors import APIError
from docker.types import Mount

from runner.errors import Fault
from runner.sandbox.archive import Member, Upload, append, drop_top_folder
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_store import remove_image
from runner.sandbox.docker.owner import IMAGE_LABEL, scope
from runner.sandbox.manifest import sha256
from runner.task.tree import Entry

# One container reads the layer of another by mounting the driver's folder at this path.
LAYER_MOUNT_PATH = "/airlock-layer"
# An idle container has two processes: the init, and its `sleep`.
_IDLE_PROCESSES = 2
_DELETION_PREFIX = ".wh."


def commits_slowly(engine: Engine) -> bool:
    return engine.info.get("Driver") in ("fuse-overlayfs", "vfs")


def driver_folders(container_description: Mapping[str, Any]) -> dict[str, str]:
    """Returns the folders in which the storage driver keeps a container. `UpperDir` has its writes."""
    driver = container_description.get("GraphDriver") or {}
    return driver.get("Data") or {}


def save_container(container: Container, name: str, comment: str = "") -> None:
    """Makes the image `name` from all that a stopped or paused container has written."""
    if not _save_from_driver_folder(container, name, comment):
        container.commit(name, comment)


def save_paths(container: Container, parent: str, paths: Sequence[str], name: str, comment: str) -> bool:
    """Makes the image `name` from `parent` and these paths of a container. Returns False if that is refused.

    Nothing under `paths` may have been deleted from the parent.
    """
    return _load_layer(container.engine, parent, _download_paths(container, paths), name, comment)


def paths_in_layer(container: Container) -> set[str] | None:
    """Returns the absolute paths that a container wrote or deleted, or None if the driver hides them."""
    description = container.inspect()
    folder = driver_folders(description).get("UpperDir")
    if not folder:
        return None
    paths = set()
    with suppress(Fault), _layer_reader(container.engine, description["Image"], folder) as reader:
        for member, _ in _mounted_layer(reader):
            parent, name = posixpath.split(f"/{member.name}")
            # A name with the prefix twice marks a folder that was made again, and is no file.
            if not name.startswith(_DELETION_PREFIX * 2):
                paths.add(posixpath.join(parent, name.removeprefix(_DELETION_PREFIX)))
        return paths or None
    return None


def has_processes(container: Container) -> bool:
    """Tells whether anything but the idle command runs in a container."""
    if not container.state["Running"]:
        return False
    with container.engine.calling("list a container's processes") as api, suppress(APIError):
        return len(api.top(container.name)["Processes"]) > _IDLE_PROCESSES
    return True


def _load_layer(engine: Engine, parent: str, members: Iterator[Member], name: str, comment: str = "") -> bool:
    """Makes the image `name` from `parent` and a layer of `members`. Returns False if that is refused."""
    description = engine.inspect_image(parent) or {}
    with tempfile.TemporaryDirectory() as scratch:
        layer_file = Path(scratch, "layer.tar")
        layer_ids = [*description["RootFS"]["Layers"], _write_layer(members, layer_file)]
        labels = (description["Config"].get("Labels") or {}) | {IMAGE_LABEL: scope()}
        config = {
            "architecture": description["Architecture"],
            "os": description["Os"],
            "created": datetime.now(UTC).isoformat(),
            "comment": comment,
            "config": description["Config"] | {"Entrypoint": [], "Cmd": ["sh"], "Labels": labels},
            "rootfs": {"type": "layers", "diff_ids": layer_ids},
        }
        # Every layer needs a file's name, but the engine opens only that of the layer which it lacks.
        layer_files = [layer_file.name] * len(layer_ids)
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": layer_files}]
        upload = Upload()
        upload.file("config.json", json.dumps(config))
        upload.file("manifest.json", json.dumps(manifest))
        with engine.calling("load an image", timeout="long") as api, suppress(APIError):
            upload.entry(layer_file.name, Entry(layer_file))
            # The load is finished once all of its progress messages have been read.
            list(api.load_image(upload.chunks()))
    return engine.has_image(name)


def _save_from_driver_folder(container: Container, name: str, comment: str) -> bool:
    """Loads the driver's folder of the container's writes as a new layer.

    Only fuse-overlayfs needs this. A commit there is slow, and brings back the files of a folder that was
    deleted and made again. Returns False on other drivers, or if it does not work.
    """
    engine = container.engine
    if engine.info.get("Driver") != "fuse-overlayfs":
        return False
    folder = driver_folders(container.inspect()).get("UpperDir")
    if not folder:
        return False
    if has_processes(container):
        # Writes to an open file may not have reached the driver's folder. A commit reads each changed file
        # through the driver, which flushes it.
        remove_image(engine, container.commit(name))
    image = container.inspect()["Image"]
    with suppress(Fault), _layer_reader(engine, image, folder) as reader:
        return _load_layer(engine, image, _mounted_layer(reader), name, comment)
    return False


def _layer_reader(engine: Engine, image: str, folder: str) -> Container:
    """Returns a container that never starts, and has the driver's folder at LAYER_MOUNT_PATH."""
    return Container(engine, image, mounts=[Mount(LAYER_MOUNT_PATH, folder, "bind", read_only=True)])


def _mounted_layer(reader: Container) -> Iterator[Member]:
    """Yields the driver's folder that `reader` has mounted, in the format of an image's layer."""
    # The empty name is that of the folder itself.
    seen = {""}
    for member, content in reader.download(LAYER_MOUNT_PATH):
        drop_top_folder(member)
        # The driver marks a deletion with the device 0:0, and an image marks it with a file named .wh.NAME.
        if member.ischr() and member.devmajor == member.devminor == 0:
            folder, file = posixpath.split(member.name)
            member.name = posixpath.join(folder, _DELETION_PREFIX + file)
            member.type = tarfile.REGTYPE
        # The driver marks a new folder in both ways, and the engine refuses a name that comes twice.
        if member.name not in seen:
            seen.add(member.name)
            yield member, content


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


def _write_layer(members: Iterator[Member], file: Path) -> str:
    """Writes a layer's tar file, and returns the layer's id."""
    with tarfile.open(file, "w", encoding="utf-8") as tar:
        for member, content in members:
            # Extended attributes stay, because they hold a program's capabilities.
            attributes = {key: value for key, value in member.pax_headers.items() if "xattr" in key}
            append(tar, member, content, attributes)
    with file.open("rb") as written:
        return f"sha256:{sha256(written)}"
