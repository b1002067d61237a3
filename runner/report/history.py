"""Lists the runs of an output folder, and follows each agent's pass rate from run to run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from statistics import fmean
from typing import Literal

from pydantic import Field

from runner.errors import BadInput
from runner.report.experiment import compare_agents
from runner.report.figures import agent_reports, read_trials
from runner.report.model import AgentChange, AgentReport, Report
from runner.report.running import read_running
from runner.results import Record
from runner.store import Run

# A run logs a few lines after it has written its reports.
_LOG_DELAY_SECONDS = 2


class AgentInRun(Record):
    """Holds one agent's figures in one run."""

    label: str
    pass_rate: float | None
    interval: tuple[float, float] | None
    scripted: bool
    # This has the rate of each scored task, by the task's name and digest.
    rates: dict[tuple[str, str], float] = Field(exclude=True)


class RunEntry(Record):
    """Describes one run in a list of runs."""

    run: str
    path: str
    started: datetime
    state: Literal["running", "finished", "unfinished"]
    tasks: int
    # This counts the finished trials, of which `errors` were not scored.
    trials: int
    errors: int
    cost_usd: float | None
    agents: list[AgentInRun]


class TrendPoint(Record):
    """Holds an agent's pass rate in one run."""

    run: str
    pass_rate: float
    interval: tuple[float, float]
    tasks: int
    # This is the change since the agent's run before, on the `shared_tasks` that both have unchanged.
    change: float | None
    shared_tasks: int


class Trend(Record):
    """Holds one agent's runs, oldest first."""

    label: str
    points: list[TrendPoint]


class History(Record):
    """Holds what `airlock runs` shows. The runs are in the order in which they started."""

    format: Literal[1] = 1
    runs: list[RunEntry]
    trends: list[Trend]
    # These say why a run's folder could not be read.
    problems: list[str]


class _Figures(Record):
    """Holds the only parts of report.json that are needed here."""

    agents: list[AgentReport]
    comparisons: list[AgentChange] = []


def read_history(runs: Iterable[Run], known: Sequence[RunEntry] = ()) -> History:
    """The runs that are `known` already are not read again."""
    entries = {entry.path: entry for entry in known}
    problems = []
    for run in runs:
        try:
            if str(run.folder) not in entries:
                entries[str(run.folder)] = entry_of(run, _figures_of(run))
        except BadInput as error:
            problems.append(str(error))
    in_order = sorted(entries.values(), key=lambda entry: entry.started)
    return History(runs=in_order, trends=_trends(in_order), problems=problems)


def entry_of(run: Run, report: Report | _Figures) -> RunEntry:
    agents = report.agents
    digests = {task.name: task.digest for task in run.manifest.tasks}
    is_undecided = any(comparison.is_undecided for comparison in report.comparisons)
    is_whole = not is_undecided and not any(agent.unfinished for agent in agents)
    costs = [agent.cost_usd.total for agent in agents if agent.tokens.total]
    return RunEntry(
        run=run.manifest.id,
        path=str(run.folder),
        started=run.manifest.started,
        state="running" if read_running(run) else "finished" if is_whole else "unfinished",
        tasks=len(digests),
        trials=sum(agent.trials for agent in agents),
        errors=sum(agent.errors for agent in agents),
        cost_usd=sum(filter(None, costs)) if costs and None not in costs else None,
        agents=[
            AgentInRun(
                label=agent.label,
                pass_rate=agent.pass_rate,
                interval=agent.interval,
                scripted=bool(agent.scripted),
                rates={
                    (task.task, digests.get(task.task, "")): task.pass_rate
                    for task in agent.tasks
                    if task.pass_rate is not None
                },
            )
            for agent in agents
        ],
    )


def _figures_of(run: Run) -> _Figures:
    """Reads the run's report if that is current, which is far quicker than reading its trials."""
    with suppress(OSError, BadInput):
        last_event = run.log.stat().st_mtime if run.log.exists() else 0
        if run.report_json.stat().st_mtime + _LOG_DELAY_SECONDS >= last_event and not read_running(run):
            return _Figures.read(run.report_json)
    trials = read_trials(run)
    return _Figures(agents=agent_reports(run.manifest, trials), comparisons=compare_agents(run, trials))


def _trends(entries: Sequence[RunEntry]) -> list[Trend]:
    points = defaultdict(list)
    rates_before: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for entry in entries:
        for agent in entry.agents:
            if agent.pass_rate is None or agent.interval is None:
                continue
            before = rates_before[agent.label]
            changes = [rate - before[task] for task, rate in agent.rates.items() if task in before]
            points[agent.label].append(
                TrendPoint(
                    run=entry.run,
                    pass_rate=agent.pass_rate,
                    interval=agent.interval,
                    tasks=len(agent.rates),
                    change=fmean(changes) if changes else None,
                    shared_tasks=len(changes),
                )
            )
            rates_before[agent.label] = agent.rates
    return [Trend(label=label, points=own) for label, own in points.items()]
