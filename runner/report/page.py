"""Writes report.html, a single file that needs no network.

The trials are embedded in it as JSON. templates/report.js reads that JSON, and shows it only as text.
"""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.files import write_text
from runner.report import evidence, experiment_text, history_text, summary
from runner.report.evidence import TranscriptEntry
from runner.report.figures import LoadedTrial, total_tokens
from runner.report.formatting import dollars
from runner.report.history import History
from runner.report.model import Cause, EarlierAttempt, Report, Routing, TrialReport
from runner.report.rendering import TEMPLATES, render_html
from runner.results import Record, Result
from runner.store import TrialPaths
from runner.text import counted, listed, printable

# A budget is a number of characters of transcripts, diffs and logs.
_PAGE_BUDGET = 12 << 20
_MIN_TRIAL_BUDGET = 8 << 10
_MAX_TRIAL_BUDGET = 256 << 10
# A trial that did not pass gets this many times the budget of one that did.
_FAILURE_WEIGHT = 3
_MAX_CHECKS = 50
_BUDGET_PER_CHECK = 1000
# Even a trial with no budget shows this much of its final message and of a check's detail.
_MIN_TEXT_LENGTH = 200


class _GridTrial(NamedTuple):
    """Holds what the grid needs to draw and filter a trial. As a JSON array, it repeats no keys."""

    task: str
    label: str
    title: str
    status: str
    flags: list[str]
    group_number: int | None
    path: str


class _GridTask(NamedTuple):
    """Holds the score of one agent on one task."""

    task: str
    verdict: str
    passes: int
    n: int
    flakiness: float | None


class _GridAgent(NamedTuple):
    """Holds one column of the grid."""

    label: str
    tasks: list[_GridTask]
    name: str


class _ShownCheck(NamedTuple):
    """Holds a check's result, with its detail cut to fit the page."""

    name: str
    passed: bool
    detail: str


class _TrialDetails(Record):
    """Holds what the page shows when a trial is opened."""

    path: str
    reason: str
    repro: str | None
    log: str | None
    cause: Cause | None
    routing: Routing | None
    earlier_attempts: list[EarlierAttempt]
    remarks: list[str]
    seconds: dict[str, float] | None = None
    checks: list[_ShownCheck] = []
    more_checks: int = 0
    message: str = ""
    transcript: list[TranscriptEntry] = []
    # This maps a file's name to an excerpt of it.
    files: dict[str, str] = {}
    # This is true if the page had no room for the trial's files, and only links to them.
    linked_only: bool = False


def write_page(path: Path, report: Report, trials: Sequence[LoadedTrial]) -> None:
    # Each trial has a line of its own, which the page parses only when that trial is opened.
    lines = map(details_json, report.trials, trials, _trial_budgets(report))
    write_text(path, _render(report, ["report.js"], details="\n".join(lines), history=None))


def render_live_page(report: Report, history: History, version: str) -> str:
    """Returns the page of `airlock view`, which asks its server for a trial's details and for news."""
    scripts = ["report.js", "live.js"]
    return _render(report, scripts, details="", history=history, history_text=history_text, version=version)


def details_json(row: TrialReport, trial: LoadedTrial, budget: int = _MAX_TRIAL_BUDGET) -> str:
    return _embeddable_json(_trial_details(row, trial, budget).model_dump(exclude_none=True))


def _render(report: Report, scripts: Sequence[str], **values: object) -> str:
    script = "".join((TEMPLATES / name).read_text(encoding="utf-8") for name in scripts)
    return render_html(
        "report.html",
        report=report,
        summary=summary,
        experiment=experiment_text,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        index=_embeddable_json({"trials": list(_grid_trials(report)), "agents": list(_grid_agents(report))}),
        **values,
    )


def _grid_trials(report: Report) -> Iterator[_GridTrial]:
    group_numbers = {path: number for number, group in enumerate(report.groups) for path in group.trials}
    for row in report.trials:
        yield _GridTrial(
            row.task, row.label, row.title, row.status, row.flags, group_numbers.get(row.path), row.path
        )


def _grid_agents(report: Report) -> Iterator[_GridAgent]:
    for agent in report.agents:
        tasks = [
            _GridTask(task.task, task.verdict, task.passes, task.n, task.flakiness) for task in agent.tasks
        ]
        yield _GridAgent(agent.label, tasks, agent.name)


def _trial_budgets(report: Report) -> list[int]:
    """Shares the page's budget among the trials.

    If not all of them fit, those that are shown side by side come first, and then failures. Every task's
    first trials come before its later ones.
    """
    rows = report.trials
    flipped = [task for comparison in report.comparisons for task in comparison.flipped]
    side_by_side = {path for task in flipped for path in (task.base_trial, task.new_trial)}
    weights = [
        1 if row.status == "pass" and row.path not in side_by_side else _FAILURE_WEIGHT for row in rows
    ]
    ranks = [
        (row.path not in side_by_side, -weight, row.trial) for row, weight in zip(rows, weights, strict=True)
    ]
    budget_per_weight = _PAGE_BUDGET // max(1, sum(weights))
    budgets = [0] * len(rows)
    remaining = _PAGE_BUDGET
    for index in sorted(range(len(rows)), key=ranks.__getitem__):
        budget = min(_MAX_TRIAL_BUDGET, max(_MIN_TRIAL_BUDGET, budget_per_weight * weights[index]))
        if budget <= remaining:
            budgets[index] = budget
            remaining -= budget
    return budgets


def _trial_details(row: TrialReport, trial: LoadedTrial, budget: int) -> _TrialDetails:
    details = _TrialDetails(
        path=row.path,
        reason=row.reason,
        repro=row.repro,
        log=row.log,
        cause=row.cause,
        routing=row.routing,
        earlier_attempts=row.earlier_attempts,
        remarks=summary.trial_remarks(row),
    )
    result = trial.result
    if result is None:
        return _with_files(details, trial.planned.paths, budget) if trial.planned.folder.exists() else details
    details.remarks += _usage_remarks(row, result)
    details.seconds = {phase: round(seconds, 2) for phase, seconds in result.seconds.items()}
    details.message = evidence.clip(result.final_message, max(_MIN_TEXT_LENGTH, budget // 16))
    if result.grade:
        failed_first = sorted(result.grade.checks, key=lambda check: check.passed)
        for check in failed_first[: min(_MAX_CHECKS, 1 + budget // _BUDGET_PER_CHECK)]:
            detail = evidence.clip(check.detail, max(_MIN_TEXT_LENGTH, budget // 100))
            details.checks.append(_ShownCheck(printable(check.name), check.passed, detail))
        details.more_checks = len(failed_first) - len(details.checks)
    return _with_files(details, trial.planned.paths, budget)


def _with_files(details: _TrialDetails, paths: TrialPaths, budget: int) -> _TrialDetails:
    if budget == 0:
        details.linked_only = True
        return details
    details.transcript = evidence.read_transcript(paths, budget // 2)
    # The agent's output mostly repeats its transcript, if it has one.
    output_budget = budget // 8 if details.transcript else budget // 2
    file_budgets = {paths.output_log: output_budget, paths.diff: budget // 4, paths.grader_log: budget // 4}
    details.files = {file.name: evidence.excerpt(file, size) for file, size in file_budgets.items()}
    return details


def _usage_remarks(row: TrialReport, result: Result) -> Iterator[str]:
    """Yields how a trial was graded and what it used, in a few words each."""
    usage = result.usage
    yield f"{result.grading} grading"
    if total_tokens(result):
        yield f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    if usage.cost_usd is not None:
        yield dollars(usage.cost_usd)
    if row.models:
        yield f"answered by {listed(row.models)}"
    if result.traffic and result.traffic.control_usage:
        control = result.traffic.control_usage
        yield f"apart from that, {counted(control.calls, 'control call')}: {dollars(control.cost_usd)}"
    if result.resources:
        megabytes = result.resources.peak_memory_bytes >> 20
        yield f"{megabytes:,} MB at the peak, {result.resources.cpu_seconds:.1f} s of CPU"


def _embeddable_json(data: object) -> str:
    """Returns JSON with no "<" in it, so that it cannot close the script element that holds it."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
