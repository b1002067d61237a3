"""The table of status, retry and exit code, row by row."""

from itertools import product
from typing import get_args

import pytest

from runner.outcome import Checks, checks_decide, decide, deserves_retry, exit_code
from runner.results import Error, Result, Stop

CLEARS = Error(category="provider", message="overloaded", transient=True)
LASTS = Error(category="task", message="broken")


@pytest.mark.parametrize(
    ("stop", "error", "checks", "expected"),
    [
        ("exited", None, "pass", ("pass", False, 0)),
        ("crashed", CLEARS, "pass", ("pass", False, 0)),
        ("budget", None, "pass", ("pass", False, 0)),
        ("oom", LASTS, "pass", ("pass", False, 0)),
        ("crashed", CLEARS, "fail", ("error", True, 125)),
        ("timeout", CLEARS, "pass", ("error", True, 125)),
        (None, CLEARS, "ungraded", ("error", True, 125)),
        ("exited", LASTS, "partial", ("error", False, 125)),
        ("exited", None, "ungraded", ("error", False, 125)),
        ("timeout", None, "pass", ("timeout", False, 124)),
        ("timeout", None, "fail", ("timeout", False, 124)),
        ("disk", None, "pass", ("fail", False, 1)),
        ("iterations", None, "partial", ("partial", False, 1)),
        ("crashed", None, "fail", ("fail", False, 1)),
    ],
)
def test_a_row(stop, error, checks, expected):
    assert decide(stop, error, checks) == expected


def test_only_passing_checks_make_a_pass_and_a_fault_never_makes_a_fail():
    for stop, error, checks in product([*get_args(Stop), None], [None, CLEARS, LASTS], get_args(Checks)):
        status = decide(stop, error, checks).status
        assert status != "pass" or checks == "pass"
        assert error is None or status in ("pass", "error")


def test_the_grader_needs_a_control_only_where_its_word_decides():
    stops = [stop for stop in get_args(Stop) if not checks_decide(stop, None)]
    assert stops == ["timeout", "disk"]
    assert not checks_decide("exited", CLEARS)


def test_only_an_error_that_may_clear_is_tried_again():
    result = Result(task="t", agent="a", trial=1, status="error")
    retried = [deserves_retry(result.model_copy(update={"error": error})) for error in (CLEARS, LASTS, None)]
    assert retried == [True, False, False]


@pytest.mark.parametrize(
    ("statuses", "code"),
    [(["pass"], 0), (["pass", "timeout"], 124), (["timeout", "partial"], 1), (["fail", "error"], 125)],
)
def test_a_run_exits_as_its_worst_trial(statuses, code):
    assert exit_code(statuses) == code
