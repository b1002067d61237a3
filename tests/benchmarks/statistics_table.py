"""Prints the table in docs/statistics.md: python -m tests.benchmarks.statistics_table [REPEATS]"""

import random
import sys

from runner.report import stats

# name: (the population's mean, a draw of one task's true pass rate)
POPULATIONS = {
    "alike": (0.5, lambda rng: 0.5),
    "even": (0.5, lambda rng: rng.random()),
    "split": (0.6, lambda rng: rng.betavariate(0.3, 0.2)),
    "all or nothing": (0.7, lambda rng: float(rng.random() < 0.7)),
    "a few impossible": (0.72, lambda rng: 0.9 * (rng.random() < 0.8)),
    "nearly solved": (0.95, lambda rng: rng.betavariate(1.9, 0.1)),
    "nearly unsolved": (0.05, lambda rng: rng.betavariate(0.1, 1.9)),
}


def run(rng, chances, trials):
    return [stats.Count(sum(rng.random() < chance for _ in range(trials)), trials) for chance in chances]


def simulate(population, tasks, trials, repeats):
    """Returns the coverage, the mean width, and false alarms between two runs of one agent."""
    mean, draw = POPULATIONS[population]
    rng = random.Random(f"{population} {tasks} {trials}")
    covered = width = alarms = 0
    for _ in range(repeats):
        chances = [draw(rng) for _ in range(tasks)]
        base, new = run(rng, chances, trials), run(rng, chances, trials)
        low, high = stats.interval([count.rate for count in base])
        covered += low <= mean <= high
        width += high - low
        alarms += stats.p_value(list(zip(base, new, strict=True))) <= stats.ALPHA
    return covered / repeats, width / repeats, alarms / repeats


def power(drop, tasks, trials, repeats):
    """Returns how often the verdict is `worse` when evenly spread pass rates lose `drop` on average."""
    rng = random.Random(f"{drop} {tasks} {trials}")
    found = 0
    for _ in range(repeats):
        chances = [rng.random() for _ in range(tasks)]
        worse = [chance * (1 - 2 * drop) for chance in chances]
        pairs = list(zip(run(rng, chances, trials), run(rng, worse, trials), strict=True))
        found += stats.p_value(pairs) <= stats.ALPHA and stats.change(pairs) < 0
    return found / repeats


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 4000
    print("| Tasks | Trials | Lowest coverage | Width | Most false alarms | Power: 10 points | 20 | 30 |")
    print("|---" * 8 + "|")
    for tasks in (5, 10, 20, 50, 200):
        for trials in (1, 3, 10):
            found = {name: simulate(name, tasks, trials, repeats) for name in POPULATIONS}
            coverage, _, alarms = zip(*found.values(), strict=True)
            powers = " | ".join(f"{power(drop, tasks, trials, repeats // 4):.0%}" for drop in (0.1, 0.2, 0.3))
            figures = f"{min(coverage):.1%} | {100 * found['even'][1]:.0f} | {max(alarms):.1%} | {powers}"
            print(f"| {tasks} | {trials} | {figures} |", flush=True)
