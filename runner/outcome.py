"""Decides a trial's status, whether it is tried again, and its exit code, all from one table."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from runner.results import Error, Result, Status, Stop

# This says whether something other than the agent failed, and whether that failure may clear by itself.
FaultKind = Literal["none", "transient", "lasting"]
# This is the checks' verdict on the agent's work. `ungraded` means that the trial ended before they ran.
Checks = Literal["pass", "partial", "fail", "ungraded"]


class TrialDecision(NamedTuple):
    """Says how a finished trial is reported, and whether it is worth trying again."""

    status: Status
    retry: bool
    exit_code: int


class _Row(NamedTuple):
    """Gives the decision for every trial whose stop, fault and checks are among those listed."""

    stops: tuple[Stop | None, ...]
    faults: tuple[FaultKind, ...]
    checks: tuple[Checks, ...]
    decision: TrialDecision


_ANY_STOP: tuple[Stop | None, ...] = (*get_args(Stop), None)
_WITHIN_LIMITS = tuple(stop for stop in _ANY_STOP if stop not in ("timeout", "disk"))
_ANY_FAULT: tuple[FaultKind, ...] = get_args(FaultKind)
_ANY_CHECKS: tuple[Checks, ...] = get_args(Checks)

# The first row that matches decides.
_TABLE = (
    # Work that passes within the time and disk limits counts, whatever else went wrong.
    _Row(_WITHIN_LIMITS, _ANY_FAULT, ("pass",), TrialDecision("pass", retry=False, exit_code=0)),
    _Row(_ANY_STOP, ("transient",), _ANY_CHECKS, TrialDecision("error", retry=True, exit_code=125)),
    _Row(_ANY_STOP, ("lasting",), _ANY_CHECKS, TrialDecision("error", retry=False, exit_code=125)),
    _Row(_ANY_STOP, ("none",), ("ungraded",), TrialDecision("error", retry=False, exit_code=125)),
    _Row(("timeout",), ("none",), _ANY_CHECKS, TrialDecision("timeout", retry=False, exit_code=124)),
    _Row(("disk",), ("none",), _ANY_CHECKS, TrialDecision("fail", retry=False, exit_code=1)),
    _Row(_WITHIN_LIMITS, ("none",), ("partial",), TrialDecision("partial", retry=False, exit_code=1)),
    _Row(_WITHIN_LIMITS, ("none",), ("fail",), TrialDecision("fail", retry=False, exit_code=1)),
)
_EXIT_CODES = {row.decision.status: row.decision.exit_code for row in _TABLE}
# A run exits with the first of these that one of its trials has.
_WORST_FIRST = (125, 1, 124)


def decide(stop: Stop | None, error: Error | None, checks: Checks) -> TrialDecision:
    """Looks a trial up in the table. `error` is what failed apart from the agent, if anything did."""
    fault = _fault_kind(error)
    return next(
        row.decision for row in _TABLE if stop in row.stops and fault in row.faults and checks in row.checks
    )


def _fault_kind(error: Error | None) -> FaultKind:
    if error is None:
        return "none"
    return "transient" if error.transient else "lasting"


def checks_decide(stop: Stop | None, error: Error | None) -> bool:
    """Returns whether the checks alone decide between `pass` and `fail` for a trial that stopped this way."""
    return decide(stop, error, "fail").status == "fail" and decide(stop, error, "pass").status == "pass"


def deserves_retry(result: Result) -> bool:
    return result.status == "error" and decide(result.stop, result.error, "ungraded").retry


def exit_code(statuses: Iterable[Status]) -> int:
    """Returns the exit code of a run whose trials have these statuses."""
    codes = {_EXIT_CODES[status] for status in statuses}
    return next((code for code in _WORST_FIRST if code in codes), 0)
