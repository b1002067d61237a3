"""Opens a two-way connection to the standard streams of a process in a container."""

import socket
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

import requests

from runner.sandbox.docker.engine import api_url

# The engine sends output in frames. Each starts with its channel (STDOUT or STDERR) and its length.
_FRAME_HEADER = struct.Struct(">BxxxL")
_READ_BYTES = 1 << 18


def socket_of(response: requests.Response) -> socket.socket:
    return _reader_of(response).raw._sock  # type: ignore[no-any-return]


def shut_down(connection: socket.socket) -> None:
    """Ends a connection, which wakes any thread that is reading from it."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _reader_of(response: requests.Response) -> Any:
    return response.raw._fp.fp  # type: ignore[union-attr]


def _take_frames(unread: bytearray) -> Iterator[tuple[int, bytearray]]:
    """Removes each complete frame from the start of `unread`, and yields its channel and its payload."""
    while len(unread) >= _FRAME_HEADER.size:
        channel, size = _FRAME_HEADER.unpack_from(unread)
        end = _FRAME_HEADER.size + size
        if len(unread) < end:
            return
        yield channel, unread[_FRAME_HEADER.size : end]
        del unread[:end]


class Stream:
    """Posts a request that the engine turns into a raw connection, and reads and writes that connection.

    The SDK's own sockets are not used. They bypass the HTTP buffer, and so lose output that came with the
    response's headers.
    """

    def __init__(
        self,
        api: Any,
        path: str,
        *,
        params: Mapping[str, int] | None = None,
        json: Mapping[str, bool] | None = None,
    ) -> None:
        self._response = api.post(
            api_url(api, path),
            params=params,
            json=json,
            headers={"Connection": "Upgrade", "Upgrade": "tcp"},
            stream=True,
            timeout=api.timeout,
        )
        api._raise_for_status(self._response)
        self._reader = _reader_of(self._response)
        self._socket = socket_of(self._response)
        self._socket.settimeout(None)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Yields STDOUT or STDERR with the next bytes, until the connection ends for any reason.

        Frames that arrive together are joined. While another thread is busy, every read or write here waits
        for the interpreter's lock, so handling many small frames one by one would hold up the command.
        """
        unread = bytearray()
        for data in self.raw():
            unread += data
            for channel, frames in groupby(_take_frames(unread), key=itemgetter(0)):
                yield channel, b"".join(payload for _, payload in frames)

    def ask(self, question: bytes, seconds: float) -> bytes:
        """Writes `question`, and returns the first output. That is empty if none comes within `seconds`."""
        self._socket.settimeout(seconds)
        with suppress(OSError):
            self.write(question)
        for _, answer in self.frames():
            return answer
        return b""

    def raw(self) -> Iterator[bytes]:
        """Yields the bytes as they come. This suits a terminal, whose output has no frames."""
        with suppress(OSError, ValueError):
            while data := self._reader.read1(_READ_BYTES):
                yield data

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def feed(self, chunks: Iterable[bytes]) -> None:
        """Writes all of the process's stdin, or as much as it takes before the connection ends."""
        with suppress(OSError):
            for chunk in chunks:
                self.write(chunk)
        self.close_input()

    def close_input(self) -> None:
        """Ends the process's stdin. Its output can still be read."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_WR)

    def shut_down(self) -> None:
        """Ends `frames` and `raw`. Unlike `close`, this is safe while another thread reads."""
        shut_down(self._socket)

    def close(self) -> None:
        self.shut_down()
        self._response.close()
