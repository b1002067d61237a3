"""Admits trials, in turn, while their limits fit the engine, so that load does not change scores."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from runner.sandbox.protocols import Backend
from runner.task.limits import Limits

# The rest is for the engine itself and the system.
_USABLE_MEMORY = 0.95


class Capacity:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.cpus, self.memory = float(backend.cpus), int(backend.memory_bytes * _USABLE_MEMORY)
        self._admitted: list[Limits] = []
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()

    def room_for(self, limits: Limits) -> int:
        """A trial that is larger than the engine runs alone."""
        return max(1, int(min(self.cpus / limits.cpus + 1e-9, self.memory / limits.memory)))

    @contextmanager
    def holding(self, limits: Limits) -> Iterator[None]:
        turn = object()
        with self._changed:
            self._waiting.append(turn)
            while self._waiting[0] is not turn or not self._fits(limits):
                self._changed.wait()
            self._waiting.popleft()
            self._admitted.append(limits)
            self._changed.notify_all()
        try:
            self._backend.check_open()
            yield
        finally:
            with self._changed:
                self._admitted.remove(limits)
                self._changed.notify_all()

    def _fits(self, limits: Limits) -> bool:
        together = [*self._admitted, limits]
        cpus, memory = sum(each.cpus for each in together), sum(each.memory for each in together)
        return not self._admitted or (cpus <= self.cpus + 1e-9 and memory <= self.memory)
