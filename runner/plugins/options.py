"""Defines the flag that Ralph and the loop share."""

import click

MAX_ITERATIONS = click.Option(
    ["--max-iterations"],
    type=click.IntRange(1),
    metavar="N",
    help="Stop Ralph or the loop after N iterations. "
    "The default is 30 for the loop, and the preset's own limit for Ralph.",
)
