"""Holds a running command to its clock, and decides what a stall of Airlock or the engine means for it."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from docker.errors import NotFound

from runner.errors import Fault, Interrupted
from runner.sandbox.clock import LONG_SECONDS, TICK_SECONDS, Deadline, awake_time, stalls
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.stream import Stream

_PULSE_SECONDS = 2
_START_SECONDS = _DRAIN_SECONDS = 120
# This much output fits into a pipe, so a command that prints less never waits for Airlock to read.
_PIPE_BYTES = 1 << 16
# The engine notes a command's end up to two seconds late, if a child keeps its stdout.
_LATE_END_SECONDS = 3


class Watch:
    """Watches one exec. It is made before the exec starts, so that it misses no stall."""

    def __init__(self, container: Container, clock: Deadline) -> None:
        self._container, self._engine, self._clock = container, container.engine, clock
        self._identifier = ""
        self._stalls_before = self._stalls_at_end = stalls()
        self._left_at_start = self._left_at_end = clock.remaining
        self._engine_was_silent = self._has_paused = False
        self._done = threading.Event()
        self._fault: Exception | None = None

    @contextmanager
    def watching(self, identifier: str, stream: Stream) -> Iterator[None]:
        """Ends the wait for `stream` when the clock runs out, or the engine stops answering."""
        self._identifier = identifier
        thread = threading.Thread(target=self._watch, args=(stream,), daemon=True)
        with closing(stream), self._clock.running():
            thread.start()
            try:
                yield
            finally:
                self._done.set()
                self._left_at_end, self._stalls_at_end = self._clock.remaining, stalls()
                thread.join()
        if self._fault:
            raise self._fault

    def check_end(self, output_bytes: int) -> None:
        """Call it after `watching`. It halts the container, or raises a Fault, if the end came too late."""
        self._check_time(output_bytes)
        if self._has_paused and not self._container.halted:
            self._container.set_paused(False)
        self._note_disturbance()

    def _check_time(self, output_bytes: int) -> None:
        """Finds out whether a command whose end was seen after its limit also ended after it."""
        container = self._container
        stalled = self._stalls_at_end.seconds - self._stalls_before.seconds
        if container.halted or self._left_at_end >= stalled:
            return
        now = self._engine.time()
        times = self._event_times(now)
        # The engine keeps only its latest events.
        if "exec_start" not in times:
            return
        began, ended = times["exec_start"], times.get("exec_die", now)
        is_independent = not container.has_relay and output_bytes < _PIPE_BYTES
        if self._left_at_end + (now - ended) < 0:
            container.halt("timeout")
        # A command that never waits for Airlock goes on working through a stall, unless its whole machine was
        # frozen. The two cases look alike from here, so only another attempt can tell.
        elif is_independent and ended - began > self._left_at_start + _LATE_END_SECONDS:
            raise Fault("engine", "a command passed its time limit while Airlock stood still", transient=True)

    def _note_disturbance(self) -> None:
        container = self._container
        if container.has_network and self._stalls_at_end.long > self._stalls_before.long:
            message = "Airlock was stopped or asleep, which may have broken a command's connections"
            container.disturbance = Fault("engine", message, transient=True)
        elif self._engine_was_silent and container.halted == "timeout":
            message = "the engine hung during a command that then ran out of time"
            container.disturbance = Fault("engine", message, transient=True)

    def _event_times(self, now: float) -> dict[str, float]:
        return {
            event["Action"].partition(":")[0]: event["timeNano"] / 1e9
            for event in self._container.events("exec_start", "exec_die", until=now)
            if event["Actor"]["Attributes"].get("execID") == self._identifier
        }

    def _watch(self, stream: Stream) -> None:
        try:
            # What an earlier command left running could slow the start of a later one, and so win time.
            if not self._clock.has_run:
                with self._clock.paused():
                    self._await_start()
            self._await_end()
        except (Fault, Interrupted) as fault:
            self._fault = fault
        stream.cut()

    def _await_start(self) -> None:
        """The engine opens the stream before it starts the command."""
        deadline = awake_time() + _START_SECONDS
        while not self._done.wait(TICK_SECONDS):
            state = self._state()
            if not state or state["Pid"] or state["ExitCode"] is not None:
                return
            if awake_time() > deadline:
                raise Fault("engine", "the engine did not start a command", transient=True)

    def _state(self) -> dict[str, Any]:
        """Is empty once the container has ended."""
        with self._engine.calling("ask after a command", prompt=True) as api, suppress(NotFound):
            return dict(api.exec_inspect(self._identifier))
        return {}

    def _await_end(self) -> None:
        pulse = time.monotonic() + _PULSE_SECONDS
        while (remaining := self._clock.remaining) > 0:
            if self._done.wait(min(remaining, TICK_SECONDS)):
                return
            self._engine.check_running()
            if time.monotonic() > pulse:
                self._require_answer()
                pulse = time.monotonic() + _PULSE_SECONDS
        if not self._drain():
            self._container.halt("timeout")
            self._done.wait(5)

    def _drain(self) -> bool:
        """Returns True if the command has ended, once the rest of its output has been read.

        Airlock may be behind with that. The container is paused, so that what it left running wins no time.
        """
        self._require_answer()
        # A pause while the command is still starting leaves a container that the engine cannot remove.
        if (state := self._state()) and (state["Running"] or state["ExitCode"] is None):
            return False
        with suppress(Fault):
            self._container.set_paused(True)
            self._has_paused = True
        return self._done.wait(_DRAIN_SECONDS)

    def _require_answer(self) -> None:
        began, before = awake_time(), stalls()
        # A stall can use up the time that the engine had for its answer.
        if not self._engine.answers() and (stalls().long == before.long or not self._engine.answers()):
            raise Fault("engine", "the engine stopped answering", transient=True)
        self._engine_was_silent |= awake_time() - began >= LONG_SECONDS
