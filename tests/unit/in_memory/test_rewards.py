"""A partial reward is no pass, but is the trial's score, and reports give the mean beside the pass rate."""

import json

import pytest

WRITE_REWARD = "echo 0 > /logs/verifier/reward.txt; test -e score && cat score > /logs/verifier/reward.txt"
QUARTER_THEN_FULL = "echo 0.25 > score; test $AIRLOCK_TRIAL = 2 && echo 1 > score; true"


@pytest.fixture
def task(airlock):
    return airlock.task("suite/scored", checks=[{"reward": WRITE_REWARD}], grading="snapshot")


@pytest.mark.parametrize(
    ("reward", "status", "score"), [(0.25, "fail", 0.25), (1, "pass", 1), (3, "pass", 1), (-2, "fail", 0)]
)
def test_a_reward_is_kept_and_gives_the_score(airlock, task, reward, status, score):
    trial = airlock.trial(task, f"echo {reward} > score")
    assert (trial["status"], trial["grade"]["score"], trial["grade"]["reward"]) == (status, score, reward)


def test_the_report_has_the_mean_reward_beside_the_pass_rate(airlock, task):
    (agent,) = airlock.json("run", task, "--agent-cmd", QUARTER_THEN_FULL, "-n2", code=1)["agents"]
    assert (agent["pass_rate"], agent["mean_reward"], agent["tasks"][0]["mean_reward"]) == (0.5, 0.625, 0.625)


@pytest.mark.parametrize("report", ["SUMMARY.md", "report.html", "junit.xml"])
def test_every_report_shows_the_mean_reward(airlock, task, report):
    airlock("run", task, "--agent-cmd", QUARTER_THEN_FULL, "-n2", code=1)
    assert "0.625" in (airlock.latest / report).read_text()


def test_a_task_with_no_verifier_counts_with_its_pass_rate(airlock, task):
    airlock.task("suite/plain")
    (agent,) = airlock.json("run", "suite", "--agent-cmd=echo 0.5 > score; touch done.txt", code=1)["agents"]
    assert agent["mean_reward"] == 0.75


def test_a_run_with_no_verifier_has_no_mean_reward(airlock):
    assert "reward" not in airlock("run", airlock.task(), "--agent-cmd=touch done.txt").stdout
    assert json.loads((airlock.latest / "report.json").read_text())["agents"][0]["mean_reward"] is None


def test_huge_rewards_do_not_overflow_the_mean(airlock, task):
    (agent,) = airlock.json("run", task, "--agent-cmd=echo 1e308 > score", "-n2")["agents"]
    assert agent["mean_reward"] == 1e308


def test_a_comparison_shows_the_change_in_the_mean_reward(airlock, task):
    airlock("run", task, "--agent-cmd=echo 0.25 > score", "--agent-cmd=echo 0.75 > score", code=1)
    rows = [line.split() for line in airlock("compare", ".eval").stdout.splitlines()]
    assert ["Mean", "reward", "0.250", "0.750", "+0.500"] in rows


def test_a_partial_reward_that_the_reference_gets_too_is_no_error(airlock):
    reference = {"probes/complete/score": "0.5"}
    airlock(
        "run", airlock.task(files=reference, checks=[{"reward": WRITE_REWARD}], grading="live"), code=None
    )
    (trial,) = airlock.trials()
    assert (trial["status"], trial["grade"]["score"]) == ("fail", 0.5)
