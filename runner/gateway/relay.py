"""Carries many connections over one byte stream.

Run as a program, this file is the relay: it listens on a container's loopback and speaks on its stdio, so it
uses only the standard library. The host's end is the same `Link`. Each connection may have WINDOW frames
unacknowledged, so a slow reader holds back its own writer and no other.
"""

import asyncio
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count

READY, OPEN, DATA, ACK, RESET = range(5)
HEADER = struct.Struct("!BII")
CHUNK = 1 << 16
WINDOW = 16
MAX_CONNECTIONS = 256

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Channel:
    def __init__(self) -> None:
        # An empty frame is the end of the stream.
        self.inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self.credit = asyncio.Semaphore(WINDOW)
        self.unwanted = False


class Link:
    def __init__(self, reader: asyncio.StreamReader, write: Callable[[bytes], object]) -> None:
        self.reader = reader
        self.write = write
        self.ready = asyncio.Event()
        self.channels: dict[int, _Channel] = {}
        self.numbers = count(1)
        self.tasks: set[asyncio.Future[None]] = set()

    def spawn(self, work: Awaitable[None]) -> None:
        self.tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self.tasks.discard)

    async def close(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        self.write(HEADER.pack(kind, number, len(payload)) + payload)

    async def run(self, connect: Callable[[int], Awaitable[Streams]] | None = None) -> None:
        """Until the stream ends. `connect` serves a connection that the other end took on a port."""
        with suppress(asyncio.IncompleteReadError):
            while True:
                kind, number, size = HEADER.unpack(await self.reader.readexactly(HEADER.size))
                payload = await self.reader.readexactly(size)
                if kind == READY:
                    self.ready.set()
                elif kind == OPEN and connect:
                    self.channels[number] = _Channel()
                    self.spawn(self._carry(number, *await connect(int(payload))))
                elif channel := self.channels.get(number):
                    if kind == DATA:
                        channel.inbox.put_nowait(payload)
                    else:
                        channel.unwanted |= kind == RESET
                        channel.credit.release()

    async def accept(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self.channels) >= MAX_CONNECTIONS:
            writer.close()
            return
        number = next(self.numbers)
        self.channels[number] = _Channel()
        self.send(OPEN, number, b"%d" % port)
        await self._carry(number, reader, writer)

    async def _carry(self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await asyncio.gather(self._send_all(number, reader), self._deliver(number, writer))
            writer.close()
        except asyncio.CancelledError:
            writer.transport.abort()
            raise
        finally:
            del self.channels[number]

    async def _send_all(self, number: int, reader: asyncio.StreamReader) -> None:
        channel = self.channels[number]
        with suppress(OSError):
            while (
                await channel.credit.acquire() and not channel.unwanted and (data := await reader.read(CHUNK))
            ):
                self.send(DATA, number, data)
        self.send(DATA, number)

    async def _deliver(self, number: int, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await self.channels[number].inbox.get():
                writer.write(data)
                await writer.drain()
                self.send(ACK, number)
            writer.write_eof()
        except OSError:
            self.send(RESET, number)


async def _main(ports: list[int]) -> None:
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    stdout, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    link = Link(reader, stdout.write)
    for port in ports:
        await asyncio.start_server(partial(link.accept, port), "127.0.0.1", port, backlog=MAX_CONNECTIONS)
    link.send(READY, 0)
    await link.run()


if __name__ == "__main__":
    asyncio.run(_main([int(port) for port in sys.argv[1].split(",")]))
