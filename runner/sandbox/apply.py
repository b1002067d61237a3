"""Lays Changes over a fresh workspace: in a container, or in a folder of the host."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox.archive import Member, Upload, ancestors
from runner.sandbox.changes import Changes
from runner.sandbox.container import Container
from runner.sandbox.environment import Environment
from runner.sandbox.process import Clock, Shell
from runner.text import ending

_DELETED = "/airlock/deleted"
_DELETE_SECONDS = 600
# A folder that the template made read-only must open before its files can go.
_DELETE = (
    f"xargs -0 rm -rf -- <{_DELETED} 2>/dev/null || {{ chmod -R u+rwX .; xargs -0 rm -rf -- <{_DELETED}; }}"
)


class Unappliable(Exception):
    """The engine refused the files themselves, such as a name that is too long."""


def apply(environment: Environment, shell: Shell, deleted: Iterable[str], files: Iterable[Member]) -> None:
    """Deletions come first, while every program in the container is still the image's."""
    layout = environment.layout
    gone = set(deleted)
    if outermost := sorted(path for path in gone if gone.isdisjoint(ancestors(path))):
        shell.container.put(Upload().file(_DELETED, "\0".join(outermost)))
        done = shell.run(_DELETE, Clock(_DELETE_SECONDS))
        if done.code != 0:
            raise Fault("task", f"could not delete the files that the Changes delete: {ending(done.output)}")
    upload = Upload()
    for member, content in files:
        upload.member(member.name, member, content, layout.owner)
    try:
        if not upload.is_empty:
            shell.container.put(upload, layout.workdir)
    except Fault as fault:
        is_refusal = isinstance(fault.__cause__, APIError) and "no space" not in str(fault)
        if is_refusal and shell.container.state["Running"]:
            raise Unappliable(str(fault)) from None
        raise


def export(environment: Environment, changes: Changes, folder: Path) -> list[str]:
    """Writes the workspace as the agent left it. Returns the paths that were left out to protect the host."""
    folder.mkdir(parents=True, exist_ok=True)
    folders = {path for path, node in environment.manifest.items() if node.kind == "folder"}
    new = (member for member, _ in changes.members() if not (member.isdir() and member.name in folders))
    replaced = {*changes.deleted, *(member.name for member in new)}
    left_out: list[str] = []
    with Container(environment.engine, environment.image) as container:
        kept = (item for item in environment.workspace(container) if item[0].name not in replaced)
        _extract(kept, folder.resolve(), environment, left_out)
    _extract(_without_git_config(changes, left_out), folder.resolve(), environment, left_out)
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


def _extract(files: Iterable[Member], root: Path, environment: Environment, left_out: list[str]) -> None:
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
                        shutil.copyfileobj(content, copy)
                    else:
                        copy.write(environment.original(member.name, 1 << 30) or b"")
            else:
                continue
            target.chmod(member.mode & 0o777 | (0o700 if member.isdir() else 0))
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            left_out.append(member.name)
