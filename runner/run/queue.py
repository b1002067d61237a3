"""Says which trial a run starts next: the next that is due, or under --until-decided the next that helps."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from runner.report.stopping import StoppingRule, TrialKey
from runner.results import Status
from runner.store import PlannedTrial, Run

_POLL_SECONDS = 0.2


class TrialQueue:
    """Hands out the due trials in order. Several threads use it at once."""

    def __init__(self, due: Sequence[PlannedTrial]) -> None:
        self._due = deque(due)
        self._changed = threading.Condition()
        # The queue hands out at most this many trials, of these tasks.
        self.size = len(due)
        self.tasks = list(dict.fromkeys(planned.task for planned in due))

    def take(self, is_stopped: Callable[[], bool]) -> PlannedTrial | None:
        """Returns None once there is nothing more to run."""
        with self._changed:
            return self._due.popleft() if self._due and not is_stopped() else None

    def finish(self, planned: PlannedTrial, status: Status | None) -> None:
        """Reports the end of a trial that was taken. The status is None if it was interrupted."""


class QueueUntilDecided(TrialQueue):
    """Hands out the due trials, and then those that the stopping rule asks for, until it has its answers."""

    def __init__(self, run: Run, due: Sequence[PlannedTrial]) -> None:
        super().__init__(due)
        self._run = run
        self._agents = {agent.label: agent for agent in run.manifest.agents}
        self._rule = StoppingRule(run.manifest)
        self._running = 0
        trials = list(run.planned_trials())
        self._known = {planned.key for planned in trials}
        due_keys = {planned.key for planned in due}
        results = (
            (planned.key, planned.readable_result()) for planned in trials if planned.key not in due_keys
        )
        self._statuses: dict[TrialKey, Status] = {key: result.status for key, result in results if result}
        self._rule.advance(self._statuses)
        if not self._rule.is_decided:
            self.size = run.manifest.max_trials - len(self._statuses)
            self.tasks = [task.name for task in run.manifest.tasks]

    def take(self, is_stopped: Callable[[], bool]) -> PlannedTrial | None:
        with self._changed:
            while not is_stopped():
                if planned := self._due.popleft() if self._due else self._next_wanted():
                    self._running += 1
                    return planned
                # Only a trial that is still running can lead to another.
                if not self._running or self._rule.is_decided:
                    break
                self._changed.wait(_POLL_SECONDS)
            return None

    def finish(self, planned: PlannedTrial, status: Status | None) -> None:
        with self._changed:
            self._running -= 1
            if status:
                self._statuses[planned.key] = status
                self._rule.advance(self._statuses)
            self._changed.notify_all()

    def _next_wanted(self) -> PlannedTrial | None:
        for key in self._rule.wanted_trials():
            if key not in self._known:
                self._known.add(key)
                task, label, number = key
                return self._run.trial(task, self._agents[label], number)
        return None


def queue_of(run: Run, due: Sequence[PlannedTrial]) -> TrialQueue:
    """A regrade runs no agent, and so adds no trial."""
    is_open_ended = run.manifest.margin is not None and not run.manifest.regrade_of
    return QueueUntilDecided(run, due) if is_open_ended else TrialQueue(due)
