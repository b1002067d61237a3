"""Connects the user's terminal, or pipes, to a command in a container."""

import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from runner.errors import Fault
from runner.sandbox.docker.engine import ENGINE_ERRORS
from runner.sandbox.docker.process import Shell
from runner.sandbox.docker.stream import Stream
from runner.sandbox.model import STDOUT

_BEST_SHELL = 'exec "$(command -v bash || echo sh)"'


def interact(shell: Shell, command: Sequence[str] = ()) -> int:
    """Returns the command's exit code. A lone argument is a shell command."""
    is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    script = ['exec "$@"', "sh", *command] if len(command) > 1 else [command[0] if command else _BEST_SHELL]
    env = {"TERM": os.environ.get("TERM", "xterm")} if is_terminal else {}
    identifier, stream = shell.open(["sh", "-c", *script], env=env, stdin=True, tty=is_terminal)
    if stream is None:
        raise Fault("engine", "the container ended before the shell could start")
    threading.Thread(target=_send_input, args=(stream,), daemon=True).start()
    try:
        with _raw_terminal(shell, identifier) if is_terminal else nullcontext():
            frames = ((STDOUT, data) for data in stream.raw()) if is_terminal else stream.frames()
            for channel, data in frames:
                out = sys.stdout.buffer if channel == STDOUT else sys.stderr.buffer
                out.write(data)
                out.flush()
    finally:
        stream.close()
    code = shell.exit_code(identifier)
    return 137 if code is None else code


def _send_input(stream: Stream) -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            stream.write(data)
    stream.close_input()


@contextmanager
def _raw_terminal(shell: Shell, identifier: str) -> Iterator[None]:
    def resize(*_: object) -> None:
        columns, rows = os.get_terminal_size()
        with suppress(*ENGINE_ERRORS):
            shell.container.engine.api.exec_resize(identifier, height=rows, width=columns)

    saved = termios.tcgetattr(0)
    handler = signal.signal(signal.SIGWINCH, resize)
    try:
        tty.setraw(0, termios.TCSANOW)
        resize()
        yield
    finally:
        signal.signal(signal.SIGWINCH, handler)
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
