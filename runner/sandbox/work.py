"""Takes an agent's work out of its container, in the form that the task's grading mode needs."""

import secrets
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.masking import Masker
from runner.sandbox.archive import Upload
from runner.sandbox.changes import Changes, NoteSink, collect
from runner.sandbox.container import Container, remove_image
from runner.sandbox.diff import write_diff
from runner.sandbox.engine import Engine
from runner.sandbox.environment import Environment
from runner.sandbox.layer import save_snapshot
from runner.sandbox.process import Clock, Shell

SNAPSHOTS = "airlock-snapshot"
# A commit leaves out volumes, so their files wait here, under their own paths.
_VOLUME_COPIES = "/airlock/volumes"
_COLLECT_SECONDS = 60


@dataclass(frozen=True)
class Work:
    changes: Changes
    # The agent's whole file system, under `snapshot` and `live`.
    snapshot: str | None = None
    # The agent's own container, still running, under `live`.
    live: Shell | None = None

    def drop_snapshot(self, engine: Engine) -> None:
        if self.snapshot:
            remove_image(engine, self.snapshot)


def capture(
    environment: Environment,
    shell: Shell,
    file: Path,
    message: str,
    *,
    notes: NoteSink | None = None,
    mask: Masker | None = None,
    diff: Path | None = None,
    reproducible: bool = True,
) -> Work:
    """Without `reproducible`, live work gets no snapshot."""
    spec, container = environment.task.spec, shell.container
    for command in spec.verifier.collect if spec.verifier and not container.halted else ():
        shell.run(command, Clock(_COLLECT_SECONDS))
    stays_up = spec.grading == "live" and not container.halted and container.state["Running"]
    if stays_up:
        container.set_paused(True)
    else:
        container.kill()
    changes = collect(environment, container, file, message, notes, mask or Masker())
    if diff:
        write_diff(environment, changes, diff)
    snapshot = None
    if not changes.too_large and (spec.grading == "snapshot" or (spec.grading == "live" and reproducible)):
        snapshot = f"{SNAPSHOTS}:{secrets.token_hex(10)}"
        for volume in _volumes(environment):
            copy_path(container, volume, container, _VOLUME_COPIES + volume)
        save_snapshot(container, snapshot)
    if stays_up:
        container.set_paused(False)
    return Work(changes, snapshot, shell if spec.grading == "live" else None)


def restore_volumes(environment: Environment, container: Container) -> None:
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


def _volumes(environment: Environment) -> list[str]:
    described = environment.engine.image(environment.image) or {}
    return sorted(described.get("Config", {}).get("Volumes") or {})
