"""Saves what a verifier downloads with apt, pip and uv, so that each trial's verifier finds it there.

The verifier runs once on the untouched task, and the host keeps what it wrote to those tools' own caches.
The tools still ask their index which releases there are, and so install the same ones as without it.
"""

import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from runner.files import digest
from runner.grading import download_store
from runner.grading.checks.reward import harbor_folders
from runner.grading.hardening.download_upload import APT_FOLDER, add_downloads
from runner.grading.hardening.records import Dependencies
from runner.grading.modes.live import prepare_for_checks
from runner.sandbox.archive import Member, append
from runner.sandbox.clock import Deadline
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.secrets import expand
from runner.task.checks import RewardCheck
from runner.task.tree import folders_of

_APT_LISTS = "/var/lib/apt/lists"
# Only these are published files. The same caches also hold builds of the workspace's own code, which would
# stand in for the agent's.
_DOWNLOAD = re.compile(
    rf"{_APT_LISTS}/[^/]+_[^/]+$|{APT_FOLDER}/[^/]+\.deb$"
    r"|.*/\.cache/(pip/http(-v2)?|uv/(simple-v\d+|archive-v0|wheels-v\d+/(pypi|index)))/"
)
# It would take longer to copy more than this into each sandbox than to download it.
_MAX_BYTES = 1 << 30


def saved_downloads(
    task_image: TaskImage, dependencies: Dependencies, works: Callable[[Path], bool]
) -> Path | None:
    """Returns the archive of a task's downloads, if it has any. Runs the verifier if the cache lacks it.

    A new archive is kept only if `works` finds that the verifier still passes honest work with it.
    """
    task = task_image.task
    spec = task.spec
    # A secret could end up in a cache, and a service's packages may differ from trial to trial.
    is_safe = not task.masker().secrets and not spec.services
    has_downloads = spec.grader_network != "none" and any(map(_DOWNLOAD.match, dependencies.written))
    if not (is_safe and has_downloads and download_store.size_limit()):
        return None
    archive = download_store.path_of(digest(task_image.id, task.digest))
    if not download_store.is_fresh(archive):
        task_image.backend.notify(f"Saving the downloads of the verifier of {task.name}.")
        # Without the archive, each verifier downloads for itself.
        with suppress(OSError), download_store.writing(archive) as draft:
            if not (_fill(task_image, draft) and works(draft)):
                # An empty archive says that this task has been tried.
                draft.write_bytes(b"")
    return archive if download_store.is_fresh(archive) and archive.stat().st_size else None


def _fill(task_image: TaskImage, archive: Path) -> bool:
    """Runs the verifier, and writes its downloads to the archive. Returns False if they cannot be kept."""
    spec = task_image.task.spec
    with ExitStack() as cleanup:
        sandbox = cleanup.enter_context(task_image.start_without_agent(graded_in_place=True))
        prepare_for_checks(task_image, sandbox, cleanup)
        add_downloads(task_image, sandbox, None)
        sandbox.upload(harbor_folders(task_image, task_image.task.grader))
        deadline = Deadline(spec.limits.grader_timeout)
        for check in spec.checks:
            if isinstance(check, RewardCheck):
                sandbox.exec(check.reward, deadline, user=spec.grader_user, env=expand(spec.grader_env))
        # A verifier that was cut short may have left half of a download.
        if sandbox.halted:
            return False
        sandbox.kill()
        wanted = set(filter(_DOWNLOAD.match, sandbox.written_paths()))
        with tarfile.open(archive, "w", encoding="utf-8") as tar:
            return _copy(_members(sandbox, wanted), tar)


def _copy(members: Iterator[Member], tar: tarfile.TarFile) -> bool:
    """Returns False if the members are too large, or one is a hard link to a file that is not among them."""
    room = min(_MAX_BYTES, download_store.size_limit())
    names = set()
    for member, content in members:
        if tar.offset + member.size > room or (member.islnk() and member.linkname not in names):
            return False
        names.add(member.name)
        append(tar, member, content)
    return True


def _members(sandbox: Sandbox, wanted: set[str]) -> Iterator[Member]:
    """Yields these files and the folders of their caches, named from the root."""
    folders = folders_of(wanted)
    caches = {re.sub(r"(/\.cache/\w+)/.*", r"\1", posixpath.dirname(path)) for path in wanted}
    for cache in sorted(caches):
        parent = posixpath.dirname(cache)
        # The engine would make this folder root's.
        if parent.endswith("/.cache") and (folder := sandbox.stat(parent)):
            folder.name = parent.lstrip("/")
            yield folder, None
        for member, content in sandbox.download(cache):
            path = f"{parent}/{member.name}"
            if path in wanted or path in folders:
                member.name = path.lstrip("/")
                if member.islnk():
                    member.linkname = f"{parent}/{member.linkname}".lstrip("/")
                yield member, content
