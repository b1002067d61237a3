"""Executes a stored run: runs the due trials, writes the reports and decides the exit code."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from runner.errors import BadInput, Fault
from runner.files import display_path
from runner.gateway.gateway import Gateway
from runner.outcome import exit_code
from runner.report import Report, baseline, write_reports
from runner.run.attempts import is_due, money_spent
from runner.run.executor import Executor, LocalExecutor
from runner.run.plan import StoredRun
from runner.run.progress import Progress
from runner.run.queue import queue_of
from runner.run.scheduler import Scheduler
from runner.run.settings import RunSettings
from runner.sandbox.backends import open_backend
from runner.sandbox.model import Sink
from runner.store import PlannedTrial, Run
from runner.text import counted
from runner.trial import TrialOptions

_FAILED = 1
_BAD_INPUT = 2
_ERROR = 125
# An interrupted run writes its reports only if that is quick.
_MOST_TRIALS_FOR_A_QUICK_REPORT = 200
# A pass rate that equals --min-pass-rate must not miss it by a rounding error.
_RATE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Outcome:
    """Says how a whole run ended."""

    run: Run
    report: Report
    exit_code: int
    # If the run stopped early, this says why, and how to go on.
    stopped: str | None = None


@contextmanager
def open_executor(
    settings: RunSettings, progress: Progress, echo: Sink | None = None, scratch: Path | None = None
) -> Iterator[Executor]:
    """Connects to the engine or the cluster, and removes every sandbox of the run when the block ends.

    `echo` and `scratch` are as in TrialOptions. Only a run of one trial may pass `scratch`.
    """
    with Gateway(settings.max_cost, settings.prices) as gateway:
        if settings.cluster:
            # Dask is an optional dependency.
            from runner.run.dask.executor import open_cluster

            with open_cluster(settings, gateway, progress.notify) as cluster:
                yield cluster
        else:
            with open_backend(progress.notify, settings.build_network) as backend:
                yield LocalExecutor(backend, gateway, settings, TrialOptions(echo=echo, scratch=scratch))


def execute(
    stored: StoredRun,
    settings: RunSettings,
    executor: Executor,
    progress: Progress,
    *,
    live: bool = True,
    resume: str = "",
) -> Outcome:
    """Runs the trials that have no result yet, or that ended in an error.

    `live` allows a progress bar. `resume` tells the user how to go on, where that is not `airlock resume`.
    """
    run = stored.run
    resume = resume or f"airlock resume {shlex.quote(display_path(run.folder))}"
    with locked(
        run.lock_file, f"Another process is running {display_path(run.folder)}. Wait for it, or stop it."
    ):
        _store_new_prices(stored, settings)
        queue = queue_of(run, _due_trials(run))
        with progress.following(run, queue.size, live=live, is_remote=bool(settings.cluster)):
            progress.event("run_started", trials=queue.size)
            for notice in run.manifest.notices:
                progress.notify(notice)
            if settings.max_cost is not None:
                executor.gateway.spent = money_spent(run, settings.prices)
            scheduler = Scheduler(stored, settings, executor, progress)
            try:
                if tasks := [stored.task(name) for name in queue.tasks]:
                    scheduler.run(queue, executor.prepare(stored, tasks, queue.size))
            except KeyboardInterrupt:
                executor.close()
                progress.notify(f"Finished trials are kept. To run the rest: {resume}")
                if sum(1 for _ in run.planned_trials()) <= _MOST_TRIALS_FOR_A_QUICK_REPORT:
                    write_reports(run)
                raise
            except BadInput:
                raise
            except Exception as error:
                executor.close()
                scheduler.fatal_error = scheduler.explain(error)
            progress.event("run_finished")
            return _conclude(run, settings, executor.gateway, scheduler, progress, resume)


@contextmanager
def locked(lock_file: Path, refusal: str) -> Iterator[None]:
    """Holds a lock across processes. Raises BadInput with `refusal` if another process has it."""
    try:
        held = FileLock(lock_file).acquire(timeout=0)
    except Timeout:
        raise BadInput(refusal) from None
    with held:
        yield


def _due_trials(run: Run) -> list[PlannedTrial]:
    due = [planned for planned in run.planned_trials() if is_due(planned)]
    if run.manifest.regrade_of:
        # A regrade never pays for an agent.
        return [planned for planned in due if planned.paths.ungraded_result.exists()]
    return due


def _store_new_prices(stored: StoredRun, settings: RunSettings) -> None:
    """A price that was given to `resume` holds for the rest of the run."""
    if settings.prices != stored.settings.prices:
        manifest = stored.run.manifest
        manifest.settings["prices"] = settings.as_json()["prices"]
        manifest.write(stored.run.manifest_file)


def _conclude(
    run: Run, settings: RunSettings, gateway: Gateway, scheduler: Scheduler, progress: Progress, resume: str
) -> Outcome:
    """Writes the reports, and says why the run stopped early if it did."""
    cause = scheduler.fatal_error or gateway.stopped_by
    try:
        report = write_reports(run)
    except OSError as error:
        why = f"The reports cannot be written: {scheduler.explain(error)} To go on: {resume}"
        raise Fault("internal", f"The run stopped: {cause} {why}" if cause else why) from None
    results = (planned.readable_result() for planned in run.planned_trials())
    statuses = [result.status if result else None for result in results]
    progress.flush()
    code = _gated_exit_code(exit_code(filter(None, statuses)), run, report, settings)

    due_count = statuses.count(None) + statuses.count("error")
    is_regrade = run.manifest.regrade_of is not None
    is_undecided = any(each.is_undecided for each in report.comparisons)
    stopped = None
    if cause:
        stopped = f"The run stopped: {cause} To go on: {resume}"
        code = _BAD_INPUT if isinstance(cause, BadInput) else _ERROR
    elif gateway.is_over_budget and (due_count or is_undecided) and not is_regrade:
        left = "before it was decided" if is_undecided else f"with {counted(due_count, 'trial')} left"
        stopped = (
            f"The run spent ${gateway.spent:.2f} and reached --max-cost, {left}. "
            f"To go on: {resume} --max-cost USD"
        )
        if code not in (_BAD_INPUT, _ERROR):
            code = _FAILED
    elif (None in statuses or is_undecided) and not is_regrade:
        stopped = f"Some trials were interrupted before they finished. To go on: {resume}"
        code = _ERROR
    if stopped:
        progress.notify(stopped)
    return Outcome(run, report, code, stopped)


def _gated_exit_code(code_of_trials: int, run: Run, report: Report, settings: RunSettings) -> int:
    """Lets --min-pass-rate and --baseline decide in the place of single failures, but never of an error."""
    code = code_of_trials
    lowest_rate = settings.min_pass_rate
    if code != _ERROR and lowest_rate is not None:
        rates = [agent.pass_at_k.get(1) for agent in report.agents]
        if all(rate is not None and rate >= lowest_rate - _RATE_TOLERANCE for rate in rates):
            code = 0
    if not settings.baseline:
        return code
    accepted = baseline.read(Path(settings.baseline))
    code_of_gate = baseline.gate(accepted, run, settings.max_drop, allow_changed=settings.allow_changed)
    if code_of_gate == _BAD_INPUT:
        return _BAD_INPUT
    if code == _ERROR:
        return _ERROR
    if lowest_rate is not None:
        return code_of_gate or code
    return code_of_gate
