"""Searches a snapshot for secrets. An image cannot be masked, so one that holds any is not kept."""

from collections.abc import Iterator
from itertools import islice

from runner.masking import Masker
from runner.masking.files import treatment_of
from runner.sandbox import sparse
from runner.sandbox.archive import Member
from runner.sandbox.model import PathChange
from runner.sandbox.protocols import Backend, FileSource, Sandbox
from runner.task.tree import ancestors, folders_of

# Past this many, one copy of each top folder is quicker than a copy of each path.
_MOST_COPIES = 300


def holds_secret(backend: Backend, sandbox: Sandbox, snapshot: str, mask: Masker) -> bool:
    """Searches the files of a snapshot that its sandbox wrote. The image's own files are left out."""
    if not mask.secrets:
        return False
    kinds = sandbox.changed_paths()
    if mask.find("\n".join(kinds).encode(errors="replace")):
        return True
    # A new container has none of the agent's mounts, which are no part of the snapshot.
    with backend.open_image(snapshot) as reader:
        for member, content in _written(reader, kinds):
            with sparse.spooled(sparse.blocks(content) if content else (), member.size) as copy:
                if (
                    mask.text(member.linkname) != member.linkname
                    or treatment_of(member.name, copy, mask) != "keep"
                ):
                    return True
    return False


def _written(reader: FileSource, kinds: dict[str, PathChange]) -> Iterator[Member]:
    added, parents = {path for path in kinds if kinds[path] == "added"}, folders_of(kinds)
    edited = {path for path in kinds if kinds[path] != "deleted"} - added - parents
    trees = {path for path in added if added.isdisjoint(ancestors(path))}
    if len(trees) + len(edited) > _MOST_COPIES:
        trees, edited = {path.partition("/")[0] for path in trees | edited}, set()
    for path in sorted(trees | edited):
        # Of an edited folder, only its own entry has changed.
        for member, content in islice(reader.download(f"/{path}"), 1 if path in edited else None):
            member.name = path + member.name.removeprefix(path.rpartition("/")[2])
            if member.name in kinds:
                yield member, content
