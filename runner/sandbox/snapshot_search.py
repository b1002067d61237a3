"""Searches a snapshot for secrets. An image cannot be masked, so one that holds any is not kept."""

import posixpath
from collections.abc import Iterator
from itertools import islice

from runner.masking import Masker
from runner.masking.files import treatment_of
from runner.sandbox import sparse
from runner.sandbox.archive import Member
from runner.sandbox.model import PathChange
from runner.sandbox.protocols import Backend, FileSource, Sandbox
from runner.task.tree import ancestors, folders_of

# Past this many, one download of each top folder is quicker than a download of each path.
_MAX_DOWNLOADS = 300


def holds_secret(backend: Backend, sandbox: Sandbox, snapshot: str, mask: Masker) -> bool:
    """Searches the files of a snapshot that its sandbox wrote. The image's own files are left out."""
    if not mask.secrets:
        return False
    changed = sandbox.changed_paths()
    if mask.find("\n".join(changed).encode(errors="replace")):
        return True
    # The snapshot is read, and not the sandbox, because the agent's mounts are no part of it.
    with backend.open_image(snapshot) as image:
        for member, content in _written_files(image, changed):
            if mask.text(member.linkname) != member.linkname:
                return True
            with sparse.seekable_copy(member, content) as file:
                if treatment_of(member.name, file, mask) != "keep":
                    return True
    return False


def _written_files(image: FileSource, changed: dict[str, PathChange]) -> Iterator[Member]:
    """Yields the paths that were added or edited, relative to the root."""
    added = {path for path, change in changed.items() if change == "added"}
    edited = {path for path, change in changed.items() if change == "edited"} - folders_of(changed)
    trees = {path for path in added if added.isdisjoint(ancestors(path))}
    if len(trees) + len(edited) > _MAX_DOWNLOADS:
        trees = {path.partition("/")[0] for path in trees | edited}
        edited = set()
    for path in sorted(trees | edited):
        members = image.download(f"/{path}")
        if path in edited:
            # If this is a folder, only its own entry has changed, and not the files in it.
            members = islice(members, 1)
        for member, content in members:
            member.name = path + member.name.removeprefix(posixpath.basename(path))
            if member.name in changed:
                yield member, content
