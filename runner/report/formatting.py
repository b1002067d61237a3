"""Formats figures as text, and defines the tables and lists that the terminal and the templates show."""

from collections.abc import Sequence
from typing import NamedTuple

from runner.text import one_line

_UNKNOWN = "n/a"
_MAX_TEXT_LENGTH = 1000


class TextTable(NamedTuple):
    """Holds a table whose cells are plain text. The footer is a line that follows the table."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: str = ""


class ListItem(NamedTuple):
    """Holds one item of a list. Each detail is a label and a literal text, which is left out if empty."""

    text: str
    details: Sequence[tuple[str, str]] = ()


class TextList(NamedTuple):
    """Holds a list under a heading. The footer is a line that follows the list."""

    title: str
    items: Sequence[ListItem]
    footer: str = ""


class TextSection(NamedTuple):
    """Holds sentences and tables under a heading."""

    title: str
    lines: Sequence[str]
    tables: Sequence[TextTable]


def omission_note(total: int, limit: int, page: str) -> str:
    """Returns the footer of a table or list that was cut to `limit` entries, or "" if all of them fit."""
    return f"And {total - limit} more: see {page}." if total > limit else ""


def plain_line(text: str) -> str:
    """Makes untrusted text one printable line of bounded length."""
    return one_line(text, _MAX_TEXT_LENGTH)


def percent(rate: float | None) -> str:
    if rate is None:
        return _UNKNOWN
    if 0 < rate < 1:
        # Rounding must not make "nearly all" read as "all", or "nearly none" as "none".
        return f"{min(max(rate, 0.001), 0.999):.1%}"
    return f"{rate:.0%}"


def percent_range(interval: tuple[float, float] | None) -> str:
    return f"{interval[0]:.0%} to {interval[1]:.0%}" if interval else _UNKNOWN


def reward_text(reward: float | None) -> str:
    if reward is None:
        return _UNKNOWN
    # As in `percent`, rounding must not turn a partial reward into a full one, or into none.
    if 0 < reward < 1:
        reward = min(max(reward, 0.001), 0.999)
    return f"{reward:.3f}" if abs(reward) < 1e6 else f"{reward:.3g}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return _UNKNOWN
    decimals = 4 if 0 < amount < 0.1 else 2
    return f"${amount:,.{decimals}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return _UNKNOWN
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def whole_number(number: float | None) -> str:
    return _UNKNOWN if number is None else f"{number:,.0f}"
