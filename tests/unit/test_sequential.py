"""Tests the sequential test of --until-decided, and the intervals of a comparison."""

import random
from itertools import product
from math import prod
from statistics import fmean

import pytest

from runner.report import stats
from runner.report.sequential import SequentialTest


def play(outcomes, cap, margin=0.1, alpha=0.05):
    """`outcomes` has both agents' for each task. Returns the decision and the trials used."""
    used = dict.fromkeys(outcomes, 0)

    def outcomes_of(block):
        used[block.task] = block.trials.stop
        return [side[block.trials.start : block.trials.stop] for side in outcomes[block.task]]

    test = SequentialTest(list(outcomes), cap, alpha, margin, "seed")
    test.advance(outcomes_of)
    return test.decision, used


def always(base, new, count, prefix="task"):
    return {f"{prefix}{number}": ([base] * 50, [new] * 50) for number in range(count)}


@pytest.mark.parametrize(("rates", "cap"), [([0.5], 6), ([0.5, 0.3], 3), ([0.5] * 3, 2), ([0.5] * 6, 1)])
@pytest.mark.parametrize("margin", [0, 1])
def test_over_all_possible_outcomes_false_alarms_stay_within_alpha(rates, cap, margin):
    chance_of_alarm = 0
    for flat in product((False, True), repeat=2 * cap * len(rates)):
        sides = [flat[start : start + cap] for start in range(0, len(flat), cap)]
        outcomes = {str(task): sides[2 * task : 2 * task + 2] for task in range(len(rates))}
        if play(outcomes, cap, margin, alpha=0.2)[0] in ("better", "worse"):
            chances = (
                rates[at // (2 * cap)] if passed else 1 - rates[at // (2 * cap)]
                for at, passed in enumerate(flat)
            )
            chance_of_alarm += prod(chances)
    assert 0 < chance_of_alarm <= 0.2


def test_false_alarms_stay_near_alpha_over_many_looks():
    rng = random.Random(16)
    rates = [0.05, 0.3, 0.5, 0.5, 0.8, 1]

    def is_alarm():
        outcomes = {
            str(at): [[rng.random() < rate for _ in range(30)] for _ in "ab"] for at, rate in enumerate(rates)
        }
        return play(outcomes, 30, margin=0)[0] in ("better", "worse")

    assert 0.025 < fmean(is_alarm() for _ in range(600)) < 0.07


@pytest.mark.parametrize(("base", "new", "decision"), [(False, True, "better"), (True, False, "worse")])
def test_a_clear_difference_is_decided_once_every_task_has_run(base, new, decision):
    assert play(always(base, new, 30), 5) == (decision, dict.fromkeys(always(base, new, 30), 1))


def test_agents_that_always_agree_differ_too_little_to_matter():
    decision, used = play(always(True, True, 60), 5)
    assert (decision, set(used.values())) == ("too small to matter", {1})


def test_a_smaller_margin_takes_more_trials():
    assert sum(play(always(True, True, 60), 5, margin=0.03)[1].values()) > 120


def test_dropped_tasks_are_no_evidence_that_a_change_is_small():
    assert play(always(True, True, 9), 5) == ("out of trials", dict.fromkeys(always(True, True, 9), 3))


def test_only_tasks_whose_trials_disagree_get_all_their_trials():
    outcomes = always(True, True, 3) | {"mixed": ([True, False] * 3, [False, True] * 3)}
    assert play(outcomes, 5)[1] == {"task0": 3, "task1": 3, "task2": 3, "mixed": 5}


def test_errors_decide_nothing():
    assert play(always(False, None, 100), 5)[0] == "out of trials"


def test_a_finished_block_waits_for_the_ones_before_it():
    test = SequentialTest(list(always(False, True, 30)), 5, 0.05, 0.1, "seed")
    first, *_ = test.next_blocks()
    test.advance(lambda block: None if block == first else ([False], [True]))
    assert (test.decision, next(test.next_blocks())) == (None, first)


@pytest.mark.parametrize(("tasks", "trials"), [(1, 10), (5, 3), (40, 1), (40, 5)])
def test_the_interval_of_the_change_in_pass_rate_holds_the_truth(tasks, trials):
    rng = random.Random(tasks + trials)

    def is_covered():
        rates = [(rng.choice([0, 0.2, 0.5, 1]), rng.choice([0, 0.5, 0.9, 1])) for _ in range(tasks)]
        pairs = [
            [stats.Count(sum(rng.random() < p for _ in range(trials)), trials) for p in pair]
            for pair in rates
        ]
        low, high = stats.change_interval(pairs, 0.95)
        return low <= fmean(new - base for base, new in rates) <= high and high - low < 1.4

    assert fmean(is_covered() for _ in range(400)) > 0.93


@pytest.mark.parametrize(("tasks", "trials"), [(1, 3), (3, 1), (10, 1), (10, 4)])
def test_the_interval_of_a_mean_change_holds_the_truth_about_95_times_in_100(tasks, trials):
    rng = random.Random(tasks + trials)

    def is_covered():
        sizes = [rng.uniform(10, 100) for _ in range(tasks)]
        samples = [
            [[rng.gauss(size + shift, 5) for _ in range(trials)] for shift in (0, 3)] for size in sizes
        ]
        low, high = stats.mean_change_interval(samples)
        return low <= 3 <= high

    assert 0.92 < fmean(is_covered() for _ in range(600)) < 0.99


def test_one_trial_a_side_has_no_interval():
    assert stats.mean_change_interval([([1], [2])]) is None
