"""Writes an agent's Changes into the workspace of a sandbox."""

import itertools
import shlex
import tarfile
import time
from collections.abc import Container, Iterable, Mapping

from runner.errors import Fault
from runner.sandbox import sparse
from runner.sandbox.archive import Member, Upload
from runner.sandbox.changes import Changes
from runner.sandbox.clock import Deadline
from runner.sandbox.model import ExecResult, UploadRefused
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.task.tree import Tree, ancestors
from runner.text import tail

# This is 2000-01-01, which is older than any source, and still a time that zip files can hold.
LONG_AGO = 946_684_800.0
_PATH_LIST = "/airlock/paths"
_SPARSE_SCRIPT = "/airlock/sparse.sh"
_SPARSE_DATA_PREFIX = "/airlock/sparse-"
_COMMAND_SECONDS = 600


class UnappliableChanges(Exception):
    """Signals that a sandbox refuses the files themselves, such as for a name that is too long."""


def restore(task_image: TaskImage, sandbox: Sandbox, changes: Changes) -> None:
    """Turns a fresh sandbox's workspace into the one that the agent left."""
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
    """Deletes paths of the workspace, writes `files` with the given `times`, and then writes `overlay`.

    The files are added to `upload`, if one is given, so that a single copy into the sandbox carries both.
    """
    layout = task_image.layout
    upload = upload or Upload()
    times = times or {}
    # Deletions come first, while every program in the sandbox is still the image's.
    _delete(sandbox, layout.workdir, set(deleted))
    # The first name of a hard-linked file gets the content, and its other names become links to that.
    first_paths: dict[str, str] = {}
    sparse_scripts: list[str] = []
    for member, content in files:
        path = f"{layout.workdir}/{member.name}"
        mtime = times.get(member.name)
        if member.isreg() and member.linkname:
            first_path = first_paths.setdefault(member.linkname, path)
            member.linkname = ""
            if first_path != path:
                _turn_into_hard_link(member, first_path)
                content = None
        if content and member.issparse():
            # A sparse file is uploaded empty, and a script fills it in.
            data_path = f"{_SPARSE_DATA_PREFIX}{len(sparse_scripts)}"
            sparse_scripts.append(sparse.upload_packed(upload, member, content, path, data_path))
            member.size = 0
            content = None
        upload.member(path, member, content, layout.owner, mtime)
    upload.tree(layout.workdir, overlay or {}, layout.owner)
    if sparse_scripts:
        upload.file(_SPARSE_SCRIPT, "".join(sparse_scripts))
    _upload(sandbox, upload)
    if sparse_scripts:
        _fill_sparse_files(sandbox)


def file_times(task_image: TaskImage, changes: Changes, stale: Container[str] = ()) -> dict[str, float]:
    """Chooses the times that an agent's files get in a fresh sandbox, so that build tools see what is stale.

    The times lie within the last second, in the order in which the agent wrote its files. All are then newer
    than what the image has built. The paths in `stale` instead become older than every source.
    """
    listing = changes.listing
    written_at = {path: changed.mtime for path, changed in listing.items()} | changes.touched

    def write_order(path: str) -> tuple[int, bool, bool]:
        # The engine gives whole seconds. Within one second, what is likelier to be a source comes last.
        is_binary = path in listing and listing[path].is_binary
        return written_at[path], path in task_image.task.template, not is_binary

    now = time.time()
    step = min(0.001, 1 / (len(written_at) + 1))
    newest_first = sorted(written_at, key=write_order, reverse=True)
    return {path: LONG_AGO if path in stale else now - rank * step for rank, path in enumerate(newest_first)}


def run_on_paths(sandbox: Sandbox, command: str, workdir: str, paths: Iterable[str]) -> ExecResult:
    """Runs a command with paths of the workspace as its last arguments, however many there are."""
    sandbox.upload(Upload().file(_PATH_LIST, "\0".join(f"{workdir}/{path}" for path in paths)))
    return sandbox.exec(f"xargs -0 {command} <{_PATH_LIST}", Deadline(_COMMAND_SECONDS))


def _delete(sandbox: Sandbox, workdir: str, paths: set[str]) -> None:
    outermost = sorted(path for path in paths if paths.isdisjoint(ancestors(path)))
    if not outermost or run_on_paths(sandbox, "rm -rf --", workdir, outermost).code == 0:
        return
    # A read-only folder must be made writable before its files can be deleted.
    sandbox.exec(f"chmod -R u+rwX {shlex.quote(workdir)}", Deadline(_COMMAND_SECONDS))
    done = run_on_paths(sandbox, "rm -rf --", workdir, outermost)
    if done.code != 0:
        raise Fault("task", f"could not delete files of the workspace: {tail(done.output)}")


def _turn_into_hard_link(member: tarfile.TarInfo, target: str) -> None:
    member.type = tarfile.LNKTYPE
    member.linkname = target.lstrip("/")
    member.size = 0


def _upload(sandbox: Sandbox, upload: Upload) -> None:
    if upload.is_empty:
        return
    try:
        sandbox.upload(upload)
    except UploadRefused as refusal:
        raise UnappliableChanges(str(refusal)) from None


def _fill_sparse_files(sandbox: Sandbox) -> None:
    done = sandbox.exec(f"sh -e {_SPARSE_SCRIPT}", Deadline(_COMMAND_SECONDS))
    if done.code != 0:
        raise UnappliableChanges(f"a sparse file could not be written: {tail(done.output, 300)}")
