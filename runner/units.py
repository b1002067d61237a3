"""Parses and formats sizes and durations as people write them, such as 512M and 1h30m."""

import re
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_NUMBER = r"(\d+(?:\.\d+)?)"
_BYTES = {"T": 1 << 40, "G": 1 << 30, "M": 1 << 20, "K": 1 << 10, "B": 1}
_SECONDS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_TIME_UNIT = r"(ms|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
_DURATION_PART = re.compile(rf"{_NUMBER}\s*{_TIME_UNIT}\s*")


def parse_size(value: object) -> int:
    """Returns a number of bytes. Every unit is a power of 1024, as in Docker."""
    found = re.fullmatch(rf"{_NUMBER}\s*(?:([KMGT])I?B?|B)", str(value).strip().upper())
    if not found:
        raise ValueError(f"'{value}' is not a size with a unit. Write it like 512M or 2G")
    size = int(float(found[1]) * _BYTES[found[2] or "B"])
    if size <= 0:
        raise ValueError("a size must be above zero. Write it like 512M or 2G")
    return size


def parse_duration(value: object) -> float:
    """Returns a number of seconds. A number without a unit means seconds."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not text or _DURATION_PART.sub("", text):
        raise ValueError(f"'{value}' is not a duration. Write it like 90s, 10m or 1h30m")
    seconds = sum(float(number) * _seconds_in(unit) for number, unit in _DURATION_PART.findall(text))
    if seconds <= 0:
        raise ValueError("a duration must be above zero. Write it like 90s, 10m or 1h30m")
    return seconds


def _seconds_in(unit: str) -> float:
    return _SECONDS["ms"] if unit == "ms" else _SECONDS[unit[0]]


def format_size(size: int) -> str:
    """Writes a number of bytes in the largest unit that divides it exactly."""
    return next(f"{size // factor}{unit}" for unit, factor in _BYTES.items() if size % factor == 0)


def format_duration(seconds: float) -> str:
    """Writes a duration in the largest unit that divides it exactly, or else in decimal seconds."""
    for unit in "dhms":
        if seconds % _SECONDS[unit] == 0:
            return f"{int(seconds // _SECONDS[unit])}{unit}"
    return f"{seconds:f}".rstrip("0") + "s"


# Model fields of these types are read and written with units, and hold bytes or seconds.
Size = Annotated[
    int, BeforeValidator(parse_size), PlainSerializer(format_size), WithJsonSchema({"type": "string"})
]
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": ["string", "number"]}),
]
