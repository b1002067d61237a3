"""Writes the workspace that an agent left to a folder of the host."""

import os
import tarfile
from pathlib import Path
from typing import IO

from runner.sandbox import sparse
from runner.sandbox.changes import Changes
from runner.sandbox.task_image import TaskImage

# Through these names in a .git folder, a repository can make git run a command.
_GIT_COMMAND_SOURCES = frozenset({"config", "config.worktree", "commondir", "hooks"})
_MAX_HARD_LINK_BYTES = 1 << 30


def export(task_image: TaskImage, changes: Changes, folder: Path) -> list[str]:
    """Writes the workspace as the agent left it. Returns the paths that were left out to protect the host."""
    folder.mkdir(parents=True, exist_ok=True)
    root = folder.resolve()
    replaced = _replaced_paths(task_image, changes)
    left_out = []
    with task_image.backend.open_image(task_image.id) as image:
        for member, content in task_image.workspace(image):
            if member.name not in replaced and not _extract(task_image, member, content, root):
                left_out.append(member.name)
    for member, content in changes.members():
        if _can_make_git_run_commands(member) or not _extract(task_image, member, content, root):
            left_out.append(member.name)
    return left_out


def _replaced_paths(task_image: TaskImage, changes: Changes) -> set[str]:
    """Returns the paths that the agent deleted or wrote, except for the folders that are still folders."""
    image_folders = {path for path, info in task_image.manifest.items() if info.kind == "folder"}
    replaced = set(changes.deleted)
    for member, _ in changes.members():
        if not (member.isdir() and member.name in image_folders):
            replaced.add(member.name)
    return replaced


def _can_make_git_run_commands(member: tarfile.TarInfo) -> bool:
    """Spots git's config and hooks, which a shell prompt or an editor would trigger by running git."""
    parts = member.name.casefold().split("/")
    if ".git" not in parts:
        return False
    # A link, or a file named .git, can point git at a config elsewhere.
    points_elsewhere = member.issym() or (parts[-1] == ".git" and member.isreg())
    return points_elsewhere or not _GIT_COMMAND_SOURCES.isdisjoint(parts)


def _extract(task_image: TaskImage, member: tarfile.TarInfo, content: IO[bytes] | None, root: Path) -> bool:
    """Writes one member under `root`. Returns False if a link or another kind of file is in its way."""
    target = root / member.name
    # No link is followed: on a case-insensitive disk, one could be where a later path has its folder.
    if target.parent.resolve() != target.parent or target.is_symlink():
        return False
    permissions = member.mode & 0o777
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if member.isdir():
            target.mkdir(exist_ok=True)
            target.chmod(permissions | 0o700)
        elif member.issym():
            os.symlink(member.linkname, target)
        elif content or member.islnk():
            with target.open("wb") as file:
                if content:
                    sparse.write_with_holes(sparse.blocks(content), file)
                else:
                    file.write(task_image.original(member.name, _MAX_HARD_LINK_BYTES) or b"")
            target.chmod(permissions)
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        return False
    return True
