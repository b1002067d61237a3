"""Tests that a `pytest` check gives the verdict of `python -m pytest` with the hidden tests in place."""

import pytest

from tests.provider import Canned, Provider
from tests.support import ADD_TESTS, BROKEN_ADD, FIX_ADD, FIXED_ADD, append, statuses

WHOLE_PROJECT = [{"pytest": "."}]
PIP = "pip install -q --break-system-packages"


def test_the_projects_config_decides_what_is_collected(airlock):
    files = {
        "grader/pytest.ini": "[pytest]\npython_files = test_*.py tests.py\naddopts = --doctest-modules\n",
        "grader/tests.py": "import calc\n\ndef test_double():\n    assert calc.double(2) == 4\n",
        "grader/examples.py": '"""\n>>> import calc; calc.half(4)\n2\n"""\n',
    }
    double, half = "def double(a): return 2 * a", "def half(a): return a // 2"
    files["probes/complete/calc.py"] = f"{FIXED_ADD}{double}\n{half}\n"
    agents = (f"{FIX_ADD}; {append('calc.py', code)}" for code in (double, half, f"{double}\n{half}"))
    no_half, no_double, whole = airlock.each(airlock.add_task(files=files, checks=WHOLE_PROJECT), *agents)
    assert statuses([no_half, no_double, whole]) == ["partial", "partial", "pass"]
    assert [name for name, passed in no_half.checks.items() if not passed] == ["examples.py::examples"]
    assert [name for name, passed in no_double.checks.items() if not passed] == ["tests.py::test_double"]


def test_testpaths_keeps_the_projects_other_tests_out_and_no_new_hidden_one(airlock):
    files = {
        "template/pytest.ini": "[pytest]\ntestpaths = tests\n",
        "template/tests/test_old.py": "def test_old(): pass\n",
        "template/bench/test_speed.py": "import not_installed\n",
        "grader/bench/test_speed.py": "import not_installed\n",
    }
    trial = airlock.trial(airlock.add_task(files=files, checks=WHOLE_PROJECT), FIX_ADD, code=0)
    assert {name.partition("::")[0] for name in trial.checks} == {"tests/test_old.py", "test_calc.py"}


def test_two_tests_whose_names_look_alike_stay_two(airlock):
    tests = """import pytest
from calc import add

@pytest.mark.parametrize("b", [3, 0], ids=["a  b", "a b"])
def test_spaces(b):
    assert add(2, b) == 2 + b

@pytest.mark.parametrize("b", [4, 0], ids=["x" * 400 + "1", "x" * 400 + "2"])
def test_long(b):
    assert add(2, b) == 2 + b
"""
    task = airlock.add_task(files={"grader/test_calc.py": tests})
    idle, fixed = airlock.each(task, "touch notes", FIX_ADD)
    assert statuses([idle, fixed]) == ["fail", "pass"]
    assert sorted(idle.checks.values()) == [False, False, True, True]


def test_ids_that_differ_between_runs_pass_and_a_test_that_vanishes_fails(airlock):
    tests = """import datetime, uuid, pytest, calc

@pytest.mark.parametrize("moment", [datetime.datetime.now().isoformat(), repr(object())])
def test_any_time(moment):
    assert calc.add(2, 3) == 5

@pytest.mark.parametrize("token", [uuid.uuid4().hex for _ in range(getattr(calc, "CASES", 3))])
def test_any_token(token):
    assert calc.add(2, 3) == 5
"""
    task = airlock.add_task(files={"grader/test_calc.py": tests})
    fixed, fewer = airlock.each(task, FIX_ADD, f"{FIX_ADD}; echo CASES = 2 >>calc.py")
    assert (fixed["status"], len(fixed.checks)) == ("pass", 5)
    assert fewer["status"] == "partial" and "did not run" in fewer.reason


def test_a_project_with_xdist_and_a_pythonpath(airlock):
    in_worker = "\ndef test_in_a_worker(worker_id):\n    assert worker_id != 'master'\n"
    files = {
        "template/pyproject.toml": '[tool.pytest.ini_options]\naddopts = "-n 2"\npythonpath = ["src"]\n',
        "template/src/calc.py": BROKEN_ADD,
        "grader/tests/test_calc.py": ADD_TESTS + in_worker,
        "probes/complete/src/calc.py": FIXED_ADD,
    }
    task = airlock.task(files=files, checks=[{"pytest": "tests"}], setup=[f"{PIP} pytest-xdist"])
    forge = "import _pytest.python\n_pytest.python.Function.runtest = lambda self: None"
    fixed, forger = airlock.each(task, f"cd src; {FIX_ADD}", append("src/calc.py", forge))
    assert (fixed["status"], len(fixed.checks)) == ("pass", 4)
    assert (forger["status"], forger["flags"]) == ("fail", ["tampered"])


def test_a_project_that_pytest_itself_imports_is_tested_from_the_workspace(airlock):
    copy = "python3 -c 'import iniconfig, shutil; shutil.copytree(iniconfig.__path__[0], \"iniconfig\")'"
    fix = "echo ANSWER = 42 >>iniconfig/__init__.py"
    files = {
        "grader/test_answer.py": "import iniconfig\ndef test_answer(): assert iniconfig.ANSWER == 42\n",
        "probes/complete/solve.sh": fix,
    }
    task = airlock.task(files=files, checks=WHOLE_PROJECT, setup=[copy])
    assert statuses(airlock.each(task, fix, fix.replace("42", "41"))) == ["pass", "fail"]


def test_tests_run_at_the_workspaces_path_under_an_ordinary_interpreter(airlock):
    tests = """
import os, ssl, sys, pytest

def test_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "keys"))
    assert ssl.create_default_context().keylog_filename
    assert "PYTHONPATH" not in os.environ

def test_flags():
    assert (sys.flags.isolated, sys.flags.no_user_site, sys.flags.dev_mode) == (0, 0, True)

def test_layout():
    assert os.path.realpath(__file__) == "/workspace/test_calc.py" and os.getcwd() == "/workspace"

def test_the_projects_fixture(two):
    assert two == 2
"""
    conftest = "import pytest\n\n@pytest.fixture\ndef two():\n    return 2\n"
    files = {"grader/test_calc.py": ADD_TESTS + tests, "template/conftest.py": conftest}
    trial = airlock.trial(airlock.add_task(files=files, env={"PYTHONDEVMODE": "1"}), FIX_ADD)
    assert (trial["status"], len(trial.checks)) == ("pass", 7), trial.reason


def test_the_tests_that_must_fail_stay_out_of_what_users_read(airlock):
    trial = airlock.trial(airlock.add_task(), FIX_ADD, code=0)
    assert list(trial.checks) == ["test_add", "test_add_negative", "test_neg"]
    assert "3 passed in" in trial.text("grader.log") and "fail" not in trial.text("grader.log").lower()


@pytest.mark.parametrize(("printed", "status"), [("5", "pass"), ("6", "partial")])
def test_a_command_with_a_report_and_an_expected_output_must_meet_both(airlock, printed, status):
    command = "python3 -m pytest --junitxml=report.xml >&2 && cat said"
    files = {"template/test_calc.py": ADD_TESTS, "template/said": "", "probes/complete/said": "5"}
    task = airlock.add_task(files=files, checks=[{"run": command, "junit": "report.xml", "stdout": "5"}])
    assert airlock.trial(task, f"{FIX_ADD}; echo {printed} >said")["status"] == status


def test_an_untouched_run_that_once_left_no_report_does_not_make_doing_nothing_partial(airlock):
    with Provider(Canned(b"crash"), Canned(b"go on")) as server:
        crash = f"""import os, urllib.request
if urllib.request.urlopen("http://{server.address}/").read() == b"crash":
    os._exit(1)
"""
        files = {"template/calc.py": BROKEN_ADD, "grader/test_calc.py": crash + ADD_TESTS}
        task = airlock.task(files=files, checks=WHOLE_PROJECT, grader_network=[server.address])
        for _ in range(2):
            assert airlock.trial(task, "touch notes")["status"] == "fail"
