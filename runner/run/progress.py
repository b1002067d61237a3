"""Shows how a run is going: with a live bar on a terminal, in plain lines elsewhere, and in run.log."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import structlog

from runner.results import Result
from runner.store import PlannedTrial
from runner.text import one_line, printable

if TYPE_CHECKING:
    import rich.progress

_STYLES = {"pass": "green", "partial": "yellow", "fail": "red", "timeout": "yellow", "error": "magenta"}
_MOST_SHOWN_RUNNING = 10


class Progress:
    """Prints a run's progress to stderr, and logs it.

    During a run, a thread of its own does the printing, so that a blocked terminal holds up no trial.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._lock = threading.RLock()
        self._counts = Counter[str]()
        self._total = 0
        self._log: Any = None
        self._display: rich.progress.Progress | None = None
        self._writer: ThreadPoolExecutor | None = None

    @contextmanager
    def following(self, log_file: Path, run_id: str, total: int, *, live: bool) -> Iterator[None]:
        """Logs events to `log_file` while the block runs, and counts the trials up to `total`."""
        self._total = total
        steps: list[Any] = [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
        with ExitStack() as stack:
            file = log_file.open("a", encoding="utf-8")
            stack.callback(self._stop_following, file)
            self._log = structlog.wrap_logger(structlog.WriteLogger(file), steps).bind(run=run_id)
            if live and not self._quiet and sys.stderr.isatty():
                self._display = stack.enter_context(_live_display())
                self._bar = self._display.add_task("starting", total=total)
            self._writer = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(self._stop_writer)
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
        if display is None or len(display.task_ids) > _MOST_SHOWN_RUNNING:
            yield
            return
        row = display.add_task(f"  {_name(planned)}", total=None)
        try:
            yield
        finally:
            display.remove_task(row)

    def retrying(self, planned: PlannedTrial, result: Result) -> None:
        self.event("trial_retried", planned, attempt=result.attempt, reason=result.reason)
        self._print(f"Trying {_name(planned)} again: {one_line(result.reason, 160)}")

    def finished(self, planned: PlannedTrial, result: Result) -> None:
        facts = result.model_dump(include={"status", "stop", "flags", "seconds", "attempt"})
        self.event("trial_finished", planned, **facts, reason=result.reason)
        with self._lock:
            self._counts[result.status] += 1
            count = f"[{self._counts.total():{len(str(self._total))}}/{self._total}]"
            line = (
                f"{count} {result.status.upper():7} {_name(planned)}  {result.seconds.get('total', 0):.1f}s"
            )
            if "model_changed" in result.flags:
                line += "  (model_changed)"
            self._print(f"{line}  {one_line(result.reason, 100)}".rstrip(), _STYLES[result.status])
            if self._display:
                tally = ", ".join(f"{number} {status}" for status, number in self._counts.most_common())
                self._write(partial(self._display.update, self._bar, advance=1, description=tally))

    def _print(self, text: str, style: str | None = None) -> None:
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


def _name(planned: PlannedTrial) -> str:
    return one_line(f"{planned.task}  {planned.variant.label} #{planned.number}")


def _live_display() -> "rich.progress.Progress":
    # Only a terminal needs this, and it is slow to import.
    from rich import progress
    from rich.console import Console

    name = progress.TextColumn("{task.description}", markup=False)
    columns = (name, progress.BarColumn(24), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    return progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
