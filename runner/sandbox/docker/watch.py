"""Holds a running command to its deadline, and decides what a stall of Airlock or the engine means for it."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from docker.errors import NotFound

from runner.errors import Fault, Interrupted
from runner.sandbox.clock import LONG_STALL_SECONDS, TICK_SECONDS, Deadline, awake_time, stalls
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.stream import Stream

_PING_INTERVAL_SECONDS = 2
# The engine gets this long to start a command.
_START_SECONDS = 120
# Airlock gets this long to read the rest of the output of a command that ended in time, or was killed.
_DRAIN_SECONDS = 120
_DRAIN_AFTER_KILL_SECONDS = 5
# This much output fits into a pipe, so a command that prints less never waits for Airlock to read.
_PIPE_BYTES = 1 << 16
# The engine records a command's end up to two seconds late, if a child keeps its stdout.
_LATE_END_SECONDS = 3


class CommandWatcher:
    """Watches one command from a thread, while the caller reads its output.

    Make the watcher before the command starts, so that it misses no stall. Then read the output inside
    `watching`, and call `check_end`.
    """

    def __init__(self, container: Container, deadline: Deadline) -> None:
        self._container = container
        self._engine = container.engine
        self._deadline = deadline
        self._cpu_wait = container.usage.cpu_wait
        self._exec_id = ""
        self._made_at = time.time()
        self._stalls_at_start = self._stalls_at_end = stalls()
        self._remaining_at_start = self._remaining_at_end = deadline.remaining
        self._engine_was_silent = False
        self._paused_container = False
        self._output_ended = threading.Event()
        self._thread_error: Exception | None = None

    @contextmanager
    def watching(self, exec_id: str, stream: Stream) -> Iterator[None]:
        """Runs the deadline during the block. Ends `stream` if it passes, or the engine stops answering."""
        self._exec_id = exec_id
        thread = threading.Thread(target=self._watch, args=(stream,), daemon=True)
        if self._cpu_wait:
            self._cpu_wait.skip()
        with closing(stream), self._deadline.running():
            thread.start()
            try:
                yield
            finally:
                self._output_ended.set()
                self._remaining_at_end = self._remaining(is_final=True)
                self._stalls_at_end = stalls()
                thread.join()
        if self._thread_error:
            raise self._thread_error

    def check_end(self, output_bytes: int) -> None:
        """Halts the container, or raises a Fault, if the command turns out to have ended too late."""
        self._check_end_time(output_bytes)
        if self._paused_container and not self._container.halted:
            self._container.set_paused(False)
        self._record_disturbance()

    def _remaining(self, *, is_final: bool = False) -> float:
        """Returns the time that is left, after giving back what the container lost to its neighbours."""
        if self._cpu_wait:
            lost = self._cpu_wait.take(is_urgent=is_final or self._deadline.remaining <= 0)
            self._deadline.give_back(lost)
            self._remaining_at_start += lost
        return self._deadline.remaining

    def _check_end_time(self, output_bytes: int) -> None:
        """Asks the engine when the command really ended, if Airlock saw that only after the limit."""
        container = self._container
        stalled = self._stalls_at_end.seconds - self._stalls_at_start.seconds
        if container.halted or self._remaining_at_end >= stalled:
            return
        now = self._engine.time()
        times = self._event_times(now)
        # A busy engine may have dropped these events. Then the longest possible duration is assumed.
        began = times.get("exec_start", now - (time.time() - self._made_at))
        is_end_lost = not times and not self._exec_state().get("Running")
        ended = self._engine.oldest_event_time(now) if is_end_lost else times.get("exec_die", now)
        # A command waits for Airlock when it fills its pipe, or calls the relay, whose network it has joined.
        never_waits = not container.options.joins_network and output_bytes < _PIPE_BYTES
        if self._remaining_at_end + (now - ended) < 0 and not is_end_lost:
            container.halt("timeout")
        elif never_waits and ended - began > self._remaining_at_start + _LATE_END_SECONDS:
            # Such a command goes on working through a stall, unless its whole machine was frozen. The two
            # cases look alike from here, so only another attempt can decide.
            raise Fault("engine", "a command passed its time limit while Airlock stood still", transient=True)

    def _record_disturbance(self) -> None:
        container = self._container
        had_long_stall = self._stalls_at_end.long > self._stalls_at_start.long
        container.usage.read_cgroup()
        if container.usage.was_killed_for_others:
            message = "the engine ran short of memory, and killed a process that was within its limit"
            container.disturbance = Fault("engine", message, transient=True)
        elif container.halted == "timeout" and self._cpu_wait and self._cpu_wait.is_used_up:
            message = "the engine was too busy to give a command its time"
            container.disturbance = Fault("engine", message, transient=True)
        elif had_long_stall and container.options.network != "none":
            message = "Airlock was stopped or asleep, which may have broken a command's connections"
            container.disturbance = Fault("engine", message, transient=True)
        elif self._engine_was_silent and container.halted == "timeout":
            message = "the engine hung during a command that then ran out of time"
            container.disturbance = Fault("engine", message, transient=True)

    def _event_times(self, now: float) -> dict[str, float]:
        """Returns the times of this command's events `exec_start` and `exec_die`, by the engine's clock."""
        times = {}
        for event in self._container.events("exec_start", "exec_die", until=now):
            if event["Actor"]["Attributes"].get("execID") == self._exec_id:
                action = event["Action"].partition(":")[0]
                times[action] = event["timeNano"] / 1e9
        return times

    def _watch(self, stream: Stream) -> None:
        """Runs on the watcher's thread, as do the methods below."""
        try:
            # Only the first command's start is not counted. What an earlier command left running could
            # slow the start of a later one, and so gain time.
            if not self._deadline.has_run:
                with self._deadline.paused():
                    self._await_start()
            self._await_end()
        except (Fault, Interrupted) as error:
            self._thread_error = error
        stream.shut_down()

    def _await_start(self) -> None:
        """Waits until the command runs. The engine opens its stream before that."""
        give_up_at = awake_time() + _START_SECONDS
        while not self._output_ended.wait(TICK_SECONDS):
            state = self._exec_state()
            if not state or state["Pid"] or state["ExitCode"] is not None:
                return
            if awake_time() > give_up_at:
                raise Fault("engine", "the engine did not start a command", transient=True)

    def _exec_state(self) -> dict[str, Any]:
        """Returns the engine's description of the command, which is empty once the container has ended."""
        with self._engine.calling("inspect a command", timeout="short") as api, suppress(NotFound):
            return dict(api.exec_inspect(self._exec_id))
        return {}

    def _await_end(self) -> None:
        next_ping = time.monotonic() + _PING_INTERVAL_SECONDS
        while (remaining := self._remaining()) > 0:
            if self._output_ended.wait(min(remaining, TICK_SECONDS)):
                return
            self._engine.check_open()
            if time.monotonic() > next_ping:
                self._ping_engine()
                next_ping = time.monotonic() + _PING_INTERVAL_SECONDS
        if not self._drain_if_ended():
            self._container.halt("timeout")
            self._output_ended.wait(_DRAIN_AFTER_KILL_SECONDS)

    def _drain_if_ended(self) -> bool:
        """Returns True if the command has already ended, once Airlock has caught up with its output.

        The container is paused meanwhile, so that what the command left running gains no time.
        """
        self._ping_engine()
        state = self._exec_state()
        # A pause while the command is still starting leaves a container that the engine cannot remove.
        if state and (state["Running"] or state["ExitCode"] is None):
            return False
        with suppress(Fault):
            self._container.set_paused(True)
            self._paused_container = True
        return self._output_ended.wait(_DRAIN_SECONDS)

    def _ping_engine(self) -> None:
        """Raises a Fault if the engine does not answer, and remembers if it was slow to."""
        began = awake_time()
        stalls_before = stalls()
        answered = self._engine.answers()
        # A stall can use up the time that the engine had for its answer, so it then gets a second chance.
        if not answered and stalls().long != stalls_before.long:
            answered = self._engine.answers()
        if not answered:
            raise Fault("engine", "the engine stopped answering", transient=True)
        if awake_time() - began >= LONG_STALL_SECONDS:
            self._engine_was_silent = True
