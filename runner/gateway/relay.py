"""Carries many TCP connections over one byte stream.

Run as a program, this file is the relay: it listens on a container's loopback, and passes each connection
over its stdin and stdout. It runs in a container without Airlock, so it may use only the standard library.
The host's end of the stream uses the same `Multiplexer`.

Each connection may have WINDOW frames unacknowledged, so a slow reader holds back only its own writer.
"""

import asyncio
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count

# A frame starts with its kind, the number of its connection, and the length of its payload.
HEADER = struct.Struct("!BII")
READY = 0  # The relay is listening.
OPEN = 1  # A connection has arrived on the port that the payload names.
DATA = 2  # The payload holds bytes of a connection. An empty payload ends that direction.
ACK = 3  # One DATA frame has been delivered.
RESET = 4  # DATA frames can no longer be delivered.

CHUNK_BYTES = 1 << 16
WINDOW = 16
MAX_CONNECTIONS = 256

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Connection:
    """Holds the state of one connection at one end of the stream."""

    def __init__(self) -> None:
        self.inbox: asyncio.Queue[bytes] = asyncio.Queue()
        # Counts the frames that may still be sent before an ACK arrives.
        self.credit = asyncio.Semaphore(WINDOW)
        self.was_reset = False


class Multiplexer:
    """Runs one end of the stream: it turns local connections into frames, and frames back into bytes."""

    def __init__(self, reader: asyncio.StreamReader, write: Callable[[bytes], object]) -> None:
        self.ready = asyncio.Event()
        self.connections: dict[int, _Connection] = {}
        self._reader = reader
        self._write = write
        self._numbers = count(1)
        self._tasks: set[asyncio.Future[None]] = set()

    def spawn(self, coroutine: Awaitable[None]) -> None:
        """Runs a coroutine in the background, until it returns or `close_connections` cancels it."""
        task = asyncio.ensure_future(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close_connections(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        self._write(HEADER.pack(kind, number, len(payload)) + payload)

    async def run(self, connect: Callable[[int], Awaitable[Streams]] | None = None) -> None:
        """Handles incoming frames until the stream ends.

        The host's end passes `connect`, which opens a connection to the server for one of the relay's ports.
        """
        with suppress(asyncio.IncompleteReadError):
            while True:
                kind, number, size = HEADER.unpack(await self._reader.readexactly(HEADER.size))
                payload = await self._reader.readexactly(size)
                if kind == READY:
                    self.ready.set()
                elif kind == OPEN and connect:
                    self.connections[number] = _Connection()
                    reader, writer = await connect(int(payload))
                    self.spawn(self._carry(number, reader, writer))
                elif connection := self.connections.get(number):
                    if kind == DATA:
                        connection.inbox.put_nowait(payload)
                    else:
                        connection.was_reset |= kind == RESET
                        connection.credit.release()

    async def accept(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Announces a connection that arrived at the relay, and carries it until it closes."""
        if len(self.connections) >= MAX_CONNECTIONS:
            writer.close()
            return
        number = next(self._numbers)
        self.connections[number] = _Connection()
        self.send(OPEN, number, b"%d" % port)
        await self._carry(number, reader, writer)

    async def _carry(self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await asyncio.gather(self._send_all(number, reader), self._deliver_all(number, writer))
            writer.close()
        except asyncio.CancelledError:
            writer.transport.abort()
            raise
        finally:
            del self.connections[number]

    async def _send_all(self, number: int, reader: asyncio.StreamReader) -> None:
        connection = self.connections[number]
        with suppress(OSError):
            while True:
                await connection.credit.acquire()
                if connection.was_reset:
                    break
                data = await reader.read(CHUNK_BYTES)
                if not data:
                    break
                self.send(DATA, number, data)
        self.send(DATA, number, b"")

    async def _deliver_all(self, number: int, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await self.connections[number].inbox.get():
                writer.write(data)
                await writer.drain()
                self.send(ACK, number)
            writer.write_eof()
        except OSError:
            self.send(RESET, number)


async def serve(ports: list[int], reader: asyncio.StreamReader, write: Callable[[bytes], object]) -> None:
    """Listens on loopback, and relays each connection until `reader` ends."""
    multiplexer = Multiplexer(reader, write)
    servers = [
        await asyncio.start_server(
            partial(multiplexer.accept, port), "127.0.0.1", port, backlog=MAX_CONNECTIONS
        )
        for port in ports
    ]
    multiplexer.send(READY, 0)
    await multiplexer.run()
    for server in servers:
        server.close()


async def _serve_on_stdio(ports: list[int]) -> None:
    loop = asyncio.get_running_loop()
    stdin = asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    stdout, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    await serve(ports, stdin, stdout.write)


if __name__ == "__main__":
    asyncio.run(_serve_on_stdio([int(port) for port in sys.argv[1].split(",")]))
