"""`airlock baseline`."""

import sys
from pathlib import Path
from typing import Any

import click

from runner.cli.common import PATH, json_option, print_json
from runner.cli.report import POINTS, allow_changed_option, max_drop_option, run_argument
from runner.report import baseline
from runner.report.blocks import show
from runner.report.harbor import open_run
from runner.units import parse_duration

_file_option = click.option(
    "--file", "--baseline", type=PATH, default="baseline.json", show_default=True, help="The baseline file."
)


@click.group()
def baseline_command() -> None:
    """Keep an accepted result in a small file, to commit and to gate later runs on."""


@baseline_command.command()
@run_argument
@_file_option
@click.option(
    "--window",
    type=parse_duration,
    metavar="DURATION",
    default="7d",
    show_default=True,
    help="How long `monitor` may roll it back.",
)
@click.option(
    "--max-drop", type=POINTS, default=0, help="Accept a drop this small, unless it is significant."
)
@allow_changed_option
@click.option("--force", is_flag=True, help="Promote a worse run, or one made on changed tasks.")
@json_option
def promote(path: Path, file: Path, as_json: bool, **terms: Any) -> None:
    """Make RUN the baseline. Exit 1 if it is refused."""
    _finish(baseline.promote(file, open_run(path), **terms), as_json)


@baseline_command.command()
@run_argument
@_file_option
@max_drop_option
@allow_changed_option
@json_option
def monitor(path: Path, file: Path, max_drop: float | None, allow_changed: bool, as_json: bool) -> None:
    """Check a later RUN. A regression exits 1, and within the window rolls the baseline back.

    A task of the baseline that changed or is missing also exits 1, but rolls nothing back.
    """
    _finish(baseline.monitor(file, open_run(path), max_drop, allow_changed=allow_changed), as_json)


@baseline_command.command()
@_file_option
@click.option("--reason", default="", help="For the history.")
@json_option
def rollback(file: Path, reason: str, as_json: bool) -> None:
    """Go back to the baseline before this one."""
    _finish(baseline.rollback(file, reason), as_json)


@baseline_command.command()
@_file_option
@json_option
def history(file: Path, as_json: bool) -> None:
    """List every promotion and rollback."""
    stored = baseline.read(file)
    if as_json:
        print_json(stored.as_json()["history"])
    else:
        show([baseline.history(stored)])


def _finish(decision: baseline.Decision, as_json: bool) -> None:
    if as_json:
        print_json(decision.as_json())
    else:
        show(decision.blocks())
    sys.exit(int(not decision.ok))
