"""Defines where trials run, and implements that for this machine. `dask` does so for a cluster."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from threading import Event
from typing import Protocol

from tenacity import Retrying, retry_if_result, stop_after_delay, stop_when_event_set, wait_fixed

from runner.errors import Interrupted
from runner.files import check_cache
from runner.gateway.gateway import Gateway
from runner.results import Result
from runner.run.capacity import Capacity
from runner.run.plan import StoredRun
from runner.run.settings import RunSettings
from runner.run_cache import RunCache
from runner.sandbox.protocols import Backend
from runner.task.model import Task
from runner.trial import Trial, TrialJob, TrialOptions


class Executor(Protocol):
    """Runs single trials for the scheduler, which calls it from several threads."""

    @property
    def gateway(self) -> Gateway:
        """The gateway knows what the run has spent, and whether it must stop."""

    def prepare(self, stored: StoredRun, tasks: Sequence[Task]) -> int:
        """Gets ready for these tasks, and returns how many of their trials it can run at once."""

    def run(self, job: TrialJob) -> Result:
        """Fills the trial's folder, with result.json last. Raises Interrupted if the run ends first."""

    def recover(self) -> bool:
        """Waits a limited time after a fault of the engine, and tells whether trials can run again."""

    def close(self) -> None:
        """Ends the trials that are running, and removes their sandboxes."""


class LocalExecutor:
    """Runs trials in this process, as many at once as their limits leave room for on the engine."""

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
        self._capacity = Capacity(backend)
        check_cache()
        backend.prepare()

    def prepare(self, stored: StoredRun, tasks: Sequence[Task]) -> int:
        fitting = max(self._capacity.room_for(task.spec.total_limits) for task in tasks)
        wanted = self._settings.jobs
        if wanted and wanted > fitting and not self._settings.overcommit:
            self.backend.notify(
                f"The trials' CPU and memory limits leave room for {fitting} at a time, not {wanted}. "
                "Lower --cpus or --memory, or pass --overcommit."
            )
            return fitting
        return wanted or fitting

    def run(self, job: TrialJob) -> Result:
        limits = job.task.spec.total_limits
        reservation = nullcontext() if self._settings.overcommit else self._capacity.holding(limits)
        with reservation:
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


def wait_until(condition: Callable[[], bool], seconds: float, cancelled: Event) -> bool:
    """Polls a condition, and tells whether it became true in time."""
    polling = Retrying(
        retry=retry_if_result(lambda holds: not holds),
        wait=wait_fixed(0.5),
        stop=stop_after_delay(seconds) | stop_when_event_set(cancelled),
        retry_error_callback=lambda _: False,
    )
    return polling(condition)
