"""Shows how a run is going: with a live bar on a terminal, in plain lines elsewhere, and in run.log."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import structlog

from runner.agents.registry import load_agent
from runner.report.running import Running, RunningTrial, describe_running
from runner.results import Result
from runner.store import PlannedTrial, Run
from runner.text import listed, one_line, printable

if TYPE_CHECKING:
    import rich.progress

_STYLES = {"pass": "green", "partial": "yellow", "fail": "red", "timeout": "yellow", "error": "magenta"}
_MOST_SHOWN_RUNNING = 10
_TICK_SECONDS = 1.0
# Without a live bar, a line says what is running whenever nothing has been printed for this long.
_MAX_SILENCE_SECONDS = 30.0
_MOST_NAMED_IN_A_LINE = 3


class _StartedTrial(NamedTuple):
    """Holds what is needed to report on a running trial."""

    planned: PlannedTrial
    events_file: Path | None
    # This is its row of the live bar, if it has one.
    row: "rich.progress.TaskID | None"
    began: float


class Progress:
    """Prints a run's progress to stderr, and logs it.

    During a run, a thread of its own does the printing, so that a blocked terminal holds up no trial.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._lock = threading.RLock()
        self._counts = Counter[str]()
        self._total = 0
        self._is_remote = False
        self._log: Any = None
        self._display: rich.progress.Progress | None = None
        self._writer: ThreadPoolExecutor | None = None
        self._last_printed = time.monotonic()
        self._running: dict[Path, _StartedTrial] = {}

    @contextmanager
    def following(self, run: Run, total: int, *, live: bool, is_remote: bool = False) -> Iterator[None]:
        """Logs the run's events during the block, and counts the trials up to `total`.

        If the run `is_remote`, a trial's files arrive only when it has ended.
        """
        self._total = total
        self._is_remote = is_remote
        steps: list[Any] = [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
        with ExitStack() as stack:
            file = run.log.open("a", encoding="utf-8")
            stack.callback(self._stop_following, file)
            self._log = structlog.wrap_logger(structlog.WriteLogger(file), steps).bind(run=run.manifest.id)
            if live and not self._quiet and sys.stderr.isatty():
                self._display = stack.enter_context(_live_display())
                self._bar = self._display.add_task("starting", total=total, doing="")
            self._writer = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(self._stop_writer)
            stack.enter_context(self._reporting_on_trials(run))
            yield

    def event(self, name: str, planned: PlannedTrial | None = None, **facts: object) -> None:
        """Writes one line to run.log."""
        where = {}
        if planned:
            where = {"task": planned.task, "agent": planned.variant.label, "trial": planned.number}
        # A full disk is reported where results are written.
        with self._lock, suppress(OSError):
            if self._log:
                self._log.info(name, **where, **facts)

    def notify(self, text: str) -> None:
        self.event("notice", text=text)
        self._print(text)

    def flush(self) -> None:
        """Waits until everything so far has been printed."""
        if self._writer:
            self._writer.submit(sys.stderr.flush).exception()

    @contextmanager
    def running(self, planned: PlannedTrial) -> Iterator[None]:
        self.event("trial_started", planned)
        display = self._display
        has_row = display and len(display.task_ids) <= _MOST_SHOWN_RUNNING
        row = display.add_task(f"  {_name(planned)}", total=None, doing="") if display and has_row else None
        events_file = load_agent(planned.variant.setup["kind"]).events_file(planned.paths)
        with self._lock:
            self._running[planned.folder] = _StartedTrial(
                planned, None if self._is_remote else events_file, row, time.monotonic()
            )
        try:
            yield
        finally:
            with self._lock:
                del self._running[planned.folder]
            if display and row is not None:
                display.remove_task(row)

    def retrying(self, planned: PlannedTrial, result: Result) -> None:
        self.event("trial_retried", planned, attempt=result.attempt, reason=result.reason)
        self._print(f"Trying {_name(planned)} again: {one_line(result.reason, 160)}")

    def finished(self, planned: PlannedTrial, result: Result) -> None:
        facts = result.model_dump(include={"status", "stop", "flags", "seconds", "attempt"})
        self.event("trial_finished", planned, **facts, reason=result.reason)
        with self._lock:
            self._counts[result.status] += 1
            count = self._count()
            line = (
                f"{count} {result.status.upper():7} {_name(planned)}  {result.seconds.get('total', 0):.1f}s"
            )
            if "model_changed" in result.flags:
                line += "  (model_changed)"
            self._print(f"{line}  {one_line(result.reason, 100)}".rstrip(), _STYLES[result.status])
            if self._display:
                tally = ", ".join(f"{number} {status}" for status, number in self._counts.most_common())
                self._write(partial(self._display.update, self._bar, advance=1, description=tally))

    @contextmanager
    def _reporting_on_trials(self, run: Run) -> Iterator[None]:
        ended = threading.Event()

        def keep_reporting() -> None:
            while True:
                # A full disk is reported where results are written.
                with suppress(OSError):
                    self._report_on_trials(run)
                if ended.wait(_TICK_SECONDS):
                    return

        thread = threading.Thread(target=keep_reporting, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            with suppress(OSError):
                run.running_file.unlink()

    def _report_on_trials(self, run: Run) -> None:
        with self._lock:
            started = list(self._running.values())
        now = time.monotonic()
        trials = [describe_running(each.planned, each.events_file, now - each.began) for each in started]
        if display := self._display:
            for each, trial in zip(started, trials, strict=True):
                if each.row is not None:
                    # The future keeps the KeyError of a trial that has ended meanwhile.
                    self._write(partial(display.update, each.row, doing=_doing(trial)))
        elif now - self._last_printed >= _MAX_SILENCE_SECONDS:
            names = [f"{trial.title} ({_doing(trial)})" for trial in trials]
            self._print(f"{self._count()} running {listed(names, _MOST_NAMED_IN_A_LINE) or 'no trial yet'}")
        Running(trials=trials).write(run.running_file)

    def _count(self) -> str:
        return f"[{self._counts.total():{len(str(self._total))}}/{self._total}]"

    def _print(self, text: str, style: str | None = None) -> None:
        self._last_printed = time.monotonic()
        if display := self._display:
            line = partial(display.console.print, printable(text), style=style)
            self._write(partial(line, markup=False, highlight=False, emoji=False))
        elif not self._quiet:
            self._write(partial(print, printable(text), file=sys.stderr, flush=True))

    def _write(self, action: Callable[[], object]) -> None:
        # A terminal that has hung up must not keep a run from cleaning up.
        with self._lock, suppress(OSError):
            if self._writer:
                self._writer.submit(action)
            else:
                action()

    def _stop_writer(self) -> None:
        with self._lock:
            self._writer = None

    def _stop_following(self, file: TextIO) -> None:
        with self._lock, suppress(OSError):
            self._log = self._display = None
            file.close()


def _doing(trial: RunningTrial) -> str:
    return one_line(f"{trial.phase}: {trial.action}".removesuffix(": "), 80)


def _name(planned: PlannedTrial) -> str:
    return one_line(f"{planned.task}  {planned.variant.label} #{planned.number}")


def _live_display() -> "rich.progress.Progress":
    # Only a terminal needs this, and it is slow to import.
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    name = progress.TextColumn("{task.description}", markup=False)
    doing = progress.TextColumn(
        "{task.fields[doing]}", markup=False, style="dim", table_column=Column(no_wrap=True, ratio=1)
    )
    columns = (
        name,
        progress.BarColumn(12),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        doing,
    )
    return progress.Progress(
        *columns, console=Console(stderr=True), expand=True, transient=True, redirect_stdout=False
    )
