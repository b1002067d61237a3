"""Files that a container has deleted but still holds open. They take room, and no `du` finds them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# These are in memory, which has a limit of its own.
_IN_MEMORY = ("/memfd:", "/dev/", "/SYSV")


def deleted_bytes(container_id: str, main_pid: int) -> int:
    """Counts those of processes that run on this host, and that this user may look into."""
    sizes = {}
    for pid in _processes(container_id, main_pid):
        for link in _descriptors(pid):
            with suppress(OSError):
                name = os.readlink(link)
                if name.endswith(" (deleted)") and not name.startswith(_IN_MEMORY):
                    stat = os.stat(link)
                    sizes[stat.st_dev, stat.st_ino] = 0 if stat.st_nlink else stat.st_blocks * 512
    return sum(sizes.values())


def _processes(container_id: str, main_pid: int) -> list[str]:
    with suppress(OSError):
        for line in Path(f"/proc/{main_pid}/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # On another machine's engine, the number belongs to some other process here.
            if container_id in group:
                with suppress(OSError):
                    return Path(f"/sys/fs/cgroup/{controllers}{group}/cgroup.procs").read_text().split()
    return []


def _descriptors(pid: str) -> Iterator[str]:
    with suppress(OSError):
        yield from (f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd"))
