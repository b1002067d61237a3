"""Sets two results side by side, task by task, and says better, worse, or cannot tell."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Literal

from runner.errors import BadInput
from runner.report import stats
from runner.report.harbor import DIGEST_PREFIX
from runner.report.sides import Side, Tally
from runner.results import Record
from runner.text import counted

# Where less was seen, the advice on trials is for a change of this size.
_SMALLEST_OF_INTEREST = 0.05
_MOST_NAMED = 20


class Standing(Record):
    """One side, over the tasks that were compared."""

    run: str
    label: str
    # The label, with the models that answered if they were not the named one.
    name: str
    models: list[str]
    model_changed: int
    pass_rate: float
    interval: tuple[float, float]
    errors: int
    unfinished: int
    false_completions: int
    complete_timeouts: int
    cost_usd: float | None
    seconds: float | None


class TaskChange(Record):
    task: str
    base: tuple[int, int]
    new: tuple[int, int]
    change: float


class Pairing(Record):
    base: Standing
    new: Standing
    verdict: Literal["better", "worse", "cannot tell"]
    tasks: int
    # In the pass rate, from -1 to 1.
    change: float
    p_value: float
    over_max_drop: bool
    # With `cannot tell`: the trials per task and side that would find a change of `detectable`.
    trials_needed: int | None
    detectable: float | None
    regressed: list[TaskChange]
    improved: list[TaskChange]


class Comparison(Record):
    format: Literal[1] = 1
    # 5%, shared among the pairs.
    alpha: float
    max_drop: float | None
    pairs: list[Pairing]
    left_out: list[str]
    notices: list[str]
    # What keeps a baseline's gate from passing: its tasks and agents that changed or are missing.
    changed: list[str] = []

    @property
    def regression(self) -> bool:
        return any(pair.verdict == "worse" or pair.over_max_drop for pair in self.pairs)

    @property
    def passes(self) -> bool:
        return not self.regression and not self.changed


def compare(
    base: Sequence[Side],
    new: Sequence[Side],
    max_drop: float | None = None,
    *,
    ignore_limits: bool = False,
    require_all: bool = False,
) -> Comparison:
    """`max_drop` is in percentage points. With nothing to compare, it raises BadInput.

    With `require_all`, the comparison does not pass unless `new` has all of `base`, unchanged.
    """
    matched = match(base, new)
    left_out = [
        f"agent {side.label}: only in {where}"
        for index, (where, sides) in enumerate((("base", base), ("new", new)))
        for side in sides
        if not any(pair[index] is side for pair in matched)
    ]
    notices, usable = [], []
    for old, young in matched:
        prefix = f"{young.label} on " if len(matched) > 1 else ""
        names = []
        for name in old.tasks | young.tasks:
            before, after = old.tasks.get(name), young.tasks.get(name)
            if obstacle := _obstacle(before, after, ignore_limits):
                left_out.append(f"{prefix}{name}: {obstacle}")
                continue
            names.append(name)
            if before and after and (differing := _differing(before, after)):
                notices.append(f"{prefix}{name} is compared although {differing}.")
        if names:
            usable.append((old, young, names))
            notices += _caveats(old, young, names)
    if not usable:
        more = [f"and {len(left_out) - _MOST_NAMED} more"] if len(left_out) > _MOST_NAMED else []
        raise BadInput(
            "\n  ".join(["Nothing can be compared:", *left_out[:_MOST_NAMED], *more])
            + "\nRun both sides on the same tasks and limits. `airlock compare` also takes --base-agent, "
            "--new-agent and --ignore-limits."
        )
    alpha = stats.ALPHA / len(usable)
    return Comparison(
        alpha=alpha,
        max_drop=max_drop,
        pairs=[_pairing(*pair, alpha, max_drop) for pair in usable],
        left_out=left_out,
        notices=list(dict.fromkeys(notices)),
        changed=changed_or_missing(base, new, ignore_limits) if require_all else [],
    )


def match(base: Sequence[Side], new: Sequence[Side]) -> list[tuple[Side, Side]]:
    """One agent meets one agent whatever their names; several are paired by name."""
    if len(base) == len(new) == 1:
        return [(base[0], new[0])]
    return [(old, young) for old in base for young in new if old.label == young.label]


def changed_or_missing(base: Sequence[Side], new: Sequence[Side], ignore_limits: bool = False) -> list[str]:
    """Names each agent and task of `base` whose regression `new` could not show."""
    matched = match(base, new)
    found = [
        f"agent {old.label} is not in this run" for old in base if all(old is not pair[0] for pair in matched)
    ]
    for old, young in matched:
        for name, tally in old.tasks.items():
            if name not in young.tasks:
                found.append(f"{name}: not in this run")
            elif why := _difference(tally, young.tasks[name], ignore_limits):
                found.append(f"{name}: {why}")
            elif tally.n and not young.tasks[name].n:
                found.append(f"{name}: no scored trial")
    return list(dict.fromkeys(found))


def _difference(before: Tally, after: Tally | None, ignore_limits: bool = False) -> str:
    """Why the task is no longer the one that `before` met, if it is not."""
    if after is None:
        return "only in base"
    if before.digest != after.digest and not _across_tools(before, after):
        return "the task changed (its digest differs)"
    return "" if ignore_limits else _differing(before, after)


def _obstacle(before: Tally | None, after: Tally | None, ignore_limits: bool) -> str:
    if before is None:
        return "only in new"
    for where, tally in (("base", before), ("new", after)):
        if tally and not tally.n:
            errors = counted(tally.errors, "error")
            return f"no scored trial in {where} ({errors}, {tally.unfinished} unfinished)"
    return _difference(before, after, ignore_limits)


def _across_tools(before: Tally, after: Tally) -> bool:
    return before.digest.startswith(DIGEST_PREFIX) != after.digest.startswith(DIGEST_PREFIX)


def _differing(before: Tally, after: Tally) -> str:
    old, young = before.conditions, after.conditions
    keys = ["grading"] if _across_tools(before, after) else old | young
    changes = [
        f"{key} {old.get(key, 'unset')} -> {young.get(key, 'unset')}"
        for key in keys
        if old.get(key) != young.get(key)
    ]
    return f"its limits differ ({', '.join(changes)})" if changes else ""


def _caveats(base: Side, new: Side, names: list[str]) -> Iterator[str]:
    if any(_across_tools(base.tasks[name], new.tasks[name]) for name in names):
        yield "One side is from Harbor. Tasks are paired by name: their digests and limits cannot be checked."
    for side in (base, new):
        if side.scripted:
            yield f"{side.label} of {side.run} had a scripted model."
        if side.model_changed:
            yield f"The model changed in run {side.run} (model_changed): {side.name}."
    if base.label == new.label and base.models and new.models and base.models[0] != new.models[0]:
        yield f"{new.label} ran on {base.models[0]} in base, and on {new.models[0]} in new."


def _pairing(base: Side, new: Side, names: list[str], alpha: float, max_drop: float | None) -> Pairing:
    pairs = [(base.tasks[name].count, new.tasks[name].count) for name in names]
    change, p_value = round(stats.change(pairs), 12), stats.p_value(pairs)
    told = p_value <= alpha and change != 0
    size = max(abs(change), _SMALLEST_OF_INTEREST)
    moved = [
        TaskChange(task=name, base=old, new=young, change=young.rate - old.rate)
        for name, (old, young) in zip(names, pairs, strict=True)
    ]
    moved.sort(key=lambda task: -abs(task.change))
    return Pairing(
        base=_standing(base, names),
        new=_standing(new, names),
        verdict="cannot tell" if not told else "better" if change > 0 else "worse",
        tasks=len(names),
        change=change,
        p_value=p_value,
        over_max_drop=max_drop is not None and round(-100 * change, 8) > max_drop,
        trials_needed=None if told else stats.trials_needed(pairs, size, alpha),
        detectable=None if told else size,
        regressed=[task for task in moved if task.change < 0],
        improved=[task for task in moved if task.change > 0],
    )


def _standing(side: Side, names: list[str]) -> Standing:
    tallies = [side.tasks[name] for name in names]
    rates = [tally.count.rate for tally in tallies]
    figures: dict[str, Any] = {}
    for key in ("errors", "unfinished", "false_completions", "complete_timeouts"):
        # Of every task: one that was left out for its errors must not hide them.
        figures[key] = sum(getattr(tally, key) for tally in side.tasks.values())
    for key in ("cost_usd", "seconds"):
        values = [getattr(tally, key) for tally in tallies]
        figures[key] = None if None in values else fmean(values)
    return Standing(
        run=side.run,
        label=side.label,
        name=side.name,
        models=side.models,
        model_changed=side.model_changed,
        pass_rate=fmean(rates),
        interval=stats.interval(rates),
        **figures,
    )
