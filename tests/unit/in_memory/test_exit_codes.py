"""Tests the exit code of a run, and the status of its trials."""

import pytest

from tests.support import statuses

PASS = "touch done.txt"
FAIL = "true"
TIMEOUT = "sleep 600"
CANNOT_START = "no-such-agent"
PASS_ONCE = "test $AIRLOCK_TRIAL = 1 && touch done.txt"


@pytest.mark.parametrize(
    ("commands", "expected", "code"),
    [
        ([PASS], ["pass"], 0),
        ([PASS, FAIL], ["pass", "fail"], 1),
        ([PASS, TIMEOUT], ["pass", "timeout"], 124),
        ([TIMEOUT, FAIL], ["timeout", "fail"], 1),
        ([FAIL, CANNOT_START], ["fail", "error"], 125),
        ([f"{PASS}; {TIMEOUT}"], ["timeout"], 124),
        ([f"{PASS}; exit 3"], ["pass"], 0),
    ],
)
def test_a_run_exits_as_its_worst_trial(airlock, commands, expected, code):
    flags = ["--timeout=0.2s"] if "timeout" in expected else []
    assert statuses(airlock.each(airlock.task(), *commands, flags=flags, code=code)) == expected


def test_work_over_the_disk_limit_fails(airlock):
    trial = airlock.trial(
        airlock.task(), f"{PASS}; head -c 3000000 /dev/zero > /tmp/big", "--disk=1M", code=1
    )
    assert (trial["status"], trial["stop"]) == ("fail", "disk")


@pytest.mark.parametrize(("rate", "code"), [("50%", 0), ("0.51", 1)])
def test_a_minimum_pass_rate_decides_in_the_place_of_single_failures(airlock, rate, code):
    airlock("run", airlock.task(), "--agent-cmd", PASS_ONCE, "-n2", "--min-pass-rate", rate, code=code)


def test_a_minimum_pass_rate_does_not_hide_an_error(airlock):
    agent = f"{PASS_ONCE} || exit 127"
    airlock("run", airlock.task(), "--agent-cmd", agent, "-n2", "--min-pass-rate=0", code=125)
    assert statuses(airlock.trials()) == ["pass", "error"]


@pytest.mark.parametrize(
    ("agent", "flags", "code"),
    [
        (PASS_ONCE, [], 0),
        (PASS_ONCE, ["--min-pass-rate=0.9"], 1),
        (FAIL, ["--max-drop=10"], 1),
        (FAIL, ["--max-drop=10", "--min-pass-rate=0"], 1),
        (f"{PASS_ONCE} || exit 127", [], 125),
    ],
)
def test_a_baseline_and_a_minimum_pass_rate_must_both_hold(airlock, agent, flags, code):
    task = airlock.task()
    airlock("run", task, "--agent-cmd", PASS_ONCE, "-n2", code=1)
    airlock("baseline", "promote")
    airlock("run", task, "--agent-cmd", agent, "-n2", "--baseline=baseline.json", *flags, code=code)


def test_a_task_that_passes_untouched_is_an_error_and_its_agent_never_starts(airlock):
    trial = airlock.trial(airlock.task(files={"template/done.txt": ""}), PASS, code=125)
    assert (trial["error"]["category"], trial["stop"]) == ("task", None)
