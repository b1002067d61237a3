"""Decides when the engine has room for another trial, so that load does not change a score.

A trial reserves its limits. Agents mostly wait for a model, so one that may share counts only for what it is
measured to use. It yields busy CPUs, and gets that time back. Its checks wait until they can have their full
limits.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.sandbox.protocols import Backend, Sandbox
from runner.task.limits import Limits

# The rest of the memory is left for the engine itself and the system.
_USABLE_MEMORY = 0.95
# Ten trials of 0.1 CPUs must fit one CPU, despite rounding.
_TOLERANCE = 1e-9
# Waiting agents use a little CPU time, which must not keep a trial from starting on the last free CPU.
_CPU_ALLOWANCE = 1.1
# An agent is expected to need this many times the most memory that any agent of the run has used so far.
_MEMORY_GROWTH = 2
_LEAST_EXPECTED_MEMORY = 256 << 20
_MEMORY_TO_START = 2 << 30
_MEASURING_SECONDS = 0.5
# An agent that was busy a moment ago is likely to be so again, so its figure falls only this fast.
_HALF_LIFE_SECONDS = 2
_POLL_SECONDS = 0.1
# After a provider has throttled, one more trial may run at once for each stretch of this length.
_RECOVERY_SECONDS = 10


class Reservation:
    """Represents a trial's place on the engine. This one reserves nothing, and never makes it wait."""

    # This becomes `SandboxSpec.may_wait` of the agent's sandbox.
    may_wait: float = 0

    def agent_started(self, sandbox: Sandbox) -> None:
        return

    def wait_for_checks(self, live: Sandbox | None) -> None:
        """Returns once the checks can have their full limits. `live` is the agent's sandbox, if it stays."""


class _Share(Reservation):
    """Holds what one running trial counts for."""

    def __init__(self, capacity: "Capacity", limits: Limits, may_wait: float) -> None:
        self.limits = limits
        self.may_wait = may_wait
        self.yields = may_wait > 0
        self.cpus = limits.cpus
        # This is None while the trial counts for its limits.
        self.memory: int | None = None
        self._capacity = capacity
        self._sandbox: Sandbox | None = None
        self._measured_at = self._cpu_seconds = 0.0

    def agent_started(self, sandbox: Sandbox) -> None:
        if self.yields and (demand := sandbox.demand()):
            self._measured_at, self._cpu_seconds = time.monotonic(), demand.cpu_seconds
            self._sandbox = sandbox

    def wait_for_checks(self, live: Sandbox | None) -> None:
        if not self.yields:
            return
        self._sandbox = None
        running = live if live and live.is_running else None
        if not self._capacity.reserve_for_checks(self, wait=False):
            # What the agent left running must gain no time from the wait.
            if running:
                running.set_paused(True)
            self._capacity.reserve_for_checks(self, wait=True)
            if running:
                running.set_paused(False)
        if live:
            live.stop_yielding()

    def measure(self) -> None:
        sandbox, elapsed = self._sandbox, time.monotonic() - self._measured_at
        if sandbox and elapsed >= _MEASURING_SECONDS and (demand := sandbox.demand()):
            latest = min((demand.cpu_seconds - self._cpu_seconds) / elapsed, self.limits.cpus)
            earlier = 0 if self.memory is None else self.cpus * 0.5 ** (elapsed / _HALF_LIFE_SECONDS)
            self.cpus, self.memory = max(latest, earlier), demand.memory_bytes
            self._measured_at += elapsed
            self._cpu_seconds = demand.cpu_seconds


class Capacity:
    """Hands out the engine's CPUs and memory to trials, in the order in which they ask."""

    def __init__(self, backend: Backend, throttled_until: Callable[[], float] = lambda: 0) -> None:
        """`throttled_until` gives the time, by `time.monotonic`, at which the latest back-off ends."""
        self._backend = backend
        self.cpus = float(backend.cpus)
        self.memory = int(backend.memory_bytes * _USABLE_MEMORY)
        self._throttled_until = throttled_until
        self._known_throttle = 0.0
        self._halved_at = -math.inf
        self._ceiling = math.inf
        self._expected_memory = _LEAST_EXPECTED_MEMORY
        self._running: list[_Share] = []
        self._waiting: deque[_Share] = deque()
        self._waiting_for_checks: deque[_Share] = deque()
        self._changed = threading.Condition()

    def room_for(self, limits: Limits) -> int:
        """Returns how many trials fit at once by their limits. One that is too large runs alone."""
        return max(1, int(min(self.cpus / limits.cpus + _TOLERANCE, self.memory / limits.memory)))

    @contextmanager
    def holding(self, limits: Limits, may_wait: float = 0) -> Iterator[Reservation]:
        """Waits until a trial with these limits fits, and reserves its place while the block runs.

        With `may_wait`, its agent shares the engine.
        """
        share = _Share(self, limits, may_wait)
        with self._changed:
            self._wait_in(self._waiting, share, self._can_start)
            self._running.append(share)
        try:
            yield share
        finally:
            with self._changed:
                self._running.remove(share)
                self._changed.notify_all()

    def reserve_for_checks(self, share: _Share, *, wait: bool) -> bool:
        """Makes a trial count for its limits again. Returns False if that would need a wait."""
        with self._changed:
            if not wait and (self._waiting_for_checks or not self._can_reserve(share)):
                return False
            self._wait_in(self._waiting_for_checks, share, self._can_reserve)
            share.yields, share.cpus, share.memory = False, share.limits.cpus, None
            return True

    def _wait_in(self, queue: deque[_Share], share: _Share, has_room: Callable[[_Share], bool]) -> None:
        queue.append(share)
        try:
            self._backend.check_open()
            while queue[0] is not share or not has_room(share):
                self._changed.wait(_POLL_SECONDS)
                self._backend.check_open()
        finally:
            queue.remove(share)
            self._changed.notify_all()

    def _can_start(self, share: _Share) -> bool:
        if not self._running:
            return True
        if self._waiting_for_checks or len(self._running) >= self._most_for_providers():
            return False
        for running in self._running:
            running.measure()
            self._expected_memory = max(self._expected_memory, _MEMORY_GROWTH * (running.memory or 0))
        spare_memory = self._spare_memory()
        if self._limits_fit([*self._running, share]):
            return spare_memory is None or spare_memory > 0
        if spare_memory is None or not any(running.yields for running in self._running):
            return False
        cpus, memory = min(share.limits.cpus, self.cpus), share.limits.memory
        # Generous limits say little of what an agent needs to get going.
        if share.yields:
            cpus, memory = min(cpus, 1), min(memory, max(self._expected_memory, _MEMORY_TO_START))
        cpus += sum(running.cpus for running in self._running)
        memory += sum(self._expected_growth(running) for running in self._running)
        fits = cpus <= self.cpus * _CPU_ALLOWANCE and memory <= spare_memory
        return fits and (share.yields or self._can_reserve(share))

    def _can_reserve(self, share: _Share) -> bool:
        """Tells whether a trial can have its full limits, while the agents that yield keep a CPU."""
        others = [running for running in self._running if running is not share]
        reserved = [other for other in others if not other.yields]
        if not reserved or self._limits_fit([*others, share]):
            return True
        has_agents = any(other.yields and other not in self._waiting_for_checks for other in others)
        cpus = sum(each.limits.cpus for each in (*reserved, share)) + has_agents
        memory = sum(each.limits.memory for each in (*reserved, share))
        return cpus <= self.cpus + _TOLERANCE and memory <= (self._spare_memory() or 0)

    def _limits_fit(self, shares: list[_Share]) -> bool:
        cpus = sum(share.limits.cpus for share in shares)
        memory = sum(share.limits.memory for share in shares)
        return cpus <= self.cpus + _TOLERANCE and memory <= self.memory

    def _spare_memory(self) -> int | None:
        available = self._backend.available_memory()
        return None if available is None else available - (self._backend.memory_bytes - self.memory)

    def _expected_growth(self, share: _Share) -> int:
        if share.memory is None:
            return share.limits.memory
        return max(min(self._expected_memory, share.limits.memory) - share.memory, 0)

    def _most_for_providers(self) -> float:
        """Returns how many trials may run at once. A provider's back-off halves that for a while."""
        now, until = time.monotonic(), self._throttled_until()
        if until > self._known_throttle:
            self._known_throttle = until
            # One outage meets many calls, and counts once.
            if now - self._halved_at > _RECOVERY_SECONDS:
                self._halved_at, self._ceiling = now, max(len(self._running) // 2, 1)
        return self._ceiling + max(now - until, 0) // _RECOVERY_SECONDS
