"""Says why a trial did not pass, from recorded facts, and groups the failures that look alike."""

import re
from collections import defaultdict
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

from runner.report.figures import is_complete_but_late
from runner.report.model import Category, Cause, FailureGroup, Hint, TrialReport
from runner.results import CheckResult, Result
from runner.text import counted, one_line

# The keys are the values of `Cause.kind`.
FAILURE_TITLES = {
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
# This maps the category of a result's error to the category in the report. Any other is "harness".
_ERROR_CATEGORIES: dict[str, Category] = {
    "engine": "environment",
    "build": "environment",
    "agent_start": "environment",
    "auth": "auth",
    "provider": "provider_bug",
}
# Paths, ids and numbers differ between two cases of the same error.
_VARIABLE_WORDS = re.compile(r"\S*[/\d]\S*")


class FailedTrial(NamedTuple):
    """Holds what is known about a finished trial that did not pass."""

    report: TrialReport
    cause: Cause
    result: Result


def failed_checks(result: Result) -> list[CheckResult]:
    return [check for check in result.grade.checks if not check.passed] if result.grade else []


def name_without_parameters(check: CheckResult) -> str:
    """Returns `test_add` for a check that is called `test_add[1-2]`."""
    return check.name.partition("[")[0]


def cause_of(result: Result, hints: list[Hint]) -> Cause:
    return Cause(category=_category(result), kind=_kind(result), facts=_facts(result), hints=hints)


def _last_http_status(result: Result) -> int:
    """Returns the provider's status on the last model call, or 0 if there was none."""
    if result.traffic is None:
        return 0
    return result.traffic.last_status or 0


def _kind(result: Result) -> str:
    if result.status == "error":
        return "error"
    if "tampered" in result.flags:
        return "tampered"
    if is_complete_but_late(result):
        return "complete_timeout"
    if result.stop and result.stop not in ("exited", "crashed"):
        return result.stop
    if _last_http_status(result) >= HTTPStatus.BAD_REQUEST:
        return "rejected"
    if result.stop == "crashed":
        return "crashed"
    return "no_changes" if "no_changes" in result.flags else "checks"


def _category(result: Result) -> Category:
    if result.status != "error":
        return "policy" if "tampered" in result.flags else "task_failure"
    if result.error is None:
        return "harness"
    status = _last_http_status(result)
    is_overloaded = status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    if result.error.category == "provider" and (result.error.transient or is_overloaded):
        return "transient"
    return _ERROR_CATEGORIES.get(result.error.category, "harness")


def _facts(result: Result) -> list[str]:
    """Lists what was recorded about a failure. No fact quotes the grader, so triage may pass them on."""
    facts = []
    if result.stop:
        exit_code = f", exit code {result.exit_code}" if result.exit_code else ""
        facts.append(f"stop: {result.stop}{exit_code}")
    status = _last_http_status(result)
    if status >= HTTPStatus.BAD_REQUEST:
        facts.append(f"the last model call got HTTP {status}")
    if result.traffic and result.traffic.refused_hosts:
        facts.append(one_line(f"the gateway refused: {', '.join(result.traffic.refused_hosts)}"))
    failed = failed_checks(result)
    if result.grade and failed:
        total = counted(len(result.grade.checks), "check")
        facts.append(f"{len(failed)} of {total} failed (class {result.grade.class_})")
    if result.flags:
        facts.append(f"flags: {', '.join(result.flags)}")
    return facts


def group_failures(failures: Iterable[FailedTrial]) -> list[FailureGroup]:
    """Returns the groups, largest first. Failed checks group within a task, and other kinds across tasks."""
    alike = defaultdict(list)
    for failure in failures:
        hint_name = failure.cause.hints[0].name if failure.cause.hints else None
        alike[failure.cause.category, _signature(failure), hint_name].append(failure)
    return [_group(members) for members in sorted(alike.values(), key=len, reverse=True)]


def _group(members: list[FailedTrial]) -> FailureGroup:
    cause = members[0].cause
    return FailureGroup(
        title=_title(members[0]),
        category=cause.category,
        kind=cause.kind,
        hint=cause.hints[0] if cause.hints else None,
        tasks=list(dict.fromkeys(member.report.task for member in members)),
        trials=[member.report.path for member in members],
    )


def _signature(failure: FailedTrial) -> str:
    """Returns a text that is the same for failures that look alike."""
    if failure.result.error:
        return _VARIABLE_WORDS.sub("", failure.result.reason.replace(failure.report.task, ""))
    return _title(failure)


def _title(failure: FailedTrial) -> str:
    title = FAILURE_TITLES[failure.cause.kind]
    if failure.result.error:
        return f"{title}: {one_line(failure.result.reason, width=120)}"
    if failure.cause.kind == "checks":
        failed = failed_checks(failure.result)
        name = name_without_parameters(failed[0]) if failed else "its checks"
        return f"{failure.report.task} failed {one_line(name, width=80)}"
    return title
