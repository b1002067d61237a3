"""Starts trials only while their limits fit the engine, so that load does not change their scores."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from runner.sandbox.protocols import Backend
from runner.task.limits import Limits

# The rest of the memory is left for the engine itself and the system.
_USABLE_MEMORY = 0.95
# Ten trials of 0.1 CPUs must fit one CPU, despite rounding.
_TOLERANCE = 1e-9


class Capacity:
    """Hands out the engine's CPUs and memory to trials, in the order in which they ask."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.cpus = float(backend.cpus)
        self.memory = int(backend.memory_bytes * _USABLE_MEMORY)
        self._running: list[Limits] = []
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()

    def room_for(self, limits: Limits) -> int:
        """Returns how many trials with these limits fit at once. One that is too large runs alone."""
        return max(1, int(min(self.cpus / limits.cpus + _TOLERANCE, self.memory / limits.memory)))

    @contextmanager
    def holding(self, limits: Limits) -> Iterator[None]:
        """Waits until a trial with these limits fits, and reserves its share while the block runs."""
        turn = object()
        with self._changed:
            self._waiting.append(turn)
            while self._waiting[0] is not turn or not self._fits(limits):
                self._changed.wait()
            self._waiting.popleft()
            self._running.append(limits)
            self._changed.notify_all()
        try:
            self._backend.check_open()
            yield
        finally:
            with self._changed:
                self._running.remove(limits)
                self._changed.notify_all()

    def _fits(self, limits: Limits) -> bool:
        together = [*self._running, limits]
        cpus = sum(each.cpus for each in together)
        memory = sum(each.memory for each in together)
        return not self._running or (cpus <= self.cpus + _TOLERANCE and memory <= self.memory)
