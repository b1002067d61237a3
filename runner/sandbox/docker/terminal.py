"""Connects the user's terminal, or pipes, to a command in a container."""

import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from runner.errors import Fault
from runner.sandbox.docker.engine import ENGINE_ERRORS, Engine
from runner.sandbox.docker.process import Shell
from runner.sandbox.docker.stream import Stream
from runner.sandbox.model import STDOUT

_DEFAULT_SHELL = 'exec "$(command -v bash || echo sh)"'
# Shells report this exit code after SIGKILL, which is how a command ends when its container does.
_KILLED = 137
_STDIN = 0
_READ_BYTES = 1 << 16


def interact(shell: Shell, command: Sequence[str] = ()) -> int:
    """Runs a command, by default a shell, on the user's stdin and stdout, and returns its exit code."""
    is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    env = {"TERM": os.environ.get("TERM", "xterm")} if is_terminal else {}
    started = shell.start(_arguments_for(command), env=env, stdin=True, tty=is_terminal)
    if started is None:
        raise Fault("engine", "the container ended before the shell could start")
    stream = started.stream
    threading.Thread(target=_send_input, args=(stream,), daemon=True).start()
    try:
        if is_terminal:
            with _raw_terminal(shell.container.engine, started.exec_id):
                for data in stream.raw():
                    _show_output(STDOUT, data)
        else:
            for channel, data in stream.frames():
                _show_output(channel, data)
    finally:
        stream.close()
    code = shell.exit_code(started)
    return _KILLED if code is None else code


def _arguments_for(command: Sequence[str]) -> list[str]:
    """Treats a single argument as a line of shell, and several as a program with its arguments."""
    if not command:
        return ["sh", "-c", _DEFAULT_SHELL]
    if len(command) == 1:
        return ["sh", "-c", command[0]]
    return ["sh", "-c", 'exec "$@"', "sh", *command]


def _send_input(stream: Stream) -> None:
    with suppress(OSError):
        while data := os.read(_STDIN, _READ_BYTES):
            stream.write(data)
    stream.close_input()


def _show_output(channel: int, data: bytes) -> None:
    out = sys.stdout.buffer if channel == STDOUT else sys.stderr.buffer
    out.write(data)
    out.flush()


@contextmanager
def _raw_terminal(engine: Engine, exec_id: str) -> Iterator[None]:
    """Passes every key press and each change of the window's size on to the command, during the block."""

    def resize(*_: object) -> None:
        columns, rows = os.get_terminal_size()
        with suppress(*ENGINE_ERRORS):
            engine.api.exec_resize(exec_id, height=rows, width=columns)

    old_settings = termios.tcgetattr(_STDIN)
    old_handler = signal.signal(signal.SIGWINCH, resize)
    try:
        tty.setraw(_STDIN, termios.TCSANOW)
        resize()
        yield
    finally:
        signal.signal(signal.SIGWINCH, old_handler)
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, old_settings)
