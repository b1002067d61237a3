"""Lays Changes over the workspace of a container."""

import itertools
import shlex
import tarfile
from collections.abc import Iterable, Mapping

from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox import sparse
from runner.sandbox.archive import Member, Upload
from runner.sandbox.changes import Changes
from runner.sandbox.docker.process import Deadline, ExecResult, Shell
from runner.sandbox.file_times import file_times
from runner.sandbox.task_image import TaskImage
from runner.task.tree import Tree, ancestors
from runner.text import tail

_PATH_LIST, _SPARSE = "/airlock/paths", "/airlock/sparse"
_SECONDS = 600


class UnappliableChanges(Exception):
    """The files themselves were refused, such as for a name that is too long."""


def restore(environment: TaskImage, shell: Shell, changes: Changes) -> None:
    """Makes a fresh container's workspace what the agent left."""
    files = itertools.chain(changes.members(), environment.originals(changes.touched))
    apply(environment, shell, changes.deleted, files, file_times(environment, changes))


def apply(
    environment: TaskImage,
    shell: Shell,
    deleted: Iterable[str],
    files: Iterable[Member],
    times: Mapping[str, float] | None = None,
    upload: Upload | None = None,
    overlay: Tree | None = None,
) -> None:
    """Deletes and writes paths of the workspace, `overlay` last. `upload` goes along in the same copy."""
    layout, upload = environment.layout, upload or Upload()
    # Deletions come first, while every program in the container is still the image's.
    _delete(shell, layout.workdir, set(deleted))
    first_names: dict[str, str] = {}
    scripts: list[str] = []
    for member, content in files:
        path, mtime = f"{layout.workdir}/{member.name}", (times or {}).get(member.name)
        if member.isreg() and member.linkname:
            first, member.linkname = first_names.setdefault(member.linkname, path), ""
            if first != path:
                member.type, member.linkname, member.size = tarfile.LNKTYPE, first.lstrip("/"), 0
                content = None
        if content and member.issparse():
            scripts.append(sparse.upload_packed(upload, member, content, path, f"{_SPARSE}-{len(scripts)}"))
            member.size, content = 0, None
        upload.member(path, member, content, layout.owner, mtime)
    upload.tree(layout.workdir, overlay or {}, layout.owner)
    if scripts:
        upload.file(f"{_SPARSE}.sh", "".join(scripts))
    _put(shell, upload)
    if scripts and (done := shell.run(f"sh -e {_SPARSE}.sh", Deadline(_SECONDS))).code != 0:
        raise UnappliableChanges(f"a sparse file could not be written: {tail(done.output, 300)}")


def run_on_paths(shell: Shell, command: str, workdir: str, paths: Iterable[str]) -> ExecResult:
    """Runs a command with paths of the workspace as its last arguments, however many they are."""
    shell.container.put(Upload().file(_PATH_LIST, "\0".join(f"{workdir}/{path}" for path in paths)))
    return shell.run(f"xargs -0 {command} <{_PATH_LIST}", Deadline(_SECONDS))


def _delete(shell: Shell, workdir: str, paths: set[str]) -> None:
    outermost = sorted(path for path in paths if paths.isdisjoint(ancestors(path)))
    if not outermost or run_on_paths(shell, "rm -rf --", workdir, outermost).code == 0:
        return
    # A folder that was made read-only must open before its files can go.
    shell.run(f"chmod -R u+rwX {shlex.quote(workdir)}", Deadline(_SECONDS))
    if (done := run_on_paths(shell, "rm -rf --", workdir, outermost)).code != 0:
        raise Fault("task", f"could not delete files of the workspace: {tail(done.output)}")


def _put(shell: Shell, upload: Upload) -> None:
    try:
        if not upload.is_empty:
            shell.container.put(upload)
    except Fault as fault:
        is_refusal = isinstance(fault.__cause__, APIError) and "no space" not in str(fault)
        if is_refusal and shell.container.state["Running"]:
            raise UnappliableChanges(str(fault)) from None
        raise
