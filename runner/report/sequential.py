"""Decides, while a run goes, whether a new agent is better or worse than its base, and what to run next.

This is a group sequential permutation test with Lan and DeMets's alpha spending. The trials come in blocks:
one task, with one or two trials of each agent. If the agents are the same, then given how many trials of a
block passed, each is as likely to be either agent's. That makes the distribution of the new agent's lead
known exactly, and so too the chance of having crossed a boundary at any of the looks so far. Which blocks are
run depends only on such totals, and so leaves that distribution as it is. docs/statistics.md says more.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import comb, sqrt
from statistics import NormalDist
from typing import Literal

Decision = Literal["better", "worse", "too small to matter", "out of trials"]
# A trial that ended in an error is None.
Outcomes = Sequence[bool | None]
# These are the levels of the interval that reports show, and of the one that must lie within the margin. Both
# are higher than usual, to allow for the repeated looks.
INTERVAL_LEVEL = 0.99
_MARGIN_LEVEL = 0.995
# A higher power saves more of alpha for the late looks, which find the small changes.
_SPENDING_POWER = 2
_TRIALS_PER_BLOCK = 2
# A task is dropped once all its trials agree, and each agent has had this many or a third of the cap.
_MIN_TRIALS_TO_DROP = 3


@dataclass(frozen=True)
class Block:
    """Names the trials that both agents get on one task at one stage. A run's first trial is 0."""

    task: str
    trials: range


class SequentialTest:
    """Takes the outcomes of its blocks in a fixed order, so that quick trials count no sooner than others."""

    def __init__(self, tasks: Sequence[str], cap: int, alpha: float, margin: float, seed: str) -> None:
        """`cap` is the most trials of one agent on one task, and `margin` is a share from 0 to 1."""
        self.decision: Decision | None = None
        order = random.Random(seed).sample(tasks, len(tasks))
        starts = range(1, cap, _TRIALS_PER_BLOCK)
        stages = [range(1), *(range(start, min(start + _TRIALS_PER_BLOCK, cap)) for start in starts)]
        self._blocks = [Block(task, trials) for trials in stages for task in order]
        self._cap = cap
        self._alpha = alpha
        self._margin = margin
        # This counts the blocks that have been taken or dropped.
        self.position = 0
        # These are the outcomes that each task has had, from either agent.
        self._seen: dict[str, set[bool]] = {task: set() for task in tasks}
        # These count pairs of one trial of each agent: all in the blocks so far, and those of two kinds.
        self._pairs_passed = 0
        self._pairs_scored = 0
        self._pairs_dropped = 0
        # This is the new agent's passes less the base's, and its variance if the agents are the same.
        self._lead = 0
        self._variance = 0.0
        # If they are the same, each lead has this chance of being reached without an earlier stop.
        self._chances = {0: 1.0}
        self._alpha_spent = 0.0

    def advance(self, outcomes_of: Callable[[Block], tuple[Outcomes, Outcomes] | None]) -> None:
        """Takes blocks until the test is decided, or until `outcomes_of` gives None for an unfinished one."""
        while self.decision is None:
            block = self._blocks[self.position]
            if self._is_needed(block):
                outcomes = outcomes_of(block)
                if outcomes is None:
                    return
                self._add(block.task, *outcomes)
            elif self._seen[block.task]:
                self._pairs_dropped += len(block.trials)
            self.position += 1
            self._pairs_passed += len(block.trials)
            # Every task is run once, so that the pass rates cover the whole suite.
            if self.position >= len(self._seen):
                self.decision = self._look()

    def next_blocks(self) -> Iterator[Block]:
        """Yields the blocks that can be run now, which are at most one of each task."""
        end = self.position if self.decision else min(self.position + len(self._seen), len(self._blocks))
        return filter(self._is_needed, map(self._blocks.__getitem__, range(self.position, end)))

    def _is_needed(self, block: Block) -> bool:
        is_mixed = len(self._seen[block.task]) > 1
        return is_mixed or block.trials.start < max(_MIN_TRIALS_TO_DROP, self._cap // 3)

    def _add(self, task: str, base: Outcomes, new: Outcomes) -> None:
        pairs = [(a, b) for a, b in zip(base, new, strict=True) if a is not None and b is not None]
        self._seen[task].update(outcome for pair in pairs for outcome in pair)
        self._pairs_scored += len(pairs)
        self._lead += sum(b - a for a, b in pairs)
        n, passes = len(pairs), sum(map(sum, pairs))
        if 0 < passes < 2 * n:
            chances: dict[int, float] = defaultdict(float)
            for on_new in range(max(0, passes - n), min(passes, n) + 1):
                step = 2 * on_new - passes
                share = comb(n, on_new) * comb(n, passes - on_new) / comb(2 * n, passes)
                self._variance += share * step**2
                for lead, chance in self._chances.items():
                    chances[lead + step] += chance * share
            self._chances = chances

    def _look(self) -> Decision | None:
        self._spend_alpha()
        if self._lead not in self._chances:
            return "better" if self._lead > 0 else "worse"
        largest_small_lead = self._largest_small_lead()
        if abs(self._lead) < largest_small_lead:
            return "too small to matter"
        # A run that would have stopped here can raise no false alarm later, which leaves alpha for others.
        self._chances = {
            lead: each for lead, each in self._chances.items() if abs(lead) >= largest_small_lead
        }
        return "out of trials" if self.position == len(self._blocks) else None

    def _spend_alpha(self) -> None:
        """Removes the most extreme leads, as far as the part of the plan that has gone by allows."""
        allowed = self._alpha * (self._pairs_passed / (len(self._seen) * self._cap)) ** _SPENDING_POWER
        while extreme := max(self._chances, default=0):
            both_tails = 2 * self._chances[extreme]
            if self._alpha_spent + both_tails > allowed:
                return
            self._alpha_spent += both_tails
            del self._chances[extreme], self._chances[-extreme]

    def _largest_small_lead(self) -> float:
        """Returns the lead below which a normal interval for the change lies within the margin.

        A dropped task is taken to go on agreeing. Two made-up pairs that disagree stand for what the scored
        pairs may have missed.
        """
        if not self._pairs_scored:
            return 0
        pairs = self._pairs_scored + self._pairs_dropped
        error = sqrt(self._variance + 2 * (pairs / self._pairs_scored) ** 2)
        return self._margin * pairs - NormalDist().inv_cdf((1 + _MARGIN_LEVEL) / 2) * error
