"""fixtures/harbor-job is what Harbor wrote for fixtures/harbor/old-spelling, with its paths shortened."""

import json

import pytest

from tests.support import ROOT, write_files
from tests.unit.stored_runs import command, command_json, stored_run

JOB = ROOT / "tests/fixtures/harbor-job"
REAL = json.loads(next(JOB.glob("*/result.json")).read_text())


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trial(reward, exception=None, **fields):
    fields["verifier_result"] = None if reward is None else {"rewards": {"reward": reward}}
    fields["exception_info"] = exception and {"exception_type": exception, "exception_message": "why"}
    return json.dumps(REAL | fields)


def job(folder, *results):
    for number, result in enumerate(results):
        files = {"config.json": json.dumps(REAL["config"])} | ({"result.json": result} if result else {})
        write_files(folder / f"old-spelling__{number}", files)
    return folder


def test_a_real_job_is_read_and_left_as_it_is():
    before = sorted(JOB.rglob("*"))
    report = command_json("report", JOB)
    (row,) = report["trials"]
    assert (row["task"], row["label"], row["status"], row["repro"]) == (
        "old-spelling",
        "oracle",
        "pass",
        None,
    )
    assert report["grading"] == ["live"]
    assert report["agents"][0]["seconds"]["total"] == pytest.approx(0.93, abs=0.01)
    assert sorted(JOB.rglob("*")) == before


def test_rewards_and_exceptions_become_statuses(tmp_path):
    cases = [
        (trial(1, agent_result={"n_input_tokens": 7, "cost_usd": 0.25}), "pass"),
        (trial(0.5), "partial"),
        (trial(0), "fail"),
        (trial(1, "AgentTimeoutError"), "timeout"),
        (trial(None, "RewardFileNotFoundError"), "fail"),
        (trial(None, "ApiRateLimitError"), "error"),
        (trial(1)[:99], "unfinished"),
        (None, "unfinished"),
    ]
    report = command_json("report", job(tmp_path / "job", *(case[0] for case in cases)))
    assert [row["status"] for row in report["trials"]] == [case[1] for case in cases]
    assert report["agents"][0]["cost_usd"]["total"] == 0.25
    assert "old-spelling__6, old-spelling__7" in report["notices"][1]


def test_a_job_serves_as_a_baseline(tmp_path):
    old = job(tmp_path / "job", *[trial(1, task_name="org/another-name")] * 5)
    new = stored_run(
        tmp_path / "out", {"a": {"old-spelling": "FFFFF"}}, {"old-spelling": {"grading": "live"}}
    )
    assert "paired by name" in command("compare", old, new.folder, code=1).stdout
    command("baseline", "promote", old)
    command("compare", "baseline.json", new.folder, code=1)
    changed = job(tmp_path / "changed", trial(1, task_checksum="other"))
    assert "the task changed" in command("compare", old, changed, code=2).stderr


def test_a_trajectory_is_shown_and_a_link_is_not_followed(tmp_path):
    folder = job(tmp_path / "job", trial(0)) / "old-spelling__0"
    steps = [{"source": "agent", "message": "thinking aloud"}]
    write_files(folder, {"agent/trajectory.json": json.dumps({"steps": steps})})
    (folder / "agent/log.txt").symlink_to(write_files(tmp_path, {"own": "PRIVATE"}) / "own")
    command("report", folder.parent)
    page = next(tmp_path.glob(".eval/imported/*/report.html")).read_text()
    assert "thinking aloud" in page and "PRIVATE" not in page


def test_a_job_with_no_finished_trial_is_refused(tmp_path):
    assert "Name one job's folder" in command("report", job(tmp_path / "job", None), code=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_saved_on_windows_is_read_with_no_config_beside_it(tmp_path, encoding):
    write_files(tmp_path / "job", {"old-spelling__0/result.json": trial(1).encode(encoding)})
    assert [row["status"] for row in command_json("report", tmp_path / "job")["trials"]] == ["pass"]
