"""Reads a run's trials, and computes the figures of each agent and of each agent on each task."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, mean

from runner.errors import BadInput
from runner.report import models_used, stats
from runner.report.model import AgentReport, Figures, Spend, TaskReport, TaskVerdict
from runner.results import Result, total_usage
from runner.store import AgentVariant, Manifest, PlannedTrial, Run


@dataclass(frozen=True)
class LoadedTrial:
    """Pairs a planned trial with the result that its folder holds."""

    planned: PlannedTrial
    # This is None if the trial did not finish, or if its result is damaged.
    result: Result | None
    # This says what is wrong with a damaged result.
    damage: str = ""


def read_trials(
    run: Run, read: Callable[[PlannedTrial], Result | None] = PlannedTrial.result
) -> list[LoadedTrial]:
    """Reads every planned trial of a run. They are ordered by task, then by agent, then by number."""
    by_task_and_agent = defaultdict(list)
    for planned in run.planned_trials():
        try:
            trial = LoadedTrial(planned, read(planned))
        except BadInput as error:
            trial = LoadedTrial(planned, None, damage=str(error).replace(f"{planned.folder}/", "", 1))
        by_task_and_agent[planned.task, planned.variant.label].append(trial)
    return [trial for trials in by_task_and_agent.values() for trial in trials]


def agent_reports(manifest: Manifest, trials: Sequence[LoadedTrial]) -> list[AgentReport]:
    grading_by_task = {task.name: task.grading for task in manifest.tasks}
    reports = []
    for variant in manifest.agents:
        own_trials = [trial for trial in trials if trial.planned.variant is variant]
        if own_trials:
            reports.append(_agent_report(variant, own_trials, grading_by_task))
    return reports


def narrow_to_task(agent: AgentReport, task: TaskReport) -> AgentReport:
    """Returns the agent's report as if the suite were that one task."""
    figures = {name: getattr(task, name) for name in Figures.model_fields}
    # One task says nothing about other tasks, so there is no interval.
    return agent.model_copy(update=figures | {"interval": None, "tasks": [task]})


def is_complete_but_late(result: Result) -> bool:
    """Returns whether a trial timed out although its work passed every check."""
    return result.status == "timeout" and result.grade is not None and result.grade.passed


def total_tokens(result: Result) -> int:
    return result.usage.input_tokens + result.usage.output_tokens


def _agent_report(
    variant: AgentVariant, trials: Sequence[LoadedTrial], grading_by_task: dict[str, str]
) -> AgentReport:
    by_task = defaultdict(list)
    for trial in trials:
        by_task[trial.planned.task].append(trial)
    tasks = [_task_report(name, grading_by_task[name], own_trials) for name, own_trials in by_task.items()]
    rates = [task.pass_rate for task in tasks if task.pass_rate is not None]
    # An agent's rates are means over tasks, so that a task with more scored trials weighs no more.
    figures = _pooled_figures(trials)
    figures.pass_rate = fmean(rates) if rates else None
    if figures.mean_reward is not None:
        rewards = [task.pass_rate if task.mean_reward is None else task.mean_reward for task in tasks]
        figures.mean_reward = mean(reward for reward in rewards if reward is not None)
    figures.pass_at_k = stats.mean_curve([task.pass_at_k for task in tasks if task.n])
    figures.pass_hat_k = stats.mean_curve([task.pass_hat_k for task in tasks if task.n])
    return AgentReport(
        **dict(figures),
        agent=variant.agent,
        model=variant.model,
        label=variant.label,
        interval=stats.interval(rates) if rates else None,
        tasks=tasks,
    )


def _task_report(name: str, grading: str, trials: Sequence[LoadedTrial]) -> TaskReport:
    figures = _pooled_figures(trials)
    flakiness = None if figures.pass_rate is None else stats.flakiness(figures.pass_rate)
    return TaskReport(
        **dict(figures), task=name, grading=grading, verdict=_verdict(figures), flakiness=flakiness
    )


def _verdict(figures: Figures) -> TaskVerdict:
    if figures.n == 0:
        return "error"
    if figures.passes == figures.n:
        return "pass"
    return "flaky" if figures.passes else "fail"


def _pooled_figures(trials: Sequence[LoadedTrial]) -> Figures:
    """Computes the figures of a set of trials, in which every trial weighs the same."""
    results = [trial.result for trial in trials if trial.result]
    passes = sum(result.status == "pass" for result in results)
    errors = sum(result.status == "error" for result in results)
    scored = len(results) - errors
    on_other_model = [result for result in results if "model_changed" in result.flags]
    traffic = [result.traffic for result in results if result.traffic]
    judge_usages = [result.judge.usage for result in results if result.judge]
    control_usages = [each.control_usage for each in traffic if each.control_usage]

    def spend(total: float | None) -> Spend:
        if total is None or not results:
            return Spend()
        return Spend(total=total, per_trial=total / len(results), per_pass=total / passes if passes else None)

    return Figures(
        trials=len(results),
        n=scored,
        passes=passes,
        errors=errors,
        unfinished=len(trials) - len(results),
        false_completions=sum("false_completion" in result.flags for result in results),
        complete_timeouts=sum(is_complete_but_late(result) for result in results),
        scripted=sum(each.scripted for each in traffic),
        pass_rate=passes / scored if scored else None,
        mean_reward=_mean_reward(results),
        pass_at_k=stats.pass_at_k(passes, scored),
        pass_hat_k=stats.pass_hat_k(passes, scored),
        cost_usd=spend(_total_cost(results)),
        tokens=spend(sum(map(total_tokens, results)) or None),
        seconds=spend(sum(map(agent_seconds, results))),
        models=models_used.usage_by_model(results),
        model_changed=len(on_other_model),
        answered_by=list(models_used.usage_by_model(on_other_model)),
        control_usage=total_usage(control_usages) if control_usages else None,
        judge_usage=total_usage(judge_usages) if judge_usages else None,
    )


def _mean_reward(results: Sequence[Result]) -> float | None:
    """Returns the mean over the trials that the pass rate covers, or None if none of them has a reward."""
    scored = [result for result in results if result.status != "error"]
    rewards = [result.grade.reward if result.grade else None for result in scored]
    if all(reward is None for reward in rewards):
        return None
    pairs = zip(rewards, scored, strict=True)
    return mean(float(result.status == "pass") if reward is None else reward for reward, result in pairs)


def _total_cost(results: Sequence[Result]) -> float | None:
    """Returns None if any tokens have no known price, since a partial sum would pass for the whole."""
    costs = []
    for result in results:
        if result.usage.cost_usd is not None:
            costs.append(result.usage.cost_usd)
        elif total_tokens(result):
            return None
    return sum(costs) if costs else None


def agent_seconds(result: Result) -> float:
    """Returns how long the agent ran, leaving out the build, the grading and its waits for a CPU."""
    if "agent" in result.seconds:
        return max(result.seconds["agent"] - result.seconds.get("cpu_wait", 0), 0)
    return result.seconds.get("total", 0.0) if result.stop else 0.0
