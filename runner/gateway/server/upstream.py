"""Calls the real provider with the real key, through the host's own HTTP proxy if it has one.

Neither the key nor the proxy's login may reach a container or a stored file, so replies are masked here.
"""

import json
from base64 import b64encode
from collections.abc import AsyncGenerator
from functools import cache
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from runner.gateway.calls import Call, ModelReply, error_reply, whole_reply
from runner.gateway.providers import PROVIDERS, Provider
from runner.gateway.proxy import is_loopback
from runner.masking import Masker, StreamMasker

UNREACHABLE = "airlock: the provider cannot be reached"
_PROXY_REFUSED_LOGIN = "airlock: this host's proxy refused the login. Check HTTPS_PROXY and HTTP_PROXY."
_PROXY_MALFORMED = (
    "airlock: HTTPS_PROXY or HTTP_PROXY is not an HTTP address. "
    "Write it like http://user:password@host:3128, with the password percent-encoded."
)
# Other headers could choose another account, or make the provider refuse the key.
_FORWARDED_HEADER_PREFIXES = (
    "accept",
    "user-agent",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "originator",
    "session",
    "x-app",
    "x-stainless-",
    "x-claude-code-",
    "x-codex-",
    "x-openai-internal-",
    "x-goog-api-client",
)
_FORWARDED_PARAMETERS = ("beta", "alt")
_CONNECT_SECONDS = 20
_MAX_ERROR_BYTES = 1 << 16
# Providers quote the key that they refuse, and a proxy may quote its login.
_SHORTEST_MASKED_IN_ERRORS = 4
# A local server's key is often a plain word, which a model may well write.
_SHORTEST_MASKED_IN_OUTPUT = 12


class HostProxy(NamedTuple):
    """Describes the proxy that the host's own variables name for a server."""

    # None for a direct connection.
    url: URL | None = None
    # The password, in each form in which the proxy or the client may quote it.
    secrets: tuple[str, ...] = ()
    is_valid: bool = True


class Upstream:
    """Forwards calls to the real providers, over one pool of connections for the whole run."""

    def __init__(self) -> None:
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            # The trial's own time limit bounds a slow reply.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        )

    async def __call__(self, call: Call) -> ModelReply:
        """Returns the provider's reply. A failure to reach the provider also comes back as a reply."""
        provider = PROVIDERS[call.provider]
        proxy = proxy_for(URL(provider.url))
        if not proxy.is_valid:
            return error_reply(407, _PROXY_MALFORMED)
        secrets = [provider.key, *proxy.secrets]
        try:
            response = await self._client.post(
                _url_for(call, provider),
                data=json.dumps(call.body, separators=(",", ":")).encode(),
                headers=_headers_for(call, provider),
                proxy=proxy.url,
                allow_redirects=False,
            )
            return await _masked_reply(response, secrets)
        except aiohttp.ClientHttpProxyError as error:
            # The error's own text holds the proxy's address, with the password.
            if error.status == 407:
                return error_reply(407, _PROXY_REFUSED_LOGIN)
            return _unreachable(provider, f"this host's proxy answered {error.status}")
        except aiohttp.ClientResponseError:
            return _unreachable(provider, "the reply is not HTTP")
        except (aiohttp.ClientError, TimeoutError) as error:
            mask = _masker(secrets, _SHORTEST_MASKED_IN_ERRORS)
            return _unreachable(provider, mask.text(str(error) or type(error).__name__))

    async def close(self) -> None:
        await self._client.close()


@cache
def proxy_for(server: URL) -> HostProxy:
    host = server.host or ""
    if is_loopback(host) or proxy_bypass(host):
        return HostProxy()
    address = getproxies().get(server.scheme)
    if not address:
        return HostProxy()
    try:
        url = URL(address if "://" in address else f"http://{address}")
    except ValueError:
        return HostProxy(is_valid=False)
    # With a bare / or # in the password, a part of it would be taken for the host or the port.
    if url.scheme not in ("http", "https") or not url.host or "@" in url.path_qs + url.fragment:
        return HostProxy(is_valid=False)
    if not url.password:
        return HostProxy(url)
    basic_login = b64encode(f"{url.user or ''}:{url.password}".encode()).decode()
    return HostProxy(url, secrets=(url.password, url.raw_password or "", basic_login))


def _url_for(call: Call, provider: Provider) -> URL:
    base = URL(provider.url)
    path = base.path.rstrip("/") + call.path.removeprefix(provider.url_suffix)
    query = {name: value for name, value in call.query.items() if name in _FORWARDED_PARAMETERS}
    return base.with_path(path).with_query(query | dict(base.query))


def _headers_for(call: Call, provider: Provider) -> dict[str, str]:
    forwarded = {
        name: value for name, value in call.headers.items() if name.startswith(_FORWARDED_HEADER_PREFIXES)
    }
    return (
        forwarded | {"content-type": "application/json", "accept-encoding": "identity"} | provider.credentials
    )


async def _masked_reply(response: aiohttp.ClientResponse, secrets: list[str]) -> ModelReply:
    if response.status == 407:
        response.close()
        return error_reply(407, _PROXY_REFUSED_LOGIN)
    content_type = response.headers.get("content-type", "application/json")
    if response.status == 200:
        chunks = _masked_chunks(response, _masker(secrets, _SHORTEST_MASKED_IN_OUTPUT))
        reply = ModelReply(200, content_type, chunks)
    else:
        body = await _masked_error_body(response, _masker(secrets, _SHORTEST_MASKED_IN_ERRORS))
        reply = whole_reply(response.status, body, content_type)
    reply.headers = {name.lower(): value for name, value in response.headers.items()}
    return reply


async def _masked_chunks(response: aiohttp.ClientResponse, mask: Masker) -> AsyncGenerator[bytes, None]:
    stream = StreamMasker(mask)
    async with response:
        async for chunk in response.content.iter_any():
            yield stream(chunk)
    yield stream(b"")


async def _masked_error_body(response: aiohttp.ClientResponse, mask: Masker) -> bytes:
    body = b""
    async with response:
        while len(body) < _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return mask(body)[:_MAX_ERROR_BYTES]


def _masker(secrets: list[str], shortest: int) -> Masker:
    return Masker(secret for secret in secrets if len(secret) >= shortest)


def _unreachable(provider: Provider, cause: str) -> ModelReply:
    return error_reply(502, f"{UNREACHABLE} ({cause}). Check {provider.url_variable} and the network.")
