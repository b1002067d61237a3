"""Says why a trial did not pass, from recorded facts, and groups the failures that look alike."""

import re
from collections import defaultdict
from collections.abc import Iterable

from runner.report.figures import complete_but_late
from runner.report.model import Category, Cause, Group, Hint, TrialReport
from runner.results import CheckResult, Result
from runner.text import counted, one_line

KINDS = {
    "error": "Could not be scored",
    "tampered": "Tampered with the tests",
    "complete_timeout": "Complete work, stopped at the time limit",
    "timeout": "Stopped at the time limit",
    "oom": "Ran out of memory",
    "disk": "Went over the disk limit",
    "budget": "Went over the cost limit",
    "iterations": "Ran out of iterations",
    "rejected": "The provider rejected the last model call",
    "crashed": "The agent crashed",
    "no_changes": "Changed nothing",
    "checks": "Failed checks",
}
_FAULTS: dict[str, Category] = {
    "engine": "environment",
    "build": "environment",
    "agent_start": "environment",
    "auth": "auth",
    "provider": "provider_bug",
}
# Paths, ids and numbers differ between two cases of one error.
_PARTICULARS = re.compile(r"\S*[/\d]\S*")


def failed_checks(result: Result) -> list[CheckResult]:
    return [check for check in result.grade.checks if not check.passed] if result.grade else []


def cause_of(result: Result, hints: list[Hint]) -> Cause:
    status = (result.traffic and result.traffic.last_status) or 0
    category: Category = "task_failure"
    if result.status == "error":
        kind = "error"
        category = _FAULTS.get(result.error.category if result.error else "", "harness")
        if (
            category == "provider_bug"
            and result.error
            and (result.error.transient or status == 429 or status >= 500)
        ):
            category = "transient"
    elif "tampered" in result.flags:
        kind, category = "tampered", "policy"
    elif complete_but_late(result):
        kind = "complete_timeout"
    elif result.stop and result.stop not in ("exited", "crashed"):
        kind = result.stop
    elif status >= 400:
        kind = "rejected"
    elif result.stop == "crashed":
        kind = "crashed"
    else:
        kind = "no_changes" if "no_changes" in result.flags else "checks"
    return Cause(category=category, kind=kind, facts=_facts(result, status), hints=hints)


def _facts(result: Result, status: int) -> list[str]:
    """None quotes the grader, so triage may pass them on."""
    facts = []
    if result.stop:
        facts.append(f"stop: {result.stop}" + (f", exit code {result.exit_code}" if result.exit_code else ""))
    if status >= 400:
        facts.append(f"the last model call got HTTP {status}")
    if result.traffic and result.traffic.refused_hosts:
        facts.append(one_line(f"the gateway refused: {', '.join(result.traffic.refused_hosts)}"))
    if result.grade and (failed := failed_checks(result)):
        total = counted(len(result.grade.checks), "check")
        facts.append(f"{len(failed)} of {total} failed (class {result.grade.class_})")
    if result.flags:
        facts.append(f"flags: {', '.join(result.flags)}")
    return facts


def groups(failures: Iterable[tuple[TrialReport, Cause, Result]]) -> list[Group]:
    """Largest first. Failed checks are alike within a task; every other kind is alike across tasks."""
    alike = defaultdict(list)
    for trial, cause, result in failures:
        title = key = KINDS[cause.kind]
        if result.error:
            title = f"{title}: {one_line(result.reason, 120)}"
            key = _PARTICULARS.sub("", result.reason.replace(trial.task, ""))
        elif cause.kind == "checks":
            first = next((check.name.partition("[")[0] for check in failed_checks(result)), "its checks")
            title = key = f"{trial.task} failed {one_line(first, 80)}"
        alike[cause.category, key, cause.hints[0].name if cause.hints else None].append((title, cause, trial))
    found = []
    for members in sorted(alike.values(), key=len, reverse=True):
        title, cause, _ = members[0]
        found.append(
            Group(
                title=title,
                category=cause.category,
                kind=cause.kind,
                hint=cause.hints[0] if cause.hints else None,
                tasks=list(dict.fromkeys(trial.task for *_, trial in members)),
                trials=[trial.path for *_, trial in members],
            )
        )
    return found
