"""Hands a run's due trials to an executor, a few at a time, and retries those that meet a transient error."""

import threading
import traceback
from contextlib import ExitStack, suppress

from runner.agents.config import AgentConfig
from runner.agents.registry import load_agent
from runner.errors import BadInput, Fault, Interrupted, is_disk_full
from runner.masking import Masker
from runner.outcome import deserves_retry
from runner.results import Result
from runner.run.attempts import begin_attempt, ungraded_result
from runner.run.cost_limits import unmetered_work
from runner.run.executor import Executor
from runner.run.plan import StoredRun
from runner.run.progress import Progress
from runner.run.queue import TrialQueue
from runner.run.settings import RunSettings
from runner.sandbox.capacity import Reservation
from runner.secrets import masker_for, secret_names_on_host
from runner.store import PlannedTrial
from runner.text import one_line
from runner.trial import TrialJob

# The wait before a retry starts at the first, and doubles up to the second.
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30


class Scheduler:
    """Runs the trials of one run on a fixed number of threads."""

    def __init__(
        self, stored: StoredRun, settings: RunSettings, executor: Executor, progress: Progress
    ) -> None:
        # This is the error that keeps further trials from starting, if there is one.
        self.fatal_error: BadInput | Fault | None = None
        self._stored = stored
        self._settings = settings
        self._executor = executor
        self._progress = progress
        self._lock = threading.Lock()
        # Only one trial at a time waits for room, so the queue picks each as late as it can.
        self._next_trial = threading.Lock()
        self._stopping = threading.Event()
        # This masks the secrets of the trials that have begun.
        self._mask = Masker()

    def run(self, queue: TrialQueue, thread_count: int) -> None:
        # The threads are daemons, so that an interrupt does not wait for a request to the engine.
        threads = [
            threading.Thread(target=self._run_queue, args=(queue,), daemon=True) for _ in range(thread_count)
        ]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            self._stopping.set()

    def explain(self, error: BaseException) -> BadInput | Fault:
        """Turns any exception into one with a message for the user. An unexpected one goes to run.log."""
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

    def _run_queue(self, queue: TrialQueue) -> None:
        try:
            with suppress(Interrupted):
                while self._run_next(queue):
                    pass
        # A thread that ended in silence would leave its trials unexplained.
        except BaseException as error:
            self._stop(self.explain(error))

    def _run_next(self, queue: TrialQueue) -> bool:
        """Runs the next trial once there is room for it. Returns False if there is no more to run."""
        with ExitStack() as place:
            with self._next_trial:
                planned = queue.take(self._is_stopped)
                if planned is None:
                    return False
                reservation = self._reserve(planned, place, may_share=True)
            if self._stopping.is_set():
                return False
            status = None
            with suppress(Interrupted), self._progress.running(planned):
                result = self._run_with_retries(planned, reservation, place)
                status = result.status
                self._progress.finished(planned, result)
            queue.finish(planned, status)
        return True

    def _reserve(self, planned: PlannedTrial, place: ExitStack, *, may_share: bool) -> Reservation:
        task = self._stored.task(planned.task)
        return place.enter_context(self._executor.reserve(task, may_share=may_share))

    def _is_stopped(self) -> bool:
        return self._stopping.is_set() or self._executor.gateway.has_ended

    def _run_with_retries(self, planned: PlannedTrial, reservation: Reservation, place: ExitStack) -> Result:
        result = self._run_attempt(planned, reservation)
        for retry in range(self._settings.retries):
            if self._is_stopped() or not deserves_retry(result):
                break
            # Without the stored work, another attempt would run the agent, which a regrade never does.
            if self._stored.run.manifest.regrade_of and ungraded_result(planned) is None:
                break
            self._progress.retrying(planned, result)
            place.close()
            if self._stopping.wait(min(_FIRST_WAIT_SECONDS * 2**retry, _LONGEST_WAIT_SECONDS)):
                break
            # The engine may have been too busy, or short of memory.
            is_engines_fault = result.error is not None and result.error.category == "engine"
            result = self._run_attempt(planned, self._reserve(planned, place, may_share=not is_engines_fault))
        return result

    def _run_attempt(self, planned: PlannedTrial, reservation: Reservation) -> Result:
        run = self._stored.run
        task = self._stored.task(planned.task)
        config = AgentConfig.of(planned.variant)
        agent = load_agent(config.kind)
        with self._lock:
            self._mask |= config.masker_on(task)
        is_regrade = run.manifest.regrade_of is not None
        start = begin_attempt(planned, task.spec.grading, is_regrade)
        if start.initial_result.attempt == 1:
            run.link_logs(planned, agent.log_aliases(config))
        job = TrialJob(
            task,
            config,
            self._stored.agent_files,
            planned.paths,
            start.initial_result,
            start.grades_stored_work,
            reservation,
        )
        result = self._executor.run(job)
        if not is_regrade and (refusal := unmetered_work(task, config, self._settings, result)):
            self._stop(refusal)
        if result.error and result.error.category == "engine":
            self._wait_for_engine()
        return result

    def _wait_for_engine(self) -> None:
        if not self._stopping.is_set() and not self._executor.recover():
            lost = "the cluster" if self._settings.cluster else "the engine"
            self._stop(Fault("engine", f"{lost} stopped answering, and did not come back."))

    def _stop(self, error: BadInput | Fault) -> None:
        self.fatal_error = self.fatal_error or error
        self._stopping.set()
