"""Turns stored trials into a Report."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from runner.errors import BadInput
from runner.report import causes, evidence, patterns
from runner.report.blocks import dollars
from runner.report.figures import Trial, agent_reports, on_task
from runner.report.model import AgentReport, Attempt, Outcome, Report, TaskSummary, TrialReport
from runner.report.models_used import busiest_first
from runner.results import Result
from runner.store import ERROR_LOG, RESULT, Run
from runner.text import counted, listed, printable

# The key of Manifest.settings that marks a run as imported, and names its source.
IMPORTED_FROM = "imported_from"
# Patterns read the end of each failure's output: this much in all, within bounds for one trial.
_SCAN_ALL, _SCAN_LEAST, _SCAN_MOST = 1 << 20, 512, 64 << 10


def shown(path: Path) -> str:
    """As short as it can be for someone in the current folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def build_report(run: Run, trials: Sequence[Trial], pattern_files: Sequence[Path] = ()) -> Report:
    manifest, prefix = run.manifest, shown(run.folder)
    rows = [_row(run, prefix, trial) for trial in trials]
    failed = [
        (row, t.result) for row, t in zip(rows, trials, strict=True) if t.result and row.status != "pass"
    ]
    known = patterns.Patterns(pattern_files)
    room = min(_SCAN_MOST, max(_SCAN_LEAST, _SCAN_ALL // max(1, len(failed))))
    for row, result in failed:
        output = printable(evidence.read_ends(f"{run.folder}/{row.path}/output.log", 0, room))
        row.cause = causes.cause_of(result, known.hints(output))
    counts = Counter(row.status for row in rows)
    agents = agent_reports(manifest, trials)
    return Report(
        run=manifest.id,
        started=manifest.started,
        airlock_version=manifest.airlock_version,
        grading=sorted({task.grading for task in manifest.tasks}),
        notices=[*_model_notices(agents), *_notices(run, rows), *known.notices],
        counts={outcome: counts[outcome] for outcome in get_args(Outcome)},
        agents=agents,
        groups=causes.groups((row, row.cause, result) for row, result in failed if row.cause),
        trials=rows,
    )


def task_summaries(run: Run, report: Report) -> Iterator[TaskSummary]:
    agents, trials = defaultdict(list), defaultdict(list)
    for agent in report.agents:
        for task in agent.tasks:
            agents[task.task].append(on_task(agent, task))
    for trial in report.trials:
        trials[trial.task].append(trial)
    for entry in run.manifest.tasks:
        yield TaskSummary(
            run=report.run,
            task=entry.name,
            digest=entry.digest,
            grading=entry.grading,
            agents=agents[entry.name],
            trials=trials[entry.name],
        )


def _row(run: Run, prefix: str, trial: Trial) -> TrialReport:
    planned, result = trial.planned, trial.result
    path = "/".join(planned.folder.parts[len(run.folder.parts) :])
    place = {"task": planned.task, "label": planned.variant.label, "trial": planned.number, "path": path}
    if result is None:
        reason = trial.damage or "it has no result.json"
        return TrialReport(**place, status="unfinished", reason=reason, damaged=bool(trial.damage))
    log = None
    if result.status == "error":
        logs = (f"{path}/{ERROR_LOG}", "run.log")
        log = next((name for name in logs if (run.folder / name).exists()), None)
    command = f"airlock repro {shlex.quote(f'{prefix}/{path}')}"
    # With no `stop`, the agent never finished, so there are no Changes to grade again.
    command += "" if result.stop else " --rerun"
    return TrialReport(
        **place,
        status=result.status,
        reason=result.reason,
        stop=result.stop,
        flags=result.flags,
        models=busiest_first(result.usage.models),
        not_stored=result.not_stored,
        attempt=result.attempt,
        earlier_attempts=list(_earlier_attempts(run, path)) if result.attempt > 1 else [],
        scripted=bool(result.traffic and result.traffic.scripted),
        log=log,
        repro=None if IMPORTED_FROM in run.manifest.settings else command,
        routing=evidence.routing(planned.folder),
    )


def _earlier_attempts(run: Run, path: str) -> Iterator[Attempt]:
    names = (folder.name for folder in (run.folder / path).glob("attempts/*/"))
    for number in sorted(filter(str.isdecimal, names), key=int):
        place = f"{path}/attempts/{number}"
        try:
            result = Result.read(run.folder / place / RESULT)
        except BadInput:
            reason, cost = f"it has no readable {RESULT}", evidence.cost_of_calls(run.folder / place) or None
            yield Attempt(path=place, status="unfinished", reason=reason, cost_usd=cost)
        else:
            # An attempt that was only graded again left its calls, and so its cost, to the next one.
            cost = result.usage.cost_usd if (run.folder / place / "output.log").exists() else None
            yield Attempt(path=place, status=result.status, reason=result.reason, cost_usd=cost)


def _model_notices(agents: Sequence[AgentReport]) -> Iterator[str]:
    for agent in agents:
        if agent.model_changed:
            yield (
                f"The model changed in {counted(agent.model_changed, 'trial')} of {agent.label} "
                f"(model_changed). Those results are from {listed(agent.answered_by) or 'another model'}."
            )


def _notices(run: Run, rows: Sequence[TrialReport]) -> Iterator[str]:
    yield from run.manifest.notices
    if any(variant.agent == "oracle" for variant in run.manifest.agents):
        yield "oracle applies each task's reference answer: it checks the tasks and scores no model."
    if run.manifest.regrade_of:
        yield f"This is a regrade of {run.manifest.regrade_of}: no agent ran again."
    if scripted := sum(row.scripted for row in rows):
        yield f"{counted(scripted, 'trial')} had a scripted model, which says nothing of a real one."
    unfinished = [run.folder / row.path for row in rows if row.status == "unfinished"]
    attempts = (attempt for trial in unfinished for attempt in (trial, *trial.glob("attempts/*/")))
    if spent := sum(map(evidence.cost_of_calls, attempts)):
        yield f"The unfinished trials had spent {dollars(spent)}, which the figures leave out."
    if retried := sum(row.attempt > 1 for row in rows):
        cost = sum(attempt.cost_usd or 0 for row in rows for attempt in row.earlier_attempts)
        yield (
            f"{counted(retried, 'trial')} had more than one attempt. Only the last counts in the figures."
            + (f" The earlier ones cost {dollars(cost)}." if cost else "")
        )
