"""Prints tables and lists with rich. No text in them is ever read as markup or as an escape code."""

import os
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from runner.report.formatting import TextList, TextTable, plain_line

# No line is this long, so rich never wraps or cuts a cell, and each row stays one line for grep.
_CONSOLE_SIZE = 1_000_000
_COLOURS = {"PASS": "green", "PARTIAL": "yellow", "FAIL": "red", "TIMEOUT": "yellow", "ERROR": "magenta"}


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, indent: int = 0) -> None:
    """Prints aligned columns to stdout, one line for each row. An empty header prints no header line."""
    Terminal().columns(header, rows, indent)


class Terminal:
    """Prints the parts of a report to stdout or stderr, with styles only if that stream is a terminal."""

    def __init__(self, *, stderr: bool = False) -> None:
        # Importing rich late saves start-up time in the commands that print no report.
        from rich.console import Console

        stream = sys.stderr if stderr else sys.stdout
        self._console = Console(
            file=stream,
            color_system="standard" if stream.isatty() and not os.environ.get("NO_COLOR") else None,
            width=_CONSOLE_SIZE,
            height=_CONSOLE_SIZE,
            markup=False,
            emoji=False,
            highlight=False,
        )

    def heading(self, text: str) -> None:
        self._console.out("\n" + plain_line(text), style="bold")

    def lines(self, *texts: str) -> None:
        for text in filter(None, texts):
            self._console.out(plain_line(text))

    def table(self, table: TextTable) -> None:
        self._console.line()
        self.columns(table.header, table.rows, indent=2)
        if table.footer:
            self._console.out("\n" + table.footer)

    def list(self, text_list: TextList) -> None:
        """Prints a list under its heading. An item that starts with a status gets that status's colour."""
        self.heading(text_list.title)
        for item in text_list.items:
            first_word, space, rest = plain_line(item.text).partition(" ")
            self._console.out(f"  {first_word}", style=_COLOURS.get(first_word), end="")
            self._console.out(space + rest)
            for label, literal in item.details:
                if literal:
                    self._console.out(f"      {plain_line(label)}: {plain_line(literal)}")
        self.lines(text_list.footer)

    def columns(self, header: Sequence[str], rows: Iterable[Sequence[str]], indent: int) -> None:
        # rich's own Table takes seconds to lay out a suite of thousands of tasks.
        from rich.cells import cell_len, set_cell_size

        all_rows = [list(map(plain_line, row)) for row in ([header, *rows] if header else rows)]
        widths = [max(map(cell_len, column)) for column in zip_longest(*all_rows, fillvalue="")]
        lines = [(" " * indent + "  ".join(map(set_cell_size, row, widths))).rstrip() for row in all_rows]
        if header:
            self._console.out(lines.pop(0), style="dim")
        if lines:
            self._console.out("\n".join(lines))
