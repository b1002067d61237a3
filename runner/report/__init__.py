"""Statistics, reports and gates. All of it reads stored results, and needs no engine."""

from collections.abc import Sequence
from pathlib import Path

from runner.files import write_text
from runner.report.blocks import Heading, markdown, show
from runner.report.build import build_report, shown, task_summaries
from runner.report.figures import read_trials
from runner.report.junit import write_junit
from runner.report.model import Report
from runner.report.page import write_page
from runner.report.summary import summary
from runner.store import Run

__all__ = ["Report", "print_summary", "write_reports"]

_MOST_IN_TERMINAL = 10
# A GitHub comment holds 65,536 characters.
_MARKDOWN_ROOM = 60_000


def write_reports(run: Run, pattern_files: Sequence[Path] = ()) -> Report:
    trials = read_trials(run)
    report = build_report(run, trials, pattern_files)
    report.write(run.folder / "report.json")
    write_text(run.folder / "SUMMARY.md", _pull_request_comment(run, report))
    for task in task_summaries(run, report):
        task.write(run.task_summary(task.task))
    write_junit(run.folder / "junit.xml", report, trials)
    write_page(run.folder / "report.html", report, trials)
    return report


def _pull_request_comment(run: Run, report: Report) -> str:
    for most in (200, 50, 20, 10, 3, 0):
        if len(text := markdown(summary(run, report, most))) <= _MARKDOWN_ROOM:
            break
    return text


def print_summary(run: Run, report: Report) -> None:
    show([*summary(run, report, _MOST_IN_TERMINAL), Heading(f"Report: {shown(run.folder / 'report.html')}")])
