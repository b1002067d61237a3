"""Tests the estimators and the significance test against brute force and simulation."""

import random
from fractions import Fraction
from itertools import combinations, product
from math import comb
from statistics import fmean

import pytest

from runner.report import stats
from runner.report.stats import Count
from tests.benchmarks.statistics_table import POPULATIONS, power, run, simulate


def test_estimators_agree_with_drawing_every_subset():
    for n in range(1, 9):
        for passes in range(n + 1):
            at = stats.pass_at_k(passes, n)
            hat = stats.pass_hat_k(passes, n)
            assert list(at) == list(hat) == list(range(1, n + 1))
            for k in at:
                draws = list(combinations([True] * passes + [False] * (n - passes), k))
                assert at[k] == pytest.approx(fmean(map(any, draws)))
                assert hat[k] == pytest.approx(fmean(map(all, draws)))


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.85])
def test_estimators_are_unbiased(chance):
    n = 5
    binomial = {
        passes: comb(n, passes) * chance**passes * (1 - chance) ** (n - passes) for passes in range(n + 1)
    }
    for k in range(1, n + 1):
        expected_at = sum(weight * stats.pass_at_k(passes, n)[k] for passes, weight in binomial.items())
        expected_hat = sum(weight * stats.pass_hat_k(passes, n)[k] for passes, weight in binomial.items())
        assert expected_at == pytest.approx(1 - (1 - chance) ** k)
        assert expected_hat == pytest.approx(chance**k)


def test_flakiness_is_the_entropy_in_bits():
    assert [round(stats.flakiness(rate), 3) for rate in (0, 1 / 3, 0.5, 1)] == [0, 0.918, 1, 0]


@pytest.mark.parametrize("rate", [0, 1])
def test_the_interval_is_wide_even_if_five_tasks_agree(rate):
    low, high = stats.interval([rate] * 5)
    assert rate in (low, high)
    assert high - low > 0.45


def test_the_interval_holds_the_mean():
    rng = random.Random(1)
    for _ in range(300):
        rates = [rng.choice([0, 1, 1, rng.random()]) for _ in range(rng.randint(1, 40))]
        low, high = stats.interval(rates)
        assert 0 <= low <= fmean(rates) <= high <= 1 and low < high


def _p_value_by_brute_force(pairs):
    def possible_changes(base, new):
        passes = base.passes + new.passes
        trials = [1] * passes + [0] * (base.n + new.n - passes)
        passes_on_new_side = map(sum, combinations(trials, new.n))
        return [Fraction(on_new, new.n) - Fraction(passes - on_new, base.n) for on_new in passes_on_new_side]

    observed = sum(Fraction(new.passes, new.n) - Fraction(base.passes, base.n) for base, new in pairs)
    totals = [sum(changes) for changes in product(*(possible_changes(base, new) for base, new in pairs))]
    direction = 1 if observed > 0 else -1
    return min(1, 2 * fmean(direction * total >= direction * observed for total in totals))


def test_the_p_value_agrees_with_trying_every_permutation():
    rng = random.Random(2)
    for _ in range(80):
        if rng.random() < 0.6:
            sizes = [(rng.randint(1, 3), rng.randint(1, 3))] * 3
        else:
            sizes = [(1, 1), (2, 2), (1, 2)]
        pairs = [tuple(Count(rng.randint(0, n), n) for n in size) for size in sizes]
        assert stats.p_value(pairs) == pytest.approx(_p_value_by_brute_force(pairs))


def test_the_normal_curve_agrees_with_the_exact_sum(monkeypatch):
    pairs = [(Count(5, 10), Count(passes, 10)) for passes in [3, 6, 4, 5, 4, 4] * 5]
    approximate = stats.p_value(pairs)
    monkeypatch.setattr(stats, "_MIN_VARIANCE_FOR_NORMAL", 10**9)
    assert 0 < abs(approximate - stats.p_value(pairs)) <= 0.001


def test_gains_on_well_sampled_tasks_never_prove_a_drop():
    pairs = [(Count(1, 1), Count(0, 1)), *[(Count(40, 100), Count(60, 100))] * 3]
    assert stats.change(pairs) < 0 and stats.p_value(pairs) > 0.5


@pytest.mark.parametrize(("tasks", "trials"), [(5, 1), (5, 10), (20, 3), (200, 1)])
def test_intervals_cover_the_truth_and_false_alarms_are_rare(tasks, trials):
    coverage, _, alarms = zip(*(simulate(name, tasks, trials, 100) for name in POPULATIONS), strict=True)
    assert fmean(coverage) >= 0.93 and fmean(alarms) <= 0.05


def test_a_real_drop_is_found():
    assert power(0.3, 20, 3, 100) > 0.85


def test_a_total_collapse_needs_few_trials():
    assert 4 <= stats.trials_needed([(Count(1, 1), Count(0, 1))], 1) <= 6


def test_the_advised_trials_give_the_promised_power():
    rng = random.Random(3)
    trials = stats.trials_needed([(Count(3, 5), Count(2, 5))] * 5, 0.2)
    found = []
    for _ in range(200):
        pairs = list(zip(run(rng, [0.6] * 5, trials), run(rng, [0.4] * 5, trials), strict=True))
        found.append(stats.p_value(pairs) <= stats.ALPHA)
    assert 0.75 <= fmean(found) <= 0.95
