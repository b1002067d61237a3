"""Estimates and tests pass rates. The manual's page on statistics gives the reasons and simulations."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, comb, log2, sqrt
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

ALPHA = 0.05
POWER = 0.8
_NORMAL = NormalDist()
# Once the count of passes has this variance, the normal curve is as good as the exact sum.
_MIN_VARIANCE_FOR_NORMAL = 25
# Tasks with unequal numbers of trials get unequal weights, which are rounded to this many levels.
_WEIGHT_STEPS = 12
# No pass rate gives one trial a larger variance than this.
_MAX_TRIAL_VARIANCE = 0.25
# If a smaller change was seen, the advice on how many trials to run is for a change of this size.
_SMALLEST_CHANGE_OF_INTEREST = 0.05
# These are the 97.5% points of Student's t, each for at least that many degrees of freedom.
_T_BY_DEGREES = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 15: 2.13, 30: 2.04, 60: 2.0}

ComparisonVerdict = Literal["better", "worse", "cannot tell"]


class Count(NamedTuple):
    """Counts the passes among the `n` scored trials of a task."""

    passes: int
    n: int

    @property
    def rate(self) -> float:
        return self.passes / self.n


# Each pair holds one task's count on the base side and its count on the new side.
Pairs = Sequence[tuple[Count, Count]]


def pass_hat_k(passes: int, n: int) -> dict[int, float]:
    """Returns, for each k up to n, the chance that k trials drawn without replacement all pass."""
    curve = {}
    chance = 1.0
    for drawn in range(n):
        chance *= max(passes - drawn, 0) / (n - drawn)
        curve[drawn + 1] = chance
    return curve


def pass_at_k(passes: int, n: int) -> dict[int, float]:
    """Returns, for each k up to n, the chance that any of k trials drawn without replacement passes."""
    all_fail = pass_hat_k(n - passes, n)
    # At k = 1, dividing gives exactly the pass rate, where subtracting would leave a rounding error.
    return {k: passes / n if k == 1 else 1 - chance for k, chance in all_fail.items()}


def mean_curve(curves: Sequence[dict[int, float]]) -> dict[int, float]:
    """Averages the tasks' curves as far as the shortest reaches, so that each point covers the same tasks."""
    shortest = min(curves, key=len, default={})
    return {k: fmean(curve[k] for curve in curves) for k in shortest}


def flakiness(rate: float) -> float:
    """Returns the entropy of a pass rate in bits: 0 if the trials always agree, and 1 for a coin toss."""
    return sum((-p * log2(p) for p in (rate, 1 - rate) if p), 0.0)


def interval(rates: Sequence[float]) -> tuple[float, float]:
    """Returns Agresti and Coull's 95% interval for the mean of the tasks' rates, with a task as the unit.

    Two made-up tasks at 0 and two at 1 stand for the kinds of task that a small suite has missed.
    """
    padded = [*rates, 0, 0, 1, 1]
    centre = fmean(padded)
    variance = sum((rate - centre) ** 2 for rate in padded) / (len(padded) - 1)
    half_width = _NORMAL.inv_cdf(1 - ALPHA / 2) * sqrt(variance / len(padded))
    # The padding moves the centre, so the interval is widened if it would not hold the observed mean.
    mean = fmean(rates)
    low = min(mean, centre - half_width)
    high = max(mean, centre + half_width)
    return max(0.0, low), min(1.0, high)


def change(pairs: Pairs) -> float:
    """Returns the mean change in the tasks' pass rates, from -1 to 1."""
    return fmean(new.rate - base.rate for base, new in pairs)


def change_interval(pairs: Pairs, level: float) -> tuple[float, float]:
    """Returns a normal interval for the mean change on these exact tasks.

    Two made-up pairs of trials that disagree keep it from shrinking to nothing when no real pair does.
    """
    variance = fmean(_pooled_variance(base, new) * (1 / base.n + 1 / new.n) for base, new in pairs) / len(
        pairs
    )
    trials_per_side = sum(base.n + new.n for base, new in pairs) / 2
    half_width = _NORMAL.inv_cdf((1 + level) / 2) * sqrt(variance + 2 / trials_per_side**2)
    return max(-1.0, change(pairs) - half_width), min(1.0, change(pairs) + half_width)


def mean_change_interval(
    samples: Sequence[tuple[Sequence[float], Sequence[float]]],
) -> tuple[float, float] | None:
    """Returns a 95% interval for the mean over tasks of a figure's change, or None with one trial a side.

    Each sample holds one task's values on the base side and on the new side. If every side has two values,
    this is Welch's interval within the tasks. Otherwise it is the paired interval over the tasks.
    """
    changes = [fmean(new) - fmean(base) for base, new in samples]
    sides = [side for sample in samples for side in sample]
    if all(len(side) > 1 for side in sides):
        parts = [(_variance(side) / len(side) / len(samples) ** 2, len(side) - 1) for side in sides]
    elif len(changes) > 1:
        parts = [(_variance(changes) / len(changes), len(changes) - 1)]
    else:
        return None
    variance = sum(part for part, _ in parts)
    degrees = 1 / sum((part / variance) ** 2 / own for part, own in parts) if variance else 1
    half_width = min(t for needed, t in _T_BY_DEGREES.items() if needed <= max(1, degrees + 1e-9)) * sqrt(
        variance
    )
    return fmean(changes) - half_width, fmean(changes) + half_width


def _variance(values: Sequence[float]) -> float:
    """This is far quicker than that of `statistics`, which computes with fractions."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


class Judgement(NamedTuple):
    """Holds the result of the test for a number of trials that was fixed beforehand."""

    verdict: ComparisonVerdict
    change: float
    p_value: float
    # After "cannot tell", this many trials per task and side would find a change of size `detectable`.
    trials_needed: int | None = None
    detectable: float | None = None


def judge(pairs: Pairs, alpha: float) -> Judgement:
    # Rounding keeps floating-point error from looking like a change.
    observed = round(change(pairs), 12)
    chance = p_value(pairs)
    if chance <= alpha and observed:
        return Judgement("better" if observed > 0 else "worse", observed, chance)
    detectable = max(abs(observed), _SMALLEST_CHANGE_OF_INTEREST)
    return Judgement("cannot tell", observed, chance, trials_needed(pairs, detectable, alpha), detectable)


def p_value(pairs: Pairs) -> float:
    """Returns the two-sided p-value of the mean change, from a permutation test within each task.

    With no true change, each of a task's passes is as likely to be any of its trials, on either side.
    The statistic is the weighted number of passes on the new side.
    """
    # A task whose trials all passed, or all failed, is the same under every permutation.
    mixed = [(base, new) for base, new in pairs if 0 < base.passes + new.passes < base.n + new.n]
    if not mixed:
        return 1.0
    # Moving one pass to the new side moves a task's change by this much.
    steps = [1 / base.n + 1 / new.n for base, new in mixed]
    largest_step = max(steps)
    weights = [max(1, round(_WEIGHT_STEPS * step / largest_step)) for step in steps]
    observed = 0
    mean = 0.0
    variance = 0.0
    for weight, (base, new) in zip(weights, mixed, strict=True):
        n = base.n + new.n
        observed += weight * new.passes
        mean += weight * new.n * (base.passes + new.passes) / n
        variance += weight**2 * _pooled_variance(base, new) * base.n * new.n / n
    # The tail is the one that the change points to, so rounded weights can never prove the opposite.
    direction = 1 if change(pairs) > 0 else -1
    if variance >= _MIN_VARIANCE_FOR_NORMAL * _WEIGHT_STEPS**2:
        continuity_correction = _WEIGHT_STEPS / 2
        tail = _NORMAL.cdf((continuity_correction - direction * (observed - mean)) / sqrt(variance))
    else:
        chances = {0: 1.0}
        for weight, (base, new) in zip(weights, mixed, strict=True):
            chances = _add_task(chances, weight, base, new)
        tail = sum(chance for total, chance in chances.items() if direction * (total - observed) >= 0)
    return min(1.0, 2 * tail)


def trials_needed(pairs: Pairs, size: float, alpha: float = ALPHA) -> int:
    """Returns how many trials per task and side would find a change of `size` with 80% power.

    The answer is always more than the fewest trials that any task has now.
    """
    # Tasks that never varied would have to vary for such a change to exist.
    variance = max(fmean(_pooled_variance(base, new) for base, new in pairs), size / 2 * (1 - size / 2))
    # An estimate from few trials can exceed what any pass rate allows.
    variance = min(variance, _MAX_TRIAL_VARIANCE)
    noise = (_NORMAL.inv_cdf(1 - alpha / 2) + _NORMAL.inv_cdf(POWER)) * sqrt(2 * variance)
    # This solves size = noise / sqrt(total) + 1 / total, whose last term allows for whole passes.
    total = ((noise + sqrt(noise**2 + 4 * size)) / (2 * size)) ** 2
    fewest_now = min(min(base.n, new.n) for base, new in pairs)
    return max(ceil(total / len(pairs)), fewest_now + 1)


def _pooled_variance(base: Count, new: Count) -> float:
    """Returns the unbiased variance of one trial, with both sides pooled."""
    passes = base.passes + new.passes
    n = base.n + new.n
    return passes * (n - passes) / (n * (n - 1))


def _add_task(chances: dict[int, float], weight: int, base: Count, new: Count) -> dict[int, float]:
    """Extends the distribution of the statistic by one task, whose passes split hypergeometrically."""
    passes = base.passes + new.passes
    ways = comb(base.n + new.n, passes)
    result: dict[int, float] = defaultdict(float)
    for on_new in range(max(0, passes - base.n), min(passes, new.n) + 1):
        share = comb(new.n, on_new) * comb(base.n, passes - on_new) / ways
        for total, chance in chances.items():
            result[total + weight * on_new] += chance * share
    return result
