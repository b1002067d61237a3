"""The HTTP proxy, plain and CONNECT. A connection goes to the one host that its first line names."""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from runner.gateway.calls import Refusal
from runner.gateway.hosts import HostList, split_port
from runner.gateway.providers import MODEL_PORT
from runner.gateway.relay import CHUNK, Streams

MAX_REFUSED = 100
_CONNECT_SECONDS = 30
_AUTHORITY = r"(?P<authority>[\w.:\[\]-]{1,260})"
_TUNNEL = re.compile(rf"CONNECT {_AUTHORITY} HTTP/1\.\d", re.ASCII)
_PLAIN = re.compile(
    rf"(?P<method>[A-Z]+) http://{_AUTHORITY}(?P<path>[/?]\S*)? (?P<version>HTTP/1\.\d)", re.ASCII
)
_REPLACED_HEADERS = ("host:", "connection:", "keep-alive:", "proxy-")


class Proxy:
    def __init__(self, hosts: HostList, dial_gateway: Callable[[], Awaitable[Streams]]) -> None:
        self.hosts = hosts
        self.dial_gateway = dial_gateway
        self.refused: list[str] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._serve(reader, writer)
        except Refusal as refusal:
            status = HTTPStatus(refusal.status)
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\nConnection: close\r\n"
            writer.write(f"{head}Content-Length: {len(str(refusal)) + 1}\r\n\r\n{refusal}\n".encode())
        except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            pass
        finally:
            writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        first, *headers = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
        plain = _PLAIN.fullmatch(first)
        if not (request := plain or _TUNNEL.fullmatch(first)):
            raise Refusal(
                400, "this is an HTTP proxy. Send CONNECT, or a request for a whole http:// address."
            )
        host, port = split_port(request["authority"])
        far_reader, far_writer = await self._dial(host, port or (80 if plain else 443))
        try:
            if plain:
                path = "/" + (plain["path"] or "").removeprefix("/")
                head = [f"{plain['method']} {path} {plain['version']}", f"Host: {plain['authority']}"]
                head += [line for line in headers if not line.lower().startswith(_REPLACED_HEADERS)]
                far_writer.write("\r\n".join([*head, "Connection: close", "", ""]).encode("latin-1"))
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        finally:
            far_writer.close()

    async def _dial(self, host: str, port: int) -> Streams:
        if (host, port) == ("127.0.0.1", MODEL_PORT):
            return await self.dial_gateway()
        # Decided before any look-up, since a name can itself carry data out.
        if port < 1 << 16 and self.hosts.allows(host, port):
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    if streams := await self._connect(host, port):
                        return streams
            except (OSError, UnicodeError) as error:
                raise Refusal(502, f"{host}:{port} cannot be reached ({type(error).__name__}).") from None
        name = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if name not in self.refused and len(self.refused) < MAX_REFUSED:
            self.refused.append(name)
        raise Refusal(403, f"{name} is not on this task's network list.")

    async def _connect(self, host: str, port: int) -> Streams | None:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        allowed = [address for address in addresses if self.hosts.allows_address(host, address, port)]
        for address in allowed[:-1]:
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS / 6)
        return await asyncio.open_connection(allowed[-1], port) if allowed else None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(CHUNK):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
