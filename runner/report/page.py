"""report.html: one file that needs no network. Trials travel in it as JSON, and are shown only as text."""

import base64
import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from runner import __version__
from runner.errors import BadInput
from runner.files import cache_dir, write_text
from runner.report import blocks, evidence, summary
from runner.report.figures import Trial, tokens
from runner.report.model import Report, TrialReport
from runner.text import counted, listed, printable

_TEMPLATES = Path(__file__).with_name("templates")
# Characters of transcripts, diffs and logs: for the page, and the least and most for one trial.
_ROOM, _LEAST_ROOM, _MOST_ROOM = 12 << 20, 8 << 10, 256 << 10
# A trial that did not pass gets this many times the room of one that did.
_FAILURE_SHARE = 3
_MOST_CHECKS = 50


def write_page(path: Path, report: Report, trials: Sequence[Trial]) -> None:
    details = map(_details, report.trials, trials, _rooms(report.trials))
    group_of = {trial: number for number, group in enumerate(report.groups) for trial in group.trials}
    index = {
        "trials": [
            [t.task, t.label, t.title, t.status, t.flags, group_of.get(t.path)] for t in report.trials
        ],
        "agents": [
            [
                agent.label,
                [[task.task, task.verdict, task.passes, task.n, task.flakiness] for task in agent.tasks],
                agent.name,
            ]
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
        bytecode_cache=_compiled_templates(),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(percent=blocks.percent, span=blocks.span)
    environment.globals.update(dollars=blocks.dollars, duration=blocks.duration, round_up=_round_up)
    write_text(path, environment.get_template(template).render(values))


def _round_up(value: float) -> float:
    """The end of an axis: a round number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next((step * power for step in (1, 2, 3, 4, 6, 8) if step * power >= value), 10 * power)


def _compiled_templates() -> jinja2.BytecodeCache | None:
    """Compiling them would be most of the time that a small run's reports take."""
    with suppress(BadInput):
        return jinja2.FileSystemBytecodeCache(str(cache_dir("pages", __version__)))
    return None


def _rooms(rows: Sequence[TrialReport]) -> list[int]:
    """Where not all trials fit, failures come first, and every task's first trials before its later ones."""
    shares = [1 if row.status == "pass" else _FAILURE_SHARE for row in rows]
    unit, left, rooms = _ROOM // max(1, sum(shares)), _ROOM, [0] * len(rows)
    for at in sorted(range(len(rows)), key=lambda at: (-shares[at], rows[at].trial)):
        room = min(_MOST_ROOM, max(_LEAST_ROOM, unit * shares[at]))
        if room <= left:
            rooms[at], left = room, left - room
    return rooms


def _details(row: TrialReport, trial: Trial, room: int) -> dict[str, Any]:
    details = row.model_dump(
        include={"path", "reason", "repro", "log", "cause", "routing", "earlier_attempts"}, exclude_none=True
    )
    details["marks"] = summary.marks(row)
    if (result := trial.result) is None:
        return details
    folder, usage = trial.planned.folder, result.usage
    checks = sorted(result.grade.checks if result.grade else [], key=lambda check: check.passed)
    shown = checks[: min(_MOST_CHECKS, 1 + room // 1000)]
    figures = [f"{result.grading} grading"]
    if tokens(result):
        figures.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    if usage.cost_usd is not None:
        figures.append(blocks.dollars(usage.cost_usd))
    if row.models:
        figures.append(f"answered by {listed(row.models)}")
    if control := result.traffic and result.traffic.control_usage:
        figures.append(
            f"apart from that, {counted(control.calls, 'control call')}: {blocks.dollars(control.cost_usd)}"
        )
    if used := result.resources:
        figures.append(f"{used.peak_memory_bytes >> 20:,} MB at the peak, {used.cpu_seconds:.1f} s of CPU")
    details |= {
        "figures": figures,
        "seconds": {phase: round(seconds, 2) for phase, seconds in result.seconds.items()},
        "checks": [
            [printable(c.name), c.passed, evidence.clip(c.detail, max(200, room // 100))] for c in shown
        ],
        "more_checks": len(checks) - len(shown),
        "message": evidence.clip(result.final_message, max(200, room // 16)),
    }
    if not room:
        return details | {"linked_only": True}
    transcript = evidence.transcript(folder, room // 2)
    return details | {
        "transcript": transcript,
        "output.log": evidence.excerpt(folder / "output.log", room // (8 if transcript else 2)),
        "changes.diff": evidence.excerpt(folder / "changes.diff", room // 4),
        "grader.log": evidence.excerpt(folder / "grader.log", room // 4),
    }


def _embedded(data: object) -> str:
    """With no <, nothing in it can close the script element that holds it."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
