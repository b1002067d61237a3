"""Computes statistics, writes reports and gates on baselines. It reads stored results and needs no engine."""

from collections.abc import Sequence
from pathlib import Path

from runner.report.build import build_report, task_summaries
from runner.report.figures import read_trials
from runner.report.junit import write_junit
from runner.report.model import Report
from runner.report.page import write_page
from runner.report.summary import print_summary, write_summary
from runner.store import Run

__all__ = ["Report", "print_summary", "write_reports"]


def write_reports(run: Run, pattern_files: Sequence[Path] = ()) -> Report:
    """Writes every report of a run into its folder. `pattern_files` hold the user's failure patterns."""
    trials = read_trials(run)
    report = build_report(run, trials, pattern_files)
    report.write(run.report_json)
    write_summary(run, report)
    for task in task_summaries(run, report):
        task.write(run.task_summary(task.task))
    write_junit(run.junit, report, trials)
    write_page(run.report_page, report, trials)
    return report
