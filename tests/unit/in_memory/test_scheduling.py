"""Tests how many trials run at once, which ones are retried, and what `resume` runs."""

import json
import shutil
import threading

import pytest

from runner.agents.built_in import CommandLineAgent
from runner.errors import Fault
from runner.grading.grader import Grader
from tests.memory_backend import MemoryBackend
from tests.support import statuses, write_files

PASS = "touch done.txt"
ENGINE_FAULT = Fault("engine", "the engine blinked", transient=True)


@pytest.fixture
def agent_runs(monkeypatch):
    """Lists the number of each trial whose agent ran."""
    numbers = []
    run = CommandLineAgent.run

    def counted(self, context):
        numbers.append(context.trial_number)
        return run(self, context)

    monkeypatch.setattr(CommandLineAgent, "run", counted)
    return numbers


def fail_first(monkeypatch, owner, method, times, error):
    """Makes the first calls of a method raise."""
    original, failures = getattr(owner, method), [error] * times

    def flaky(*arguments, **options):
        if failures:
            raise failures.pop()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, flaky)


def most_at_once(airlock):
    running = most = 0
    for line in (airlock.latest / "run.log").read_text().splitlines():
        running += {"trial_started": 1, "trial_finished": -1}.get(json.loads(line)["event"], 0)
        most = max(most, running)
    return most


@pytest.mark.parametrize(
    ("flags", "width"),
    [
        (["--cpus=1"], 4),
        (["--cpus=2"], 2),
        (["--cpus=1", "--memory=25G"], 2),
        (["--cpus=1", "--jobs=3"], 3),
        (["--cpus=2", "--jobs=6"], 2),
        (["--cpus=2", "--jobs=6", "--overcommit"], 6),
        (["--cpus=16"], 1),
    ],
)
def test_as_many_trials_run_at_once_as_fit_four_cpus_and_64_gigabytes(airlock, monkeypatch, flags, width):
    # No agent gets past this unless `width` of them run together.
    together = threading.Barrier(width, timeout=60)
    run = CommandLineAgent.run
    monkeypatch.setattr(CommandLineAgent, "run", lambda *arguments: [together.wait(), run(*arguments)][1])
    airlock("run", airlock.task(), "--agent-cmd", PASS, f"-n{2 * width}", *flags)
    assert most_at_once(airlock) == width


def test_every_task_gets_its_first_trial_before_any_gets_its_second(airlock, agent_runs):
    airlock("run", airlock.task("a"), airlock.task("b"), "--agent-cmd", PASS, "-n2", "-j1")
    assert agent_runs == [1, 1, 2, 2]


def test_a_transient_error_is_retried_and_the_failed_attempts_are_kept(airlock, monkeypatch):
    fail_first(monkeypatch, CommandLineAgent, "run", 2, ENGINE_FAULT)
    trial = airlock.trial(airlock.task(), PASS, code=0)
    assert trial["attempt"] == 3
    assert trial.json("attempts/2/result.json")["error"]["message"] == "the engine blinked"


def test_retries_end_at_their_limit(airlock, monkeypatch):
    fail_first(monkeypatch, CommandLineAgent, "run", 2, ENGINE_FAULT)
    trial = airlock.trial(airlock.task(), PASS, "--retries=1", code=125)
    assert (trial["status"], trial["attempt"]) == ("error", 2)


def test_a_lasting_error_is_not_retried(airlock, monkeypatch):
    fail_first(monkeypatch, CommandLineAgent, "run", 1, Fault("task", "broken for good"))
    assert airlock.trial(airlock.task(), PASS, code=125)["attempt"] == 1


def test_a_failure_is_not_retried(airlock, agent_runs):
    airlock.trial(airlock.task(), "true", code=1)
    assert agent_runs == [1]


def test_an_error_in_grading_repeats_the_grading_and_not_the_agent(airlock, monkeypatch, agent_runs):
    fail_first(monkeypatch, Grader, "grade", 1, ENGINE_FAULT)
    trial = airlock.trial(airlock.task(), PASS, code=0)
    assert (trial["attempt"], agent_runs) == (2, [1])


def test_live_grading_needs_the_agent_again_after_an_error(airlock, monkeypatch, agent_runs):
    fail_first(monkeypatch, Grader, "grade", 1, ENGINE_FAULT)
    airlock.trial(airlock.task(grading="live"), PASS, code=0)
    assert agent_runs == [1, 1]


def test_a_failed_build_is_tried_once_for_all_trials(airlock, monkeypatch):
    fail_first(monkeypatch, MemoryBackend, "build", 1, Fault("build", "no such package"))
    airlock("run", airlock.task(), "--agent-cmd", PASS, "-n3", code=125)
    assert [trial.reason for trial in airlock.trials()] == ["build: no such package"] * 3


def test_an_engine_that_stays_away_stops_the_run(airlock, monkeypatch):
    fail_first(monkeypatch, CommandLineAgent, "run", 1, ENGINE_FAULT)
    monkeypatch.setattr(MemoryBackend, "is_reachable", lambda _: False)
    done = airlock("run", airlock.task(), "--agent-cmd", PASS, "-n3", "-j1", "--engine-wait=0.01s", code=125)
    assert "did not come back. To go on: airlock resume" in done.stderr
    assert statuses(airlock.trials()) == ["error"]


def test_resume_runs_the_missing_and_the_errored_trials_and_no_other(airlock, monkeypatch, agent_runs):
    fail_first(monkeypatch, CommandLineAgent, "run", 1, Fault("task", "broken at first"))
    agent = f"test $AIRLOCK_TRIAL = 2 || {PASS}"
    airlock("run", airlock.task(), "--agent-cmd", agent, "-n4", "-j1", code=125)
    shutil.rmtree(airlock.trials()[3].folder)
    agent_runs.clear()
    airlock("resume", code=1)
    assert (agent_runs, statuses(airlock.trials())) == ([1, 4], ["pass", "fail", "pass", "pass"])


def test_resume_takes_the_task_and_the_flags_from_the_runs_own_copy(airlock):
    task = airlock.task()
    trial = airlock.trial(task, "sleep 600", "--timeout=0.1s", code=124)
    shutil.rmtree(task)
    shutil.rmtree(trial.folder)
    airlock("resume", code=124)


def test_a_regrade_uses_the_current_checks_and_runs_no_agent(airlock, agent_runs):
    airlock.trial(airlock.task(), "touch other.txt", code=1)
    airlock.task(checks=[{"file": "other.txt"}])
    assert "FAIL -> PASS" in airlock("regrade").stderr
    assert agent_runs == [1]


@pytest.mark.parametrize(
    ("agent", "flags", "is_kept"), [(PASS, [], False), (PASS, ["--keep-snapshots"], True), ("true", [], True)]
)
def test_only_a_trial_that_may_need_its_snapshot_keeps_it(airlock, agent, flags, is_kept):
    before = set(MemoryBackend.images)
    trial = airlock.trial(airlock.task(grading="snapshot"), agent, *flags)
    snapshots = [name for name in MemoryBackend.images.keys() - before if name.startswith("snapshot:")]
    assert snapshots == ([trial["snapshot"]] if is_kept else [])
    assert bool(trial["snapshot"]) == is_kept


def test_a_regrade_whose_snapshot_is_lost_never_runs_the_agent(airlock, monkeypatch, agent_runs):
    airlock.trial(airlock.task(grading="snapshot"), "true", code=1)
    # The snapshot is there when the regrade is planned, and gone when it is needed.
    answers = iter([True])
    monkeypatch.setattr(MemoryBackend, "has_image", lambda *_: next(answers, False))
    airlock("regrade", code=125)
    assert agent_runs == [1]


def test_a_snapshot_that_cannot_be_removed_does_not_spoil_a_pass(airlock, monkeypatch, agent_runs):
    fail_first(monkeypatch, MemoryBackend, "remove_image", 1, ENGINE_FAULT)
    trial = airlock.trial(airlock.task(grading="snapshot"), PASS, code=0)
    assert (agent_runs, trial["snapshot"] in MemoryBackend.images) == ([1], True)


def test_only_failed_repeats_the_agents_although_the_project_sets_variables(airlock):
    (airlock.folder / "airlock.yaml").write_text("env: {LEVEL: high}\n")
    airlock("run", airlock.task(), "--agent-cmd", "true", code=1)
    airlock("run", "--only-failed", airlock.latest, code=1)
    assert airlock.trials()[0]["agent"] == "cmd"


def test_only_failed_refuses_a_flag_that_would_change_the_agents(airlock):
    airlock("run", airlock.task(), "--agent-cmd", "true", code=1)
    assert "as they were" in airlock("run", "--only-failed", airlock.latest, "--env=A=1", code=2).stderr


def test_only_failed_remembers_where_the_agents_env_file_is(airlock):
    folder = write_files(airlock.folder / "mine", {".env": "OWN_TOKEN=made-up-value-1234\n"})
    airlock("run", airlock.task(), "--agent-cmd", "true", "--agent-dir", folder, code=1)
    airlock("run", "--only-failed", airlock.latest, code=1)
    assert json.loads((airlock.latest / "run.json").read_text())["env_files"] == [str(folder / ".env")]
