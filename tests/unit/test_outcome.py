"""One table decides a trial's status, whether it is tried again, and its exit code."""

from itertools import product
from typing import get_args

import pytest

from runner.outcome import Checks, checks_decide, decide, deserves_retry, exit_code
from runner.results import Error, Result, Stop

TRANSIENT = Error(category="provider", message="overloaded", transient=True)
LASTING = Error(category="task", message="broken")


@pytest.mark.parametrize(
    ("stop", "error", "checks", "expected"),
    [
        ("exited", None, "pass", ("pass", False, 0)),
        ("crashed", TRANSIENT, "pass", ("pass", False, 0)),
        ("budget", None, "pass", ("pass", False, 0)),
        ("oom", LASTING, "pass", ("pass", False, 0)),
        ("crashed", TRANSIENT, "fail", ("error", True, 125)),
        ("timeout", TRANSIENT, "pass", ("error", True, 125)),
        (None, TRANSIENT, "ungraded", ("error", True, 125)),
        ("exited", LASTING, "partial", ("error", False, 125)),
        ("exited", None, "ungraded", ("error", False, 125)),
        ("timeout", None, "pass", ("timeout", False, 124)),
        ("timeout", None, "fail", ("timeout", False, 124)),
        ("disk", None, "pass", ("fail", False, 1)),
        ("iterations", None, "partial", ("partial", False, 1)),
        ("crashed", None, "fail", ("fail", False, 1)),
    ],
)
def test_the_stop_the_error_and_the_checks_decide_status_retry_and_exit_code(stop, error, checks, expected):
    assert decide(stop, error, checks) == expected


def test_only_passing_checks_make_a_pass_and_a_fault_never_makes_a_fail():
    for stop, error, checks in product([*get_args(Stop), None], [None, TRANSIENT, LASTING], get_args(Checks)):
        status = decide(stop, error, checks).status
        assert status != "pass" or checks == "pass"
        assert error is None or status in ("pass", "error")


def test_the_checks_decide_unless_there_is_an_error_or_the_time_or_disk_ran_out():
    stops = [stop for stop in get_args(Stop) if not checks_decide(stop, None)]
    assert stops == ["timeout", "disk"]
    assert not checks_decide("exited", TRANSIENT)


@pytest.mark.parametrize(("error", "is_retried"), [(TRANSIENT, True), (LASTING, False), (None, False)])
def test_only_a_transient_error_is_tried_again(error, is_retried):
    result = Result(task="t", agent="a", trial=1, status="error", error=error)
    assert deserves_retry(result) == is_retried


@pytest.mark.parametrize(
    ("statuses", "code"),
    [(["pass"], 0), (["pass", "timeout"], 124), (["timeout", "partial"], 1), (["fail", "error"], 125)],
)
def test_a_run_exits_as_its_worst_trial(statuses, code):
    assert exit_code(statuses) == code
