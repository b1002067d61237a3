"""Calls the real provider, with the real key."""

import json
from collections.abc import AsyncGenerator
from functools import cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from runner.gateway.calls import Call, Reply, error_reply, whole_reply
from runner.gateway.hosts import is_loopback
from runner.gateway.providers import PROVIDERS
from runner.masking import Masker, StreamMasker

UNREACHABLE = "airlock: the provider cannot be reached"
# Other headers could choose another account, or make the provider refuse the key.
_SENT_HEADERS = (
    *("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta", "originator", "session"),
    *("x-app", "x-stainless-", "x-claude-code-", "x-codex-", "x-openai-internal-", "x-goog-api-client"),
)
_RETURNED_HEADERS = ("request-id", "x-request-id", "retry-after", "retry-after-ms")
_ERROR_BYTES = 1 << 16
# A local server's key is often a plain word, which a model may well write.
_SHORTEST_REAL_KEY = 12


class Upstream:
    def __init__(self) -> None:
        self.client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            # The trial's own time limit bounds a slow reply.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=20),
        )

    async def __call__(self, call: Call) -> Reply:
        provider = PROVIDERS[call.provider]
        base = URL(provider.url)
        path = base.path.rstrip("/") + call.path.removeprefix(provider.url_suffix)
        query = {name: value for name, value in call.query.items() if name in ("beta", "alt")}
        headers = {name: value for name, value in call.headers.items() if name.startswith(_SENT_HEADERS)}
        headers |= {"content-type": "application/json", "accept-encoding": "identity"} | provider.credentials
        try:
            response = await self.client.post(
                base.with_path(path).with_query(query | dict(base.query)),
                data=json.dumps(call.body, separators=(",", ":")).encode(),
                headers=headers,
                proxy=_proxy_for(base),
                allow_redirects=False,
            )
            kind = response.headers.get("content-type", "application/json")
            if response.status == 200:
                keys = [provider.key] if len(provider.key) >= _SHORTEST_REAL_KEY else []
                reply = Reply(200, kind, _body(response, StreamMasker(Masker(keys))))
            else:
                reply = whole_reply(response.status, await _error_body(response, provider.key), kind)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = Masker([provider.key]).text(str(error) or type(error).__name__)
            return error_reply(
                502, f"{UNREACHABLE} ({cause}). Check {provider.url_variable} and the network."
            )
        reply.headers = {
            name: response.headers[name] for name in _RETURNED_HEADERS if name in response.headers
        }
        return reply


async def _body(response: aiohttp.ClientResponse, mask: StreamMasker) -> AsyncGenerator[bytes, None]:
    async with response:
        async for chunk in response.content.iter_any():
            yield mask(chunk)
    yield mask(b"")


async def _error_body(response: aiohttp.ClientResponse, key: str) -> bytes:
    """Providers quote the key that they refuse."""
    body = b""
    async with response:
        while len(body) < _ERROR_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return Masker([key] if len(key) > 3 else [])(body)[:_ERROR_BYTES]


@cache
def _proxy_for(url: URL) -> str | None:
    host = url.host or ""
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(url.scheme)
