"""`airlock run`, `resume` and `regrade`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from runner.agents.config import read_agent_files
from runner.agents.selection import AgentSelection, select_agents
from runner.cli import options
from runner.cli.common import (
    PATH,
    Echo,
    json_option,
    name_option,
    notice,
    print_json,
    tag_option,
    tasks_argument,
)
from runner.cli.driver_options import loop_options, ralph_options
from runner.cli.echo import wait_for_echo
from runner.cli.project import with_project_env
from runner.cli.report import allow_changed_option, max_drop_option, run_argument
from runner.errors import BadInput
from runner.report import baseline, print_summary
from runner.run.execute import execute, open_executor
from runner.run.plan import Plan, StoredRun, failed_tasks, overridden
from runner.run.progress import Progress
from runner.run.regrade import changed_verdicts, plan_regrade
from runner.run.settings import RunSettings
from runner.sandbox.docker.engine import Engine
from runner.store import Run
from runner.task.discovery import load_tasks
from runner.task.model import Task


@click.command()
@tasks_argument
@options.agent_options
@ralph_options
@loop_options
@click.option("-n", "--trials", type=options.COUNT, metavar="N", default=1, help="Of each task and agent.")
@tag_option
@name_option
@click.option(
    "--only-failed",
    type=PATH,
    metavar="RUN",
    help="The tasks that did not pass in RUN; by default, with its agents.",
)
@options.limit_options
@options.grading_options
@click.option(
    "--keep-snapshots",
    is_flag=True,
    default=None,
    help="Keep those of passes too, for repro and regrade.",
)
@options.pace_options
@options.spending_options
@options.min_pass_rate_option
@click.option(
    "--baseline",
    type=PATH,
    metavar="FILE",
    help="Exit 1 on a drop from this baseline, or if its tasks changed or are missing, else 0.",
)
@max_drop_option
@allow_changed_option
@options.out_option
@options.verbose_option
@json_option
def run_command(trials: int, out: Path, verbose: bool, as_json: bool, **flags: Any) -> None:
    """Run agents on tasks.

    A TASK is a task's folder, a folder of tasks, a bundled name or a git URL. The default is `smoke`.
    Limits given here replace the tasks' own.
    """
    if file := flags["baseline"]:
        baseline.read(file)
        flags["baseline"] = str(file.resolve())
    elif flags["max_drop"] is not None:
        raise BadInput("--max-drop is measured from a baseline. Add --baseline FILE.")
    flags["env"] = with_project_env(flags["env"])
    settings = RunSettings(
        overrides=options.take_overrides(flags), **options.take(flags, *RunSettings.model_fields)
    )
    earlier = StoredRun(Run.open(path)) if (path := flags.pop("only_failed")) else None
    chosen = _choose_tasks(flags.pop("sources"), flags.pop("tags"), flags.pop("names"), earlier)
    if not chosen:
        notice("Every task passed in that run, so there is nothing to run.")
        if as_json:
            print_json({"agents": []})
        return
    choice = take_choice(flags)
    if earlier and not (choice.agents or choice.commands):
        plan = _plan_as_before(earlier, chosen, choice, settings, trials)
    else:
        tasks = [overridden(task, settings.overrides) for task in chosen]
        plan = Plan(
            tasks, select_agents(choice, tasks), settings, trials, agent_files=read_agent_files(choice.folder)
        )
    plan.check_host()
    _carry_out(lambda: plan.store(out), settings, verbose, as_json)


@click.command()
@run_argument
@options.pace_options
@options.spending_options
@allow_changed_option
@options.verbose_option
@json_option
def resume_command(path: Path, verbose: bool, as_json: bool, **flags: Any) -> None:
    """Run the missing and errored trials of RUN, from its stored tasks and settings."""
    stored = StoredRun(Run.open(path))
    given = options.take(flags, *RunSettings.model_fields)
    given["prices"] = stored.settings.prices | given.get("prices", {})
    settings = stored.settings.model_copy(update=given)
    if stored.needs_agents:
        replace(stored.plan(), settings=settings).check_host()
    _carry_out(lambda: stored, settings, verbose, as_json)


@click.command()
@run_argument
@tasks_argument
@options.pace_options
@click.option("--out", type=PATH, help="Where the new run is stored. By default, beside RUN.")
@options.verbose_option
@json_option
def regrade_command(
    path: Path, sources: tuple[str, ...], out: Path | None, verbose: bool, as_json: bool, **flags: Any
) -> None:
    """Grade RUN's stored Changes with today's graders, as a new run. Name TASKs if they have moved."""
    old, given = StoredRun(Run.open(path)), options.take(flags, *RunSettings.model_fields)
    with Engine() as engine:
        new = plan_regrade(engine, old, sources, out or old.run.out or Path(".eval"))
    _carry_out(lambda: new, new.settings.model_copy(update=given), verbose, as_json, old)


def take_choice(flags: dict[str, Any]) -> AgentSelection:
    """The flags that are left go to the agents that drive others."""
    names = ("agent", "agent_cmd", "model", "agent_dir", "env", "secret", "gateway")
    chosen = [flags.pop(name) for name in names]
    return replace(AgentSelection(*chosen), options=options.take(flags, *flags))


def _plan_as_before(
    earlier: StoredRun, chosen: list[Task], choice: AgentSelection, settings: RunSettings, trials: int
) -> Plan:
    """With the earlier run's agents. The default, oracle, would pass whatever had failed."""
    if choice != AgentSelection():
        raise BadInput(
            "--only-failed repeats that run's agents as they were. To change them, name one with --agent."
        )
    before, now = earlier.settings.overrides, settings.overrides
    overrides = before | now | {"limits": before.get("limits", {}) | now.get("limits", {})}
    tasks = [overridden(task, overrides) for task in chosen]
    prices = earlier.settings.prices | settings.prices
    settings = settings.model_copy(update={"overrides": overrides, "prices": prices})
    names = {task.name for task in tasks}
    variants = [each for each in earlier.run.manifest.agents if each.tasks is None or names & set(each.tasks)]
    return Plan(tasks, variants, settings, trials, agent_files=earlier.agent_files)


def _choose_tasks(
    sources: list[str], tags: list[str], names: list[str], earlier: StoredRun | None
) -> list[Task]:
    if earlier is None:
        return load_tasks(sources, tags, names)
    failed = {entry.source: entry.name for entry in failed_tasks(earlier.run)}
    if not failed:
        return []
    if sources:
        chosen = [task for task in load_tasks(sources, tags, names) if task.name in failed.values()]
    else:
        named = {Path(source).resolve(): name for source, name in failed.items()}
        chosen = [replace(t, name=named[t.folder.resolve()]) for t in load_tasks(list(failed), tags, names)]
    if not chosen:
        raise BadInput(
            f"None of these tasks failed in that run. Name one of: {', '.join(list(failed.values())[:10])}."
        )
    return chosen


def _carry_out(
    store: Callable[[], StoredRun],
    settings: RunSettings,
    verbose: bool,
    as_json: bool,
    regraded: StoredRun | None = None,
) -> None:
    """Nothing is stored until an engine answers."""
    progress = Progress()
    with open_executor(settings, progress, Echo() if verbose else None) as site:
        outcome = execute(store(), settings, site, progress, live=not verbose)
    if as_json:
        print_json(outcome.report.as_json())
    else:
        wait_for_echo()
        print_summary(outcome.run, outcome.report)
    if regraded:
        notice(changed_verdicts(regraded.run, outcome.run))
    sys.exit(outcome.exit_code)
