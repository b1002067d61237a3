"""Keeps a command running when the reader of its stdout or stderr goes away, as `head` does."""

import codecs
import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# These mean a closed pipe or socket, a terminal that has hung up, or a descriptor that cannot be written to.
_NO_READER = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF)


class _Stream(io.TextIOWrapper):
    """Discards what it is given once nobody can read it. Writes to its `buffer` still fail."""

    def write(self, text: str) -> int:
        with self._discarding():
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding():
            super().flush()

    @contextmanager
    def _discarding(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python flushes the stream again at exit, and a second failure would replace the exit code.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            # Results that do not fit on the disk are an error. Lost progress lines on stderr are not.
            if error.errno not in _NO_READER and self is not sys.stderr:
                raise


def outlive_readers() -> None:
    """Replaces the process's own streams, and leaves alone any that a caller has put in their place."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif stream is getattr(sys, f"__{name}__"):
            # Click would write around a stream that is ASCII.
            encoding = "utf-8" if codecs.lookup(stream.encoding).name == "ascii" else stream.encoding
            setattr(sys, name, _Stream(stream.buffer, encoding, "backslashreplace", line_buffering=True))
