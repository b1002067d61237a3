"""A task's list of hosts."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from runner.gateway.providers import PROXY_PORT


@dataclass(frozen=True)
class _Rule:
    # A name, `*.suffix`, an address or a CIDR range.
    host: str
    port: int | None

    def covers(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        with suppress(ValueError):
            return ip_address(host) in ip_network(self.host, strict=False)
        return host.endswith(self.host[1:]) if self.host.startswith("*.") else host == self.host


class HostList:
    def __init__(self, entries: list[str]) -> None:
        self.rules = [_Rule(*split_port(entry)) for entry in entries]

    def allows(self, host: str, port: int) -> bool:
        return any(rule.covers(host, port) for rule in self.rules)

    def allows_address(self, host: str, address: str, port: int) -> bool:
        """Anyone may own a name under a wildcard, and point it at this machine or its network."""
        is_named = any(rule.host == host and rule.covers(host, port) for rule in self.rules)
        return is_named or ip_address(address).is_global or self.allows(address, port)

    @property
    def env(self) -> dict[str, str]:
        """Loopback is the container's own, unless the list names the host's."""
        names_loopback = any(is_loopback(rule.host.partition("/")[0]) for rule in self.rules)
        proxy = f"http://127.0.0.1:{PROXY_PORT}"
        env = {"http_proxy": proxy, "https_proxy": proxy}
        env["no_proxy"] = "" if names_loopback else "localhost,127.0.0.1,::1"
        return env | {name.upper(): value for name, value in env.items()}


def split_port(text: str) -> tuple[str, int | None]:
    found = re.fullmatch(r"(\[.*\]|[^:]*):(\d{1,5})", text)
    host, port = (found[1], int(found[2])) if found else (text, None)
    return host.strip("[]").rstrip(".").lower(), port


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
