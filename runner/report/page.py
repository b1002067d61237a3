"""report.html: one file that needs no network. Trials travel in it as JSON, and are shown only as text."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from runner.files import write_text
from runner.report import blocks, evidence, summary
from runner.report.figures import Trial, tokens
from runner.report.model import Report, TrialReport
from runner.text import printable

_TEMPLATES = Path(__file__).with_name("templates")
# Characters of transcripts, diffs and logs: for the page, and the most for one trial.
_ROOM, _MOST_ROOM = 16 << 20, 256 << 10
# A trial that did not pass gets this many times the room of one that did.
_FAILURE_SHARE = 3
_MOST_CHECKS = 50


def write_page(path: Path, report: Report, trials: Sequence[Trial]) -> None:
    shares = [1 if row.status == "pass" else _FAILURE_SHARE for row in report.trials]
    unit = _ROOM // max(1, sum(shares))
    details = [
        _details(row, trial, min(_MOST_ROOM, unit * share))
        for row, trial, share in zip(report.trials, trials, shares, strict=True)
    ]
    group_of = {trial: number for number, group in enumerate(report.groups) for trial in group.trials}
    index = {
        "trials": [
            [t.task, t.label, t.trial, t.status, t.flags, group_of.get(t.path)] for t in report.trials
        ],
        "agents": [
            [agent.label, [[task.task, task.verdict, task.passes, task.n] for task in agent.tasks]]
            for agent in report.agents
        ],
    }
    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    render(
        "report.html",
        path,
        report=report,
        summary=summary,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        index=_embedded(index),
        # A line for each trial, parsed only when it is opened.
        details="\n".join(map(_embedded, details)),
    )


def render(template: str, path: Path, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(percent=blocks.percent, span=blocks.span)
    environment.globals.update(dollars=blocks.dollars, duration=blocks.duration)
    write_text(path, environment.get_template(template).render(values))


def _details(row: TrialReport, trial: Trial, room: int) -> dict[str, Any]:
    details = row.model_dump(
        include={"path", "reason", "repro", "log", "cause", "routing"}, exclude_none=True
    )
    details["marks"] = summary.marks(row)
    if (result := trial.result) is None:
        return details
    folder, usage = trial.slot.folder, result.usage
    checks = sorted(result.grade.checks if result.grade else [], key=lambda check: check.passed)
    shown = checks[: min(_MOST_CHECKS, 1 + room // 1000)]
    figures = [f"{result.grading} grading"]
    if tokens(result):
        figures.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    if usage.cost_usd is not None:
        figures.append(blocks.dollars(usage.cost_usd))
    transcript = evidence.transcript(folder, room // 2)
    return details | {
        "figures": figures,
        "seconds": {phase: round(seconds, 2) for phase, seconds in result.seconds.items()},
        "checks": [[c.name, c.passed, evidence.clip(c.detail, max(200, room // 100))] for c in shown],
        "more_checks": len(checks) - len(shown),
        "message": evidence.clip(result.final_message, max(200, room // 16)),
        "transcript": transcript,
        "output.log": evidence.excerpt(folder / "output.log", room // (8 if transcript else 2)),
        "changes.diff": evidence.excerpt(folder / "changes.diff", room // 4),
        "grader.log": evidence.excerpt(folder / "grader.log", room // 4),
    }


def _embedded(data: object) -> str:
    """With no <, nothing in it can close the script element that holds it."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
