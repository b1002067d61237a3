"""Tests runs with --until-decided."""

import json
import shutil
from collections import Counter

import pytest

from runner import api

WORKS, IDLES = "--agent-cmd=touch done.txt", "--agent-cmd=true"


def suite(airlock, size):
    for number in range(size):
        airlock.task(f"suite/task{number}")
    return "suite"


def run(airlock, *arguments, code=1):
    return airlock.json("run", *arguments, "--until-decided", "-j1", code=code)


def test_it_stops_at_a_verdict_and_counts_no_trial_as_unfinished(airlock):
    report = run(airlock, suite(airlock, 4), IDLES, WORKS, "--trials=20")
    (comparison,) = report["comparisons"]
    assert (comparison["base"], comparison["new"], comparison["verdict"]) == ("cmd", "cmd-2", "better")
    assert comparison["stopping"]["trials"] == len(airlock.trials()) == len(report["trials"]) < 40
    assert report["counts"]["unfinished"] == 0


def test_like_agents_stop_at_the_margin_and_pass(airlock):
    done = airlock(
        "run", suite(airlock, 4), WORKS, WORKS + " ", "--until-decided", "--trials=30", "--margin=40"
    )
    assert "Too small to matter: cmd-2 against cmd" in done.stdout
    assert len(airlock.trials()) < 40


def test_a_task_with_more_trials_weighs_no_more(airlock):
    airlock.task("suite/easy")
    airlock.task("suite/hard", checks=[{"file": "more.txt"}])
    report = run(airlock, "suite", WORKS, "--agent-cmd=touch done.txt; touch more.txt")
    assert Counter(trial["task"] for trial in report["trials"]) == {"easy": 6, "hard": 10}
    assert [agent["pass_rate"] for agent in report["agents"]] == [0.5, 1]
    assert report["comparisons"][0]["pass_rate"]["change"] == 0.5


def test_an_agent_that_is_decided_gets_no_more_trials_while_another_does(airlock):
    sometimes = "--agent-cmd=test $AIRLOCK_TRIAL = 2 && touch done.txt"
    report = run(airlock, suite(airlock, 12), IDLES, WORKS, sometimes, "--margin=0")
    counts = Counter(trial["label"] for trial in report["trials"])
    assert counts["cmd-2"] == 12 < counts["cmd-3"] == counts["cmd"]
    assert [each["alpha"] for each in report["comparisons"]] == [0.025, 0.025]


def test_several_comparisons_advance_together(airlock):
    run(airlock, suite(airlock, 1), IDLES, WORKS, WORKS + " ")
    events = map(json.loads, (airlock.latest / "run.log").read_text().splitlines())
    started = [(each["agent"], each["trial"]) for each in events if each["event"] == "trial_started"]
    assert started.index(("cmd-3", 3)) < started.index(("cmd-2", 4))


def test_a_resumed_run_ends_with_the_trials_and_the_verdict_of_a_whole_one(airlock):
    whole = run(airlock, suite(airlock, 3), IDLES, WORKS, "--trials=20")
    for trial in airlock.trials():
        if trial["trial"] > 2:
            shutil.rmtree(trial.folder)
        elif trial["trial"] == 2:
            (trial.folder / "result.json").unlink()
    assert "It is not decided yet" in airlock("report").stdout
    resumed = airlock.json("resume", "-j1", code=1)
    assert [trial["path"] for trial in resumed["trials"]] == [trial["path"] for trial in whole["trials"]]
    assert resumed["comparisons"][0]["stopping"] == whole["comparisons"][0]["stopping"]


def test_resuming_a_decided_run_starts_nothing(airlock):
    before = run(airlock, suite(airlock, 3), IDLES, WORKS, "--trials=20")
    assert airlock.json("resume", code=1)["trials"] == before["trials"]


def test_many_jobs_reach_the_decision_of_one(airlock):
    arguments = ("run", suite(airlock, 3), IDLES, WORKS, "--until-decided", "--trials=40", "--overcommit")
    reports = [airlock.json(*arguments, jobs, code=1) for jobs in ("-j1", "-j50")]
    assert [report["comparisons"][0]["verdict"] for report in reports] == ["better", "better"]
    # A block of each task may have begun before the verdict.
    assert len(reports[1]["trials"]) <= len(reports[0]["trials"]) + 3 * 4


def test_compare_and_regrade_keep_the_verdict_of_the_sequential_test(airlock):
    """Six trials a side would be enough for a test that looks only once."""
    airlock.task("suite/hard")
    run(airlock, "suite", IDLES, WORKS, "--trials=4")
    (pair,) = airlock.json("compare", airlock.latest)["pairs"]
    assert (pair["verdict"], pair["is_sequential"], pair["p_value"] < 0.05) == ("cannot tell", True, True)
    (regraded,) = airlock.json("regrade", code=1)["comparisons"]
    assert regraded["stopping"]["decision"] == "out of trials"


def test_one_of_its_trials_can_be_run_again(airlock):
    run(airlock, suite(airlock, 1), IDLES, WORKS)
    airlock("repro", airlock.trials()[2].folder, "--rerun", code=None)
    assert json.loads((airlock.latest / "run.json").read_text())["margin"] is None


def test_the_python_api_takes_it(airlock):
    tasks = api.load_tasks([suite(airlock, 12)])
    outcome = api.run(tasks, commands=["touch done.txt", "true"], trials=5, until_decided=True)
    assert (outcome.report.comparisons[0].verdict, len(outcome.report.trials) < 60) == ("worse", True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([WORKS, "--until-decided"], "Add another with --agent"),
        ([WORKS, IDLES, "--margin=5"], "Add that flag"),
        ([WORKS, IDLES, "--until-decided", "--margin=nan"], "not a number"),
    ],
)
def test_flags_that_do_not_fit_are_refused(airlock, flags, message):
    assert message in airlock("run", airlock.task(), *flags, code=2).stderr
