"""Files that a container has deleted but still holds open. They take room, and no `du` finds them."""

import re

from runner.sandbox.clock import Deadline
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.process import Shell

_SECONDS = 60
# Each descriptor's number of links, file and blocks, and then its kind of file system.
_LIST = """for fd in /proc/[0-9]*/fd; do
    stat -Lc '%n %h %d:%i %b' "$fd"/*; stat -fc '%n %T' "$fd"/*
done 2>/dev/null"""
_DELETED = re.compile(r"^(\S+) 0 (\S+) (\d+)$", re.MULTILINE)
_IN_MEMORY = re.compile(r"^(\S+) tmpfs$", re.MULTILINE)


def deleted_bytes(container: Container, image: str) -> int:
    """Looks at a running container's processes from a container of `image`, which they cannot change."""
    with Container(container.engine, image, privileges=True, inspects=container) as reader:
        reader.start()
        listing = Shell(reader).run(_LIST, Deadline(_SECONDS)).stdout.decode(errors="replace")
    # Memory has a limit of its own.
    in_memory = set(_IN_MEMORY.findall(listing))
    blocks = {file: int(count) for fd, file, count in _DELETED.findall(listing) if fd not in in_memory}
    return 512 * sum(blocks.values())
