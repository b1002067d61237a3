"""Simulates --until-decided on real outcomes: python -m tests.benchmarks.early_stopping OUTCOMES.jsonl

Each line of the file has one agent's `responses`, which map a task to its `successes` and `trials`. The rates
in it are taken as the truth. docs/measurements.md says where to get such a file.
"""

import json
import random
import sys
from itertools import permutations
from pathlib import Path
from statistics import fmean

from runner.report import stats
from runner.report.sequential import INTERVAL_LEVEL, SequentialTest
from runner.report.stats import Count
from runner.run.plan import DEFAULT_CAP, DEFAULT_MARGIN

EXPERIMENTS = 4000
BANDS = {"Under 5 points": (0, 5), "5 to 10": (5, 10), "10 to 20": (10, 20), "10 to 11": (10, 11)}


def read_rates(path):
    """Returns each agent's rates on the tasks that all of them ran."""
    agents = [json.loads(line)["responses"] for line in path.read_text().splitlines()]
    tasks = sorted(task for task in agents[0] if all(agent.get(task, {}).get("trials") for agent in agents))
    return [[agent[task]["successes"] / agent[task]["trials"] for task in tasks] for agent in agents]


def experiment(base, new, margin, rng):
    """Draws the trials of the full design, and lets the sequential test ask for those that it wants."""
    drawn = {
        str(task): [[rng.random() < rate for _ in range(DEFAULT_CAP)] for rate in rates]
        for task, rates in enumerate(zip(base, new, strict=True))
    }
    used = dict.fromkeys(drawn, 0)

    def outcomes_of(block):
        used[block.task] = block.trials.stop
        return [side[block.trials.start : block.trials.stop] for side in drawn[block.task]]

    def counts(task, trials):
        return [Count(sum(side[:trials]), trials) for side in drawn[task]]

    test = SequentialTest(list(drawn), DEFAULT_CAP, stats.ALPHA, margin / 100, str(rng.random()))
    test.advance(outcomes_of)
    pairs = [counts(task, used[task]) for task in drawn]
    low, high = stats.change_interval(pairs, INTERVAL_LEVEL)
    truth = fmean(new) - fmean(base)
    verdicts = ("better",) if truth > 0 else ("better", "worse")
    return {
        "full": stats.judge([counts(task, DEFAULT_CAP) for task in drawn], stats.ALPHA).verdict in verdicts,
        "verdict": test.decision in verdicts,
        "small": test.decision == "too small to matter",
        "trials": fmean(used.values()) / DEFAULT_CAP,
        "covered": low <= truth <= high,
        "rate_bias": fmean(count.rate for _, count in pairs) - fmean(new),
        "change_bias": stats.change(pairs) - truth,
    }


def main(path, margin=DEFAULT_MARGIN):
    agents = read_rates(Path(path))
    means = list(map(fmean, agents))
    pairs = {"None": [(agent, agent) for agent in agents]}
    for title, (low, high) in BANDS.items():
        ordered = permutations(range(len(agents)), 2)
        pairs[title] = [
            (agents[a], agents[b]) for a, b in ordered if low < 100 * (means[b] - means[a]) <= high
        ]
    print(f"{len(agents)} agents, {len(agents[0])} tasks, {EXPERIMENTS} experiments a row\n")
    print(
        "| True difference | Five full rounds give a verdict | `--until-decided` does | It says too small "
        "| Share of the trials | Interval holds the truth | Bias of a rate | Bias of the change |"
    )
    print("|---" * 8 + "|")
    rng = random.Random(16)
    for title, choices in pairs.items():
        runs = [experiment(*rng.choice(choices), float(margin), rng) for _ in range(EXPERIMENTS)]
        cells = [
            f"{100 * mean:+.1f}" if name.endswith("bias") else f"{mean:.1%}"
            for name in runs[0]
            for mean in [fmean(run[name] for run in runs)]
        ]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
