"""A short document, written once and shown in the terminal or as Markdown. No text in it becomes markup."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import click

from runner.text import one_line

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-]|(?<=\d)[.)](?= )")
_COLOURS = {"PASS": "green", "PARTIAL": "yellow", "FAIL": "red", "TIMEOUT": "yellow", "ERROR": "magenta"}


@dataclass
class Heading:
    text: str
    level: int = 2


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass
class Item:
    """A list entry. Each detail is a label and its literal text: a command, a path, or an agent's words."""

    text: str
    details: Sequence[tuple[str, str]] = field(default_factory=list)


Block = Heading | Table | Item | str


def the_rest(total: int, most: int, where: str) -> list[Block]:
    return [f"And {total - most} more: see {where}."] if total > most else []


def markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        match block:
            case Heading(text, level):
                parts.append(f"\n{'#' * level} {_escaped(text)}\n")
            case Table(header, rows):
                lines = [f"| {' | '.join(map(_escaped, row))} |" for row in (header, *rows)]
                parts.append("\n".join(["", lines[0], "|---" * len(header) + "|", *lines[1:], ""]))
            case Item(text, details):
                parts.append(f"- {_escaped(text)}")
                parts += [f"  - {_escaped(label)}: {_code(literal)}" for label, literal in details if literal]
            case _:
                parts.append(f"\n{_escaped(block)}\n")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts)).strip() + "\n"


def show(blocks: Iterable[Block], *, err: bool = False) -> None:
    lines = []
    for block in blocks:
        match block:
            case Heading(text):
                lines += ["", click.style(_line(text), bold=True)]
            case Table(header, rows):
                lines += ["", *_aligned([header, *rows]), ""]
            case Item(text, details):
                word, space, rest = _line(text).partition(" ")
                lines.append(f"  {click.style(word, fg=_COLOURS.get(word))}{space}{rest}")
                lines += [f"      {_line(label)}: {_line(literal)}" for label, literal in details if literal]
            case _:
                lines.append(_line(block))
    colour = False if os.environ.get("NO_COLOR") else None
    click.echo(re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip(), err=err, color=colour)


def percent(rate: float | None) -> str:
    if rate is None:
        return "n/a"
    # Rounding must not make "nearly all" read as "all".
    return f"{min(max(rate, 0.001), 0.999):.1%}" if 0 < rate < 1 else f"{rate:.0%}"


def span(interval: tuple[float, float] | None) -> str:
    return f"{interval[0]:.0%} to {interval[1]:.0%}" if interval else "n/a"


def dollars(amount: float | None) -> str:
    return "n/a" if amount is None else f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "n/a"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def whole(number: float | None) -> str:
    return "n/a" if number is None else f"{number:,.0f}"


def _line(text: str) -> str:
    return one_line(text, 1000)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    # Not rich.table, which wraps or cuts names to fit 80 columns in a CI log.
    from rich.cells import cell_len, set_cell_size

    cells = [[_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = ["  " + "  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]
    return [click.style(lines[0], dim=True), *lines[1:]]


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _line(text))


def _code(text: str) -> str:
    """In a code span, even GitHub's @mentions and bare links stay text."""
    line = _line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"
