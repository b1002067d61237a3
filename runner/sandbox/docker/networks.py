"""Makes the private networks on which a sandbox and its services reach each other, and nothing else.

Such a network is `internal`, so the engine routes nothing out of it. The host has no address on it either,
since a container could otherwise reach every server of the host. A container that may reach the outside is
also connected to the engine's default bridge, as one without services is.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from ipaddress import IPv4Network

from docker.errors import APIError
from docker.types import IPAMConfig, IPAMPool

from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import container_name, labels
from runner.sandbox.model import NetworkMode

# The engine's own pools hold about 30 networks, which a large run would use up.
_ADDRESS_RANGE = IPv4Network("10.231.0.0/16")
_SUBNET_PREFIX = 26
_SUBNET_ATTEMPTS = 8
_NO_HOST_ADDRESS = {"com.docker.network.bridge.inhibit_ipv4": "true"}
_NAME_SERVER = re.compile(r"^nameserver\s+(\S+)", re.MULTILINE)
# This is the container's own loopback, so a question that is sent there goes nowhere.
_NO_NAME_SERVER = "127.0.0.1"


@contextmanager
def private_network(engine: Engine, lifetime: float) -> Iterator[str]:
    """Yields the name of a new network, and removes it when the block ends."""
    name = container_name(lifetime)
    settings = {"driver": "bridge", "internal": True, "options": _NO_HOST_ADDRESS, "labels": labels()}
    subnets = list(_ADDRESS_RANGE.subnets(new_prefix=_SUBNET_PREFIX))
    with engine.owning("network", name):
        with engine.calling("create a network") as api:
            for _ in range(_SUBNET_ATTEMPTS):
                pool = IPAMPool(subnet=str(secrets.choice(subnets)))
                try:
                    api.create_network(name, ipam=IPAMConfig(pool_configs=[pool]), **settings)
                    break
                except APIError as error:
                    if not re.search("overlap|already used", str(error)):
                        raise
            else:
                # A network of the user's may cover the whole range.
                api.create_network(name, **settings)
        yield name


def name_servers(engine: Engine, mode: NetworkMode, image: str) -> list[str]:
    """Returns the servers that a container on a private network asks about outside names.

    Left to itself, an engine before version 26 asks the host's local resolver from the host's own network,
    and a name can carry data out. A server that is named is asked from the container's network.
    """
    return [_NO_NAME_SERVER] if mode == "none" else _servers_of_default_bridge(engine, image)


@cache
def _servers_of_default_bridge(engine: Engine, image: str) -> list[str]:
    with Container(engine, image, ContainerOptions(network="open")) as container:
        container.start()
        settings = container.read("/etc/resolv.conf", 1 << 16) or b""
    return _NAME_SERVER.findall(settings.decode(errors="replace")) or [_NO_NAME_SERVER]
