"""The one table that decides a trial's status, whether it is tried again, and its exit code."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from runner.results import Error, Result, Status, Stop

# Whether something other than the agent failed, as a control or Airlock itself found, and if that may clear.
Fault = Literal["none", "transient", "lasting"]
# What the checks said of the work. `ungraded` means that the trial ended before they could.
Checks = Literal["pass", "partial", "fail", "ungraded"]


class Outcome(NamedTuple):
    status: Status
    retry: bool
    exit_code: int


class _Row(NamedTuple):
    stops: tuple[Stop | None, ...]
    faults: tuple[Fault, ...]
    checks: tuple[Checks, ...]
    outcome: Outcome


_ANY_STOP: tuple[Stop | None, ...] = (*get_args(Stop), None)
_WITHIN_LIMITS = tuple(stop for stop in _ANY_STOP if stop not in ("timeout", "disk"))
_ANY_FAULT: tuple[Fault, ...] = get_args(Fault)
_ANY_CHECKS: tuple[Checks, ...] = get_args(Checks)

# The first row that matches decides.
_TABLE = (
    # Work that passes is the agent's, whatever else went wrong.
    _Row(_WITHIN_LIMITS, _ANY_FAULT, ("pass",), Outcome("pass", retry=False, exit_code=0)),
    _Row(_ANY_STOP, ("transient",), _ANY_CHECKS, Outcome("error", retry=True, exit_code=125)),
    _Row(_ANY_STOP, ("lasting",), _ANY_CHECKS, Outcome("error", retry=False, exit_code=125)),
    _Row(_ANY_STOP, ("none",), ("ungraded",), Outcome("error", retry=False, exit_code=125)),
    _Row(("timeout",), ("none",), _ANY_CHECKS, Outcome("timeout", retry=False, exit_code=124)),
    _Row(("disk",), ("none",), _ANY_CHECKS, Outcome("fail", retry=False, exit_code=1)),
    _Row(_WITHIN_LIMITS, ("none",), ("partial",), Outcome("partial", retry=False, exit_code=1)),
    _Row(_WITHIN_LIMITS, ("none",), ("fail",), Outcome("fail", retry=False, exit_code=1)),
)
_EXIT_CODES = {row.outcome.status: row.outcome.exit_code for row in _TABLE}
# A run exits with the first of these that one of its trials has.
_WORST_FIRST = (125, 1, 124)


def decide(stop: Stop | None, error: Error | None, checks: Checks) -> Outcome:
    """`error` is what failed apart from the agent, if anything did."""
    fault = "none" if error is None else "transient" if error.transient else "lasting"
    return next(
        row.outcome for row in _TABLE if stop in row.stops and fault in row.faults and checks in row.checks
    )


def checks_decide(stop: Stop | None, error: Error | None) -> bool:
    """Tells whether a trial that stopped so would be a `fail` only because of what its checks say."""
    return decide(stop, error, "fail").status == "fail" and decide(stop, error, "pass").status == "pass"


def deserves_retry(result: Result) -> bool:
    return result.status == "error" and decide(result.stop, result.error, "ungraded").retry


def exit_code(statuses: Iterable[Status]) -> int:
    """Returns the exit code of a run whose trials have these statuses."""
    codes = {_EXIT_CODES[status] for status in statuses}
    return next((code for code in _WORST_FIRST if code in codes), 0)
