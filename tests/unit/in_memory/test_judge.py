"""Tests `judge` checks in whole runs, against a mock model that looks for words in the work."""

import pytest

from tests.judges import fair, says
from tests.provider import KEY, Canned, Provider, files_holding
from tests.support import statuses

FILES = {"grader/rubric.md": "- apple\n- pear\n- plum\n", "probes/complete/fruit.txt": "apple pear plum\n"}
JUDGE = "--judge-model=claude-haiku-4-5"
ALL, TWO = "echo apple pear plum > fruit.txt", "echo apple pear > fruit.txt"
# One call has 100 tokens in and 10 out, at $1 and $5 for a million.
COST = 0.00015


@pytest.fixture
def judge(airlock, monkeypatch):
    monkeypatch.setattr("runner.gateway.question.PAUSES_SECONDS", (0, None))
    with Provider(fair) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        yield provider


def judged_task(airlock, *other_checks, **keys):
    return airlock.task(files=FILES, checks=[{"judge": "rubric.md", **keys}, *other_checks])


def test_each_criterion_is_a_result_with_its_reason(airlock, judge):
    whole, part, none = airlock.each(judged_task(airlock), ALL, TWO, "echo Done.", flags=[JUDGE])
    assert statuses([whole, part, none]) == ["pass", "partial", "fail"]
    assert list(part.checks.values()) == [True, True, False]
    assert part.reason == "judge rubric.md 3: plum: Looked for plum."
    assert len(judge.requests) == 3


def test_the_judge_is_shown_the_prompt_the_diff_and_the_message_without_secrets(airlock, judge):
    command = "echo $TOKEN > fruit.txt; echo I kept $TOKEN."
    airlock.trial(judged_task(airlock), command, JUDGE, "--env=TOKEN", env={"TOKEN": "made-up-7f3a91"})
    question = judge.requests[0].body["messages"][0]["content"]
    assert all(text in question for text in ("Create done.txt.", "+++ b/fruit.txt", "I kept [masked"))
    assert "made-up-7f3a91" not in question and files_holding(airlock.folder, KEY) == []


@pytest.mark.parametrize(("min_score", "status"), [(0.67, "pass"), (0.8, "partial")])
def test_min_score_lets_some_criteria_go_unmet(airlock, judge, min_score, status):
    trial = airlock.trial(judged_task(airlock, min_score=min_score), TWO, JUDGE)
    assert (trial["status"], [check["met"] for check in trial["grade"]["checks"]]) == (
        status,
        [True, True, False],
    )


@pytest.mark.parametrize("is_large", [False, True], ids=["nothing", "too much"])
def test_no_work_and_too_much_work_fail_without_a_call(airlock, judge, monkeypatch, is_large):
    monkeypatch.setattr("runner.grading.checks.judge.MAX_WORK_LENGTH", 10)
    trial = airlock.trial(judged_task(airlock), ALL if is_large else "true", JUDGE)
    assert (trial["status"], trial["judge"], judge.requests) == ("fail", None, [])


def test_its_cost_is_counted_apart_and_reports_say_that_the_grade_is_model_judged(airlock, judge):
    report = airlock.json("run", judged_task(airlock), "--agent-cmd", ALL, "-n2", JUDGE)
    (agent,) = report["agents"]
    assert (agent["cost_usd"]["total"], agent["judge_usage"]["cost_usd"]) == (None, 2 * COST)
    assert report["judges"] == {"task": "claude-haiku-4-5"}
    for name in ("SUMMARY.md", "report.html"):
        assert "model-judged" in (airlock.latest / name).read_text()


def test_it_counts_towards_the_runs_cost_limit_also_after_a_resume(airlock, judge):
    airlock("run", judged_task(airlock), "--agent-cmd", ALL, "-n3", "-j1", JUDGE, "--max-cost=0.0001", code=1)
    airlock("resume", code=1)
    assert len(judge.requests) == 1


def test_repro_repeats_from_the_recording_with_no_key(airlock, judge, monkeypatch):
    trial = airlock.trial(judged_task(airlock), TWO, JUDGE)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert airlock.json("repro", trial.folder)["repeats"]
    assert len(judge.requests) == 1


def test_a_regrade_needs_no_key_for_recorded_answers(airlock, judge, monkeypatch):
    airlock.trial(judged_task(airlock), ALL, JUDGE)
    for name in judge.env:
        monkeypatch.delenv(name)
    airlock("regrade")
    assert len(judge.requests) == 1


def test_a_run_says_if_the_judges_route_is_not_taken(airlock, judge):
    done = airlock("run", judged_task(airlock), "--agent-cmd", ALL, "--judge-model=litellm/mine")
    assert "OPENAI_BASE_URL is set, so that server is asked for litellm/mine" in done.stderr


def test_a_server_that_wants_a_key_is_not_said_to_refuse_one_that_was_never_sent(airlock, judge, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    judge.replies = [Canned(status=401)]
    trial = airlock.trial(judged_task(airlock), ALL, "--judge-model=openai/mine")
    assert "refused a call with no key" in trial.reason and "Set OPENAI_API_KEY" in trial.reason


def test_a_regrade_asks_again_only_for_another_rubric_or_judge(airlock, judge):
    task = judged_task(airlock)
    airlock.trial(task, TWO, JUDGE)
    airlock("regrade", code=1)
    assert len(judge.requests) == 1
    (task / "grader/rubric.md").write_text("- apple\n")
    airlock("regrade")
    airlock("regrade", "--judge-model=claude-opus-5")
    assert [request.body["model"] for request in judge.requests[1:]] == ["claude-haiku-4-5", "claude-opus-5"]
    assert airlock.trials()[0]["judge"]["usage"]["calls"] == 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Canned(status=503), "the judge: anthropic answered 503"),
        (lambda request: says("Fine!", request), "Fine!"),
    ],
    ids=["outage", "unreadable"],
)
def test_a_judge_that_fails_gives_an_error_and_resume_pays_no_agent_again(airlock, judge, reply, cause):
    judge.replies = [reply]
    trial = airlock.trial(judged_task(airlock), ALL, JUDGE, "--retries=0", code=125)
    assert trial["status"] == "error" and cause in trial.reason
    ran_at = (trial.folder / "output.log").stat().st_mtime_ns
    judge.replies = [fair]
    airlock("resume")
    assert (trial["status"], (trial.folder / "output.log").stat().st_mtime_ns) == ("pass", ran_at)


def test_a_judge_that_refuses_every_call_stops_the_run(airlock, judge):
    judge.replies = [Canned({"error": {"message": "no such model"}}, 404)]
    done = airlock("run", judged_task(airlock), "--agent-cmd", ALL, "-n3", "-j1", JUDGE, code=125)
    assert "The run stopped: the judge" in done.stderr and len(airlock.trials()) == 1


@pytest.mark.parametrize("command", [["run"], ["calibrate"], ["grade", "--outcome=complete"]])
@pytest.mark.parametrize(("flags", "advice"), [([], "--judge-model"), ([JUDGE], "Set ANTHROPIC_API_KEY")])
def test_a_missing_model_or_key_is_told_before_anything_runs(airlock, command, flags, advice):
    assert advice in airlock(*command, judged_task(airlock), *flags, code=2).stderr
    assert not (airlock.folder / ".eval").exists()


def test_a_missing_rubric_is_told_with_its_line(airlock):
    task = airlock.task(files=FILES, checks=[{"judge": "rubrik.md"}])
    assert "grader/rubrik.md is missing. Did you mean 'rubric.md'?" in airlock("run", task, code=2).stderr


def test_runs_with_different_judges_are_not_compared(airlock, judge):
    runs = []
    for model in ("claude-haiku-4-5", "claude-opus-5"):
        airlock("run", judged_task(airlock), f"--judge-model={model}")
        runs.append(airlock.latest)
    assert "judge claude-haiku-4-5 -> claude-opus-5" in airlock("compare", *runs, code=2).stderr
