"""Defines where trials run, and implements that for this machine. `dask` does so for a cluster."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from threading import Event
from typing import Protocol

from tenacity import Retrying, retry_if_result, stop_after_delay, stop_when_event_set, wait_fixed

from runner.errors import Interrupted
from runner.files import check_cache
from runner.gateway.gateway import Gateway
from runner.results import Result
from runner.run.plan import StoredRun
from runner.run.settings import RunSettings
from runner.run_cache import RunCache
from runner.sandbox.capacity import Capacity, Reservation
from runner.sandbox.protocols import Backend
from runner.task.model import Task
from runner.task.services import MAIN
from runner.trial import Trial, TrialJob, TrialOptions

# Without --jobs, at most this many trials run at once for each CPU, and in all.
_MOST_TRIALS_PER_CPU = 16
_MOST_TRIALS = 64


class Executor(Protocol):
    """Runs single trials for the scheduler, which calls it from several threads."""

    @property
    def gateway(self) -> Gateway:
        """The gateway knows what the run has spent, and whether it must stop."""

    def prepare(self, stored: StoredRun, tasks: Sequence[Task], trials: int) -> int:
        """Gets ready for this many trials of these tasks, and returns how many may run at once."""

    def reserve(self, task: Task, *, may_share: bool) -> AbstractContextManager[Reservation]:
        """Waits until there is room for a trial. Without `may_share`, it keeps its full limits throughout."""

    def run(self, job: TrialJob) -> Result:
        """Fills the trial's folder, with result.json last. Raises Interrupted if the run ends first."""

    def recover(self) -> bool:
        """Waits a limited time after a fault of the engine, and tells whether trials can run again."""

    def close(self) -> None:
        """Ends the trials that are running, and removes their sandboxes."""


class LocalExecutor:
    """Runs trials in this process, as many at once as the engine has room for."""

    def __init__(
        self, backend: Backend, gateway: Gateway, settings: RunSettings, options: TrialOptions
    ) -> None:
        self.backend = backend
        self.gateway = gateway
        self._settings = settings
        self._options = replace(
            options, keep_snapshot=settings.keep_snapshots, judge_model=settings.judge_model
        )
        self._cache = RunCache(backend)
        self._capacity = Capacity(backend, gateway.throttled_until)
        self._most_at_once = 1
        check_cache()
        backend.prepare()

    def prepare(self, stored: StoredRun, tasks: Sequence[Task], trials: int) -> int:
        allowed = most_at_once(self.backend, self._settings, tasks)
        wanted = self._settings.jobs
        if wanted and wanted > allowed:
            self.backend.notify(
                f"The trials' CPU and memory limits leave room for {allowed} at a time, not {wanted}. "
                "Lower --cpus or --memory, or pass --overcommit."
            )
        self._most_at_once = min(allowed, trials)
        return self._most_at_once

    def reserve(self, task: Task, *, may_share: bool) -> AbstractContextManager[Reservation]:
        if self._settings.overcommit:
            return nullcontext(Reservation())
        limits = task.spec.total_limits
        may_wait = 0.0
        if may_share and _can_share(self.backend, task):
            # In the worst case, all trials want their whole limits at the same time.
            turns = math.ceil(self._most_at_once / self._capacity.room_for(limits))
            may_wait = (turns - 1) * (limits.timeout + limits.grader_timeout)
        return self._capacity.holding(limits, may_wait)

    def run(self, job: TrialJob) -> Result:
        # Grading costs nothing, so a job that only grades still runs when the money has run out.
        if self.gateway.has_ended and not job.grades_stored_work:
            raise Interrupted
        return Trial(job, self._cache, self.gateway, self._options).run()

    def recover(self) -> bool:
        self._cache.forget()
        if self.backend.is_reachable():
            return True
        self.backend.notify("The engine does not answer. Waiting for it.")
        return wait_until(self.backend.is_reachable, self._settings.engine_wait, self.backend.closing)

    def close(self) -> None:
        self.backend.close()


def most_at_once(backend: Backend, settings: RunSettings, tasks: Sequence[Task]) -> int:
    """Returns how many trials may run at once, if their agents leave room for that."""
    fitting = max(Capacity(backend).room_for(task.spec.total_limits) for task in tasks)
    if settings.overcommit:
        return settings.jobs or fitting
    if not any(_can_share(backend, task) for task in tasks):
        return min(settings.jobs or fitting, fitting)
    if settings.jobs:
        return settings.jobs
    # When the money runs out, all that the running trials have spent is lost.
    if settings.max_cost is not None:
        return fitting
    return max(fitting, min(_MOST_TRIALS_PER_CPU * backend.cpus, _MOST_TRIALS))


def _can_share(backend: Backend, task: Task) -> bool:
    """A service that is slowed down could fail the agent, which would get no time back for that."""
    return not task.spec.services.keys() - {MAIN} and backend.available_memory() is not None


def wait_until(condition: Callable[[], bool], seconds: float, cancelled: Event) -> bool:
    """Polls a condition, and tells whether it became true in time."""
    polling = Retrying(
        retry=retry_if_result(lambda holds: not holds),
        wait=wait_fixed(0.5),
        stop=stop_after_delay(seconds) | stop_when_event_set(cancelled),
        retry_error_callback=lambda _: False,
    )
    return polling(condition)
