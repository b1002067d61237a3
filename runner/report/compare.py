"""Compares a base side with a new side, task by task, and says better, worse or cannot tell."""

from collections.abc import Iterator, Sequence
from statistics import fmean, mean
from typing import Literal, NamedTuple

from runner.errors import BadInput
from runner.report import stats
from runner.report.harbor_trial import DIGEST_PREFIX
from runner.report.scores import AgentScores, TaskScore
from runner.results import Record
from runner.task.left_out import LeftOutTask, count_left_out
from runner.text import counted, listed

_MAX_REASONS_IN_ERROR = 20


class SideFigures(Record):
    """Holds the figures of the base agent or of the new agent in a comparison."""

    run: str
    label: str
    # This is the label, with the models that answered if they were not the one that it names.
    name: str
    models: list[str]
    model_changed: int
    pass_rate: float
    interval: tuple[float, float]
    mean_reward: float | None = None
    errors: int
    unfinished: int
    false_completions: int
    complete_timeouts: int
    cost_usd: float | None
    seconds: float | None
    # --exclude or --skip-unsupported kept these tasks out of the side's run.
    left_out: list[LeftOutTask] = []


class TaskChange(Record):
    """Says how one task's pass rate changed. `base` and `new` each hold the passes and the scored trials."""

    task: str
    base: tuple[int, int]
    new: tuple[int, int]
    change: float


class AgentComparison(Record):
    """Holds the result of comparing one base agent with one new agent."""

    base: SideFigures
    new: SideFigures
    verdict: stats.ComparisonVerdict
    # If this is true, the verdict is that of --until-decided, and does not follow from the p-value.
    is_sequential: bool = False
    tasks: int
    # This is the change in the pass rate, from -1 to 1.
    change: float
    p_value: float
    over_max_drop: bool
    # After "cannot tell", this many trials per task and side would find a change of size `detectable`.
    trials_needed: int | None
    detectable: float | None
    regressed: list[TaskChange]
    improved: list[TaskChange]

    @property
    def regression(self) -> bool:
        return self.verdict == "worse" or self.over_max_drop


class Comparison(Record):
    """Holds the content of comparison.json."""

    format: Literal[1] = 1
    # This is the significance level of each pair: 5%, divided by the number of pairs.
    alpha: float
    max_drop: float | None
    pairs: list[AgentComparison]
    left_out: list[str]
    notices: list[str]
    # These tasks and agents of a baseline changed or are missing, which keeps its gate from passing.
    changed: list[str] = []

    @property
    def regression(self) -> bool:
        return any(pair.regression for pair in self.pairs)

    @property
    def passes(self) -> bool:
        return not self.regression and not self.changed


class _AgentPair(NamedTuple):
    """Pairs a base agent with the new agent that it is compared with."""

    base: AgentScores
    new: AgentScores


def compare(
    base: Sequence[AgentScores],
    new: Sequence[AgentScores],
    max_drop: float | None = None,
    *,
    ignore_limits: bool = False,
    require_all: bool = False,
    each_with_base: bool = False,
) -> Comparison:
    """Compares the agents of two sides. Raises BadInput if no task can be compared.

    `max_drop` is in percentage points. With `require_all`, the comparison does not pass unless `new` has
    every agent and task of `base`, unchanged. `each_with_base` pairs every new agent with the one base agent.
    """
    pairs = [_AgentPair(base[0], agent) for agent in new] if each_with_base else _pair_agents(base, new)
    left_out = [f"agent {label}: only in base" for label in _unpaired_labels(base, pairs)]
    left_out += [f"agent {label}: only in new" for label in _unpaired_labels(new, pairs)]
    notices = []
    comparable = []
    for pair in pairs:
        prefix = f"{pair.new.label} on " if len(pairs) > 1 else ""
        tasks = []
        absent = [entry.task for agent in pair for entry in agent.left_out]
        for task in dict.fromkeys([*pair.base.tasks, *pair.new.tasks, *absent]):
            if reason := _why_not_comparable(pair, task, ignore_limits):
                left_out.append(f"{prefix}{task}: {reason}")
                continue
            tasks.append(task)
            if difference := _limits_difference(pair.base.tasks[task], pair.new.tasks[task]):
                notices.append(f"{prefix}{task} is compared although {difference}.")
        if tasks:
            comparable.append((pair, tasks))
            notices.extend(_caveats(pair, tasks))
    if not comparable:
        raise _nothing_comparable(left_out)
    alpha = stats.ALPHA / len(comparable)
    return Comparison(
        alpha=alpha,
        max_drop=max_drop,
        pairs=[_compare_pair(pair, tasks, alpha, max_drop) for pair, tasks in comparable],
        left_out=left_out,
        notices=list(dict.fromkeys(notices)),
        changed=changed_or_missing(base, new, ignore_limits) if require_all else [],
    )


def changed_or_missing(
    base: Sequence[AgentScores], new: Sequence[AgentScores], ignore_limits: bool = False
) -> list[str]:
    """Names each agent and task of `base` in which `new` could not show a regression, and says why."""
    pairs = _pair_agents(base, new)
    found = [f"agent {label} is not in this run" for label in _unpaired_labels(base, pairs)]
    for pair in pairs:
        for task, before in pair.base.tasks.items():
            after = pair.new.tasks.get(task)
            if after is None:
                found.append(f"{task}: not in this run{pair.new.why_left_out(task)}")
            elif difference := _task_difference(before, after, ignore_limits):
                found.append(f"{task}: {difference}")
            elif before.n and not after.n:
                found.append(f"{task}: no scored trial")
    return list(dict.fromkeys(found))


def _pair_agents(base: Sequence[AgentScores], new: Sequence[AgentScores]) -> list[_AgentPair]:
    """Pairs agents by label. If each side has only one agent, those two are paired whatever their labels."""
    if len(base) == len(new) == 1:
        return [_AgentPair(base[0], new[0])]
    return [_AgentPair(before, after) for before in base for after in new if before.label == after.label]


def _unpaired_labels(agents: Sequence[AgentScores], pairs: list[_AgentPair]) -> list[str]:
    paired = {agent.label for pair in pairs for agent in pair}
    return [agent.label for agent in agents if agent.label not in paired]


def _nothing_comparable(reasons: list[str]) -> BadInput:
    lines = ["Nothing can be compared:"]
    lines += [f"  {reason}" for reason in reasons[:_MAX_REASONS_IN_ERROR]]
    if len(reasons) > _MAX_REASONS_IN_ERROR:
        lines.append(f"  and {len(reasons) - _MAX_REASONS_IN_ERROR} more")
    lines.append(
        "Run both sides on the same tasks and limits. `airlock compare` also takes --base-agent, "
        "--new-agent and --ignore-limits."
    )
    return BadInput("\n".join(lines))


def _why_not_comparable(pair: _AgentPair, task: str, ignore_limits: bool) -> str | None:
    before = pair.base.tasks.get(task)
    after = pair.new.tasks.get(task)
    if before is None and after is None:
        return f"in neither side{pair.new.why_left_out(task) or pair.base.why_left_out(task)}"
    if before is None:
        return f"only in new{pair.base.why_left_out(task)}"
    for side, score in (("base", before), ("new", after)):
        if score and not score.n:
            return (
                f"no scored trial in {side} ({counted(score.errors, 'error')}, {score.unfinished} unfinished)"
            )
    if after is None:
        return f"only in base{pair.new.why_left_out(task)}"
    return _task_difference(before, after, ignore_limits)


def _task_difference(before: TaskScore, after: TaskScore, ignore_limits: bool) -> str | None:
    """Says how the task itself differs between the sides, or returns None if it is the same."""
    if before.digest != after.digest and not _only_one_is_from_harbor(before, after):
        return "the task changed (its digest differs)"
    return None if ignore_limits else _limits_difference(before, after)


def _limits_difference(before: TaskScore, after: TaskScore) -> str | None:
    # Harbor's limits have other names than Airlock's, so only the grading mode can be checked across them.
    keys = ["grading"] if _only_one_is_from_harbor(before, after) else before.conditions | after.conditions
    changes = [
        f"{key} {before.conditions.get(key, 'unset')} -> {after.conditions.get(key, 'unset')}"
        for key in keys
        if _condition(before, key) != _condition(after, key)
    ]
    return f"its limits differ ({', '.join(changes)})" if changes else None


def _condition(score: TaskScore, key: str) -> object:
    """Returns a limit or the grading mode, with one spelling for the modes that can be compared."""
    value = score.conditions.get(key)
    if key != "grading":
        return value
    # Earlier releases stored a Harbor job's separate verifier as "sealed".
    if value == "sealed" and score.digest.startswith(DIGEST_PREFIX):
        return "snapshot"
    return "live" if value == "hardened" else value


def _is_hardened(score: TaskScore) -> bool:
    return score.conditions.get("grading") == "hardened"


def _only_one_is_from_harbor(before: TaskScore, after: TaskScore) -> bool:
    return before.digest.startswith(DIGEST_PREFIX) != after.digest.startswith(DIGEST_PREFIX)


def _caveats(pair: _AgentPair, tasks: list[str]) -> Iterator[str]:
    base, new = pair
    if any(_only_one_is_from_harbor(base.tasks[task], new.tasks[task]) for task in tasks):
        yield "One side is from Harbor. Tasks are paired by name: their digests and limits cannot be checked."
    if any(_is_hardened(base.tasks[task]) != _is_hardened(new.tasks[task]) for task in tasks):
        yield "Only one side had hardened grading, which fails cheats that may have passed on the other."
    if judged := [task for task in tasks if "judge" in new.tasks[task].conditions]:
        yield f"The grades of {listed(judged)} are model-judged."
    for agent in pair:
        if agent.left_out:
            names = listed([entry.task for entry in agent.left_out])
            yield f"Run {agent.run} is not the whole suite, with {count_left_out(agent.left_out)}: {names}."
        if agent.stopped_early and not _sequential_verdict(pair):
            yield f"Run {agent.run} chose its trials by their results, which makes this p-value less exact."
        if agent.scripted:
            yield f"{agent.label} of {agent.run} had a scripted model."
        if agent.model_changed:
            yield f"The model changed in run {agent.run} (model_changed): {agent.name}."
    if base.label == new.label and base.models and new.models and base.models[0] != new.models[0]:
        yield f"{new.label} ran on {base.models[0]} in base, and on {new.models[0]} in new."


def _compare_pair(
    pair: _AgentPair, tasks: list[str], alpha: float, max_drop: float | None
) -> AgentComparison:
    counts = [(pair.base.tasks[task].count, pair.new.tasks[task].count) for task in tasks]
    found = stats.judge(counts, alpha)
    verdict = _sequential_verdict(pair)
    # Rounding keeps floating-point error from tipping a drop over its limit.
    drop_in_points = round(-100 * found.change, 8)
    task_changes = [
        TaskChange(task=task, base=before, new=after, change=after.rate - before.rate)
        for task, (before, after) in zip(tasks, counts, strict=True)
    ]
    task_changes.sort(key=lambda task: -abs(task.change))
    return AgentComparison(
        base=_side_figures(pair.base, tasks),
        new=_side_figures(pair.new, tasks),
        verdict=verdict or found.verdict,
        is_sequential=verdict is not None,
        tasks=len(tasks),
        change=found.change,
        p_value=found.p_value,
        over_max_drop=max_drop is not None and drop_in_points > max_drop,
        trials_needed=None if verdict else found.trials_needed,
        detectable=None if verdict else found.detectable,
        regressed=[task for task in task_changes if task.change < 0],
        improved=[task for task in task_changes if task.change > 0],
    )


def _sequential_verdict(pair: _AgentPair) -> stats.ComparisonVerdict | None:
    """Returns the verdict of the run's own test, if that is what decided when these two agents stopped."""
    return pair.new.sequential_verdicts.get(pair.base.label) if pair.base.run == pair.new.run else None


def _side_figures(agent: AgentScores, tasks: list[str]) -> SideFigures:
    compared = [agent.tasks[task] for task in tasks]
    rates = [score.count.rate for score in compared]
    # The counts cover every task, so that a task that was left out for its errors does not hide them.
    all_scores = agent.tasks.values()
    return SideFigures(
        run=agent.run,
        label=agent.label,
        name=agent.name,
        models=agent.models,
        model_changed=agent.model_changed,
        pass_rate=fmean(rates),
        interval=stats.interval(rates),
        mean_reward=_mean_reward(compared),
        errors=sum(score.errors for score in all_scores),
        unfinished=sum(score.unfinished for score in all_scores),
        false_completions=sum(score.false_completions for score in all_scores),
        complete_timeouts=sum(score.complete_timeouts for score in all_scores),
        cost_usd=_mean_if_all_known([score.cost_usd for score in compared]),
        seconds=_mean_if_all_known([score.seconds for score in compared]),
        left_out=agent.left_out,
    )


def _mean_reward(scores: list[TaskScore]) -> float | None:
    if all(score.mean_reward is None for score in scores):
        return None
    return mean(score.count.rate if score.mean_reward is None else score.mean_reward for score in scores)


def _mean_if_all_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None
