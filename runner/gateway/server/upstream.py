"""Calls the real service with the real credentials, through the host's own proxy if it has one.

Neither the credentials nor the proxy's login may reach a container or a stored file, so replies are masked.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import aiohttp
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError
from yarl import URL

from runner import host_proxy
from runner.gateway.calls import Call, ModelReply, error_reply, whole_reply
from runner.gateway.routes import route_of
from runner.gateway.routes.base import CredentialError, HttpRequest, Route
from runner.gateway.server.failures import UNREACHABLE
from runner.gateway.through_proxy import socks_settings
from runner.host_proxy import HostProxy, MalformedProxy, proxy_for
from runner.masking import Masker, StreamMasker

_CONNECTION_ERRORS = (aiohttp.ClientError, TimeoutError, ProxyError, ProxyConnectionError, ProxyTimeoutError)
_CONNECT_SECONDS = 20
_MAX_ERROR_BYTES = 1 << 16
# Providers quote the key that they refuse, and a proxy may quote its login.
_SHORTEST_MASKED_IN_ERRORS = 4
# A local server's key is often a plain word, which a model may well write.
_SHORTEST_MASKED_IN_OUTPUT = 12


class Upstream:
    """Forwards calls along their routes, over one pool of connections for the whole run."""

    def __init__(self) -> None:
        # A SOCKS proxy needs a client of its own. The key None is for all other connections.
        self._clients: dict[HostProxy | None, aiohttp.ClientSession] = {}
        self._proxies: dict[URL, HostProxy | None] = {}

    async def __call__(self, call: Call) -> ModelReply:
        """Returns the service's reply. A failure to reach the service also comes back as a reply."""
        route = route_of(call)
        try:
            request = await route.request(call)
            proxy = self._proxy_for(URL(request.url, encoded=True).origin())
        except CredentialError as error:
            if error.is_transient:
                return error_reply(502, f"{UNREACHABLE} ({error})")
            return error_reply(401, f"airlock: {error}")
        except MalformedProxy as error:
            return error_reply(407, f"airlock: {error}")
        secrets = [*request.secrets, *(proxy.secrets if proxy else ())]
        try:
            reply = await self._post(request, proxy)
            return await _masked(route.plain_reply(call, reply), secrets)
        except aiohttp.ClientHttpProxyError as error:
            # The error's own text holds the proxy's address, with the password.
            if error.status == 407:
                return _refused_login()
            return _unreachable(route, f"this host's proxy answered {error.status}")
        except aiohttp.ClientResponseError:
            return _unreachable(route, "the reply is not HTTP")
        except _CONNECTION_ERRORS as error:
            mask = _masker(secrets, _SHORTEST_MASKED_IN_ERRORS)
            return _unreachable(route, mask.text(str(error) or type(error).__name__))

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def _post(self, request: HttpRequest, proxy: HostProxy | None) -> ModelReply:
        socks = proxy if proxy and proxy.is_socks else None
        response = await self._client(socks).post(
            URL(request.url, encoded=True),
            data=request.body,
            headers=request.headers,
            proxy=proxy.url if proxy and not socks else None,
            allow_redirects=False,
        )
        if response.status == 407:
            response.close()
            return _refused_login()
        headers = {name.lower(): value for name, value in response.headers.items()}
        content_type = headers.get("content-type", "application/json")
        return ModelReply(response.status, content_type, _chunks(response), headers)

    def _proxy_for(self, server: URL) -> HostProxy | None:
        # Reading the host's settings takes longer than all else that a small call needs.
        if server not in self._proxies:
            self._proxies[server] = proxy_for(server.scheme, server.host or "", server.port)
        return self._proxies[server]

    def _client(self, socks: HostProxy | None) -> aiohttp.ClientSession:
        if socks not in self._clients:
            connector = ProxyConnector(**socks_settings(socks), limit=0) if socks else None
            self._clients[socks] = aiohttp.ClientSession(
                connector=connector or aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                # The trial's own time limit bounds a slow reply.
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            )
        return self._clients[socks]


async def _chunks(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
    async with response:
        async for chunk in response.content.iter_any():
            yield chunk


async def _masked(reply: ModelReply, secrets: list[str]) -> ModelReply:
    if reply.status == 200:
        return replace(reply, chunks=_masked_chunks(reply, _masker(secrets, _SHORTEST_MASKED_IN_OUTPUT)))
    body = b""
    async with aclosing(reply.chunks):
        while len(body) < _MAX_ERROR_BYTES and (chunk := await anext(reply.chunks, b"")):
            body += chunk
    body = _masker(secrets, _SHORTEST_MASKED_IN_ERRORS)(body)[:_MAX_ERROR_BYTES]
    return replace(whole_reply(reply.status, body, reply.content_type), headers=reply.headers)


async def _masked_chunks(reply: ModelReply, mask: Masker) -> AsyncGenerator[bytes, None]:
    stream = StreamMasker(mask)
    async with aclosing(reply.chunks):
        async for chunk in reply.chunks:
            yield stream(chunk)
    yield stream(b"")


def _masker(secrets: list[str], shortest: int) -> Masker:
    return Masker(secret for secret in secrets if len(secret) >= shortest)


def _refused_login() -> ModelReply:
    return error_reply(407, f"airlock: {host_proxy.REFUSED_LOGIN}")


def _unreachable(route: Route, cause: str) -> ModelReply:
    return error_reply(502, f"{UNREACHABLE} ({cause}). Check {route.url_variable} and the network.")
