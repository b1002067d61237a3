"""Runs Airlock from Python. Every release keeps these names, but not those of the other modules."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.agents.files import AgentFiles
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.errors import BadInput, Fault
from runner.report import Report
from runner.results import Result
from runner.run.execute import Outcome, execute, open_executor
from runner.run.plan import DEFAULT_MARGIN, Plan, overridden
from runner.run.prices import checked_prices, is_amount
from runner.run.progress import Progress
from runner.run.settings import RunSettings, TaskOverrides
from runner.store import Run
from runner.task.discovery import TaskList, load_tasks
from runner.task.model import Task

__all__ = ["BadInput", "Fault", "Outcome", "Report", "Result", "Task", "load_tasks", "read_results", "run"]


def run(
    tasks: Sequence[Task],
    *,
    agents: Sequence[str] = (),
    commands: Sequence[str] = (),
    models: Sequence[str] = (),
    trials: int = 1,
    jobs: int | None = None,
    limits: Mapping[str, object] | None = None,
    max_cost: float | None = None,
    prices: Mapping[str, Sequence[float]] | None = None,
    out: str | Path = ".eval",
    until_decided: bool = False,
    margin: float = DEFAULT_MARGIN,
    judge_model: str | None = None,
) -> Outcome:
    """Runs agents on tasks as `airlock run` does, but prints nothing.

    If `tasks` is the list that `load_tasks` returned, the reports name the tasks that it left out.
    Raises BadInput for bad arguments, and Fault if no engine answers.
    """
    if not tasks or trials < 1 or (jobs is not None and jobs < 1):
        raise BadInput("A run needs at least one task, one trial and one job.")
    if any(isinstance(names, str) for names in (agents, commands, models)):
        raise BadInput("`agents`, `commands` and `models` are lists. Put the text in brackets.")
    if max_cost is not None and not is_amount(max_cost):
        raise BadInput(f"`max_cost` is {max_cost!r}. Give an amount in USD, or None for no limit.")
    settings = RunSettings(
        jobs=jobs,
        max_cost=max_cost,
        judge_model=judge_model,
        prices=checked_prices(prices or {}),
        overrides=TaskOverrides(limits=dict(limits or {})),
    )
    left_out = tasks.left_out if isinstance(tasks, TaskList) else []
    tasks = [overridden(task, settings.overrides) for task in tasks]
    variants = select_agents(AgentSelection(agents, commands, models), tasks)
    plan = Plan(
        tasks, variants, settings, trials, agent_files=AgentFiles.read(None, variants), left_out=left_out
    )
    if until_decided:
        plan = plan.until_decided(margin)
    plan.check_host()
    progress = Progress(quiet=True)
    with open_executor(settings, progress) as executor:
        return execute(plan.store(Path(out)), settings, executor, progress)


def read_results(folder: str | Path) -> list[Result]:
    """Returns the results of a run's finished trials. Given an output folder, it reads the latest run."""
    return [result for planned in Run.open(Path(folder)).planned_trials() if (result := planned.result())]
