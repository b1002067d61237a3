"""Opens connections through the host's own proxy, for the hosts on a task's network list."""

import asyncio
import re
from typing import Any

from python_socks import ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy

from runner import host_proxy
from runner.gateway.calls import Refusal
from runner.gateway.relay import CHUNK_BYTES, Streams
from runner.host_proxy import HostProxy
from runner.masking import Masker, StreamMasker
from runner.secrets import SHORTEST

_HEADER = re.compile(r"([\w-]+):[ \t]*([^\0\r\n]*)", re.ASCII)


def socks_settings(proxy: HostProxy) -> dict[str, Any]:
    """Returns the arguments by which python-socks knows a proxy. Names are resolved there where it can."""
    return {
        "proxy_type": ProxyType.SOCKS4 if proxy.scheme.startswith("socks4") else ProxyType.SOCKS5,
        "host": proxy.host,
        "port": proxy.port,
        "username": proxy.user,
        "password": proxy.password,
        "rdns": proxy.scheme != "socks4",
    }


async def open_tunnel(proxy: HostProxy, host: str, port: int) -> Streams:
    """Returns a connection to the server. Raises Refusal if the proxy refuses it."""
    if proxy.is_socks:
        try:
            return await asyncio.open_connection(
                sock=await Proxy(**socks_settings(proxy)).connect(host, port)
            )
        except ProxyError:
            raise Refusal(502, f"this host's proxy refused {host}:{port}.") from None
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    reader, writer = await _send_head(proxy, [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"])
    try:
        status = _status_of(await reader.readuntil(b"\r\n\r\n"))
        if status != 200:
            raise Refusal(502, f"this host's proxy answered {status} for {authority}.")
    except BaseException:
        writer.close()
        raise
    return reader, writer


async def forward_plain(proxy: HostProxy, request_line: str, headers: list[str], client: Streams) -> None:
    """Passes one plain HTTP request to an HTTP proxy, since most of them open no tunnel to port 80.

    Nothing after that request is passed on, or the container could ask the proxy for any host.
    """
    reader, writer = client
    length = _body_length(headers)
    proxy_reader, proxy_writer = await _send_head(proxy, [request_line, *headers])
    sending = asyncio.create_task(_copy_exactly(length, reader, proxy_writer))
    try:
        data = await proxy_reader.readuntil(b"\r\n")
        _status_of(data)
        # A proxy's error page may quote the request, with the login.
        mask = StreamMasker(Masker(secret for secret in proxy.secrets if len(secret) >= SHORTEST))
        while data:
            writer.write(mask(data))
            await writer.drain()
            data = await proxy_reader.read(CHUNK_BYTES)
        writer.write(mask(b""))
    finally:
        sending.cancel()
        proxy_writer.close()


async def _send_head(proxy: HostProxy, lines: list[str]) -> Streams:
    reader, writer = await asyncio.open_connection(proxy.host, proxy.port, ssl=proxy.scheme == "https")
    login = [f"Proxy-Authorization: Basic {proxy.basic_login}"] if proxy.basic_login else []
    writer.write("\r\n".join([*lines, *login, "", ""]).encode("latin-1"))
    return reader, writer


def _status_of(head: bytes) -> int:
    found = re.match(rb"HTTP/1\.\d (\d{3})", head)
    if not found:
        raise Refusal(502, f"this host's proxy does not speak HTTP. Check {host_proxy.VARIABLES}.")
    if found[1] == b"407":
        raise Refusal(502, host_proxy.REFUSED_LOGIN)
    return int(found[1])


def _body_length(headers: list[str]) -> int:
    """Returns the length of a request's body. Raises Refusal unless every proxy must find the same end."""
    lengths = []
    for line in headers:
        header = _HEADER.fullmatch(line)
        if not header:
            raise Refusal(400, "a header of this request is malformed.")
        if header[1].lower() in ("transfer-encoding", "upgrade"):
            raise Refusal(411, "through this host's proxy, a plain HTTP request must state its length.")
        if header[1].lower() == "content-length":
            lengths.append(header[2].strip())
    if len(lengths) > 1 or not all(re.fullmatch("[0-9]{1,18}", length) for length in lengths):
        raise Refusal(400, "the Content-Length of this request is malformed.")
    return sum(map(int, lengths))


async def _copy_exactly(length: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while length and (data := await reader.read(min(length, CHUNK_BYTES))):
            length -= len(data)
            writer.write(data)
            await writer.drain()
    except OSError:
        pass
    if length:
        writer.close()
