"""Reads a run's trials, and counts them by task and by agent."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from runner.errors import BadInput
from runner.report import models_used, stats
from runner.report.model import AgentReport, Spend, TaskReport
from runner.results import Result
from runner.store import AgentVariant, Manifest, PlannedTrial, Run


@dataclass(frozen=True)
class Trial:
    planned: PlannedTrial
    # None if the trial did not finish, or if its result is damaged.
    result: Result | None
    damage: str = ""


def read_trials(run: Run) -> list[Trial]:
    """By task, then agent, then number."""
    cells = defaultdict(list)
    for planned in run.planned_trials():
        try:
            trial = Trial(planned, planned.result())
        except BadInput as error:
            trial = Trial(planned, None, str(error).replace(f"{planned.folder}/", "", 1))
        cells[planned.task, planned.variant.label].append(trial)
    return [trial for cell in cells.values() for trial in cell]


def agent_reports(manifest: Manifest, trials: Sequence[Trial]) -> list[AgentReport]:
    grading = {task.name: task.grading for task in manifest.tasks}
    return [
        _agent(variant, own, grading)
        for variant in manifest.agents
        if (own := [trial for trial in trials if trial.planned.variant is variant])
    ]


def on_task(agent: AgentReport, task: TaskReport) -> AgentReport:
    """As if the suite were that one task. One task says nothing of others, so there is no interval."""
    shared = {name: value for name, value in task if name in AgentReport.model_fields}
    return agent.model_copy(update=shared | {"interval": None, "tasks": [task]})


def _agent(variant: AgentVariant, trials: Sequence[Trial], grading: dict[str, str]) -> AgentReport:
    by_task = defaultdict(list)
    for trial in trials:
        by_task[trial.planned.task].append(trial)
    tasks = [_task(name, grading[name], own) for name, own in by_task.items()]
    rates = [task.pass_rate for task in tasks if task.pass_rate is not None]
    return AgentReport(
        agent=variant.agent,
        model=variant.model,
        label=variant.label,
        pass_rate=fmean(rates) if rates else None,
        interval=stats.interval(rates) if rates else None,
        pass_at_k=stats.mean_curve([task.pass_at_k for task in tasks if task.n]),
        pass_hat_k=stats.mean_curve([task.pass_hat_k for task in tasks if task.n]),
        tasks=tasks,
        **_counts(trials),
    )


def _task(name: str, grading: str, trials: Sequence[Trial]) -> TaskReport:
    counts = _counts(trials)
    passes, n = counts["passes"], counts["n"]
    verdict: Literal["pass", "fail", "flaky"] = "pass" if passes == n else "flaky" if passes else "fail"
    return TaskReport(
        task=name,
        grading=grading,
        verdict=verdict if n else "error",
        pass_rate=passes / n if n else None,
        flakiness=stats.flakiness(passes / n) if n else None,
        pass_at_k=stats.pass_at_k(passes, n),
        pass_hat_k=stats.pass_hat_k(passes, n),
        **counts,
    )


def _counts(trials: Sequence[Trial]) -> dict[str, Any]:
    results = [trial.result for trial in trials if trial.result]
    passes = sum(result.status == "pass" for result in results)
    errors = sum(result.status == "error" for result in results)
    changed = [result for result in results if "model_changed" in result.flags]
    controls = [r.traffic.control_usage for r in results if r.traffic and r.traffic.control_usage]

    def spend(total: float | None) -> Spend:
        if total is None or not results:
            return Spend()
        return Spend(total=total, per_trial=total / len(results), per_pass=total / passes if passes else None)

    return {
        "trials": len(results),
        "n": len(results) - errors,
        "passes": passes,
        "errors": errors,
        "unfinished": len(trials) - len(results),
        "false_completions": sum("false_completion" in result.flags for result in results),
        "complete_timeouts": sum(complete_but_late(result) for result in results),
        "scripted": sum(bool(result.traffic and result.traffic.scripted) for result in results),
        "cost_usd": spend(_cost(results)),
        "tokens": spend(sum(map(tokens, results)) or None),
        "seconds": spend(sum(map(_agent_seconds, results))),
        "models": models_used.usage_by_model(results),
        "model_changed": len(changed),
        "answered_by": list(models_used.usage_by_model(changed)),
        "control_usage": models_used.total(controls) if controls else None,
    }


def complete_but_late(result: Result) -> bool:
    return result.status == "timeout" and result.grade is not None and result.grade.passed


def tokens(result: Result) -> int:
    return result.usage.input_tokens + result.usage.output_tokens


def _cost(results: Sequence[Result]) -> float | None:
    """One trial of unknown price makes the sum unknown, since a part of it would pass for the whole."""
    costs = [r.usage.cost_usd for r in results if r.usage.cost_usd is not None or tokens(r)]
    return None if not costs or None in costs else sum(filter(None, costs))


def _agent_seconds(result: Result) -> float:
    """Building and grading say nothing of the agent."""
    return result.seconds.get("agent", result.seconds.get("total", 0.0) if result.stop else 0.0)
