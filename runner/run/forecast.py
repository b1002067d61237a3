"""Says what a plan would do without starting it: its trials, its builds, and its likely cost and time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Literal

from runner.agents.config import AgentConfig
from runner.agents.install import mounted_files, replaces
from runner.errors import BadInput, Fault
from runner.report.figures import agent_seconds, total_tokens
from runner.results import Record, Result
from runner.run.executor import most_at_once
from runner.run.plan import Plan
from runner.sandbox.backends import open_backend
from runner.sandbox.capacity import Capacity
from runner.sandbox.protocols import Backend
from runner.store import AgentVariant, Run

_MAX_RUNS_READ = 50
# An agent's figures on a task come from its newest trials, up to this many.
_MAX_TRIALS_READ = 10
# These parts of a trial's time depend on the other trials of its run.
_NOT_OWN_TIME = ("build", "queue", "cpu_wait")
# This has results by their task's name, under an agent's label or its `_family`.
_Earlier = dict[str, dict[str, list[Result]]]


class AgentForecast(Record):
    """Holds the figures of one agent of a plan. Each is null if it is unknown."""

    label: str
    settings: dict[str, str]
    trials: int
    cost_usd: float | None = None
    # This adds up its trials, as if they ran one at a time.
    seconds: float | None = None
    # This says in a few words which earlier trials the figures come from.
    basis: str = "no earlier trial on these tasks"


class Forecast(Record):
    """Holds what `airlock run --dry-run` shows. With --until-decided, the figures are upper limits."""

    format: Literal[1] = 1
    tasks: list[str]
    agents: list[AgentForecast]
    trials: int
    until_decided: bool
    # These two are null if no engine of this machine's says.
    to_build: list[str] | None = None
    jobs: int | None = None
    cost_usd: float | None
    # This is the time of the whole run, without its builds.
    seconds: float | None = None
    # These would keep the run from starting on this machine, as a missing key does.
    problems: list[str] = []


def forecast(plan: Plan, out: Path) -> Forecast:
    earlier = _earlier_results(plan, out)
    agents = [_agent_forecast(plan, agent, earlier) for agent in plan.variants]
    found = Forecast(
        tasks=[task.name for task in plan.tasks],
        agents=agents,
        trials=sum(agent.trials for agent in agents),
        until_decided=plan.margin is not None,
        jobs=plan.settings.jobs,
        cost_usd=_sum([agent.cost_usd for agent in agents]),
    )
    try:
        plan.check_host()
    except BadInput as error:
        found.problems.append(str(error))
    if plan.settings.runs_on_this_host:
        try:
            with open_backend() as backend:
                found.to_build = list(dict.fromkeys(_missing(backend, plan)))
                found.jobs = min(_jobs(backend, plan, earlier), max(found.trials, 1))
        except Fault as fault:
            found.problems.append(str(fault))
    if (seconds := _sum([agent.seconds for agent in agents])) is not None:
        found.seconds = seconds / found.trials * ceil(found.trials / (found.jobs or 1))
    return found


def _missing(backend: Backend, plan: Plan) -> Iterator[str]:
    for task in plan.tasks:
        yield from backend.missing_images(task)
    for agent in plan.variants:
        config = AgentConfig.of(agent).unmasked()
        files = mounted_files(config, plan.agent_files)
        for program in config.programs:
            is_needed = program.install_script and not replaces(files, program)
            if is_needed and not backend.is_installed(program.install_script, program.prefix):
                yield f"the install of {program.name}"


def _jobs(backend: Backend, plan: Plan, earlier: _Earlier) -> int:
    """More trials run at once than their limits allow only if earlier ones show that the agents wait."""
    allowed = most_at_once(backend, plan.settings, plan.tasks)
    if plan.settings.overcommit:
        return allowed
    fitting = max(Capacity(backend).room_for(task.spec.total_limits) for task in plan.tasks)
    by_task = (earlier.get(agent.label, {}) for agent in plan.variants)
    results = [result for tasks in by_task for results in tasks.values() for result in results]
    seconds = sum(map(_seconds, results))
    busy_seconds = seconds - sum(map(_idle_seconds, results))
    by_use = int(backend.cpus * seconds / busy_seconds) if seconds > busy_seconds > 0 else 0
    return min(allowed, max(fitting, by_use))


def _idle_seconds(result: Result) -> float:
    used = result.resources.cpu_seconds if result.resources else 0
    return max(agent_seconds(result) - used, 0) if used else 0


def _agent_forecast(plan: Plan, agent: AgentVariant, earlier: _Earlier) -> AgentForecast:
    """A task with no earlier trial is taken to be like the mean of those that have some."""
    tasks = [task.name for task in plan.tasks if agent.runs_task(task.name)]
    found = AgentForecast(label=agent.label, settings=agent.settings, trials=len(tasks) * plan.trials)
    own, alike = earlier[agent.label], earlier[_family(agent)]
    by_task = [results for task in tasks if (results := own[task] or alike[task])]
    if not _may_call_a_model(AgentConfig.of(agent), plan):
        found.cost_usd = 0.0
    if not by_task:
        return found
    costs = [_sum([_cost(result) for result in results]) for results in by_task]
    if found.cost_usd is None and _sum(costs) is not None:
        means = ((cost or 0) / len(results) for cost, results in zip(costs, by_task, strict=True))
        found.cost_usd = found.trials * fmean(means)
    found.seconds = found.trials * fmean(fmean(map(_seconds, results)) for results in by_task)
    whose = "its own" if all(own[task] or not alike[task] for task in tasks) else "the same program's"
    found.basis = f"{whose} trials on {len(by_task)} of {len(tasks)} tasks"
    return found


def _may_call_a_model(config: AgentConfig, plan: Plan) -> bool:
    has_network = config.hosts or any(task.spec.network != "none" for task in plan.tasks)
    return bool(config.providers or (config.programs and has_network))


def _earlier_results(plan: Plan, out: Path) -> _Earlier:
    earlier: _Earlier = defaultdict(lambda: defaultdict(list))
    tasks = {task.name for task in plan.tasks}
    families = {_family(agent) for agent in plan.variants}
    for run in reversed(Run.all_in(out)[-_MAX_RUNS_READ:]):
        with suppress(BadInput):
            family_of = {agent.label: _family(agent) for agent in run.manifest.agents}
            for planned in () if run.manifest.regrade_of else run.planned_trials():
                label = planned.variant.label
                if planned.task not in tasks or family_of[label] not in families:
                    continue
                is_wanted = len(earlier[label][planned.task]) < _MAX_TRIALS_READ
                if is_wanted and (result := planned.readable_result()) and result.status != "error":
                    earlier[label][planned.task].append(result)
                    earlier[family_of[label]][planned.task].append(result)
    return earlier


def _family(agent: AgentVariant) -> str:
    """Returns a text that a variant shares with its base, on the same model."""
    programs = [
        program.get("command") if program.get("name") == "cmd" else program.get("name")
        for program in agent.setup.get("programs", [])
    ]
    return repr((agent.setup.get("kind"), programs, agent.model))


def _cost(result: Result) -> float | None:
    """An agent that bypasses the gateway has no tokens on record, and an unknown cost."""
    return result.usage.cost_usd if total_tokens(result) else None


def _seconds(result: Result) -> float:
    return result.seconds.get("total", 0) - sum(result.seconds.get(key, 0) for key in _NOT_OWN_TIME)


def _sum(values: Sequence[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values))
