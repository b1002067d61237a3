"""Runs a command in a container, under a deadline that the host enforces."""

import re
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox.clock import Deadline
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.stream import Stream
from runner.sandbox.docker.watch import CommandWatcher
from runner.sandbox.model import STDERR, STDOUT, ExecResult, Pipe, Sink
from runner.text import one_line

# The engine gives this exit code to a command that it could not start.
_NOT_STARTED = 126
# A higher exit code means that a signal ended the command.
_SIGNAL_BASE = 128
# A command's stream may close a moment before the engine records its end, so these pauses follow.
_EXIT_CODE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2, 4)


class StartedCommand(NamedTuple):
    """Identifies a command that the engine has accepted, and holds the connection to it."""

    exec_id: str
    stream: Stream


@dataclass(frozen=True)
class Shell:
    """Runs commands with `sh -c`, as one user, in one folder of a started container."""

    container: Container
    user: str = "0"
    workdir: str = "/"
    env: Mapping[str, str] = field(default_factory=dict)

    def run(
        self,
        command: str,
        deadline: Deadline,
        *,
        stdin: str | Pipe = "/dev/null",
        env: Mapping[str, str] | None = None,
        sink: Sink | None = None,
        quick_exit: bool = False,
    ) -> ExecResult:
        """Runs a command as `Sandbox.exec` describes, and halts the container if the deadline passes first.

        The engine keeps a command's stream open for seconds while a child still holds its stdout. With
        `quick_exit`, a shell prints a marker as soon as the command ends, which saves that wait. The command
        could forge the marker, so a grader never uses it.
        """
        container = self.container
        result = ExecResult()
        marker = _EndMarker() if quick_exit else None
        pipe, input_files = (stdin, []) if isinstance(stdin, Pipe) else (None, [stdin])
        script = 'sh -c "$1"' if pipe else 'sh -c "$1" <"$2"'
        script = f"{script}; {marker.script}" if marker else f"exec {script}"
        watcher = CommandWatcher(container, deadline)
        started = self.start(
            ["sh", "-c", script, "sh", command, *input_files], env=env, stdin=pipe is not None
        )
        if started:
            if pipe:
                threading.Thread(target=started.stream.feed, args=(pipe,), daemon=True).start()
            with watcher.watching(started.exec_id, started.stream):
                frames = started.stream.frames()
                if marker:
                    frames = marker.strip(frames)
                for channel, data in frames:
                    result.add_output(channel, data)
                    if sink:
                        sink(channel, data)
            watcher.check_end(result.output_bytes)
        reported_code = None
        if marker:
            container.usage.record(marker.peak_memory, marker.cpu_nanoseconds / 1e9)
            reported_code = marker.exit_code
        if not container.halted:
            result.code = self.exit_code(started) if reported_code is None else reported_code
        never_started = started is None or (result.code == _NOT_STARTED and reported_code is None)
        # Until something has run in the container, an agent cannot be the reason for a failure to start.
        if quick_exit and never_started and not container.has_run_command and not container.halted:
            cause = one_line(result.output) or "its container had ended"
            raise Fault("engine", f"could not start a command: {cause}", transient=True)
        container.has_run_command = True
        return result

    def start(
        self,
        arguments: list[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        tty: bool = False,
    ) -> StartedCommand | None:
        """Starts a program without waiting for it. Returns None if the container no longer runs."""
        with self.container.engine.calling("run a command") as api:
            if self.container.is_removed:
                raise Fault(
                    "engine", "could not run a command: its container has been removed", transient=True
                )
            try:
                exec_id = api.exec_create(
                    self.container.name,
                    arguments,
                    environment={**self.env, **(env or {})},
                    user=self.user,
                    workdir=self.workdir,
                    stdin=stdin,
                    tty=tty,
                )["Id"]
                return StartedCommand(exec_id, Stream(api, f"/exec/{exec_id}/start", json={"Tty": tty}))
            except APIError:
                if self.container.state["Running"]:
                    raise
        return None

    def exit_code(self, started: StartedCommand | None) -> int | None:
        """Returns the exit code of a command whose stream has closed, or None if the container has ended."""
        with self.container.engine.calling("read a command's exit code") as api:
            code = self._poll_exit_code(api, started.exec_id) if started else None
        if code is None or code > _SIGNAL_BASE:
            self.container.check_not_ended_from_outside()
        return code

    def _poll_exit_code(self, api: Any, exec_id: str) -> int | None:
        for pause in _EXIT_CODE_PAUSES:
            try:
                state = api.exec_inspect(exec_id)
            except APIError:
                if self.container.state["Running"]:
                    raise
                return None
            if not state["Running"]:
                code: int | None = state["ExitCode"]
                return code
            time.sleep(pause)
        raise Fault("engine", "the connection to a running command was cut", transient=True)


class _EndMarker:
    """Makes a shell mark the end of a command on stdout and stderr, and finds that marker in the output.

    The marker is the byte 0x1e, a random word, and three numbers of fixed width: the exit code, and the
    container's peak memory and CPU time, as cgroup v2 or v1 counts them.
    """

    _DIGITS = 3 + 20 + 20

    def __init__(self) -> None:
        word = secrets.token_hex(8)
        print_marker = f'printf "\\036{word}%03d%020d%020d" $c "$m" "$u"'
        # The shell runs this right after the command.
        self.script = (
            "c=$? m=0 u=0 g=/sys/fs/cgroup; {"
            " read m <$g/memory.peak || read m <$g/memory/memory.max_usage_in_bytes;"
            " read u <$g/cpuacct/cpuacct.usage || { read _ u <$g/cpu.stat && u=${u}000; };"
            f" }} 2>/dev/null; {print_marker}; {print_marker} >&2"
        )
        # `strip` sets these three when it finds the marker.
        self.exit_code: int | None = None
        self.peak_memory = 0
        self.cpu_nanoseconds = 0
        self._prefix = b"\x1e" + word.encode()

    def strip(self, frames: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        """Yields the output before the marker, and returns once both channels have reached it."""
        # A marker may be split between two frames, so an end that could be the start of one is held back.
        held_back = {STDOUT: b"", STDERR: b""}
        for channel, data in frames:
            if channel not in held_back:
                continue
            data = held_back[channel] + data
            if found := re.search(self._prefix + rb"(\d{3})(\d{20})(\d{20})", data):
                self.exit_code, self.peak_memory, self.cpu_nanoseconds = map(int, found.groups())
                del held_back[channel]
                yield channel, data[: found.start()]
                if not held_back:
                    return
            else:
                split = data.rfind(b"\x1e", -len(self._prefix) - self._DIGITS)
                if split < 0:
                    split = len(data)
                held_back[channel] = data[split:]
                yield channel, data[:split]
        yield from held_back.items()
