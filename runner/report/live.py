"""Builds the page of a run that may still be going. It is kept in memory, and nothing is written."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from runner.errors import BadInput
from runner.report.build import build_report, trial_report_in_full
from runner.report.figures import LoadedTrial, read_trials
from runner.report.history import History, RunEntry, entry_of
from runner.report.page import details_json, render_live_page
from runner.report.running import read_running
from runner.results import Result
from runner.store import PlannedTrial, Run


class LiveRun:
    """Follows one run. Several threads may use it at once."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._lock = threading.Lock()
        # This has each result that was read, with the time of its file, by the path of the trial's folder.
        self._results: dict[str, tuple[int, Result]] = {}
        self._trials: dict[str, LoadedTrial] = {}

    @property
    def version(self) -> str:
        """This text changes when the page would. A run logs the start and the end of each trial."""
        log_size = self.run.log.stat().st_size if self.run.log.exists() else 0
        return f"{log_size} {read_running(self.run) is not None}"

    def read_ahead(self) -> None:
        """Reads the results, which takes most of the time that a large run's first page needs."""
        with self._lock, suppress(BadInput):
            read_trials(self.run, self._result_of)

    def page(self, history_with: Callable[[RunEntry], History]) -> str:
        """`history_with` gets this run's entry, and returns the history of its output folder."""
        with self._lock:
            version = self.version
            trials = read_trials(self.run, self._result_of)
            report = build_report(self.run, trials, reads_logs=False)
            self._trials = {row.path: trial for row, trial in zip(report.trials, trials, strict=True)}
        return render_live_page(report, history_with(entry_of(self.run, report)), version)

    def details(self, path: str) -> str | None:
        """Returns the JSON that the page shows of a trial, or None if the run has no trial at this path."""
        known = self._trials.get(path)
        if known is None or self._leads_outside(known.planned.folder):
            return None
        trial = known
        with suppress(BadInput):
            trial = LoadedTrial(known.planned, self._result_of(known.planned))
        return details_json(trial_report_in_full(self.run, trial), trial)

    def _leads_outside(self, folder: Path) -> bool:
        paths = [folder, *folder.glob("*")]
        return not all(Path(os.path.realpath(path)).is_relative_to(self.run.folder) for path in paths)

    def _result_of(self, planned: PlannedTrial) -> Result | None:
        file = planned.paths.result
        try:
            modified = file.stat().st_mtime_ns
        except OSError:
            return None
        known = self._results.get(str(file))
        if known is None or known[0] != modified:
            known = self._results[str(file)] = (modified, Result.read(file))
        return known[1]
