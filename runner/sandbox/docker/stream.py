"""The two-way connection to a process in a container."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

import requests

from runner.sandbox.model import STDOUT

_HEADER = struct.Struct(">BxxxL")


def socket_of(response: requests.Response) -> socket.socket:
    return _reader_of(response).raw._sock  # type: ignore[no-any-return]


def cut(connection: socket.socket) -> None:
    """Wakes any thread that is reading it."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _reader_of(response: requests.Response) -> Any:
    return response.raw._fp.fp  # type: ignore[union-attr]


def _take_frames(unread: bytearray) -> Iterator[tuple[int, bytearray]]:
    while len(unread) >= _HEADER.size:
        channel, size = _HEADER.unpack_from(unread)
        end = _HEADER.size + size
        if len(unread) < end:
            return
        yield channel, unread[_HEADER.size : end]
        del unread[:end]


class Stream:
    """The SDK's own sockets go around the HTTP buffer, and so lose output that came with the headers."""

    def __init__(self, api: Any, path: str, **request: Any) -> None:
        url = f"{api.base_url}/v{api.api_version}{path}"
        upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
        self._response = api.post(url, headers=upgrade, stream=True, timeout=api.timeout, **request)
        api._raise_for_status(self._response)
        self._reader = _reader_of(self._response)
        self._socket = socket_of(self._response)
        self._socket.settimeout(None)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Yields STDOUT or STDERR, and the bytes, until the connection ends for any reason.

        Frames that arrive together are joined. While another thread is busy, each read or write of this one
        waits for the interpreter's lock, and the command in turn would wait for this one.
        """
        unread = bytearray()
        for data in self.raw():
            unread += data
            for channel, frames in groupby(_take_frames(unread), key=itemgetter(0)):
                yield channel, b"".join(payload for _, payload in frames)

    def ask(self, question: bytes, seconds: float) -> bytes:
        """The first output after it. Empty if none comes in time."""
        self._socket.settimeout(seconds)
        with suppress(OSError):
            self.write(question)
        return next(self.frames(), (STDOUT, b""))[1]

    def raw(self) -> Iterator[bytes]:
        """Yields the bytes as they come. A terminal's output has no frames."""
        with suppress(OSError, ValueError):
            yield from iter(lambda: self._reader.read1(1 << 18), b"")

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def close_input(self) -> None:
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_WR)

    def cut(self) -> None:
        cut(self._socket)

    def close(self) -> None:
        self.cut()
        self._response.close()
