"""Estimators and tests on counts of passes. docs/statistics.md gives the reasons and the simulations."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, comb, log2, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

ALPHA = 0.05
POWER = 0.8
_NORMAL = NormalDist()
# From this variance of the count of passes, the normal curve is as good as the exact sum.
_NORMAL_FROM = 25
# How finely the test tells apart the weights of tasks with unequal numbers of trials.
_WEIGHT_STEPS = 12


class Count(NamedTuple):
    passes: int
    n: int

    @property
    def rate(self) -> float:
        return self.passes / self.n


Pairs = Sequence[tuple[Count, Count]]


def pass_hat_k(passes: int, n: int) -> dict[int, float]:
    """For each k up to n, the chance that k trials drawn without replacement all pass."""
    chance, curve = 1.0, {}
    for drawn in range(n):
        chance *= max(passes - drawn, 0) / (n - drawn)
        curve[drawn + 1] = chance
    return curve


def pass_at_k(passes: int, n: int) -> dict[int, float]:
    """Likewise, the chance that at least one passes."""
    return {k: passes / n if k == 1 else 1 - chance for k, chance in pass_hat_k(n - passes, n).items()}


def mean_curve(curves: Sequence[dict[int, float]]) -> dict[int, float]:
    """Only as far as every task reaches, so that each point is about the same tasks."""
    return {k: fmean(curve[k] for curve in curves) for k in min(curves, key=len, default={})}


def flakiness(rate: float) -> float:
    return sum((-p * log2(p) for p in (rate, 1 - rate) if p), 0.0)


def interval(rates: Sequence[float]) -> tuple[float, float]:
    """95% for the mean of tasks' rates: Agresti and Coull's interval, with a task as the unit.

    Two made-up tasks at 0 and two at 1 stand for the kinds of task that a small suite has missed.
    """
    padded = [*rates, 0, 0, 1, 1]
    centre, mean = fmean(padded), fmean(rates)
    variance = sum((rate - centre) ** 2 for rate in padded) / (len(padded) - 1)
    half = _NORMAL.inv_cdf(1 - ALPHA / 2) * sqrt(variance / len(padded))
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))


def change(pairs: Pairs) -> float:
    return fmean(new.rate - base.rate for base, new in pairs)


def p_value(pairs: Pairs) -> float:
    """Two-sided, for the mean change. With no true change, a task's passes fall on either side alike."""
    mixed = [(base, new) for base, new in pairs if 0 < base.passes + new.passes < base.n + new.n]
    if not mixed:
        return 1.0
    # Moving one pass to the new side moves a task's change by this much.
    steps = [1 / base.n + 1 / new.n for base, new in mixed]
    top = max(steps)
    weights = [max(1, round(_WEIGHT_STEPS * step / top)) for step in steps]
    seen, mean, variance = 0, 0.0, 0.0
    for weight, (base, new) in zip(weights, mixed, strict=True):
        n = base.n + new.n
        seen += weight * new.passes
        mean += weight * new.n * (base.passes + new.passes) / n
        variance += weight**2 * _spread(base, new) * base.n * new.n / n
    # The tail is the one that the change points to, so rounded weights can never prove the opposite.
    way = 1 if change(pairs) > 0 else -1
    if variance >= _NORMAL_FROM * _WEIGHT_STEPS**2:
        return min(1.0, 2 * _NORMAL.cdf((_WEIGHT_STEPS / 2 - way * (seen - mean)) / sqrt(variance)))
    chances = {0: 1.0}
    for weight, pair in zip(weights, mixed, strict=True):
        chances = _add(chances, weight, *pair)
    return min(1.0, 2 * sum(chance for total, chance in chances.items() if way * (total - seen) >= 0))


def trials_needed(pairs: Pairs, size: float, alpha: float = ALPHA) -> int:
    """Per task and side, to find a change of `size` with 80% power. Always more than the smaller side has."""
    # Tasks that never varied would have to vary for such a change to exist.
    spread = max(fmean(_spread(base, new) for base, new in pairs), size / 2 * (1 - size / 2))
    # An estimate from few trials can exceed what any pass rate allows.
    spread = min(spread, 0.25)
    noise = (_NORMAL.inv_cdf(1 - alpha / 2) + _NORMAL.inv_cdf(POWER)) * sqrt(2 * spread)
    # The root of size = noise / sqrt(total) + 1 / total, whose last term allows for whole passes.
    total = ((noise + sqrt(noise**2 + 4 * size)) / (2 * size)) ** 2
    return max(ceil(total / len(pairs)), min(side.n for pair in pairs for side in pair) + 1)


def _spread(base: Count, new: Count) -> float:
    """The unbiased variance of one trial, with both sides pooled."""
    passes, n = base.passes + new.passes, base.n + new.n
    return passes * (n - passes) / (n * (n - 1))


def _add(chances: dict[int, float], weight: int, base: Count, new: Count) -> dict[int, float]:
    passes = base.passes + new.passes
    ways = comb(base.n + new.n, passes)
    result: dict[int, float] = defaultdict(float)
    for on_new in range(max(0, passes - base.n), min(passes, new.n) + 1):
        share = comb(new.n, on_new) * comb(base.n, passes - on_new) / ways
        for total, chance in chances.items():
            result[total + weight * on_new] += chance * share
    return result
