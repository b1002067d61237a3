"""Lets a container reach the hosts on its task's network list, through an HTTP proxy (plain and CONNECT)."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address, ip_network

from runner.gateway.calls import Refusal
from runner.gateway.providers import MODEL_PORT, PROXY_PORT
from runner.gateway.relay import CHUNK_BYTES, Streams
from runner.gateway.through_proxy import forward_plain, open_tunnel
from runner.host_proxy import MalformedProxy, is_loopback, proxy_for

# A trial's result names at most this many refused hosts.
_MAX_REFUSED = 100
_MAX_PORT = 65535
_CONNECT_SECONDS = 30
# While a host has more addresses to try, each gets only this long.
_SECONDS_PER_ADDRESS = 5
_AUTHORITY = r"(?P<authority>[\w.:\[\]-]{1,260})"
_TUNNEL_REQUEST = re.compile(rf"CONNECT {_AUTHORITY} HTTP/1\.\d", re.ASCII)
_PLAIN_REQUEST = re.compile(
    rf"(?P<method>[A-Z]+) http://{_AUTHORITY}(?P<path>[/?]\S*)? (?P<version>HTTP/1\.\d)", re.ASCII
)
_REPLACED_HEADERS = ("host:", "connection:", "keep-alive:", "proxy-")


@dataclass(frozen=True)
class _HostRule:
    """Holds one entry of a network list."""

    # A name, `*.suffix`, an address or a CIDR range.
    host: str
    # None allows every port.
    port: int | None

    def covers(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        with suppress(ValueError):
            return ip_address(host) in ip_network(self.host, strict=False)
        if self.host.startswith("*."):
            return host.endswith(self.host.removeprefix("*"))
        return host == self.host


class HostList:
    """Decides which hosts a task's network list allows."""

    def __init__(self, entries: list[str]) -> None:
        self.rules = [_HostRule(host, port) for host, port in map(_split_port, entries)]

    def allows(self, host: str, port: int) -> bool:
        return any(rule.covers(host, port) for rule in self.rules)

    def allows_address(self, host: str, address: str, port: int) -> bool:
        """Whether an allowed host may be reached at the address that its name resolved to.

        Anyone may own a name under a wildcard, and point it at this machine or its network. So a private
        address is allowed only if the list has the host's exact name, or the address itself.
        """
        return self.lists_by_name(host, port) or ip_address(address).is_global or self.allows(address, port)

    def lists_by_name(self, host: str, port: int) -> bool:
        return any(rule.host == host and rule.covers(host, port) for rule in self.rules)

    def env(self, local_hosts: Sequence[str] = ()) -> dict[str, str]:
        """Returns the proxy variables for a container that reaches `local_hosts` by itself.

        Loopback means the container's own, unless the list has a loopback address. Then it means the host's.
        """
        lists_loopback = any(is_loopback(rule.host.partition("/")[0]) for rule in self.rules)
        loopback = [] if lists_loopback else ["localhost", "127.0.0.1", "::1"]
        proxy = f"http://127.0.0.1:{PROXY_PORT}"
        env = {
            "http_proxy": proxy,
            "https_proxy": proxy,
            "no_proxy": ",".join([*loopback, *local_hosts]),
        }
        return env | {name.upper(): value for name, value in env.items()}


class Proxy:
    """Serves one container's proxy connections. Each goes only to the host that its first line names."""

    def __init__(self, hosts: HostList, connect_to_model: Callable[[], Awaitable[Streams]]) -> None:
        self.hosts = hosts
        self.refused: list[str] = []
        self._connect_to_model = connect_to_model

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one connection until it closes."""
        try:
            await self._forward(reader, writer)
        except Refusal as refusal:
            status = HTTPStatus(refusal.status)
            body = f"{refusal}\n"
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\nConnection: close\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            pass
        finally:
            writer.close()

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        first_line, *headers = head.removesuffix(b"\r\n\r\n").decode("latin-1").split("\r\n")
        plain = _PLAIN_REQUEST.fullmatch(first_line)
        request = plain or _TUNNEL_REQUEST.fullmatch(first_line)
        if not request:
            raise Refusal(
                400, "this is an HTTP proxy. Send CONNECT, or a request for a whole http:// address."
            )
        host, port = _split_port(request["authority"])
        port = port or (80 if plain else 443)
        if (host, port) == ("127.0.0.1", MODEL_PORT):
            server_reader, server_writer = await self._connect_to_model()
        else:
            async with _reaching(host, port):
                proxy = proxy_for("http" if plain else "https", host, port)
                addresses = await self._allowed_addresses(host, port, needs_address=proxy is None)
            if plain and proxy and not proxy.is_socks:
                async with _reaching(host, port, seconds=None):
                    await forward_plain(
                        proxy, first_line, _forwarded_headers(plain, headers), (reader, writer)
                    )
                return
            async with _reaching(host, port):
                connecting = open_tunnel(proxy, host, port) if proxy else _connect(addresses, port)
                server_reader, server_writer = await connecting
        try:
            if plain:
                server_writer.write(_forwarded_head(plain, headers))
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))
        finally:
            server_writer.close()

    async def _allowed_addresses(self, host: str, port: int, *, needs_address: bool) -> list[str]:
        """Returns the addresses at which a host may be reached, or raises Refusal.

        Behind a proxy this machine may be unable to resolve names. The list is then empty.
        """
        # The list is checked before any DNS look-up, since a name can itself carry data out.
        if port <= _MAX_PORT and self.hosts.allows(host, port):
            if not needs_address and self.hosts.lists_by_name(host, port):
                return []
            try:
                entries = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            except socket.gaierror:
                if needs_address:
                    raise
                return []
            addresses = [str(socket_address[0]) for *_, socket_address in entries]
            allowed = [address for address in addresses if self.hosts.allows_address(host, address, port)]
            # A proxy may choose any of the addresses.
            if allowed and (needs_address or allowed == addresses):
                return allowed
        name = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if name not in self.refused and len(self.refused) < _MAX_REFUSED:
            self.refused.append(name)
        raise Refusal(403, f"{name} is not on this task's network list.")


@asynccontextmanager
async def _reaching(host: str, port: int, seconds: float | None = _CONNECT_SECONDS) -> AsyncIterator[None]:
    """Limits the time of a block, and turns its failure to reach the host into a Refusal."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except MalformedProxy as error:
        raise Refusal(502, str(error)) from None
    except (OSError, UnicodeError, EOFError) as error:
        raise Refusal(502, f"{host}:{port} cannot be reached ({type(error).__name__}).") from None


async def _connect(addresses: list[str], port: int) -> Streams:
    """Tries each of a host's addresses in turn."""
    for address in addresses[:-1]:
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(address, port), _SECONDS_PER_ADDRESS)
    return await asyncio.open_connection(addresses[-1], port)


def _split_port(text: str) -> tuple[str, int | None]:
    """Splits `host:port` or `[address]:port`, where the port is optional, and normalises the host."""
    host, port = text, None
    if found := re.fullmatch(r"(\[.*\]|[^:]*):(\d{1,5})", text):
        host, port = found[1], int(found[2])
    return host.strip("[]").rstrip(".").lower(), port


def _forwarded_head(request: re.Match[str], headers: list[str]) -> bytes:
    """Rewrites the head of a plain proxy request for the server that it names."""
    path = "/" + (request["path"] or "").removeprefix("/")
    lines = [f"{request['method']} {path} {request['version']}", *_forwarded_headers(request, headers)]
    return ("\r\n".join(lines) + "\r\n\r\n").encode("latin-1")


def _forwarded_headers(request: re.Match[str], headers: list[str]) -> list[str]:
    kept = [line for line in headers if not line.lower().startswith(_REPLACED_HEADERS)]
    return [f"Host: {request['authority']}", *kept, "Connection: close"]


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
