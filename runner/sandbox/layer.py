"""Saves a container as an image without a commit, where only known paths have changed.

Storage drivers with no diff of their own walk the whole file system for a commit, which takes many seconds.
`docker load` takes a new layer at once, and does not open the layers that the engine already has.
"""

import hashlib
import json
import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from docker.errors import APIError

from runner.sandbox.archive import Upload, append
from runner.sandbox.container import Container
from runner.sandbox.engine import Engine
from runner.sandbox.owner import IMAGE_LABEL, scope
from runner.task.tree import Entry


def commits_slowly(engine: Engine) -> bool:
    return engine.info.get("Driver") in ("fuse-overlayfs", "vfs")


def save_paths(container: Container, parent: str, paths: Sequence[str], name: str, details: str) -> bool:
    """False if the engine does not take it. Nothing under `paths` may have been deleted from the parent."""
    engine = container.engine
    described = engine.image(parent) or {}
    with tempfile.TemporaryDirectory() as scratch:
        layer = Path(scratch, "layer.tar")
        _write_layer(container, paths, layer)
        with layer.open("rb") as file:
            layers = [
                *described["RootFS"]["Layers"],
                f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}",
            ]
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


def _write_layer(container: Container, paths: Sequence[str], file: Path) -> None:
    with tarfile.open(file, "w", encoding="utf-8") as tar:
        # Without an entry of its own, a parent gets a mode that depends on the driver.
        for parent in sorted({PurePosixPath(path).parent for path in paths} - {PurePosixPath("/")}):
            if folder := container.stat(str(parent)):
                append(tar, folder)
        for path in paths:
            above = PurePosixPath(path).parent.relative_to("/")
            for member, content in container.members(path):
                member.name = str(above / member.name)
                if member.islnk():
                    member.linkname = str(above / member.linkname)
                append(tar, member, content)
