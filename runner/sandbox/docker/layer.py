"""Saves a container as an image without a commit, where a commit is slow.

Storage drivers with no diff of their own walk the whole file system for a commit, which takes many seconds.
`docker load` takes a new layer at once, and does not open the layers that the engine already has.
"""

import hashlib
import json
import posixpath
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox.archive import Member, Upload
from runner.sandbox.docker.container import Container, Mount, remove_image
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import IMAGE_LABEL, scope
from runner.task.tree import Entry

WRITES = "/airlock-layer"
# The init, and its `sleep`.
_OWN_PROCESSES = 2


def commits_slowly(engine: Engine) -> bool:
    return engine.info.get("Driver") in ("fuse-overlayfs", "vfs")


def save_paths(container: Container, parent: str, paths: Sequence[str], name: str, details: str) -> bool:
    """False if the engine does not take it. Nothing under `paths` may have been deleted from the parent."""
    return _load(container.engine, parent, _under(container, paths), name, details)


def mount_of_writes(container: Container) -> Mount | None:
    """Returns a read-only mount, at WRITES, of the engine's own folder of a container's writes."""
    folder = ((container.describe().get("GraphDriver") or {}).get("Data") or {}).get("UpperDir")
    return Mount(WRITES, folder, "bind", read_only=True) if folder else None


def save_snapshot(container: Container, name: str) -> None:
    """Saves all that a stopped or paused container has written."""
    engine = container.engine
    # A commit on this driver is slow, and brings back the files of a folder that was deleted and made again.
    if engine.info.get("Driver") == "fuse-overlayfs" and (writes := mount_of_writes(container)):
        if not _is_flushed(container):
            # A commit reads each changed file through the driver, which flushes it.
            remove_image(engine, container.commit(name))
        image = container.describe()["Image"]
        with suppress(Fault), Container(engine, image, mounts=[writes]) as reader:
            if _load(engine, image, _written(reader), name):
                return
    container.commit(name)


def _is_flushed(container: Container) -> bool:
    """Writes to a file that is still open may not have reached the driver's folder."""
    if container.state["Running"]:
        with container.engine.calling("list a container's processes") as api, suppress(APIError):
            return len(api.top(container.name)["Processes"]) <= _OWN_PROCESSES
        return False
    return True


def _written(reader: Container) -> Iterator[Member]:
    seen = {""}
    for member, content in reader.download(WRITES):
        member.name = member.name.partition("/")[2]
        if member.islnk():
            member.linkname = member.linkname.partition("/")[2]
        # The driver marks a deletion with a device, and an image with a name.
        if member.ischr() and member.devmajor == member.devminor == 0:
            folder, file = posixpath.split(member.name)
            member.name, member.type = posixpath.join(folder, f".wh.{file}"), tarfile.REGTYPE
        # It marks a new folder in both ways, and the engine refuses a name that comes twice.
        if member.name not in seen:
            seen.add(member.name)
            yield member, content


def _under(container: Container, paths: Sequence[str]) -> Iterator[Member]:
    # Without an entry of its own, a parent gets a mode that depends on the driver.
    for parent in sorted({PurePosixPath(path).parent for path in paths} - {PurePosixPath("/")}):
        if folder := container.stat(str(parent)):
            yield folder, None
    for path in paths:
        above = PurePosixPath(path).parent.relative_to("/")
        for member, content in container.download(path):
            member.name = str(above / member.name)
            if member.islnk():
                member.linkname = str(above / member.linkname)
            yield member, content


def _load(engine: Engine, parent: str, members: Iterator[Member], name: str, details: str = "") -> bool:
    described = engine.image(parent) or {}
    with tempfile.TemporaryDirectory() as scratch:
        layer = Path(scratch, "layer.tar")
        layers = [*described["RootFS"]["Layers"], _write_layer(members, layer)]
        labels = (described["Config"].get("Labels") or {}) | {IMAGE_LABEL: scope()}
        config = {
            "architecture": described["Architecture"],
            "os": described["Os"],
            "created": datetime.now(UTC).isoformat(),
            "comment": details,
            "config": described["Config"] | {"Entrypoint": [], "Cmd": ["sh"], "Labels": labels},
            "rootfs": {"type": "layers", "diff_ids": layers},
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name] * len(layers)}]
        upload = Upload().file("config.json", json.dumps(config)).file("manifest.json", json.dumps(manifest))
        with engine.calling("load an image", slow=True) as api, suppress(APIError):
            list(api.load_image(upload.entry(layer.name, Entry(layer)).chunks()))
    return engine.image(name) is not None


def _write_layer(members: Iterator[Member], file: Path) -> str:
    """Returns its digest."""
    with tarfile.open(file, "w", encoding="utf-8") as tar:
        for member, content in members:
            # A program's capabilities stay. Other extended headers would bring back the member's old name.
            member.pax_headers = {key: value for key, value in member.pax_headers.items() if "xattr" in key}
            tar.addfile(member, content)
            tar.members.clear()  # type: ignore[attr-defined]
    with file.open("rb") as written:
        return f"sha256:{hashlib.file_digest(written, 'sha256').hexdigest()}"
