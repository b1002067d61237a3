"""Where trials run. This file has the machine at hand; cluster.py has many."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Protocol

from tenacity import Retrying, retry_if_result, stop_after_delay, stop_when_event_set, wait_fixed

from runner.agents.config import AgentConfig
from runner.errors import Interrupted
from runner.files import check_cache
from runner.gateway.gateway import Gateway
from runner.results import Result
from runner.run.capacity import Capacity
from runner.run.plan import StoredRun
from runner.run.settings import RunSettings
from runner.run_cache import RunCache
from runner.sandbox.docker.cleanup import sweep
from runner.sandbox.docker.doctor import require_limits
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.process import Sink
from runner.sandbox.docker.space import warn_of_low_disk
from runner.task.model import Task
from runner.task.tree import Tree
from runner.trial import Trial


@dataclass(frozen=True)
class Job:
    """One attempt at one trial."""

    task: Task
    setup: AgentConfig
    agent_files: Tree
    folder: Path
    result: Result


class Executor(Protocol):
    @property
    def gateway(self) -> Gateway:
        """Knows what was spent, and whether the run must stop."""

    def prepare(self, stored: StoredRun, tasks: Sequence[Task]) -> int:
        """Returns how many trials of these tasks it can run at once."""

    def run(self, job: Job) -> Result:
        """Fills the job's folder, result.json last. Raises Interrupted if the run ended first."""

    def recover(self) -> bool:
        """After an engine's fault: waits a bounded time, and tells whether trials can run again."""

    def close(self) -> None:
        """Ends the trials that are running, and removes their containers."""


class LocalExecutor:
    def __init__(
        self,
        engine: Engine,
        gateway: Gateway,
        settings: RunSettings,
        echo: Sink | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.engine, self.gateway = engine, gateway
        self._settings, self._echo, self._scratch = settings, echo, scratch
        self._bench, self._capacity = RunCache(engine, gateway), Capacity(engine)
        check_cache()
        require_limits(engine)
        sweep(engine)
        warn_of_low_disk(engine)

    def prepare(self, stored: StoredRun, tasks: Sequence[Task]) -> int:
        fitting, wanted = (
            max(self._capacity.room_for(task.spec.limits) for task in tasks),
            self._settings.jobs,
        )
        if wanted and wanted > fitting and not self._settings.overcommit:
            self.engine.tell(
                f"The trials' CPU and memory limits leave room for {fitting} at a time, not {wanted}. "
                "Lower --cpus or --memory, or pass --overcommit."
            )
            return fitting
        return wanted or fitting

    def run(self, job: Job) -> Result:
        with nullcontext() if self._settings.overcommit else self._capacity.holding(job.task.spec.limits):
            if self.gateway.has_ended and not job.result.stop:
                raise Interrupted
            parts = (self._bench, job.task, job.setup, job.agent_files, job.folder, job.result)
            return Trial(
                *parts, self._echo, keep_snapshot=self._settings.keep_snapshots, scratch=self._scratch
            ).run()

    def recover(self) -> bool:
        self._bench.forget()
        engine, waiting = self.engine, "The Docker engine does not answer. Waiting for it."
        return engine.answers() or patiently(
            engine.answers, waiting, self._settings, engine.stopping, engine.tell
        )

    def close(self) -> None:
        self.engine.close()


def patiently(
    is_back: Callable[[], bool], notice: str, settings: RunSettings, over: Event, tell: Callable[[str], None]
) -> bool:
    tell(notice)
    asking = Retrying(
        retry=retry_if_result(lambda answer: not answer),
        wait=wait_fixed(0.5),
        stop=stop_after_delay(settings.engine_wait) | stop_when_event_set(over),
        retry_error_callback=lambda _: False,
    )
    return asking(is_back)
