"""Parses the values of flags, such as durations, sizes and amounts of money."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, Literal

import click

from runner.run.prices import parse_price
from runner.units import parse_duration, parse_size

# This value removes a cost limit that a task, airlock.yaml or a stored run sets.
NO_LIMIT: Final = "none"
CostLimit = float | Literal["none"]


@dataclass
class ParsedType(click.ParamType):  # type: ignore[type-arg]
    """Makes a click type from a function that raises ValueError with a message for the user."""

    name: str
    parse: Callable[[str], object]

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self.parse(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def _positive_number(text: str) -> float:
    with suppress(ValueError):
        number = float(text)
        if 0 < number < math.inf:
            return number
    raise ValueError(f"'{text}' is not a number above zero. Write it like 5 or 0.5")


def _rate(text: str) -> float:
    rate = float(text.removesuffix("%"))
    if text.endswith("%"):
        rate /= 100
    if not 0 <= rate <= 1:
        raise ValueError(f"'{text}' is not a rate. Write it like 0.8 or 80%")
    return rate


def _network(text: str) -> str | list[str]:
    return text if text in ("none", "open") else [host.strip() for host in text.split(",")]


def _size_as_written(text: str) -> str:
    parse_size(text)
    return text


def _cost_limit(text: str) -> CostLimit:
    return NO_LIMIT if text == NO_LIMIT else _positive_number(text)


def _cluster_address(text: str) -> str:
    """An empty address means no cluster. Unlike None, it replaces the address that a run has stored."""
    return "" if text == "none" else text


CLUSTER = ParsedType("ADDRESS|local|none", _cluster_address)
COST_LIMIT = ParsedType("usd|none", _cost_limit)
COUNT = click.IntRange(1)
DURATION = ParsedType("duration", parse_duration)
NETWORK = ParsedType("none|open|HOST,...", _network)
POSITIVE_NUMBER = ParsedType("number", _positive_number)
PRICE = ParsedType("price", parse_price)
RATE = ParsedType("rate", _rate)
SIZE = ParsedType("size", _size_as_written)
