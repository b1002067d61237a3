"""Works out how much time a container has lost because others were using the CPUs."""

import threading
import time
from contextlib import suppress

from runner.sandbox.docker.cgroup import Cgroup, CpuTimes

# The kernel enforces a CPU quota over tenths of a second, so a shorter look says little.
_WINDOW_SECONDS = 0.25
# A container that waited for less of a window than this is not worth a look at its threads.
_NOTICEABLE_WAIT = 0.05


def waited_for_others(before: CpuTimes, after: CpuTimes) -> float:
    return (after.stalled - before.stalled) - (after.throttled - before.throttled)


def lost_seconds(before: CpuTimes, after: CpuTimes, elapsed: float, cpus: float, busy_threads: int) -> float:
    """Returns how much sooner the container would have done this work alone, under its limit of `cpus`.

    `busy_threads` wanted a CPU all the while. The kernel's own count of waits serves only where none did,
    since it is an average over the CPUs, and so too low for a thread that moves between them.
    """
    used = after.used - before.used
    if busy_threads:
        return max(elapsed - used / min(busy_threads, cpus), 0)
    return max(min(waited_for_others(before, after), elapsed - used / cpus), 0)


class CpuWait:
    """Adds up the time that one container loses, to at most `allowance`. Several threads may use it."""

    def __init__(self, cgroup: Cgroup, cpus: float, allowance: float) -> None:
        self.seconds = 0.0
        self._cgroup = cgroup
        self._cpus = cpus
        self._allowance = allowance
        self._lock = threading.Lock()
        self._last: tuple[float, CpuTimes] | None = None
        self._runnable = 0

    @property
    def is_used_up(self) -> bool:
        return self.seconds >= self._allowance

    def skip(self) -> None:
        """Starts to count from now. What was lost while no command ran was on no clock."""
        with self._lock, suppress(OSError):
            self._last, self._runnable = (time.monotonic(), self._cgroup.cpu_times()), 0

    def take(self, *, is_urgent: bool) -> float:
        """Returns the time lost since the last look. Unless it `is_urgent`, it waits for a whole window."""
        with self._lock, suppress(OSError):
            now = time.monotonic()
            if self._last and (is_urgent or now - self._last[0] >= _WINDOW_SECONDS):
                (began, before), after = self._last, self._cgroup.cpu_times()
                self._last = now, after
                has_waited = waited_for_others(before, after) > _NOTICEABLE_WAIT * (now - began)
                runnable = self._cgroup.runnable_threads() if has_waited else 0
                busy_threads, self._runnable = min(self._runnable, runnable), runnable
                lost = lost_seconds(before, after, now - began, self._cpus, busy_threads)
                lost = min(lost, self._allowance - self.seconds)
                self.seconds += lost
                return lost
        return 0
