"""Calls the real provider, with the real key."""

import json
from collections.abc import AsyncGenerator

import aiohttp
from yarl import URL

from runner.gateway.calls import Call, Reply, error_reply, whole_reply
from runner.gateway.host_proxy import MALFORMED, REFUSED_LOGIN, proxy_for
from runner.gateway.providers import PROVIDERS, Provider
from runner.masking import Masker, StreamMasker

UNREACHABLE = "airlock: the provider cannot be reached"
# Other headers could choose another account, or make the provider refuse the key.
_SENT_HEADERS = (
    *("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta", "originator", "session"),
    *("x-app", "x-stainless-", "x-claude-code-", "x-codex-", "x-openai-internal-", "x-goog-api-client"),
)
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
        if not (proxy := proxy_for(base)).is_valid:
            return error_reply(407, MALFORMED)
        # Providers quote the key that they refuse, and a proxy may quote its login.
        mask = Masker(secret for secret in (provider.key, *proxy.secrets) if len(secret) > 3)
        try:
            response = await self.client.post(
                base.with_path(path).with_query(query | dict(base.query)),
                data=json.dumps(call.body, separators=(",", ":")).encode(),
                headers=headers,
                proxy=proxy.url,
                allow_redirects=False,
            )
            kind = response.headers.get("content-type", "application/json")
            if response.status == 407:
                response.close()
                return error_reply(407, REFUSED_LOGIN)
            if response.status == 200:
                keys = [key for key in (provider.key, *proxy.secrets) if len(key) >= _SHORTEST_REAL_KEY]
                reply = Reply(200, kind, _body(response, StreamMasker(Masker(keys))))
            else:
                reply = whole_reply(response.status, await _error_body(response, mask), kind)
        except aiohttp.ClientHttpProxyError as error:
            # Its text holds the proxy's address, with the password.
            if error.status == 407:
                return error_reply(407, REFUSED_LOGIN)
            return _unreachable(provider, f"this host's proxy answered {error.status}")
        except aiohttp.ClientResponseError:
            return _unreachable(provider, "the reply is not HTTP")
        except (aiohttp.ClientError, TimeoutError) as error:
            return _unreachable(provider, mask.text(str(error) or type(error).__name__))
        reply.headers = {name.lower(): value for name, value in response.headers.items()}
        return reply


def _unreachable(provider: Provider, cause: str) -> Reply:
    return error_reply(502, f"{UNREACHABLE} ({cause}). Check {provider.url_variable} and the network.")


async def _body(response: aiohttp.ClientResponse, mask: StreamMasker) -> AsyncGenerator[bytes, None]:
    async with response:
        async for chunk in response.content.iter_any():
            yield mask(chunk)
    yield mask(b"")


async def _error_body(response: aiohttp.ClientResponse, mask: Masker) -> bytes:
    body = b""
    async with response:
        while len(body) < _ERROR_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return mask(body)[:_ERROR_BYTES]
