"""Shows the live output of agents and graders for --verbose."""

import codecs
import sys
import tempfile
import threading
from contextlib import suppress

import click

from runner.text import printable

_CHUNK_BYTES = 1 << 16


class Echo:
    """Shows containers' output on stderr as it comes, until the current command ends.

    What a slow or blocked terminal has not yet taken waits in a file, so that no container waits for it.
    """

    def __init__(self) -> None:
        self._backlog = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._shown = self._size = 0
        self._is_open = True
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._show, daemon=True)
        self._thread.start()
        context = click.get_current_context()
        context.meta[__name__] = self
        context.call_on_close(self._close)

    def __call__(self, channel: int, data: bytes) -> None:
        # The trial's log has the output, so a full disk here need not end the trial.
        with self._changed, suppress(OSError):
            if self._is_open:
                self._backlog.seek(self._size)
                self._size += self._backlog.write(data)
                self._changed.notify_all()

    def wait_until_shown(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._size)

    def _close(self) -> None:
        try:
            if not isinstance(sys.exception(), KeyboardInterrupt):
                self.wait_until_shown()
        finally:
            with self._changed:
                self._is_open = False
                self._changed.notify_all()
            self._thread.join()
            self._backlog.close()

    def _show(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while data := self._next_chunk():
            with suppress(OSError, ValueError):
                click.echo(printable(decoder.decode(data)), err=True, nl=False)
            with self._changed:
                self._shown += len(data)
                if self._shown == self._size:
                    self._shown = self._size = 0
                    self._changed.notify_all()

    def _next_chunk(self) -> bytes:
        """Waits for output that has not been shown yet. Returns no bytes once the command has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._size or not self._is_open)
            self._backlog.seek(self._shown)
            return self._backlog.read(min(self._size - self._shown, _CHUNK_BYTES)) if self._is_open else b""


def wait_for_echo() -> None:
    """Keeps what the command prints next from landing in the middle of the containers' output."""
    context = click.get_current_context(silent=True)
    if context and (echo := context.meta.get(__name__)):
        echo.wait_until_shown()
