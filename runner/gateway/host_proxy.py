"""The proxy that the host's own variables name. Its login must never reach a container or a stored file."""

from base64 import b64encode
from functools import cache
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from runner.gateway.hosts import is_loopback

REFUSED_LOGIN = "airlock: this host's proxy refused the login. Check HTTPS_PROXY and HTTP_PROXY."
MALFORMED = (
    "airlock: HTTPS_PROXY or HTTP_PROXY is not an HTTP address. "
    "Write it like http://user:password@host:3128, with the password percent-encoded."
)


class HostProxy(NamedTuple):
    # None for a direct connection.
    url: URL | None = None
    # The password, in each form in which the proxy or the client may quote it.
    secrets: tuple[str, ...] = ()
    is_valid: bool = True


@cache
def proxy_for(server: URL) -> HostProxy:
    host = server.host or ""
    address = None if is_loopback(host) or proxy_bypass(host) else getproxies().get(server.scheme)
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
    basic = b64encode(f"{url.user or ''}:{url.password}".encode()).decode()
    return HostProxy(url, (url.password, url.raw_password or "", basic))
