"""Tests `regrade` of a run whose grading needs snapshots, of which a pass keeps none."""

import pytest

from tests.support import statuses

PASS_THEN_FAIL = "touch other.txt; test $AIRLOCK_TRIAL = 1 && touch done.txt; true"


@pytest.fixture
def regraded(airlock):
    airlock("run", airlock.task(grading="snapshot"), "--agent-cmd", PASS_THEN_FAIL, "-n2", code=1)
    airlock.task(grading="snapshot", checks=[{"file": "other.txt"}])
    return airlock("regrade")


def test_a_pass_with_no_snapshot_does_not_keep_the_rest_from_being_regraded(regraded):
    assert "task cmd #2: FAIL -> PASS" in regraded.stderr


def test_the_pass_keeps_its_verdict_and_is_named(airlock, regraded):
    kept, _ = airlock.trials()
    assert (kept["status"], kept["flags"]) == ("pass", ["not_regraded"])
    assert "(not_regraded): task cmd #1." in regraded.stdout


def test_resuming_the_regrade_leaves_the_pass_alone(airlock, regraded):
    airlock("resume")
    assert statuses(airlock.trials()) == ["pass", "pass"]


def test_a_run_with_nothing_to_regrade_is_refused(airlock):
    airlock("run", airlock.task(grading="snapshot"), "--agent-cmd=touch done.txt")
    assert "none is kept of a trial that passed" in airlock("regrade", code=2).stderr


@pytest.mark.parametrize(("flags", "grading"), [([], "snapshot"), (["--grading=live"], "live")])
def test_the_tasks_current_mode_grades_the_snapshots_unless_a_flag_chose_one(airlock, flags, grading):
    airlock("run", airlock.task(grading="live"), "--agent-cmd=true", *flags, code=1)
    airlock.task(grading="snapshot")
    assert airlock.json("regrade", code=1)["grading"] == [grading] == [airlock.trials()[0]["grading"]]
