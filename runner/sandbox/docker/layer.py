"""Saves files as a new layer on top of an image, without a commit.

Storage drivers with no diff of their own walk the whole file system for a commit, which takes many seconds.
`docker load` takes a new layer at once, and does not open the layers that the engine already has.
"""

import json
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from docker.errors import APIError

from runner.sandbox.archive import Member, Upload, append
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import IMAGE_LABEL, scope
from runner.sandbox.manifest import sha256
from runner.task.tree import Entry

# One container reads the layer of another by mounting the driver's folder at this path.
LAYER_MOUNT_PATH = "/airlock-layer"


def commits_slowly(engine: Engine) -> bool:
    return engine.info.get("Driver") in ("fuse-overlayfs", "vfs")


def driver_folders(container_description: Mapping[str, Any]) -> dict[str, str]:
    """Returns the folders in which the storage driver keeps a container. `UpperDir` has its writes."""
    driver = container_description.get("GraphDriver") or {}
    return driver.get("Data") or {}


def save_paths(container: Container, parent: str, paths: Sequence[str], name: str, comment: str) -> bool:
    """Makes the image `name` from `parent` and these paths of a container. Returns False if that is refused.

    Nothing under `paths` may have been deleted from the parent.
    """
    return load_layer(container.engine, parent, _download_paths(container, paths), name, comment)


def load_layer(engine: Engine, parent: str, members: Iterator[Member], name: str, comment: str = "") -> bool:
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
