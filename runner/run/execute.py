"""Carries a stored run through: its lock, its schedule, its reports and its exit code."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from runner.errors import BadInput, Fault
from runner.gateway.gateway import Gateway
from runner.outcome import exit_code
from runner.report import Report, write_reports
from runner.report.build import shown
from runner.results import Status
from runner.run.attempts import is_due, money_spent
from runner.run.executor import Executor, LocalExecutor
from runner.run.plan import StoredRun
from runner.run.progress import Progress
from runner.run.scheduler import Scheduler
from runner.run.settings import RunSettings
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.process import Sink
from runner.store import MANIFEST, UNGRADED, Run
from runner.text import counted

# An interrupted run writes its reports only if that is quick.
_MOST_TRIALS_FOR_A_QUICK_REPORT = 200


@dataclass(frozen=True)
class Outcome:
    run: Run
    report: Report
    exit_code: int
    # Why the run stopped early, and how to go on.
    stopped: str | None = None


@contextmanager
def open_executor(
    settings: RunSettings, progress: Progress, echo: Sink | None = None, scratch: Path | None = None
) -> Iterator[Executor]:
    """Leaving it removes every container of the run. A run of one trial may pass that trial's `scratch`."""
    with Gateway(settings.max_cost, settings.prices) as gateway:
        if settings.cluster:
            from runner.run.dask.executor import open_cluster

            with open_cluster(settings, gateway, progress.tell) as cluster:
                yield cluster
        else:
            with Engine(settings.build_network, progress.tell) as engine:
                yield LocalExecutor(engine, gateway, settings, echo, scratch)


def execute(
    stored: StoredRun,
    settings: RunSettings,
    site: Executor,
    progress: Progress,
    *,
    live: bool = True,
    resume: str = "",
) -> Outcome:
    """`resume` tells how to go on, where that is not `airlock resume`."""
    run = stored.run
    resume = resume or f"airlock resume {shlex.quote(shown(run.folder))}"
    with ExitStack() as stack:
        stack.enter_context(_locked(run))
        _keep_prices(stored, settings)
        is_regrade = run.manifest.regrade_of is not None
        # A regrade never pays for an agent.
        due = [
            s
            for s in run.planned_trials()
            if is_due(s) and (not is_regrade or (s.folder / UNGRADED).exists())
        ]
        stack.enter_context(progress.following(run.folder / "run.log", run.manifest.id, len(due), live=live))
        progress.event("run_started", trials=len(due))
        for notice in run.manifest.notices:
            progress.tell(notice)
        if settings.max_cost is not None:
            site.gateway.spent = money_spent(run, settings.prices)
        schedule = Scheduler(stored, settings, site, progress)
        try:
            if tasks := [stored.task(name) for name in dict.fromkeys(planned.task for planned in due)]:
                schedule.run(due, min(site.prepare(stored, tasks), len(due)))
        except KeyboardInterrupt:
            site.close()
            progress.tell(f"Finished trials are kept. To run the rest: {resume}")
            if sum(1 for _ in run.planned_trials()) <= _MOST_TRIALS_FOR_A_QUICK_REPORT:
                write_reports(run)
            raise
        except BadInput:
            raise
        except Exception as error:
            site.close()
            schedule.breakdown = schedule.explain(error)
        progress.event("run_finished")
        return _conclude(run, settings, site.gateway, schedule, progress, resume)


def _conclude(
    run: Run,
    settings: RunSettings,
    gateway: Gateway,
    schedule: Scheduler,
    progress: Progress,
    resume: str,
) -> Outcome:
    cause = schedule.breakdown or gateway.stopped_by
    try:
        report = write_reports(run)
    except OSError as error:
        why = f"The reports cannot be written: {schedule.explain(error)} To go on: {resume}"
        raise Fault("internal", f"The run stopped: {cause} {why}" if cause else why) from None
    results = (planned.readable_result() for planned in run.planned_trials())
    statuses: set[Status | None] = {result.status if result else None for result in results}
    code = exit_code({status for status in statuses if status})
    rates = [agent.pass_at_k.get(1) for agent in report.agents]
    if code != 125 and (floor := settings.min_pass_rate) is not None:
        code = 0 if all(rate is not None and rate >= floor - 1e-9 for rate in rates) else code
    if settings.baseline:
        from runner.report import baseline

        progress.flush()
        accepted = baseline.read(Path(settings.baseline))
        gated = baseline.gate(accepted, run, settings.max_drop, allow_changed=settings.allow_changed)
        is_binding = code == 125 or settings.min_pass_rate is not None
        code = gated if gated == 2 or not is_binding else (code if code == 125 else gated or code)
    stopped = None
    if cause:
        stopped = f"The run stopped: {cause} To go on: {resume}"
        code = 2 if isinstance(cause, BadInput) else 125
    elif gateway.is_over_budget and statuses & {None, "error"} and not run.manifest.regrade_of:
        left = counted(sum(map(is_due, run.planned_trials())), "trial")
        stopped = (
            f"The run spent ${gateway.spent:.2f} and reached --max-cost, with {left} left. "
            f"To go on: {resume} --max-cost USD"
        )
        code = code if code in (2, 125) else 1
    elif None in statuses and not run.manifest.regrade_of:
        stopped, code = f"Some trials were interrupted before they finished. To go on: {resume}", 125
    if stopped:
        progress.tell(stopped)
    return Outcome(run, report, code, stopped)


def _keep_prices(stored: StoredRun, settings: RunSettings) -> None:
    """A price that was given to `resume` holds for the rest of the run."""
    if settings.prices != stored.settings.prices:
        manifest = stored.run.manifest
        manifest.settings["prices"] = settings.as_json()["prices"]
        manifest.write(stored.run.folder / MANIFEST)


@contextmanager
def _locked(run: Run) -> Iterator[None]:
    try:
        held = FileLock(run.folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise BadInput(f"Another process is running {shown(run.folder)}. Wait for it, or stop it.") from None
    with held:
        yield
