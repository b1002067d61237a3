"""An agent's work as a grader takes it: the Changes, and perhaps a snapshot or a live container."""

import secrets
from dataclasses import dataclass
from pathlib import PurePosixPath

from runner.sandbox.archive import Upload
from runner.sandbox.changes import Changes
from runner.sandbox.docker.container import Container, remove_image
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.layer import save_snapshot
from runner.sandbox.docker.process import Shell
from runner.sandbox.task_image import TaskImage

SNAPSHOTS = "airlock-snapshot"
# A commit leaves out volumes, so their files wait here, under their own paths.
_VOLUME_COPIES = "/airlock/volumes"


@dataclass(frozen=True)
class Submission:
    changes: Changes
    # The agent's whole file system, under `snapshot` and `live`.
    snapshot: str | None = None
    # The agent's own container, still running, under `live`.
    live: Shell | None = None
    passed_disk_limit: bool = False

    def drop_snapshot(self, engine: Engine) -> None:
        if self.snapshot:
            remove_image(engine, self.snapshot)


def take_snapshot(environment: TaskImage, container: Container) -> str:
    """Saves the file system of a stopped or paused container as an image, and returns its name."""
    name = f"{SNAPSHOTS}:{secrets.token_hex(10)}"
    for volume in _volumes(environment):
        copy_path(container, volume, container, _VOLUME_COPIES + volume)
    save_snapshot(container, name)
    return name


def restore_volumes(environment: TaskImage, container: Container) -> None:
    """In a container of a snapshot."""
    for volume in _volumes(environment):
        copy_path(container, _VOLUME_COPIES + volume, container, volume)


def copy_path(source: Container, path: str, target: Container, new_path: str) -> None:
    upload = Upload()

    def moved(name: str) -> str:
        return str(PurePosixPath(new_path, name.partition("/")[2])).lstrip("/")

    for member, content in source.members(path):
        if member.islnk():
            member.linkname = moved(member.linkname)
        if not member.isdev():
            upload.member(moved(member.name), member, content, (member.uid, member.gid))
    target.put(upload)


def _volumes(environment: TaskImage) -> list[str]:
    described = environment.engine.image(environment.image) or {}
    return sorted(described.get("Config", {}).get("Volumes") or {})
