"""Writes the workspace that an agent left to a folder of the host."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from runner.sandbox import sparse
from runner.sandbox.archive import Member
from runner.sandbox.changes import Changes
from runner.sandbox.task_image import TaskImage


def export(task_image: TaskImage, changes: Changes, folder: Path) -> list[str]:
    """Writes the workspace as the agent left it. Returns the paths that were left out to protect the host."""
    folder.mkdir(parents=True, exist_ok=True)
    folders = {path for path, node in task_image.manifest.items() if node.kind == "folder"}
    new = (member for member, _ in changes.members() if not (member.isdir() and member.name in folders))
    replaced = {*changes.deleted, *(member.name for member in new)}
    left_out: list[str] = []
    with task_image.backend.open_image(task_image.id) as image:
        kept = (item for item in task_image.workspace(image) if item[0].name not in replaced)
        _extract(kept, folder.resolve(), task_image, left_out)
    _extract(_without_git_config(changes, left_out), folder.resolve(), task_image, left_out)
    return left_out


def _without_git_config(changes: Changes, left_out: list[str]) -> Iterator[Member]:
    """A shell prompt or an editor runs git by itself, and git runs what a repo's config and hooks name."""
    for member, content in changes.members():
        parts = member.name.casefold().split("/")
        is_active = {"config", "config.worktree", "commondir", "hooks"}.intersection(parts)
        if ".git" in parts and (is_active or member.issym() or (parts[-1] == ".git" and content)):
            left_out.append(member.name)
        else:
            yield member, content


def _extract(files: Iterable[Member], root: Path, task_image: TaskImage, left_out: list[str]) -> None:
    for member, content in files:
        target = root / member.name
        try:
            # No link is followed: on a case-blind disk, one could stand where a later name has its folder.
            if target.parent.resolve() != target.parent or target.is_symlink():
                raise FileExistsError
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                target.mkdir(exist_ok=True)
            elif member.issym():
                os.symlink(member.linkname, target)
                continue
            elif content or member.islnk():
                with target.open("wb") as copy:
                    if content:
                        sparse.write_with_holes(sparse.blocks(content), copy)
                    else:
                        copy.write(task_image.original(member.name, 1 << 30) or b"")
            else:
                continue
            target.chmod(member.mode & 0o777 | (0o700 if member.isdir() else 0))
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            left_out.append(member.name)
