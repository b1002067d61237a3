"""Defines `airlock report`, `airlock compare` and `airlock triage`."""

import math
import sys
from pathlib import Path
from typing import Any

import click

from runner.cli.common import PATH, json_option, notice, print_json, say
from runner.files import display_path
from runner.report import baseline, print_summary, write_reports
from runner.report.compare import compare
from runner.report.comparison_output import print_comparison, store_comparison, write_comparison
from runner.report.harbor import open_run
from runner.report.scores import AgentScores, read_scores, select_agents, select_within_run
from runner.report.triage import triage
from runner.store import Run


class _Points(click.FloatRange):
    """Parses a number of percentage points."""

    name = "points"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        points: float = super().convert(value, param, ctx)
        # NaN passes the range check, and would switch the threshold off.
        if math.isnan(points):
            self.fail(f"{value} is not a number.", param, ctx)
        return points


POINTS = _Points(0, 100)
run_argument = click.argument("path", metavar="[RUN]", type=PATH, default=".eval/results/latest")
max_drop_option = click.option(
    "--max-drop",
    type=POINTS,
    help="Count it as a regression if the pass rate drops by more than this many percentage points, "
    "even if the drop is not statistically significant.",
)
allow_changed_option = click.option(
    "--allow-changed",
    is_flag=True,
    default=None,
    help="Pass the baseline's gate even if some of its tasks or agents changed or are missing.",
)
_patterns_option = click.option(
    "--patterns",
    type=PATH,
    metavar="FILE",
    multiple=True,
    help="Read more failure patterns from this YAML file. You can give this more than once.",
)


@click.command()
@run_argument
@_patterns_option
@json_option
def report_command(path: Path, patterns: tuple[Path, ...], as_json: bool) -> None:
    """Write the reports of a run, and print its summary.

    RUN is a run's folder or a Harbor job. It defaults to the latest run.
    """
    run = open_run(path)
    report = write_reports(run, patterns)
    if as_json:
        print_json(report.as_json())
    else:
        print_summary(run, report)


@click.command()
@click.argument("base", type=PATH)
@click.argument("new", type=PATH, required=False)
@click.option("--base-agent", metavar="AGENT[@MODEL]", help="Compare only this agent of BASE.")
@click.option("--new-agent", metavar="AGENT[@MODEL]", help="Compare only this agent of NEW.")
@max_drop_option
@allow_changed_option
@click.option(
    "--ignore-limits", is_flag=True, help="Compare tasks even if their limits or grading mode differ."
)
@click.option(
    "--output",
    type=PATH,
    metavar="DIR",
    help="Write the comparison's files to this folder. By default they go into NEW's folder.",
)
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
    """Say whether NEW is better or worse than BASE.

    BASE and NEW are each a run, a baseline file or a Harbor job. Without NEW, the other agents of BASE
    are compared with its first. The exit code is 1 if NEW is worse, or if BASE is a baseline file and one
    of its tasks changed or is missing.
    """
    base_agents, base_run = _open_scores(base)
    if new:
        new_agents, new_run = _open_scores(new)
        base_agents = select_agents(base_agents, base_agent)
        new_agents = select_agents(new_agents, new_agent)
    else:
        new_run = base_run
        base_agents, new_agents = select_within_run(base_agents, base_agent, new_agent)
    # A run that is compared with a baseline file must cover all of the baseline.
    require_all = base_run is None and new_run is not None and not allow_changed
    comparison = compare(
        base_agents,
        new_agents,
        max_drop,
        ignore_limits=ignore_limits,
        require_all=require_all,
        each_with_base=new is None,
    )
    if as_json:
        print_json(comparison.as_json())
    else:
        print_comparison(comparison)
    if output:
        notice(f"\nPage: {display_path(write_comparison(comparison, output))}")
    elif new_run:
        notice(f"\nPage: {display_path(store_comparison(comparison, new_run))}")
    sys.exit(0 if comparison.passes else 1)


def _open_scores(path: Path) -> tuple[list[AgentScores], Run | None]:
    """Returns the scores in a run, a Harbor job or a baseline file, and the run if there is one."""
    if path.is_file():
        return baseline.read(path).current.agents, None
    run = open_run(path)
    return read_scores(run), run


@click.command()
@run_argument
@click.option(
    "--output",
    type=PATH,
    metavar="DIR",
    required=True,
    help="Write the files to this folder, which must be new or empty.",
)
@_patterns_option
@json_option
def triage_command(path: Path, output: Path, patterns: tuple[Path, ...], as_json: bool) -> None:
    """Turn a run's failures into tasks for a coding agent.

    Each group of similar failures becomes one *.code-task.md file, which quotes no hidden grader.
    RUN defaults to the latest run.
    """
    written = [str(file) for file in triage(open_run(path), output, patterns)]
    if as_json:
        print_json(written)
    else:
        say("\n".join(written) or "No finished trial failed, so there is nothing to write.")
