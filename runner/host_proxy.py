"""Reads which proxy the host's variables name for a server. Every connection that Airlock makes asks here."""

from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

VARIABLES = "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY"
REFUSED_LOGIN = f"this host's proxy refused the login. Check {VARIABLES}."
MALFORMED = (
    f"one of {VARIABLES} is not a proxy's address. "
    "Write it like http://user:password@host:3128, with the password percent-encoded."
)
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks4": 1080, "socks4a": 1080, "socks5": 1080, "socks5h": 1080}


class MalformedProxy(ValueError):
    """Says that a proxy variable cannot be read. It does not quote the value, which may hold a password."""


@dataclass(frozen=True)
class HostProxy:
    """Describes one HTTP or SOCKS proxy."""

    url: str
    scheme: str
    host: str
    port: int
    user: str | None
    password: str | None

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    @property
    def basic_login(self) -> str | None:
        """This is the login as a Proxy-Authorization header carries it."""
        if self.user is None:
            return None
        return b64encode(f"{self.user}:{self.password or ''}".encode()).decode()

    @property
    def secrets(self) -> list[str]:
        """This is the password, in each form in which the proxy or a client may quote it."""
        if not self.password:
            return []
        return [self.password, urlsplit(self.url).password or "", self.basic_login or ""]


def proxy_for(scheme: str, host: str, port: int | None = None) -> HostProxy | None:
    """Returns the proxy for a server, or None for a direct connection. Raises MalformedProxy."""
    address = proxy_addresses().get(scheme)
    if not address or is_loopback(host) or _is_exempt(host, port):
        return None
    try:
        url = urlsplit(address)
        proxy_port = url.port or _DEFAULT_PORTS[url.scheme]
    except (ValueError, KeyError):
        raise MalformedProxy(MALFORMED) from None
    # With a bare / or # in the password, a part of it would be taken for the host or the port.
    if url.scheme not in _DEFAULT_PORTS or not url.hostname or "@" in url.path + url.query + url.fragment:
        raise MalformedProxy(MALFORMED)
    user, password = (None if part is None else unquote(part) for part in (url.username, url.password))
    return HostProxy(address, url.scheme, url.hostname, proxy_port, user, password)


def proxy_addresses() -> dict[str, str]:
    """Returns the proxy for each of http and https, as a whole URL. ALL_PROXY stands in for a missing one."""
    named = getproxies()
    addresses = {scheme: (named.get(scheme) or named.get("all", "")).strip() for scheme in ("http", "https")}
    return {
        scheme: address if "://" in address else f"http://{address}"
        for scheme, address in addresses.items()
        if address
    }


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _is_exempt(host: str, port: int | None) -> bool:
    """Applies NO_PROXY. The standard library knows its names, but not its ranges of addresses."""
    for entry in getproxies().get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return bool(proxy_bypass(f"{host}:{port}" if port else host))
