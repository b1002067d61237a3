"""Works out how much time a container has lost because others were using the CPUs."""

import threading
import time
from contextlib import suppress

from runner.sandbox.docker.cgroup import Cgroup, CpuTimes

# The kernel enforces a CPU quota over tenths of a second, so a shorter look says little.
_WINDOW_SECONDS = 0.5


def lost_seconds(before: CpuTimes, after: CpuTimes, elapsed: float, cpus: float) -> float:
    """Returns how much sooner the container would have done this work alone, under its limit of `cpus`."""
    waited_for_others = (after.stalled - before.stalled) - (after.throttled - before.throttled)
    # However long its threads waited, its own quota would not have let it finish sooner than this.
    shortest_time = (after.used - before.used) / cpus
    return max(min(waited_for_others, elapsed - shortest_time), 0)


class CpuWait:
    """Adds up the time that one container loses, to at most `allowance`. Several threads may use it."""

    def __init__(self, cgroup: Cgroup, cpus: float, allowance: float) -> None:
        self.seconds = 0.0
        self._cgroup = cgroup
        self._cpus = cpus
        self._allowance = allowance
        self._lock = threading.Lock()
        self._last: tuple[float, CpuTimes] | None = None

    @property
    def is_used_up(self) -> bool:
        return self.seconds >= self._allowance

    def skip(self) -> None:
        """Starts to count from now. What was lost while no command ran was on no clock."""
        with self._lock, suppress(OSError):
            self._last = time.monotonic(), self._cgroup.cpu_times()

    def take(self, *, is_urgent: bool) -> float:
        """Returns the time lost since the last look. Unless it `is_urgent`, it looks only twice a second."""
        with self._lock, suppress(OSError):
            now = time.monotonic()
            if self._last and (is_urgent or now - self._last[0] >= _WINDOW_SECONDS):
                (began, before), after = self._last, self._cgroup.cpu_times()
                self._last = now, after
                lost = lost_seconds(before, after, now - began, self._cpus)
                lost = min(lost, self._allowance - self.seconds)
                self.seconds += lost
                return lost
        return 0
