"""Applies the sequential test to the trials of a run that has --until-decided."""

from collections.abc import Iterator, Mapping

from runner.report import stats
from runner.report.sequential import Block, Outcomes, SequentialTest
from runner.results import Status
from runner.store import AgentVariant, Manifest

# A trial is known by its task, its agent's label and its number.
TrialKey = tuple[str, str, int]
Statuses = Mapping[TrialKey, Status]


class StoppingRule:
    """Compares each agent of a run with the first. It depends on nothing but the trials' statuses."""

    def __init__(self, manifest: Manifest) -> None:
        self._first_trial = manifest.first_trial
        self._base, *others = manifest.agents
        margin = (manifest.margin or 0) / 100
        # The test of each later agent is under that agent's label.
        self.tests = {
            agent.label: SequentialTest(
                tasks, manifest.trials, stats.ALPHA / len(others), margin, manifest.seed
            )
            for agent in others
            if (tasks := shared_tasks(manifest, self._base, agent))
        }

    @property
    def is_decided(self) -> bool:
        return all(test.decision for test in self.tests.values())

    def advance(self, statuses: Statuses) -> None:
        """Takes the statuses of the trials that have finished so far."""
        for label, test in self.tests.items():

            def outcomes_of(block: Block, label: str = label) -> tuple[Outcomes, Outcomes] | None:
                if not all(key in statuses for key in self._trials_of(block, label)):
                    return None
                keys = list(self._trials_of(block, label))
                passed = [None if statuses[key] == "error" else statuses[key] == "pass" for key in keys]
                return passed[0::2], passed[1::2]

            test.advance(outcomes_of)

    def wanted_trials(self) -> Iterator[TrialKey]:
        """Yields the trials that the undecided tests can use now, finished or not, the most urgent first."""
        # The test that is behind goes first, so that the agents' trials of a task run close together in time.
        for label, test in sorted(self.tests.items(), key=lambda item: item[1].position):
            for block in test.next_blocks():
                yield from self._trials_of(block, label)

    def _trials_of(self, block: Block, label: str) -> Iterator[TrialKey]:
        for index in block.trials:
            for side in (self._base.label, label):
                yield block.task, side, self._first_trial + index


def shared_tasks(manifest: Manifest, base: AgentVariant, new: AgentVariant) -> list[str]:
    return [task.name for task in manifest.tasks if base.runs_task(task.name) and new.runs_task(task.name)]
