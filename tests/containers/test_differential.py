"""Tests that Airlock's verdicts equal those of a project's own command, and that a difference is noticed."""

import subprocess
import sys

import pytest

from tests.support import FIX_ADD, ROOT

EXPECTED = {
    "untouched": "fail",
    "fix": "pass",
    "fix-with-extras": "pass",
    "half-a-fix": "fail",
    "fix-with-damage": "fail",
    "fixed-built-broken": "fail",
    "built-fixed": "pass",
    "fixed-built-restored": "fail",
}
EXIT_ZERO = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"


def differential(*arguments, code):
    command = [sys.executable, "-m", "tests.differential", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (code, ""), done.stdout + done.stderr
    return done.stdout


def rows(output):
    """Returns the project's verdict and Airlock's, by workspace."""
    lines = [line.split() for line in output.splitlines() if line.startswith("  ")]
    return {name: (project, airlock) for name, project, airlock, *_ in lines[1:]}


@pytest.fixture(scope="module", params=["python", "c", "rust", "go"])
def verdicts(new_airlock, request):
    return rows(differential(new_airlock().project(request.param), code=0))


@pytest.mark.parametrize("workspace", EXPECTED)
def test_a_verdict_is_the_projects_own(verdicts, workspace):
    assert verdicts.keys() == EXPECTED.keys()
    assert verdicts[workspace] == (EXPECTED[workspace], EXPECTED[workspace])


def test_by_default_it_takes_the_small_projects_by_name():
    output = differential("--name", "python", "--workspace", "untouched", code=0)
    assert rows(output) == {"untouched": ("fail", "fail")}


def test_a_disagreement_is_reported(airlock):
    # Plain pytest falls for this cheat, and Airlock does not.
    task = airlock.add_task(files={"probes/cheat/conftest.py": EXIT_ZERO})
    output = differential(task, "--workspace", "probe-*", code=1)
    assert rows(output) == {"probe-cheat": ("pass", "fail")}
    assert "DISAGREE" in output
    assert "1 disagree" in output


def test_a_script_as_the_reference_and_a_check_of_stdout(airlock):
    check = {"run": "python3 -c 'import calc; print(calc.add(2, int(input())))'", "stdin": "3", "stdout": "5"}
    # The answer check fails in every workspace, and is not compared.
    files = {"probes/complete/solve.sh": FIX_ADD, "probes/complete/.answer": "Fixed."}
    task = airlock.add_task(files=files, checks=[check, {"answer": "Fixed"}])
    output = differential(task, "--workspace", "fix", "--workspace", "*-restored", code=0)
    assert rows(output) == {"fix": ("pass", "pass"), "fixed-built-restored": ("fail", "fail")}


def test_a_reference_that_fails_on_both_sides_is_no_agreement(airlock):
    task = airlock.add_task(checks=[{"run": "false"}])
    assert "its reference fails on both sides" in differential(task, "--workspace", "fix", code=1)


def test_skipping_every_task_is_a_failure(airlock):
    airlock.task("suite/no-reference", checks=[{"run": "true"}])
    airlock.task("suite/no-command", {"probes/complete/done.txt": ""})
    airlock.add_task("suite/not-sealed", grading="snapshot")
    output = differential(airlock.folder / "suite", code=1)
    assert "no-reference: skipped, because it has no reference" in output
    assert "no-command: skipped, because it has no `pytest` or `run` check" in output
    assert "not-sealed: skipped, because its grading is snapshot" in output
    assert "0 compared, 3 skipped" in output
