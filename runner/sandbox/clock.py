"""Defines time limits that leave out stalls, which are times when Airlock itself was stopped or asleep.

A stopped process gets no notice of it. So a thread reads the clocks ten times a second, and a long gap
between two readings is a stall. A gap in which Airlock was busy is no stall, since an agent can keep it busy.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, Self

TICK_SECONDS = 0.1
# A longer gap between two readings is a stall. A busy machine delays a thread by less.
LATE_SECONDS = 0.5
# A stall of this length may break connections. Nothing gives up on one after a shorter silence.
LONG_STALL_SECONDS = 5
# A process that used more than this share of one CPU during a gap was busy.
_BUSY_SHARE = 0.1


class Stalls(NamedTuple):
    """Sums up this process's stalls so far."""

    # This much of the monotonic clock's time went to stalls.
    seconds: float = 0.0
    # This many lasted LONG_STALL_SECONDS or more. A host's sleep counts here, though not in `seconds`.
    long: int = 0


class _ClockReading(NamedTuple):
    """Holds the times of three clocks. The monotonic one stops while the host sleeps."""

    monotonic: float
    wall: float
    cpu: float

    @classmethod
    def now(cls) -> Self:
        return cls(time.monotonic(), time.time(), time.process_time())


class _StallMonitor:
    """Detects stalls, by reading the clocks on a thread of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stalls = Stalls()
        self._last_reading = _ClockReading.now()
        threading.Thread(target=self._keep_reading, name="stalls", daemon=True).start()

    def read(self) -> tuple[float, Stalls]:
        """Returns the monotonic time, and the stalls up to then."""
        with self._lock:
            before = self._last_reading
            now = self._last_reading = _ClockReading.now()
            gap = now.monotonic - before.monotonic
            was_idle = now.cpu - before.cpu < _BUSY_SHARE * gap
            stalled = gap if gap > LATE_SECONDS and was_idle else 0.0
            slept = max(now.wall - before.wall - gap, 0)
            long_stalls = self._stalls.long
            if stalled + slept >= LONG_STALL_SECONDS:
                long_stalls += 1
            self._stalls = Stalls(self._stalls.seconds + stalled, long_stalls)
            return now.monotonic, self._stalls

    def _keep_reading(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            self.read()


@cache
def _monitor() -> _StallMonitor:
    return _StallMonitor()


def stalls() -> Stalls:
    _, so_far = _monitor().read()
    return so_far


def awake_time() -> float:
    """Returns the time as `time.monotonic` does, but with stalls left out."""
    now, so_far = _monitor().read()
    return now - so_far.seconds


class Deadline:
    """Counts down a time limit, but only while a command runs on it and Airlock is awake.

    Several commands may share one deadline.
    """

    def __init__(self, seconds: float) -> None:
        # This is set once a command has finished on this deadline.
        self.has_run = False
        self._remaining = seconds
        self._lock = threading.Lock()
        self._commands = 0
        self._pauses = 0
        self._updated_at = 0.0

    @property
    def remaining(self) -> float:
        """This is the number of seconds that are left. It is negative once the limit has been passed."""
        self._update()
        return self._remaining

    @contextmanager
    def running(self) -> Iterator[None]:
        """Counts the time that the block takes."""
        self._update(commands=1)
        try:
            yield
        finally:
            self.has_run = True
            self._update(commands=-1)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the count during the block. Pauses may overlap, and come from any thread."""
        self._update(pauses=1)
        try:
            yield
        finally:
            self._update(pauses=-1)

    def give_back(self, seconds: float) -> None:
        """Adds time that was counted, but that the commands could not use."""
        with self._lock:
            self._remaining += seconds

    def _update(self, commands: int = 0, pauses: int = 0) -> None:
        """Counts the time since the last call, and then adds to the numbers of commands and pauses."""
        with self._lock:
            now = awake_time()
            if self._commands and not self._pauses:
                self._remaining -= now - self._updated_at
            self._updated_at = now
            self._commands += commands
            self._pauses += pauses
