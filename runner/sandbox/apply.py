"""Lays Changes over the workspace of a container."""

import itertools
import shlex
import tarfile
from collections.abc import Iterable, Mapping

from runner.errors import Fault
from runner.sandbox import sparse
from runner.sandbox.archive import Member, Upload
from runner.sandbox.changes import Changes
from runner.sandbox.clock import Deadline
from runner.sandbox.file_times import file_times
from runner.sandbox.model import ExecResult, UploadRefused
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.task.tree import Tree, ancestors
from runner.text import tail

_PATH_LIST, _SPARSE = "/airlock/paths", "/airlock/sparse"
_SECONDS = 600


class UnappliableChanges(Exception):
    """The files themselves were refused, such as for a name that is too long."""


def restore(task_image: TaskImage, sandbox: Sandbox, changes: Changes) -> None:
    """Makes a fresh container's workspace what the agent left."""
    files = itertools.chain(changes.members(), task_image.originals(changes.touched))
    apply(task_image, sandbox, changes.deleted, files, file_times(task_image, changes))


def apply(
    task_image: TaskImage,
    sandbox: Sandbox,
    deleted: Iterable[str],
    files: Iterable[Member],
    times: Mapping[str, float] | None = None,
    upload: Upload | None = None,
    overlay: Tree | None = None,
) -> None:
    """Deletes and writes paths of the workspace, `overlay` last. `upload` goes along in the same copy."""
    layout, upload = task_image.layout, upload or Upload()
    # Deletions come first, while every program in the container is still the image's.
    _delete(sandbox, layout.workdir, set(deleted))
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
    _upload(sandbox, upload)
    if scripts and (done := sandbox.exec(f"sh -e {_SPARSE}.sh", Deadline(_SECONDS))).code != 0:
        raise UnappliableChanges(f"a sparse file could not be written: {tail(done.output, 300)}")


def run_on_paths(sandbox: Sandbox, command: str, workdir: str, paths: Iterable[str]) -> ExecResult:
    """Runs a command with paths of the workspace as its last arguments, however many they are."""
    sandbox.upload(Upload().file(_PATH_LIST, "\0".join(f"{workdir}/{path}" for path in paths)))
    return sandbox.exec(f"xargs -0 {command} <{_PATH_LIST}", Deadline(_SECONDS))


def _delete(sandbox: Sandbox, workdir: str, paths: set[str]) -> None:
    outermost = sorted(path for path in paths if paths.isdisjoint(ancestors(path)))
    if not outermost or run_on_paths(sandbox, "rm -rf --", workdir, outermost).code == 0:
        return
    # A folder that was made read-only must open before its files can go.
    sandbox.exec(f"chmod -R u+rwX {shlex.quote(workdir)}", Deadline(_SECONDS))
    if (done := run_on_paths(sandbox, "rm -rf --", workdir, outermost)).code != 0:
        raise Fault("task", f"could not delete files of the workspace: {tail(done.output)}")


def _upload(sandbox: Sandbox, upload: Upload) -> None:
    try:
        if not upload.is_empty:
            sandbox.upload(upload)
    except UploadRefused as refusal:
        raise UnappliableChanges(str(refusal)) from None
