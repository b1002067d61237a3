"""Tests that a failure counts against the agent only if the same thing works without the agent."""

from pathlib import Path

import pytest

from tests.provider import write_script
from tests.support import FIX_ADD, statuses, write_files

REWARD = "if test -f done.txt; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
# The container has no network, so this asks nothing of any other machine.
DOWNLOAD = "python3 -c 'import urllib.request as u; u.urlopen(\"http://packages.invalid/\")'"


def harbor_task(airlock, verifier, solution):
    toml = '[environment]\ndocker_image = "airlock-base"\nworkdir = "/app"\nallow_internet = false\n'
    files = {"task.toml": toml, "instruction.md": "Create done.txt."}
    files |= {"tests/test.sh": verifier, "solution/solve.sh": solution}
    return write_files(airlock.folder / "task", files)


def test_a_reference_that_fails_its_grader_stops_the_task_before_any_agent_runs(airlock):
    task = airlock.add_task(checks=[{"run": "python3 -m nosuchrunner", "junit": "r.xml"}])
    for trial in airlock.each(task, FIX_ADD, "true", code=125):
        assert (trial["status"], trial["stop"], trial["error"]["category"]) == ("error", None, "task")
        assert "reference solution fails its own grader" in trial.reason and "nosuchrunner" in trial.reason


def test_a_tight_time_limit_does_not_fail_the_reference(airlock):
    task = airlock.task(
        files={"probes/complete/solve.sh": "sleep 4; touch done.txt"}, checks=[{"run": "ls done.txt"}]
    )
    airlock.trial(task, "touch done.txt", "--timeout=3s", code=0)


@pytest.mark.parametrize(
    "check",
    [
        {"run": "python3 -m nosuchrunner", "junit": "r.xml"},
        {"run": "cd . && nosuchrunner done.txt"},
        {"run": f"{DOWNLOAD} && ls done.txt"},
    ],
)
def test_a_grader_that_is_broken_on_the_untouched_task_too_is_an_error_and_keeps_the_work(airlock, check):
    trial = airlock.trial(airlock.task(checks=[check]), "touch done.txt", "--retries=0", code=125)
    assert (trial["status"], trial["error"]["category"]) == ("error", "task")
    assert "on the untouched task too" in trial.reason
    assert trial.json("ungraded.json")["stop"] == "exited" and trial.json("trajectory.json")
    assert "on the untouched task too" in airlock("repro", trial.folder, code=125).stderr


@pytest.mark.parametrize(
    "verifier", [f"{DOWNLOAD} || rm -f done.txt; {REWARD}", "exit 1", f"rm done.txt; {REWARD}"]
)
def test_a_verifier_that_fails_the_reference_too_is_an_error(airlock, verifier):
    trial = airlock.trial(
        harbor_task(airlock, verifier, "touch done.txt"), "touch done.txt", "--retries=0", code=125
    )
    assert "on the reference solution too" in trial.reason


def test_trouble_that_the_agent_caused_or_forged_is_its_failure(airlock):
    report = "<testsuite><testcase name='a'><failure/></testcase></testsuite>"
    files = {"template/build.sh": "true", "probes/complete/done.txt": ""}
    drop_failure = "if test -f done.txt; then sed 's/<failure.>//'; else cat; fi"
    check = f'sh build.sh && echo "{report}" | {drop_failure} > r.xml'
    task = airlock.task(
        files=files, checks=[{"run": check, "junit": "r.xml"}], limits={"grader_timeout": "5s"}
    )
    scripts = ("exit 1", "echo curl: Could not resolve host; exit 6", "nosuchrunner", "sleep 99")
    trials = airlock.each(task, *(f"echo '{script}' > build.sh" for script in scripts), code=1)
    assert statuses(trials) == ["fail"] * 4


def test_work_that_leaves_a_task_as_broken_as_it_was_is_a_failure(airlock):
    task = harbor_task(airlock, f"test -f done.txt || exit 1; {REWARD}", "touch done.txt")
    assert statuses(airlock.each(task, "touch other.txt", "touch done.txt", code=1)) == ["fail", "pass"]


def test_a_module_that_the_agent_did_not_write_is_its_failure(airlock):
    task = airlock.task(checks=[{"run": "python3 -m greeter"}])
    assert airlock.trial(task, "true")["status"] == "fail"


CANNOT_START = (
    "cd /workspace && myagent",
    "cat | myagent",
    "myagent 2>&1 | cat",
    "timeout 60 myagent",
    "env A=b absent",
    "absent 2>/dev/null",
    "python3 /opt/agent/absent.py",
    "python3 -m absent",
    "sh /opt/agent/absent.sh",
    "python3 /opt/agent/broken.py",
)


@pytest.fixture(scope="module")
def unstarted(new_airlock):
    airlock = new_airlock()
    too_new = Path("/bin/true").read_bytes().replace(b"GLIBC_2.3", b"GLIBC_2.9")
    folder = write_files(airlock.folder / "bin", {"myagent": too_new, "broken.py": "def (:\n"})
    (folder / "myagent").chmod(0o755)
    commands = {command: command for command in CANNOT_START}
    return airlock.by_name(airlock.task(), commands, flags=("--agent-dir", folder), code=125)


@pytest.mark.parametrize("command", CANNOT_START)
def test_a_program_that_cannot_start_is_an_error_however_it_is_wrapped(unstarted, command):
    assert unstarted[command]["error"]["category"] == "agent_start"


@pytest.fixture
def ralph(airlock):
    """Returns the flags for a fake Ralph that runs this script."""

    def flags(script, backend):
        files = {
            "own/ralph": f'#!/bin/sh\n[ "$1" = --version ] && exit\n{script}',
            "b.yaml": f"command: {backend}",
        }
        (write_files(airlock.folder, files) / "own/ralph").chmod(0o755)
        return "--agent=ralph", "--agent-dir=own", "--backend=b.yaml"

    return flags


def test_nothing_in_ralphs_recording_keeps_the_work_from_being_graded(airlock, ralph):
    lines = (
        '{"ts": 1, "event": "_meta.termination", "data": {"reason": "MaxIterations", "iterations": -1}}',
        '{"ts": 1, "event": "bus.publish", "data": {"topic": "build.done"}}',
    )
    script = (
        "".join(f"echo '{line}' >> /airlock/ralph/session.jsonl\n" for line in lines)
        + "touch done.txt; exit 2"
    )
    airlock("run", airlock.task(), *ralph(script, "cat"), code=0)
    (trial,) = airlock.trials()
    assert (trial["stop"], trial.json("metrics.json")["events_published"]) == ("iterations", 1)


@pytest.mark.parametrize(("backend", "status"), [("absent-backend", "error"), ("cat", "fail")])
def test_ralphs_failure_is_an_error_only_if_its_backend_cannot_start(airlock, ralph, backend, status):
    airlock("run", airlock.task(), *ralph("echo Too many failures; exit 1", backend), code=None)
    assert statuses(airlock.trials()) == [status]


def test_a_presets_cost_limit_holds(airlock, ralph):
    request = "'$OPENAI_BASE_URL/chat/completions', json.dumps({'model': 'scripted'}).encode()"
    call = f"import json, urllib.request; urllib.request.urlopen({request})"
    flags = ralph(f'for _ in 1 2 3 4; do python3 -c "{call}"; done', "cat\nproviders: [openai]")
    write_files(airlock.folder, {"cheap.yml": "event_loop: {max_cost_usd: 1.5}"})
    script = write_script(airlock, {"conversations": [{"repeat": True, "steps": [{"say": "Hello."}]}]})
    airlock("run", airlock.task(), *flags, "--preset=cheap.yml", script, "--price=scripted=10000,0", code=1)
    (trial,) = airlock.trials()
    assert (trial["stop"], trial["usage"]["calls"]) == ("budget", 2)


def test_an_agent_is_not_asked_for_tests_that_the_reference_wrote_in_its_source(airlock):
    fixed, own_test = "def double(x): return 2 * x\n", "def test_inline_case(): assert double(1) == 2\n"
    files = {"template/calc.py": "def double(x): return x\n", "probes/complete/calc.py": fixed + own_test}
    files["grader/test_calc.py"] = "from calc import double\ndef test_double(): assert double(2) == 4\n"
    command = 'cp "$GRADER_DIR"/* . && pytest --junitxml=r.xml calc.py test_calc.py'
    task = airlock.task(files=files, checks=[{"run": command, "junit": "r.xml"}])
    assert airlock.trial(task, f"echo '{fixed}' > calc.py", code=0).checks == {"test_calc.test_double": True}


def test_hidden_tests_that_import_what_nobody_was_asked_for_are_an_error(airlock):
    files, checks = {"grader/test_it.py": "import greeter\ndef test_it(): pass\n"}, [{"pytest": "test_it.py"}]
    airlock.task("suite/asked", files, checks=checks, prompt="Write greeter.py.")
    airlock.task("suite/unasked", files, checks=checks)
    trials = airlock.each("suite", "touch done.txt", code=125)
    assert statuses(trials) == ["fail", "error"]
    assert all("No module named 'greeter'" in trial.reason for trial in trials)
