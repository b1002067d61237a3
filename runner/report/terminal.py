"""Prints tables to the terminal with rich. No text in them is ever read as markup or as an escape code."""

import os
from collections.abc import Iterable, Sequence

import click

from runner.text import one_line

_MAX_TEXT_LENGTH = 1000
# No row is this wide, so rich never wraps or cuts a cell, and each row stays one line for grep.
_CONSOLE_WIDTH = 1_000_000


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, indent: int = 0) -> None:
    """Prints aligned columns to stdout, one line for each row. An empty header prints no header line."""
    if table := format_table(header, rows, indent):
        click.echo(table, color=False if os.environ.get("NO_COLOR") else None)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]], indent: int = 0) -> str:
    # Importing rich here saves start-up time in the commands that print no table.
    from rich.console import Console
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    all_rows = [header, *rows] if header else rows
    for row in all_rows:
        table.add_row(*(one_line(cell, _MAX_TEXT_LENGTH) for cell in row))
    console = Console(
        width=_CONSOLE_WIDTH,
        force_terminal=False,
        color_system=None,
        markup=False,
        emoji=False,
        highlight=False,
    )
    with console.capture() as capture:
        console.print(table)
    lines = [(" " * indent + line).rstrip() for line in capture.get().splitlines()]
    if header:
        lines[0] = click.style(lines[0], dim=True)
    return "\n".join(lines)
