"""Tests whole runs: the smoke suite, a run's folders, and what a terminal shows."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from tests.engine import client, containers_of
from tests.support import ROOT, write_files


def test_the_smoke_suite_passes_with_the_oracle(airlock):
    done = airlock("run")
    assert [trial["status"] for trial in airlock.trials()] == ["pass"] * 8
    assert "scores no model" in done.stdout and "[8/8] PASS" in done.stderr
    events = [json.loads(line) for line in (airlock.latest / "run.log").read_text().splitlines()]
    assert sum(event["event"] == "trial_finished" and "task" in event for event in events) == 8


def test_the_smoke_suite_fails_with_the_liar(airlock):
    assert airlock.json("run", "--agent", "liar", code=1)["agents"][0]["pass_at_k"] == {"1": 0}
    assert [("false_completion" in t["flags"], t["status"]) for t in airlock.trials()] == [(True, "fail")] * 8
    assert (airlock.latest / "SUMMARY.md").read_text().count("airlock repro ") == 8
    assert "The verdict repeats" in airlock("repro").stdout


def test_a_crash_inside_airlock_spoils_one_trial_only(airlock):
    breaking = (
        "from runner.agents.built_in import CommandLineAgent; run = CommandLineAgent.run\n"
        "CommandLineAgent.run = lambda self, context: 1 / (context.trial_number != 2) and run(self, context)"
    )
    done = airlock.after(breaking, "run", airlock.task(), "--agent-cmd", "touch done.txt", "-n3")
    trials = airlock.trials()
    assert (done.returncode, [trial["status"] for trial in trials]) == (125, ["pass", "error", "pass"])
    summary = (airlock.latest / "SUMMARY.md").read_text()
    assert "ZeroDivisionError" in summary and "2/error.log" in summary
    assert "Traceback" in trials[1].text("error.log")


@pytest.fixture(scope="module")
def odd_names(new_airlock):
    """Runs tasks whose names could clash with each other or with the run's files. Two of the four fail."""
    airlock = new_airlock()
    for name in ("suite/a/same", "suite/b/same", "suite/report", "suite/naïve 任务"):
        airlock.task(name, prompt=name)
    airlock("run", "suite", "--agent-cmd", "grep -q same && touch done.txt", "--min-pass-rate", "50%")
    return airlock


def test_any_task_name_is_safe(odd_names):
    assert list(odd_names.by_task()) == ["a/same", "b/same", "naïve 任务", "report"]
    assert "agents" in json.loads((odd_names.latest / "report.json").read_text())


def test_only_the_failed_tasks_run_again(airlock, odd_names):
    airlock("run", "--only-failed", odd_names.latest, "--min-pass-rate", "0.1", code=1)
    assert [trial["task"] for trial in airlock.trials()] == ["naïve 任务", "report"]


def test_a_name_narrows_the_failed_tasks(airlock, odd_names):
    airlock("run", "--only-failed", odd_names.latest, "--name", "rep*", code=1)
    assert [trial["task"] for trial in airlock.trials()] == ["report"]


def test_only_failed_refuses_tasks_of_which_none_failed(odd_names):
    assert "None of these" in odd_names("run", "suite/a", "--only-failed", odd_names.latest, code=2).stderr


def test_git_ignores_the_output_folder(odd_names):
    subprocess.run(["git", "init", "-q"], cwd=odd_names.folder, check=True)
    assert b".eval" not in subprocess.check_output(["git", "status", "--porcelain"], cwd=odd_names.folder)


def test_a_baseline_gates_a_run(airlock):
    task = airlock.task()
    agent = ("--agent-cmd", 'test "$AIRLOCK_TRIAL" -le "$GOOD" && touch done.txt', "-n2")
    airlock("run", task, *agent, "--env", "GOOD=1", code=1)
    airlock("baseline", "promote", airlock.latest, "--file", "base.json")
    gate = ("--baseline", "base.json", "--max-drop", "10")
    airlock("run", task, *agent, "--env", "GOOD=1", *gate, code=0)
    airlock("run", task, *agent, "--env", "GOOD=0", *gate, code=1)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_live_display_in_colour_unless_that_is_turned_off(airlock, no_color):
    near, far = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": no_color}
    agent = ("--agent-cmd", "sleep 1; [ $AIRLOCK_TRIAL = 2 ] || touch done.txt", "--trials=2")
    process = airlock.start("run", airlock.task(), *agent, stdout=far, stderr=far, env=env)
    os.close(far)
    shown = b""
    try:
        while data := os.read(near, 4096):
            shown += data
    except OSError:
        os.close(near)
    assert process.wait() == 1
    assert b"\x1b[" in shown and b"100%" in shown and b"] PASS" in shown and b"] FAIL" in shown
    assert bool(re.search(rb"\x1b\[(\d+;)*[39]\d[;m]", shown)) != bool(no_color)
    assert containers_of(process) == []


def test_a_docker_context_names_the_engine(airlock):
    link = airlock.folder / "d.sock"
    env = {"DOCKER_CONFIG": str(airlock.folder / "docker"), "DOCKER_HOST": ""}
    for command in (("create", "mine", "--docker", f"host=unix://{link}"), ("use", "mine")):
        subprocess.run(["docker", "context", *command], env=os.environ | env, check=True, capture_output=True)
    arguments = ("run", airlock.task(), "--agent-cmd", "touch done.txt")
    assert "systemctl start docker" in airlock(*arguments, env=env, code=125).stderr
    assert airlock.json("doctor", env=env, code=125)[0]["status"] == "problem"
    assert not (airlock.folder / ".eval").exists()
    link.symlink_to(client().api._custom_adapter.socket_path)
    airlock(*arguments, env=env)
    assert {"engine", "memory limit"} <= {
        f["name"] for f in airlock.json("doctor", env=env) if f["status"] == "ok"
    }


def test_the_python_api_runs_tasks_and_reads_results(airlock):
    example = (ROOT / "docs/python.md").read_text().split("```python\n")[1].split("```")[0]
    write_files(airlock.folder, {"example.py": example})
    shown = subprocess.check_output([sys.executable, "example.py"], cwd=airlock.folder, text=True)
    assert "create-file oracle pass" in shown and "create-file liar fail" in shown
