"""Takes a run's due trials to a site, a few at a time, and tries again those that met a transient error."""

import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress

from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_exponential

from runner.agents.config import AgentConfig
from runner.errors import BadInput, Fault, Interrupted, is_disk_full
from runner.masking import Masker
from runner.outcome import deserves_retry
from runner.results import Result
from runner.run.attempts import begin_attempt
from runner.run.cost_limits import unmetered_work
from runner.run.executor import Executor, Job
from runner.run.plan import StoredRun
from runner.run.progress import Progress
from runner.run.settings import RunSettings
from runner.secrets import masker_for, secret_names_on_host
from runner.store import PlannedTrial
from runner.text import one_line


class Scheduler:
    def __init__(self, stored: StoredRun, settings: RunSettings, site: Executor, progress: Progress) -> None:
        self._stored, self._settings, self._site, self._progress = stored, settings, site, progress
        self._lock = threading.Lock()
        self._over = threading.Event()
        # Covers the secrets of the trials that have begun.
        self._mask = Masker()
        # Why no more trials start, if something broke.
        self.breakdown: BaseException | None = None

    def run(self, planned_trials: Iterable[PlannedTrial], width: int) -> None:
        """The threads are daemons, so that an interrupt waits for no request to the engine."""
        self._queue = iter(planned_trials)
        threads = [threading.Thread(target=self._work, daemon=True) for _ in range(width)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            self._over.set()

    def explain(self, error: BaseException) -> BadInput | Fault:
        """Words an exception for the user. One that was not expected leaves its traceback in run.log."""
        if isinstance(error, BadInput | Fault):
            return error
        mask = masker_for(secret_names_on_host()) | self._mask
        self._progress.event("exception", traceback=mask.text("".join(traceback.format_exception(error))))
        if is_disk_full(error):
            return Fault("internal", "the disk is full. Make room.")
        if isinstance(error, OSError) and error.filename:
            return Fault("internal", mask.text(f"{error.filename2 or error.filename}: {error.strerror}."))
        cause = one_line(mask.text(traceback.format_exception_only(error)[0]), 400)
        return Fault("internal", f"Airlock itself failed with {cause}. run.log has the traceback.")

    def _work(self) -> None:
        try:
            while planned := self._next():
                with suppress(Interrupted), self._progress.running(planned):
                    self._progress.finished(planned, self._with_retries(planned))
        # A thread that ended in silence would leave its trials unexplained.
        except BaseException as error:
            self._break_down(self.explain(error))

    def _next(self) -> PlannedTrial | None:
        with self._lock:
            return None if self._over.is_set() or self._site.gateway.has_ended else next(self._queue, None)

    def _with_retries(self, planned: PlannedTrial) -> Result:
        retrying = Retrying(
            retry=retry_if_result(self._deserves_retry),
            stop=stop_after_attempt(self._settings.retries + 1) | (lambda _: self._over.is_set()),  # type: ignore[operator]
            wait=wait_exponential(multiplier=0.5, max=30),
            before_sleep=lambda state: self._progress.retrying(planned, state.outcome.result()),  # type: ignore[union-attr]
            retry_error_callback=lambda state: state.outcome.result(),  # type: ignore[union-attr]
        )
        return retrying(self._attempt, planned)

    def _attempt(self, planned: PlannedTrial) -> Result:
        task, setup = self._stored.task(planned.task), AgentConfig.model_validate(planned.variant.setup)
        with self._lock:
            self._mask |= setup.masker_on(task)
        is_regrade = self._stored.run.manifest.regrade_of is not None
        result = begin_attempt(planned, task.spec.grading, is_regrade)
        if result.attempt == 1:
            self._stored.run.link_logs(planned, [name] if (name := setup.options.get("preset_name")) else [])
        result = self._site.run(Job(task, setup, self._stored.agent_files, planned.folder, result))
        if not is_regrade and (cause := unmetered_work(task, setup, self._settings, result)):
            self._break_down(cause)
        return result

    def _deserves_retry(self, result: Result) -> bool:
        if (
            result.error
            and result.error.category == "engine"
            and not self._over.is_set()
            and not self._site.recover()
        ):
            lost = "the cluster" if self._settings.cluster else "the engine"
            self._break_down(Fault("engine", f"{lost} stopped answering, and did not come back."))
        return deserves_retry(result) and not self._site.gateway.has_ended

    def _break_down(self, error: BaseException) -> None:
        self.breakdown = self.breakdown or error
        self._over.set()
