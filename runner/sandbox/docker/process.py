"""Runs a command in a container, on a clock that the host owns."""

import re
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox.clock import Deadline
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.stream import Stream
from runner.sandbox.docker.watch import Watch
from runner.sandbox.model import STDERR, STDOUT, ExecResult, Sink
from runner.text import one_line

_NOT_STARTED = 126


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
        clock: Deadline,
        *,
        stdin: str = "/dev/null",
        env: Mapping[str, str] | None = None,
        sink: Sink | None = None,
        quick_exit: bool = False,
    ) -> ExecResult:
        """The container is halted when the clock runs out. `stdin` is a path in it.

        The engine holds an exec open for seconds while a child keeps its stdout. With `quick_exit` the shell
        reports the end itself. The command could forge that report, so a grader never uses it.
        """
        result = ExecResult()
        marker = _EndMarker() if quick_exit else None
        script = 'sh -c "$1" <"$2"' + (marker.report if marker else "")
        arguments = ["sh", "-c", script if marker else f"exec {script}", "sh", command, stdin]
        watch = Watch(self.container, clock)
        identifier, stream = self.open(arguments, env=env)
        if stream:
            with watch.watching(identifier, stream):
                for channel, data in marker.strip(stream.frames()) if marker else stream.frames():
                    result.add_output(channel, data)
                    if sink:
                        sink(channel, data)
            watch.check_end(result.output_bytes)
        if marker:
            self.container.note_use(*marker.use)
        if not self.container.halted:
            result.code = marker.code if marker and marker.code is not None else self.exit_code(identifier)
        # Until something has run in the container, no agent can be why a command does not start.
        is_unstarted = stream is None or (result.code == _NOT_STARTED and marker and marker.code is None)
        if quick_exit and is_unstarted and not (self.container.has_run or self.container.halted):
            cause = one_line(result.output) or "its container had ended"
            raise Fault("engine", f"could not start a command: {cause}", transient=True)
        self.container.has_run = True
        return result

    def open(
        self,
        arguments: list[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        tty: bool = False,
    ) -> tuple[str, Stream | None]:
        """The exec's id and connection. There is none if the container no longer runs."""
        variables = {**self.env, **(env or {})}
        with self.container.engine.calling("run a command") as api:
            try:
                options = {"user": self.user, "workdir": self.workdir, "stdin": stdin, "tty": tty}
                identifier = api.exec_create(self.container.name, arguments, environment=variables, **options)
                return identifier["Id"], Stream(api, f"/exec/{identifier['Id']}/start", json={"Tty": tty})
            except APIError:
                if self.container.state["Running"]:
                    raise
        return "", None

    def exit_code(self, identifier: str) -> int | None:
        code = None
        with self.container.engine.calling("read a command's exit code") as api:
            # The stream may close a moment before the engine notes the end.
            for pause in (0.01, 0.05, 0.2, 0.5, 1, 2, 4) if identifier else ():
                try:
                    state = api.exec_inspect(identifier)
                except APIError:
                    if self.container.state["Running"]:
                        raise
                    break
                if not state["Running"]:
                    code = state["ExitCode"]
                    break
                time.sleep(pause)
            else:
                if identifier:
                    raise Fault("engine", "the connection to a running command was cut", transient=True)
        if code is None or code > 128:
            self.container.check_undisturbed()
        return code


class _EndMarker:
    """Ends both channels with the exit code, then the peak memory and CPU time of cgroup v2 or v1."""

    _DIGITS = 3 + 20 + 20

    def __init__(self) -> None:
        word = secrets.token_hex(8)
        say = f'printf "\\036{word}%03d%020d%020d" $c "$m" "$u"'
        self.report = (
            "; c=$? m=0 u=0 g=/sys/fs/cgroup; {"
            " read m <$g/memory.peak || read m <$g/memory/memory.max_usage_in_bytes;"
            " read u <$g/cpuacct/cpuacct.usage || { read _ u <$g/cpu.stat && u=${u}000; };"
            f" }} 2>/dev/null; {say}; {say} >&2"
        )
        self.code: int | None = None
        self.use = 0, 0
        self._start = b"\x1e" + word.encode()

    def strip(self, frames: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        """The frames up to the marker, which may be split between two of them."""
        held = {STDOUT: b"", STDERR: b""}
        for channel, data in frames:
            if channel not in held:
                continue
            data = held[channel] + data
            if found := re.search(self._start + rb"(\d{3})(\d{20})(\d{20})", data):
                self.code, self.use = int(found[1]), (int(found[2]), int(found[3]))
                del held[channel]
                yield channel, data[: found.start()]
                if not held:
                    return
            else:
                split = data.rfind(b"\x1e", -len(self._start) - self._DIGITS)
                held[channel] = data[split:] if split >= 0 else b""
                yield channel, data[:split] if split >= 0 else data
        yield from held.items()
