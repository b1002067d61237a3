"""Defines the commands `airlock run`, `resume` and `regrade`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import click
from click.core import ParameterSource

from runner.agents.files import AgentFiles
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.cli import options
from runner.cli.common import (
    PATH,
    TaskFilter,
    json_option,
    notice,
    print_json,
    tasks_argument,
)
from runner.cli.dry_run import print_forecast
from runner.cli.echo import Echo, wait_for_echo
from runner.cli.flag_values import OverrideFlags, SettingsFlags, gather_selection
from runner.cli.gather import gather
from runner.cli.project import with_project_env
from runner.cli.report import POINTS, allow_changed_option, max_drop_option, run_argument
from runner.cli.sections import SectionedCommand, parameters
from runner.cli.value_types import COUNT, RATE
from runner.errors import BadInput
from runner.extensions import plugins
from runner.report import baseline, print_summary
from runner.run.execute import Outcome, execute, open_executor
from runner.run.forecast import forecast
from runner.run.plan import DEFAULT_CAP, DEFAULT_MARGIN, Plan, StoredRun, failed_tasks, overridden
from runner.run.progress import Progress
from runner.run.regrade import changed_verdicts, plan_regrade
from runner.run.settings import RunSettings
from runner.sandbox.backends import open_backend
from runner.store import AgentVariant, Run
from runner.task.discovery import TaskList
from runner.task.left_out import LeftOutTask
from runner.task.model import Task

# Two plug-ins may share a flag.
PLUGIN_FLAGS = list({flag.name: flag for plugin in plugins() for flag in plugin.agent_flags}.values())
_RUN_SECTIONS: dict[str, Sequence[click.Parameter]] = {
    "Tasks": parameters(
        options.filter_options,
        click.option(
            "--only-failed",
            type=PATH,
            metavar="RUN",
            help="Run only the tasks that did not pass in RUN, by default with that run's agents.",
        ),
        click.option(
            "-n",
            "--trials",
            type=COUNT,
            metavar="N",
            help="Run each agent N times on each task. "
            f"The default is 1, or {DEFAULT_CAP} with --until-decided.",
        ),
        click.option(
            "--until-decided",
            is_flag=True,
            help="Compare each agent with the first, and stop as soon as it is better, worse or too close "
            "to matter. --trials is then the most trials of a task.",
        ),
        click.option(
            "--margin",
            type=POINTS,
            help="With --until-decided, a change of fewer percentage points than this does not matter. "
            f"The default is {DEFAULT_MARGIN:g}.",
        ),
    ),
    "Agents": parameters(options.agent_options),
    "Limits of a trial (these replace the tasks' own)": parameters(options.limit_options),
    "Grading": parameters(
        options.grading_options,
        options.judge_option,
        click.option(
            "--keep-snapshots",
            is_flag=True,
            default=None,
            help="Keep the snapshots of trials that pass too, so that `repro` and `regrade` can use them.",
        ),
    ),
    "Scheduling": parameters(options.scheduling_options, options.cluster_option),
    "Spending": parameters(options.spending_options),
    "Gates for CI": parameters(
        click.option(
            "--min-pass-rate",
            type=RATE,
            help="Exit 0 if every agent reaches this pass rate, as in 0.8 or 80%.",
        ),
        click.option(
            "--baseline",
            type=PATH,
            metavar="FILE",
            help="Exit 0 unless the run is worse than this baseline, or the baseline's tasks changed or are "
            "missing.",
        ),
        max_drop_option,
        allow_changed_option,
    ),
    "Agents from plug-ins": PLUGIN_FLAGS,
    "Output": parameters(
        options.out_option,
        options.verbose_option,
        json_option,
        click.option(
            "--dry-run",
            is_flag=True,
            help="Show the plan, what must be built, and the likely cost and time. Start nothing.",
        ),
    ),
}


@click.command(cls=SectionedCommand, sections=_RUN_SECTIONS)
@tasks_argument
@gather("task_filter", TaskFilter)
@gather("override_flags", OverrideFlags)
@gather("settings_flags", SettingsFlags)
@gather_selection(PLUGIN_FLAGS)
def run_command(
    task_filter: TaskFilter,
    selection: AgentSelection,
    override_flags: OverrideFlags,
    settings_flags: SettingsFlags,
    only_failed: Path | None,
    trials: int | None,
    until_decided: bool,
    margin: float | None,
    dry_run: bool,
    out: Path,
    verbose: bool,
    as_json: bool,
) -> None:
    """Run agents on tasks, and grade their work.

    A TASK is a task's folder, a folder of tasks, a file of SWE-bench rows, a bundled name or a git URL.
    The default is `smoke`.
    """
    if settings_flags.baseline:
        # A bad baseline is refused before any agent is paid for.
        baseline.read(settings_flags.baseline)
    elif settings_flags.max_drop is not None:
        raise BadInput("--max-drop is measured from a baseline. Add --baseline FILE.")
    if not until_decided and _was_typed("margin"):
        raise BadInput("--margin says when --until-decided may stop. Add that flag.")
    trials = trials or (DEFAULT_CAP if until_decided else 1)
    selection = replace(selection, env=with_project_env(selection.env))
    settings = settings_flags.applied_to(RunSettings(overrides=override_flags.as_overrides()))
    earlier = StoredRun(Run.open(only_failed)) if only_failed else None
    tasks = _tasks_that_failed(earlier, task_filter) if earlier else task_filter.load()
    if not tasks:
        notice("Every task passed in that run, so there is nothing to run.")
        if as_json:
            print_json({"agents": []})
        return
    if earlier and not (selection.agents or selection.commands):
        _refuse_agent_flags()
        plan = _plan_with_earlier_agents(earlier, tasks, settings, trials)
    else:
        tasks[:] = [overridden(task, settings.overrides) for task in tasks]
        variants = select_agents(selection, tasks)
        _leave_out_tasks_without_agent(tasks, variants)
        plan = Plan(
            tasks, variants, settings, trials, agent_files=AgentFiles.read(selection.folder, variants)
        )
    plan = replace(plan, left_out=tasks.left_out)
    if earlier:
        subset = f"This run has only the tasks that did not pass in {earlier.run.manifest.id}."
        plan = replace(plan, notices=[subset])
    if until_decided:
        plan = plan.until_decided(DEFAULT_MARGIN if margin is None else margin)
    if dry_run:
        _print_dry_run(plan, out, as_json)
        return
    plan.check_host()
    sys.exit(_execute_and_print(lambda: plan.store(out), settings, verbose, as_json).exit_code)


@click.command()
@run_argument
@options.scheduling_options
@options.cluster_option
@options.spending_options
@allow_changed_option
@options.verbose_option
@json_option
@gather("settings_flags", SettingsFlags)
def resume_command(path: Path, settings_flags: SettingsFlags, verbose: bool, as_json: bool) -> None:
    """Run the trials of RUN that are missing or ended in an error, with its stored tasks and settings."""
    stored = StoredRun(Run.open(path))
    settings = settings_flags.applied_to(stored.settings)
    if stored.needs_agents:
        replace(stored.plan(), settings=settings).check_host()
    elif stored.run.manifest.regrade_of and settings.judge_model:
        stored.plan().check_judge()
    sys.exit(_execute_and_print(lambda: stored, settings, verbose, as_json).exit_code)


@click.command()
@run_argument
@tasks_argument
@options.judge_option
@options.scheduling_options
@click.option("--out", type=PATH, help="Store the new run in this folder. By default it goes beside RUN.")
@options.verbose_option
@json_option
@gather("settings_flags", SettingsFlags)
def regrade_command(
    path: Path,
    sources: Sequence[str],
    settings_flags: SettingsFlags,
    out: Path | None,
    verbose: bool,
    as_json: bool,
) -> None:
    """Grade the work stored in RUN with the tasks' current graders, as a new run.

    No agent runs. Name the TASKs if their folders have moved.
    """
    old = StoredRun(Run.open(path))
    with open_backend() as backend:
        new = plan_regrade(
            backend, old, sources, out or old.run.out or Path(".eval"), settings_flags.judge_model
        )
    outcome = _execute_and_print(lambda: new, settings_flags.applied_to(new.settings), verbose, as_json)
    notice(changed_verdicts(old.run, outcome.run))
    sys.exit(outcome.exit_code)


def _tasks_that_failed(earlier: StoredRun, task_filter: TaskFilter) -> TaskList:
    """Loads the tasks that failed. What the earlier run left out of its suite is still left out."""
    names_by_source = {entry.source: entry.name for entry in failed_tasks(earlier.run)}
    if not names_by_source:
        return TaskList()
    failed_names = list(names_by_source.values())
    if task_filter.sources:
        tasks = task_filter.load(only=set(failed_names))
    else:
        # A task that is loaded alone may get another name than it had in its suite.
        names_by_folder = {Path(source).resolve(): name for source, name in names_by_source.items()}
        tasks = replace(task_filter, sources=list(names_by_source)).load()
        tasks[:] = [replace(task, name=names_by_folder[task.folder.resolve()]) for task in tasks]
    if not tasks:
        raise BadInput(
            f"None of these tasks failed in that run. Name one of: {', '.join(failed_names[:10])}."
        )
    return TaskList(tasks, [*earlier.run.manifest.left_out, *tasks.left_out])


def _leave_out_tasks_without_agent(tasks: TaskList, variants: Sequence[AgentVariant]) -> None:
    """An agent may take only some tasks, as one that applies stored patches does."""
    names = [task.name for task in tasks if not any(variant.runs_task(task.name) for variant in variants)]
    reason = "no agent of the run has a patch or other work for it"
    tasks.left_out += [LeftOutTask(task=name, cause="excluded", reason=reason) for name in names]
    tasks[:] = [task for task in tasks if task.name not in names]


def _was_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def _print_dry_run(plan: Plan, out: Path, as_json: bool) -> None:
    found = forecast(plan, out)
    if as_json:
        print_json(found.as_json())
    else:
        print_forecast(found)


def _refuse_agent_flags() -> None:
    """Raises BadInput if the user typed a flag that would change an agent. airlock.yaml's do not count."""
    for flag in (*_RUN_SECTIONS["Agents"], *PLUGIN_FLAGS):
        if _was_typed(str(flag.name)):
            raise BadInput(
                "--only-failed repeats that run's agents as they were. To change them, name one with --agent."
            )


def _plan_with_earlier_agents(
    earlier: StoredRun, tasks: list[Task], settings: RunSettings, trials: int
) -> Plan:
    """Plans --only-failed without --agent. The usual default, oracle, would pass whatever had failed."""
    overrides = earlier.settings.overrides.updated(settings.overrides)
    prices = earlier.settings.prices | settings.prices
    judge_model = settings.judge_model or earlier.settings.judge_model
    variants = [
        variant
        for variant in earlier.run.manifest.agents
        if any(variant.runs_task(task.name) for task in tasks)
    ]
    return Plan(
        [overridden(task, overrides) for task in tasks],
        variants,
        settings.model_copy(update={"overrides": overrides, "prices": prices, "judge_model": judge_model}),
        trials,
        agent_files=earlier.agent_files,
        env_files=earlier.run.manifest.env_files,
    )


def _execute_and_print(
    store: Callable[[], StoredRun], settings: RunSettings, verbose: bool, as_json: bool
) -> Outcome:
    """Calls `store` only once an engine answers, so that a run which cannot start leaves no folder."""
    progress = Progress()
    with open_executor(settings, progress, Echo() if verbose else None) as executor:
        outcome = execute(store(), settings, executor, progress, live=not verbose)
    if as_json:
        print_json(outcome.report.as_json())
    else:
        wait_for_echo()
        print_summary(outcome.run, outcome.report)
    return outcome
