"""Defines `airlock baseline` and its subcommands."""

import sys
from pathlib import Path

import click

from runner.cli.common import PATH, json_option, print_json
from runner.cli.report import POINTS, allow_changed_option, max_drop_option, run_argument
from runner.report import baseline
from runner.report.comparison_output import print_comparison
from runner.report.formatting import ListItem, TextList, TextTable, percent
from runner.report.harbor import open_run
from runner.report.terminal import Terminal
from runner.units import parse_duration

_file_option = click.option(
    "--file",
    "--baseline",
    type=PATH,
    default="baseline.json",
    show_default=True,
    help="Use this baseline file.",
)


@click.group()
def baseline_command() -> None:
    """Keep an accepted run's scores as a baseline for later runs.

    The baseline is a small file that is meant to be committed.
    """


@baseline_command.command()
@run_argument
@_file_option
@click.option(
    "--window",
    type=parse_duration,
    metavar="DURATION",
    default="7d",
    show_default=True,
    help="Let `airlock baseline monitor` roll this promotion back for this long.",
)
@click.option(
    "--max-drop",
    type=POINTS,
    default=0,
    help="Accept a drop in the pass rate of up to this many percentage points, "
    "unless the drop is statistically significant.",
)
@allow_changed_option
@click.option("--force", is_flag=True, help="Promote the run even if it is worse or its tasks changed.")
@json_option
def promote(
    path: Path, file: Path, window: float, max_drop: float, allow_changed: bool, force: bool, as_json: bool
) -> None:
    """Make RUN the baseline.

    RUN defaults to the latest run. If it is worse than the present baseline, or if that baseline's tasks
    changed or are missing, it is refused and the exit code is 1.
    """
    run = open_run(path)
    decision = baseline.promote(
        file, run, window=window, max_drop=max_drop, force=force, allow_changed=allow_changed
    )
    _print_and_exit(decision, as_json)


@baseline_command.command()
@run_argument
@_file_option
@max_drop_option
@allow_changed_option
@json_option
def monitor(path: Path, file: Path, max_drop: float | None, allow_changed: bool, as_json: bool) -> None:
    """Check a later RUN against the baseline.

    After a regression the exit code is 1, and the baseline is rolled back if RUN started within the
    --window of its promotion. If a task of the baseline changed or is missing, the exit code is also 1,
    but nothing is rolled back.
    """
    _print_and_exit(baseline.monitor(file, open_run(path), max_drop, allow_changed=allow_changed), as_json)


@baseline_command.command()
@_file_option
@click.option("--reason", default="", help="Record this reason in the baseline's history.")
@json_option
def rollback(file: Path, reason: str, as_json: bool) -> None:
    """Restore the previous baseline."""
    _print_and_exit(baseline.rollback(file, reason), as_json)


@baseline_command.command()
@_file_option
@json_option
def history(file: Path, as_json: bool) -> None:
    """List every promotion and rollback."""
    stored = baseline.read(file)
    if as_json:
        print_json(stored.as_json()["history"])
    else:
        Terminal().table(_history_table(stored))


def _history_table(stored: baseline.Baseline) -> TextTable:
    rows = []
    for entry in stored.history:
        rates = ", ".join(f"{name} {percent(rate)}" for name, rate in entry.pass_rates.items())
        rows.append([f"{entry.at:%Y-%m-%d %H:%M}", entry.action, entry.run, rates, entry.reason])
    return TextTable(["When (UTC)", "Action", "Baseline", "Pass rate", "Reason"], rows)


def _print_and_exit(decision: baseline.BaselineDecision, as_json: bool) -> None:
    if as_json:
        print_json(decision.as_json())
    else:
        if decision.comparison:
            print_comparison(decision.comparison)
        Terminal().list(TextList(decision.message, [ListItem(text) for text in decision.objections]))
    sys.exit(0 if decision.ok else 1)
