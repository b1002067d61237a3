"""Saves a container on the containerd image store, where a commit compares every file with the image's.

The driver's folder holds just what changed, but keeps two things in attributes that only the engine's root
can read: that a folder was deleted and made again, and that a file's content is still the image's. If either
may be so, nothing is saved here, and the caller commits.
"""

import json
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from docker.types import Mount

from runner.errors import Fault
from runner.sandbox.archive import members
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.layer_folder import layer_reader, mounted_layer, path_of
from runner.sandbox.docker.layer_load import Layer, layer_of, load_layer
from runner.task.tree import ancestors

_MANIFEST_PATH = "/airlock-manifest"
_MAX_MANIFEST_BYTES = 1 << 20
# With more of the image's folders to look into than this, a commit is as quick.
_MAX_FOLDERS = 100
_READ_BYTES = 1 << 16

# By image and folder, this has the last answer of `_unwritten_example`.
_examples: dict[tuple[str, str], str | None] = {}


def save(container: Container, folder: str, name: str, comment: str) -> set[str] | None:
    """Makes the image `name`, and returns the paths that it changes. Returns None if it made no image."""
    image = container.inspect()["Image"]
    # An image that Airlock has built is named by its manifest, which lies beside the driver's folders.
    root = folder.rpartition("/io.containerd.snapshotter.")[0]
    manifest_file = f"{root}/io.containerd.content.v1.content/blobs/{image.replace(':', '/')}"
    manifest_mount = Mount(_MANIFEST_PATH, manifest_file, "bind", read_only=True)
    with (
        suppress(Fault),
        layer_reader(container, folder, manifest_mount) as reader,
        layer_of(mounted_layer(reader)) as layer,
    ):
        manifest = json.loads(reader.read(_MANIFEST_PATH, _MAX_MANIFEST_BYTES) or "{}")
        written = _written_paths(layer)
        if written is None or "layers" not in manifest or _may_hide_files(container, reader, written):
            return None
        if load_layer(container.engine, image, layer, name, comment, manifest):
            return set(written)
    return None


def _written_paths(layer: Layer) -> dict[str, tarfile.TarInfo] | None:
    """Lists a layer by absolute path. Returns None if a file is all zeros, as one without its content is."""
    written = {}
    with layer.file.open("rb") as archive:
        for member, content in members(archive):
            path = path_of(member)
            if path is None:
                return None
            if content and member.size and not any(chunk.strip(b"\0") for chunk in _chunks(content)):
                return None
            written[path] = member
    return written


def _chunks(content: IO[bytes]) -> Iterator[bytes]:
    while chunk := content.read(_READ_BYTES):
        yield chunk


def _may_hide_files(container: Container, image: Container, written: dict[str, tarfile.TarInfo]) -> bool:
    """Tells whether a folder of the layer may have been made again, and so hides the image's files in it.

    If the container still has one of the image's files that it never wrote, no folder above that one hides.
    """
    new: set[str] = set()
    proven: set[str] = set()
    looked_into = 0
    # Parents come before their children.
    for folder in sorted(path for path, member in written.items() if member.isdir()):
        if folder in proven or not new.isdisjoint(ancestors(folder)):
            continue
        if (looked_into := looked_into + 1) > _MAX_FOLDERS:
            return True
        example = _unwritten_example(image, folder, written)
        if example is None:
            new.add(folder)
        elif example != folder:
            if container.stat(example) is None:
                return True
            proven.update(ancestors(example))
    return False


def _unwritten_example(image: Container, folder: str, written: dict[str, tarfile.TarInfo]) -> str | None:
    """Returns a path under one of the image's folders that the layer neither writes nor removes.

    Returns the folder itself if there is no such path, and None if the image has no such folder.
    """

    def is_unwritten(path: str) -> bool:
        return path not in written and all(written[up].isdir() for up in ancestors(path) if up in written)

    key = (image.image, folder)
    if key in _examples and ((known := _examples[key]) is None or is_unwritten(known)):
        return known
    found = None
    for member, _ in image.download(folder):
        path = posixpath.join(posixpath.dirname(folder), member.name)
        if path == folder:
            found = folder if member.isdir() else None
        elif is_unwritten(path):
            found = path
            break
    _examples[key] = found
    return found
