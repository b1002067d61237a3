"""Tests the import of Harbor jobs.

fixtures/harbor-job is what Harbor wrote for fixtures/harbor/old-spelling, with its paths shortened.
"""

import json
from pathlib import Path

import pytest

from tests.support import ROOT, write_files
from tests.unit.stored_runs import command, command_json, stored_run

JOB = ROOT / "tests/fixtures/harbor-job"
REAL_RESULT = json.loads(next(JOB.glob("*/result.json")).read_text())


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trial(reward, exception=None, **fields):
    """Returns the text of a Harbor result.json."""
    fields["verifier_result"] = None if reward is None else {"rewards": {"reward": reward}}
    fields["exception_info"] = (
        {"exception_type": exception, "exception_message": "why"} if exception else None
    )
    return json.dumps(REAL_RESULT | fields)


def job(folder, *results):
    """Writes a Harbor job with a trial for each result. None stands for a trial that has no result."""
    for number, result in enumerate(results):
        files = {"config.json": json.dumps(REAL_RESULT["config"])}
        if result:
            files["result.json"] = result
        write_files(folder / f"old-spelling__{number}", files)
    return folder


def test_a_real_job_is_read_and_left_as_it_is():
    before = sorted(JOB.rglob("*"))
    report = command_json("report", JOB)
    (row,) = report["trials"]
    assert (row["task"], row["label"], row["status"]) == ("old-spelling", "oracle", "pass")
    assert row["repro"] is None
    assert report["grading"] == ["live"]
    assert report["agents"][0]["seconds"]["total"] == pytest.approx(0.93, abs=0.01)
    assert sorted(JOB.rglob("*")) == before


@pytest.mark.parametrize(
    ("reward", "exception", "status"),
    [
        (1, None, "pass"),
        (0.5, None, "partial"),
        (0, None, "fail"),
        (1, "AgentTimeoutError", "timeout"),
        (None, "RewardFileNotFoundError", "fail"),
        (None, "ApiRateLimitError", "error"),
    ],
)
def test_a_reward_and_an_exception_become_a_status(tmp_path, reward, exception, status):
    (row,) = command_json("report", job(tmp_path / "job", trial(reward, exception)))["trials"]
    assert row["status"] == status


def test_a_trials_cost_is_imported(tmp_path):
    folder = job(tmp_path / "job", trial(1, agent_result={"n_input_tokens": 7, "cost_usd": 0.25}))
    assert command_json("report", folder)["agents"][0]["cost_usd"]["total"] == 0.25


def test_a_damaged_or_missing_result_is_unfinished_and_named(tmp_path):
    report = command_json("report", job(tmp_path / "job", trial(1), trial(1)[:99], None))
    assert [row["status"] for row in report["trials"]] == ["pass", "unfinished", "unfinished"]
    assert "old-spelling__1, old-spelling__2" in report["notices"][1]


@pytest.fixture
def passing_job(tmp_path):
    return job(tmp_path / "job", *[trial(1, task_name="org/another-name")] * 5)


@pytest.fixture
def failing_run(tmp_path):
    return stored_run(
        tmp_path / "out", {"a": {"old-spelling": "FFFFF"}}, {"old-spelling": {"grading": "live"}}
    )


def test_a_job_is_compared_with_a_run_by_the_names_of_task_folders(passing_job, failing_run):
    assert "paired by name" in command("compare", passing_job, failing_run.folder, code=1).stdout


def test_a_job_serves_as_a_baseline(passing_job, failing_run):
    command("baseline", "promote", passing_job)
    assert "Worse" in command("compare", "baseline.json", failing_run.folder, code=1).stdout


def test_two_jobs_with_different_checksums_are_not_compared(passing_job, tmp_path):
    changed = job(tmp_path / "changed", trial(1, task_checksum="other"))
    assert "the task changed" in command("compare", passing_job, changed, code=2).stderr


def imported_page(job_folder):
    command("report", job_folder)
    return next(Path().glob(".eval/imported/*/report.html")).read_text()


def test_a_trajectory_is_shown_on_the_page(tmp_path):
    folder = job(tmp_path / "job", trial(0))
    trajectory = {"steps": [{"source": "agent", "message": "thinking aloud"}]}
    write_files(folder, {"old-spelling__0/agent/trajectory.json": json.dumps(trajectory)})
    assert "thinking aloud" in imported_page(folder)


def test_a_link_out_of_a_trials_folder_is_not_followed(tmp_path):
    folder = job(tmp_path / "job", trial(0))
    write_files(tmp_path, {"own": "PRIVATE", "job/old-spelling__0/agent/log.txt": "an ordinary log"})
    (folder / "old-spelling__0/agent/link.txt").symlink_to(tmp_path / "own")
    page = imported_page(folder)
    assert "an ordinary log" in page
    assert "PRIVATE" not in page


def test_a_job_with_no_finished_trial_is_refused(tmp_path):
    assert "Name one job's folder" in command("report", job(tmp_path / "job", None), code=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_saved_on_windows_is_read_with_no_config_beside_it(tmp_path, encoding):
    write_files(tmp_path / "job", {"old-spelling__0/result.json": trial(1).encode(encoding)})
    assert [row["status"] for row in command_json("report", tmp_path / "job")["trials"]] == ["pass"]


def test_a_jobs_mean_reward_leaves_out_its_errors(tmp_path):
    folder = job(tmp_path / "job", trial(1), trial(0.5), trial(None, "ApiRateLimitError"))
    (agent,) = command_json("report", folder)["agents"]
    assert (agent["pass_rate"], agent["mean_reward"]) == (0.5, 0.75)


@pytest.mark.parametrize(
    ("mode", "grading", "code"),
    [
        ("separate", "snapshot", 0),
        ("shared", "hardened", 0),
        ("shared", "live", 0),
        ("shared", "snapshot", 2),
    ],
)
def test_a_job_is_compared_with_a_run_that_grades_in_its_way(tmp_path, mode, grading, code):
    folder = job(tmp_path / "job", trial(1, verifier_environment_mode=mode))
    run = stored_run(tmp_path / "out", {"a": {"old-spelling": "P"}}, {"old-spelling": {"grading": grading}})
    command("compare", folder, run.folder, code=code)


def test_a_baseline_that_calls_a_separate_verifier_sealed_still_fits_its_job(tmp_path):
    folder = job(tmp_path / "job", trial(1, verifier_environment_mode="separate"))
    command("baseline", "promote", folder)
    file = Path("baseline.json")
    file.write_text(file.read_text().replace('"snapshot"', '"sealed"'))
    command("compare", file, folder)


def test_a_comparison_says_if_only_one_side_was_hardened(tmp_path, passing_job):
    run = stored_run(
        tmp_path / "out", {"a": {"old-spelling": "P"}}, {"old-spelling": {"grading": "hardened"}}
    )
    assert "Only one side had hardened grading" in command("compare", passing_job, run.folder).stdout
