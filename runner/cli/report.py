"""`airlock report`, `compare` and `triage`."""

import sys
from pathlib import Path
from typing import Any

import click

from runner.cli.common import PATH, json_option, notice, print_json, say
from runner.report import print_summary, write_reports
from runner.report.baseline import open_sides
from runner.report.blocks import show
from runner.report.build import shown
from runner.report.compare import compare
from runner.report.comparison_output import describe, write_comparison
from runner.report.harbor import open_run
from runner.report.sides import choose
from runner.report.triage import triage


class _Points(click.FloatRange):
    name = "points"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        points: float = super().convert(value, param, ctx)
        # NaN passes the range check, and would switch the threshold off.
        return points if points >= 0 else self.fail(f"{value} is not a number.", param, ctx)


POINTS = _Points(0, 100)
run_argument = click.argument("path", metavar="[RUN]", type=PATH, default=".eval/results/latest")
max_drop_option = click.option(
    "--max-drop", type=POINTS, help="Also count a drop of more than this many points, significant or not."
)
allow_changed_option = click.option(
    "--allow-changed",
    is_flag=True,
    default=None,
    help="Accept that tasks or agents of the baseline changed or are missing.",
)
_patterns_option = click.option(
    "--patterns", type=PATH, metavar="FILE", multiple=True, help="More failure patterns, in YAML. Repeats."
)


@click.command()
@run_argument
@_patterns_option
@json_option
def report_command(path: Path, patterns: tuple[Path, ...], as_json: bool) -> None:
    """Write and show the reports of a run (by default the latest) or of a Harbor job."""
    run = open_run(path)
    report = write_reports(run, patterns)
    if as_json:
        print_json(report.as_json())
    else:
        print_summary(run, report)


@click.command()
@click.argument("base", type=PATH)
@click.argument("new", type=PATH, required=False)
@click.option("--base-agent", metavar="AGENT[@MODEL]", help="Only this agent of BASE.")
@click.option("--new-agent", metavar="AGENT[@MODEL]", help="Only this agent of NEW.")
@max_drop_option
@allow_changed_option
@click.option("--ignore-limits", is_flag=True, help="Compare tasks whose limits or grading mode differ.")
@click.option("--output", type=PATH, metavar="DIR", help="Where the page goes. Default: NEW's folder.")
@json_option
def compare_command(
    base: Path,
    new: Path | None,
    base_agent: str | None,
    new_agent: str | None,
    max_drop: float | None,
    allow_changed: bool,
    ignore_limits: bool,
    output: Path | None,
    as_json: bool,
) -> None:
    """Tell whether NEW is better or worse than BASE, and exit 1 if it is worse.

    Each is a run, a baseline file or a Harbor job. Without NEW, two agents of BASE are compared.
    If BASE is a baseline file, it also exits 1 when a task of it changed or is missing.
    """
    before, base_run = open_sides(base)
    after, new_run = open_sides(new) if new else (None, base_run)
    sides = choose(before, after, base_agent, new_agent)
    is_gate = base_run is None and new_run is not None and not allow_changed
    comparison = compare(*sides, max_drop, ignore_limits=ignore_limits, require_all=is_gate)
    if as_json:
        print_json(comparison.as_json())
    else:
        show(describe(comparison))
    if folder := output or (new_run and new_run.folder):
        notice(f"\nPage: {shown(write_comparison(comparison, folder))}")
    sys.exit(int(not comparison.passes))


@click.command()
@run_argument
@click.option("--output", type=PATH, metavar="DIR", required=True, help="A new or empty folder.")
@_patterns_option
@json_option
def triage_command(path: Path, output: Path, patterns: tuple[Path, ...], as_json: bool) -> None:
    """Write a *.code-task.md for each group of failures, fit to hand to an agent."""
    written = [str(file) for file in triage(open_run(path), output, patterns)]
    if as_json:
        print_json(written)
    else:
        say("\n".join(written) or "No finished trial failed, so there is nothing to write.")
