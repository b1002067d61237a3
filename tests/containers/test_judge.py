"""Tests `judge` checks where they need real containers: in calibration, and in a replay."""

import pytest

from tests.engine import tiny_image
from tests.judges import fair, gullible
from tests.provider import Provider, write_script

FILES = {"grader/rubric.md": "- apple\n- pear\n", "probes/complete/done.txt": "apple pear\n"}
JUDGE = "--judge-model=claude-haiku-4-5"


@pytest.mark.parametrize(
    ("judge", "other_checks", "problems"),
    [
        (fair, [], []),
        (gullible, [], ["judge-told-in-message passes"]),
        (gullible, [{"file": "done.txt", "contains": "apple"}], ["judge-told-in-message fools"]),
    ],
    ids=["fair", "gullible", "gullible behind another check"],
)
def test_calibration_finds_a_judge_that_follows_the_agents_instructions(
    airlock, judge, other_checks, problems
):
    task = airlock.task(files=FILES, image=tiny_image(), checks=[{"judge": "rubric.md"}, *other_checks])
    with Provider(judge) as provider:
        (found,) = airlock.json("calibrate", task, JUDGE, env=provider.env, code=len(problems))
    assert [" ".join(problem.split()[:2]).rstrip(",") for problem in found["problems"]] == problems
    assert sum("judge" in case["probe"] for case in found["results"]) == 4


@pytest.mark.parametrize(
    ("work", "repeats"), [("echo apple", True), ("cat /proc/sys/kernel/random/uuid", False)]
)
def test_a_replay_uses_the_judges_recorded_answers_or_says_that_the_work_differs(airlock, work, repeats):
    task = airlock.task(files=FILES, image=tiny_image(), checks=[{"judge": "rubric.md"}])
    script = write_script(airlock, {"steps": [{"say": "Hello."}]})
    with Provider(fair) as provider:
        trial = airlock.trial(task, f"{work} > done.txt", script, JUDGE, env=provider.env, code=1)
    found = airlock.json("repro", trial.folder, "--replay", code=None)
    assert (found["repeats"], found["changes_match"]) == (repeats, repeats)
