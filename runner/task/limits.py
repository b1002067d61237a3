"""Defines the limits on a trial's time, resources, cost and network access."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from runner.documents import Strict
from runner.units import Duration, Size

# This matches a host name or address, with an optional wildcard, port or prefix length.
_HOST = re.compile(r"(\*\.)?[\w.:\[\]-]+(/\d+)?")


class Limits(Strict):
    """Caps what one trial may use."""

    # This bounds the agent alone. Grading and building have their own timeouts.
    timeout: Duration = 600.0
    grader_timeout: Duration = 300.0
    build_timeout: Duration = 3600.0
    # Docker refuses a memory limit below 6 MiB.
    memory: Size = Field(default=2 << 30, ge=6 << 20)
    cpus: float = Field(default=1.0, ge=0.01)
    pids: int = Field(default=512, ge=8)
    disk: Size = 2 << 30
    # This is the size of /dev/shm, which counts as memory. Without it, the engine's default holds.
    shm: Size | None = None
    output: Size = 64 << 20
    # The cost of the agent's model calls is in US dollars.
    cost: float | None = Field(default=None, gt=0)


def _parse_network(value: object) -> object:
    if value in ("none", "open"):
        return value
    if not isinstance(value, list):
        raise ValueError(f"'{value}' is not a network policy. Write none, open, or a list like [example.org]")
    for host in value:
        if not isinstance(host, str) or not _HOST.fullmatch(host):
            raise ValueError(f"'{host}' is not a host. Write it like example.org, *.example.org or host:8080")
    return value or "none"


# A container reaches nothing, everything, or only the hosts in a list.
Network = Annotated[Literal["none", "open"] | list[str], BeforeValidator(_parse_network)]
