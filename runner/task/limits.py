"""What a trial may use."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from runner.documents import Strict
from runner.units import Duration, Size


class Limits(Strict):
    timeout: Duration = 600.0
    grader_timeout: Duration = 300.0
    build_timeout: Duration = 3600.0
    memory: Size = Field(default=2 << 30, ge=6 << 20)
    cpus: float = Field(default=1.0, ge=0.01)
    pids: int = Field(default=512, ge=8)
    disk: Size = 2 << 30
    output: Size = 64 << 20
    cost: float | None = Field(default=None, gt=0)


def _network(value: object) -> object:
    if value in ("none", "open"):
        return value
    if not isinstance(value, list):
        raise ValueError(f"'{value}' is no network policy. Write none, open, or a list like [example.org]")
    for host in value:
        if not isinstance(host, str) or not re.fullmatch(r"(\*\.)?[\w.:\[\]-]+(/\d+)?", host):
            raise ValueError(f"'{host}' is not a host. Write it like example.org, *.example.org or host:8080")
    return value or "none"


Network = Annotated[Literal["none", "open"] | list[str], BeforeValidator(_network)]
