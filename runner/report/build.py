"""Turns a run's stored trials into a Report."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import get_args

from runner.errors import BadInput
from runner.files import display_path
from runner.report import causes, evidence
from runner.report.experiment import compare_agents
from runner.report.figures import LoadedTrial, agent_reports, narrow_to_task
from runner.report.formatting import dollars
from runner.report.model import AgentReport, EarlierAttempt, Report, TaskSummary, TrialReport, TrialStatus
from runner.report.models_used import busiest_first
from runner.report.patterns import PatternMatcher
from runner.results import Result, total_usage
from runner.store import Run, TrialPaths
from runner.task.left_out import count_left_out
from runner.text import counted, listed, printable

# This key of Manifest.settings marks a run as imported, and names its source.
IMPORTED_FROM = "imported_from"
# Patterns search the end of each failed trial's output. The failures share this many bytes, within bounds.
_SCAN_BYTES_IN_ALL = 1 << 20
_MIN_SCAN_BYTES = 512
_MAX_SCAN_BYTES = 64 << 10


def build_report(
    run: Run, trials: Sequence[LoadedTrial], pattern_files: Sequence[Path] = (), *, reads_logs: bool = True
) -> Report:
    """Builds the report. Its `trials` are in the same order as the stored trials that it is given.

    Without `reads_logs`, it is made from the results alone, and lacks hints, routing and unfinished spending.
    """
    manifest = run.manifest
    shown_folder = display_path(run.folder)
    rows = [_trial_report(run, shown_folder, trial) for trial in trials]
    patterns = PatternMatcher(pattern_files) if reads_logs else None
    failures = _explain_failures(rows, trials, patterns)
    notices = list(_run_notices(run, rows, _cost_of_unfinished(run, rows) if reads_logs else 0))
    counts = Counter(row.status for row in rows)
    agents = agent_reports(manifest, trials)
    judges = {task.name: task.judge for task in manifest.tasks if task.judge}
    return Report(
        run=manifest.id,
        started=manifest.started,
        airlock_version=manifest.airlock_version,
        grading=sorted({task.grading for task in manifest.tasks}),
        judges=judges,
        notices=[
            *_model_notices(agents),
            *_judge_notices(judges, agents),
            *notices,
            *(patterns.notices if patterns else ()),
        ],
        left_out=manifest.left_out,
        counts={status: counts[status] for status in get_args(TrialStatus)},
        agents=agents,
        comparisons=compare_agents(run, trials),
        groups=causes.group_failures(failures),
        trials=rows,
    )


def trial_report_in_full(run: Run, trial: LoadedTrial) -> TrialReport:
    """Describes one trial, with all that its logs add."""
    row = _trial_report(run, display_path(run.folder), trial)
    _explain_failures([row], [trial], PatternMatcher(()))
    return row


def task_summaries(run: Run, report: Report) -> Iterator[TaskSummary]:
    """Splits a report into one summary for each task."""
    agents = defaultdict(list)
    for agent in report.agents:
        for task in agent.tasks:
            agents[task.task].append(narrow_to_task(agent, task))
    trials = defaultdict(list)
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


def _explain_failures(
    rows: Sequence[TrialReport], trials: Sequence[LoadedTrial], patterns: PatternMatcher | None
) -> list[causes.FailedTrial]:
    """Sets the `cause` of each finished trial that did not pass, and returns those trials.

    Given `patterns`, it reads the trials' logs too, and sets each one's `routing`.
    """
    failure_count = sum(row.status not in ("pass", "unfinished") for row in rows)
    share = _SCAN_BYTES_IN_ALL // max(1, failure_count)
    scan_bytes = min(_MAX_SCAN_BYTES, max(_MIN_SCAN_BYTES, share))
    failures = []
    for row, trial in zip(rows, trials, strict=True):
        if trial.result and patterns:
            row.routing = evidence.read_routing(trial.planned.paths)
        if trial.result and row.status != "pass":
            hints = []
            if patterns:
                hints = patterns.hints(
                    printable(evidence.read_ends(trial.planned.paths.output_log, tail=scan_bytes))
                )
            row.cause = causes.cause_of(trial.result, hints)
            failures.append(causes.FailedTrial(row, row.cause, trial.result))
    return failures


def _trial_report(run: Run, shown_folder: str, trial: LoadedTrial) -> TrialReport:
    planned = trial.planned
    result = trial.result
    path = run.trial_path(planned.task, planned.variant, planned.number)
    if result is None:
        return TrialReport(
            task=planned.task,
            label=planned.variant.label,
            trial=planned.number,
            path=path,
            status="unfinished",
            reason=trial.damage or f"it has no {planned.paths.result.name}",
            damaged=bool(trial.damage),
        )
    return TrialReport(
        task=planned.task,
        label=planned.variant.label,
        trial=planned.number,
        path=path,
        status=result.status,
        reason=result.reason,
        stop=result.stop,
        reward=result.grade.reward if result.grade else None,
        flags=result.flags,
        models=busiest_first(result.usage.models),
        not_stored=result.not_stored,
        attempt=result.attempt,
        earlier_attempts=_earlier_attempts(run, planned.paths) if result.attempt > 1 else [],
        scripted=bool(result.traffic and result.traffic.scripted),
        log=_error_log(run, planned.paths) if result.status == "error" else None,
        repro=_repro_command(run, f"{shown_folder}/{path}", result),
    )


def _path_in_run(run: Run, path: Path) -> str:
    return path.relative_to(run.folder).as_posix()


def _error_log(run: Run, paths: TrialPaths) -> str | None:
    for log in (paths.error_log, run.log):
        if log.exists():
            return _path_in_run(run, log)
    return None


def _repro_command(run: Run, trial_folder: str, result: Result) -> str | None:
    if IMPORTED_FROM in run.manifest.settings:
        return None
    command = f"airlock repro {shlex.quote(trial_folder)}"
    # With no `stop`, the agent never finished, so there are no changes to grade again.
    return command if result.stop else f"{command} --rerun"


def _earlier_attempts(run: Run, paths: TrialPaths) -> list[EarlierAttempt]:
    attempts = [attempt for attempt in paths.earlier_attempts() if attempt.folder.name.isdecimal()]
    attempts.sort(key=lambda attempt: int(attempt.folder.name))
    return [_earlier_attempt(run, attempt) for attempt in attempts]


def _earlier_attempt(run: Run, attempt: TrialPaths) -> EarlierAttempt:
    path = _path_in_run(run, attempt.folder)
    try:
        result = Result.read(attempt.result)
    except BadInput:
        return EarlierAttempt(
            path=path,
            status="unfinished",
            reason=f"it has no readable {attempt.result.name}",
            cost_usd=evidence.cost_of_calls(attempt) or None,
        )
    # An attempt that was only graded again left its output and calls, and so its cost, to the next one.
    cost = result.usage.cost_usd if attempt.output_log.exists() else None
    return EarlierAttempt(path=path, status=result.status, reason=result.reason, cost_usd=cost)


def _model_notices(agents: Sequence[AgentReport]) -> Iterator[str]:
    for agent in agents:
        if agent.model_changed:
            yield (
                f"The model changed in {counted(agent.model_changed, 'trial')} of {agent.label} "
                f"(model_changed). Those results are from {listed(agent.answered_by) or 'another model'}."
            )


def _judge_notices(judges: Mapping[str, str], agents: Sequence[AgentReport]) -> Iterator[str]:
    if judges:
        notice = f"The grades of {listed(list(judges))} are model-judged, by {next(iter(judges.values()))}."
        if usages := [agent.judge_usage for agent in agents if agent.judge_usage]:
            cost = total_usage(usages).cost_usd
            spent = "an unknown amount" if cost is None else dollars(cost)
            notice += f" The judge cost {spent}, which the figures leave out."
        yield notice


def _run_notices(run: Run, rows: Sequence[TrialReport], unfinished_cost: float) -> Iterator[str]:
    if left_out := run.manifest.left_out:
        names = listed([entry.task for entry in left_out])
        yield f"These figures are not those of the whole suite, with {count_left_out(left_out)}: {names}."
    yield from run.manifest.notices
    if any(variant.agent == "oracle" for variant in run.manifest.agents):
        yield "oracle applies each task's reference answer: it checks the tasks and scores no model."
    if run.manifest.regrade_of:
        yield f"This is a regrade of {run.manifest.regrade_of}: no agent ran again."
    if scripted := sum(row.scripted for row in rows):
        yield f"{counted(scripted, 'trial')} had a scripted model, which says nothing of a real one."
    if run.manifest.margin is not None:
        yield "--until-decided may give tasks unequal numbers of trials. In a rate, each weighs the same."
    if unfinished_cost:
        yield f"The unfinished trials had spent {dollars(unfinished_cost)}, which the figures leave out."
    if retried := sum(row.attempt > 1 for row in rows):
        notice = (
            f"{counted(retried, 'trial')} had more than one attempt. Only the last counts in the figures."
        )
        if cost := sum(attempt.cost_usd or 0 for row in rows for attempt in row.earlier_attempts):
            notice += f" The earlier ones cost {dollars(cost)}."
        yield notice


def _cost_of_unfinished(run: Run, rows: Sequence[TrialReport]) -> float:
    cost = 0.0
    for row in rows:
        if row.status == "unfinished":
            paths = TrialPaths(run.folder / row.path)
            for attempt in (paths, *paths.earlier_attempts()):
                cost += evidence.cost_of_calls(attempt)
    return cost
