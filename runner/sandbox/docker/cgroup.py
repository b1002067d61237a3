"""Reads a container's counters from its cgroup, which the kernel keeps and no process in it can change.

That needs an engine on this host's kernel, and cgroup v2. Some hosts mount v2 beside v1, and then memory and
the CPU quota are counted in v1's folders.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

from runner.sandbox.docker.engine import Engine

_ROOT = Path("/sys/fs/cgroup")
# Under cgroup v1, a container whose peak came this near to its limit is taken to have reached it.
_NEAR_LIMIT = 0.95

# For each engine, this is where its containers' cgroups are, with {} in the place of a container's id.
_path_patterns = WeakKeyDictionary[Engine, str]()


@dataclass(frozen=True)
class CpuTimes:
    """Sums up a container's use of the CPUs so far, in seconds."""

    used: float
    # All of its threads that wanted a CPU had to wait for this long, be it for others or for its own quota.
    stalled: float
    throttled: float


@cache
def _unified_root() -> Path | None:
    for root in (_ROOT, _ROOT / "unified"):
        # A kernel that was built with pressure counters may still have them turned off.
        with suppress(OSError):
            (root / "cpu.pressure").read_text()
            return root
    return None


def is_readable(engine: Engine) -> bool:
    return engine.is_local and _unified_root() is not None


def available_memory() -> int:
    """Returns how many more bytes this host can give out without swapping."""
    return _counters(Path("/proc/meminfo"))["MemAvailable:"] * 1024


def find(engine: Engine, container_id: str) -> "Cgroup | None":
    """Returns the cgroup of a running container, or None if this process cannot see it."""
    root = _unified_root()
    if root is None or not engine.is_local:
        return None
    if engine not in _path_patterns:
        for parent, names, _ in os.walk(root):
            # Podman's supervisor of the container has a cgroup with that id too.
            if found := [name for name in names if container_id in name and "conmon" not in name]:
                path = Path(parent, found[0]).relative_to(root)
                _path_patterns[engine] = str(path).replace(container_id, "{}")
                break
        else:
            return None
    return Cgroup(root, _path_patterns[engine].replace("{}", container_id))


class Cgroup:
    """Represents one container's cgroup. Its methods raise OSError once the container has stopped."""

    def __init__(self, root: Path, path: str) -> None:
        self._is_v2 = root == _ROOT
        self._unified = root / path
        self._cpu = self._unified if self._is_v2 else _ROOT / "cpu" / path
        self._memory = self._unified if self._is_v2 else _ROOT / "memory" / path

    def cpu_times(self) -> CpuTimes:
        # The last line is `full`, and its last figure is the total in microseconds.
        stalled = int((self._unified / "cpu.pressure").read_text().rpartition("=")[2])
        quota = _counters(self._cpu / "cpu.stat")
        throttled = quota.get("throttled_usec", quota.get("throttled_time", 0) / 1000)
        used = _counters(self._unified / "cpu.stat")["usage_usec"]
        return CpuTimes(used / 1e6, stalled / 1e6, throttled / 1e6)

    def runnable_threads(self) -> int:
        """Returns how many of its threads are using a CPU now, or waiting for one."""
        count = 0
        for thread in (self._unified / "cgroup.threads").read_text().split():
            # A thread may have ended meanwhile.
            with suppress(OSError):
                count += Path(f"/proc/{thread}/stat").read_bytes().rpartition(b")")[2].startswith(b" R")
        return count

    def memory(self) -> int:
        """Returns the bytes in use, without the cached files, which the kernel can take back."""
        counters = _counters(self._memory / "memory.stat")
        return counters["anon" if self._is_v2 else "total_rss"] + counters["shmem"]

    def peak_memory(self) -> int:
        return int(
            (self._memory / ("memory.peak" if self._is_v2 else "memory.max_usage_in_bytes")).read_text()
        )

    def was_killed_for_others(self) -> bool:
        """Tells whether the kernel killed a process for want of memory before the limit was reached."""
        if self._is_v2:
            events = _counters(self._memory / "memory.events")
            return events["oom_kill"] > 0 and events["oom"] == 0
        limit = int((self._memory / "memory.limit_in_bytes").read_text())
        kills = _counters(self._memory / "memory.oom_control")["oom_kill"]
        return kills > 0 and self.peak_memory() < _NEAR_LIMIT * limit


def _counters(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, file.read_text().splitlines())}
