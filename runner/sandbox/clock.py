"""Time limits that leave out the time in which Airlock stood still.

A stopped process gets no notice of it. So a thread looks at the time ten times a second, and a long gap
between two looks is a stall. A gap in which Airlock was busy is none, since an agent can keep it busy.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

TICK_SECONDS = 0.1
# A busy machine delays a thread by less.
LATE_SECONDS = 0.5
# No connection is given up after a shorter silence.
LONG_SECONDS = 5
# A process that used more of one CPU during a gap was busy.
_BUSY_SHARE = 0.1


class Stalls(NamedTuple):
    """How Airlock has stood still so far."""

    # The part of the monotonic clock's time that went to stalls.
    seconds: float = 0.0
    # How many lasted LONG_SECONDS or more. A host's sleep counts here, though that clock leaves it out.
    long: int = 0


class _Monitor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stalls = Stalls()
        self._last = time.monotonic(), time.time(), time.process_time()
        threading.Thread(target=self._keep_looking, name="stalls", daemon=True).start()

    def look(self) -> tuple[float, Stalls]:
        """Returns the monotonic time, and the stalls up to then."""
        with self._lock:
            before, self._last = self._last, (time.monotonic(), time.time(), time.process_time())
            gap, gap_with_sleep, worked = (new - old for new, old in zip(self._last, before, strict=True))
            stalled = gap if gap > LATE_SECONDS and worked < _BUSY_SHARE * gap else 0.0
            is_long = stalled + max(gap_with_sleep - gap, 0) >= LONG_SECONDS
            self._stalls = Stalls(self._stalls.seconds + stalled, self._stalls.long + is_long)
            return self._last[0], self._stalls

    def _keep_looking(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            self.look()


_monitor = cache(_Monitor)


def stalls() -> Stalls:
    return _monitor().look()[1]


def awake_time() -> float:
    """Is like `time.monotonic`, but stands still when Airlock does."""
    now, so_far = _monitor().look()
    return now - so_far.seconds


class Deadline:
    """Counts down while a command runs on it and Airlock is awake. Several commands may share one."""

    def __init__(self, seconds: float) -> None:
        self.has_run = False
        self._remaining = seconds
        self._lock = threading.Lock()
        self._commands = self._pauses = 0
        self._read_at = 0.0

    @property
    def remaining(self) -> float:
        self._advance()
        return self._remaining

    @contextmanager
    def running(self) -> Iterator[None]:
        self._advance(commands=1)
        try:
            yield
        finally:
            self.has_run = True
            self._advance(commands=-1)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the count. Pauses may overlap, from any thread."""
        self._advance(pauses=1)
        try:
            yield
        finally:
            self._advance(pauses=-1)

    def _advance(self, commands: int = 0, pauses: int = 0) -> None:
        with self._lock:
            now = awake_time()
            if self._commands and not self._pauses:
                self._remaining -= now - self._read_at
            self._read_at = now
            self._commands += commands
            self._pauses += pauses
