"""Uses a run with recorded model calls, and its baseline, as the release a948f28 stored them."""

import shutil

import pytest

from tests.support import ROOT, statuses

FIRST_TRIAL = "run/trials/fix-add/cmd@scripted-s.yaml/1"


@pytest.fixture(autouse=True)
def released_run(airlock):
    shutil.copytree(ROOT / "tests/fixtures/format-1-recorded", airlock.folder, dirs_exist_ok=True)


def test_its_recording_replays(airlock):
    replayed = airlock.json("repro", FIRST_TRIAL, "--replay")
    assert (replayed["repeats"], replayed["changes_match"], replayed["now"]["status"]) == (True, True, "pass")


def test_it_resumes_with_its_stored_agent_and_script(airlock):
    shutil.rmtree(airlock.folder / FIRST_TRIAL)
    airlock("resume", "run", code=1)
    assert statuses(airlock.trials(airlock.folder / "run")) == ["pass", "fail"]


def test_its_baseline_gates_a_new_run(airlock):
    done = airlock(
        "run", "run/tasks/fix-add", "--agent=nop", "-n2", "--baseline=baseline.json", "--max-drop=10", code=1
    )
    assert "fix-add 1/2 0/2 -50" in " ".join(done.stderr.split())
