"""Searches a snapshot for secrets. An image cannot be masked, so one that holds any is not kept."""

from collections.abc import Iterator
from itertools import islice

from runner.masking import Masker
from runner.masking.files import treatment_of
from runner.sandbox import sparse
from runner.sandbox.archive import Member
from runner.sandbox.docker.container import Container
from runner.task.tree import ancestors, folders_of

_ADDED, _DELETED = 1, 2
# Past this many, one copy of each top folder is quicker than a copy of each path.
_MOST_COPIES = 300


def holds_secret(container: Container, snapshot: str, mask: Masker) -> bool:
    """`container` is the one of which the snapshot was taken. Only what it wrote is searched."""
    if not mask.secrets:
        return False
    with container.engine.calling("list a container's changes", slow=True) as api:
        kinds = {item["Path"].lstrip("/"): item["Kind"] for item in api.diff(container.name) or ()}
    if mask.find("\n".join(kinds).encode(errors="replace")):
        return True
    # A new container has none of the agent's mounts, which are no part of the snapshot.
    with Container(container.engine, snapshot) as reader:
        for member, content in _written(reader, kinds):
            with sparse.spooled(sparse.blocks(content) if content else (), member.size) as copy:
                if (
                    mask.text(member.linkname) != member.linkname
                    or treatment_of(member.name, copy, mask) != "keep"
                ):
                    return True
    return False


def _written(reader: Container, kinds: dict[str, int]) -> Iterator[Member]:
    added, parents = {path for path in kinds if kinds[path] == _ADDED}, folders_of(kinds)
    edited = {path for path in kinds if kinds[path] != _DELETED} - added - parents
    trees = {path for path in added if added.isdisjoint(ancestors(path))}
    if len(trees) + len(edited) > _MOST_COPIES:
        trees, edited = {path.partition("/")[0] for path in trees | edited}, set()
    for path in sorted(trees | edited):
        # Of an edited folder, only its own entry has changed.
        for member, content in islice(reader.members(f"/{path}"), 1 if path in edited else None):
            member.name = path + member.name.removeprefix(path.rpartition("/")[2])
            if member.name in kinds:
                yield member, content
