"""Tasks can be left out of a suite, and every report then counts and names them."""

import json
import shutil

import pytest
from junitparser import JUnitXml

from runner import api
from tests.support import write_files

PASS = ("--agent-cmd", "touch done.txt")
FAIL = ("--agent-cmd", "true")
FLAGS = ("--exclude", "slow-*", "--skip-unsupported")
LEFT_OUT = [
    {"task": "slow-one", "cause": "excluded", "reason": "excluded by the pattern 'slow-*'"},
    {"task": "needs-gpu", "cause": "unsupported", "reason": "Airlock does not support GPUs"},
]
COUNT = "2 tasks left out (1 excluded, 1 unsupported)"
TERMINAL_BENCH_1 = "# A canary.\ninstruction: |-\n  Say hello.\nparser_name: pytest\n"


def gpu_task(folder):
    write_files(folder, {"task.toml": "[environment]\ngpus = 1\n", "instruction.md": "Train."})


@pytest.fixture(autouse=True)
def suite(airlock):
    """Has a task that runs, one that is unsupported, and one that does not even load."""
    airlock.task("suite/good")
    gpu_task(airlock.folder / "suite/needs-gpu")
    return write_files(airlock.folder / "suite", {"slow-one/task.yaml": "{{"})


def stored(airlock, name):
    return json.loads((airlock.latest / name).read_text())


def listed(airlock, *flags):
    return [task["name"] for task in airlock.json("list", "suite", *flags)]


def test_the_refusal_ends_with_the_flags_that_make_the_rest_load(airlock):
    *problems, advice = airlock("list", "suite", code=2).stderr.splitlines()
    assert len(problems) == 2
    assert "needs-gpu/task.toml:2: Airlock does not support GPUs." in problems[1]
    assert listed(airlock, *advice.partition(", add ")[2].rstrip(".").split()) == ["good"]


def test_many_tasks_that_lack_one_feature_share_one_line(airlock, suite):
    for number in range(30):
        gpu_task(suite / f"train-{number}")
    lines = airlock("list", "suite", "--exclude=slow-one", code=2).stderr.splitlines()
    assert len(lines) == 2
    assert "31 tasks (needs-gpu, train-0, train-1 and 28 more): Airlock does not support GPUs." in lines[0]


def test_many_broken_tasks_do_not_flood_the_terminal(airlock, suite):
    write_files(suite, {f"broken-{number}/task.yaml": "{{" for number in range(50)})
    assert len(airlock("list", "suite", code=2).stderr.splitlines()) < 15


def test_a_broken_task_is_not_taken_for_an_unsupported_one(airlock):
    assert "slow-one/task.yaml" in airlock("list", "suite", "--skip-unsupported", code=2).stderr


def test_a_suite_of_unsupported_tasks_is_refused_despite_the_flag(airlock):
    assert "GPUs" in airlock("list", "suite/needs-gpu", "--skip-unsupported", code=2).stderr


def test_excluding_every_task_is_refused(airlock):
    assert "leaves no task" in airlock("list", "suite", "--exclude=*", code=2).stderr


def test_a_pattern_that_excludes_nothing_gets_a_warning(airlock):
    stderr = airlock("list", "suite", *FLAGS, "--exclude=god").stderr
    assert "--exclude god matches no task. Did you mean 'good'?" in stderr


@pytest.mark.parametrize("path", ["suite/slow-one", "./suite/slow-one/", "slow-one/"])
def test_a_task_can_be_excluded_by_the_path_that_a_shell_completes(airlock, path):
    assert listed(airlock, "--skip-unsupported", "--exclude", path) == ["good"]


def test_a_task_that_name_does_not_choose_is_not_reported_as_left_out(airlock):
    assert airlock.json("run", "suite", *PASS, *FLAGS, "--name=good")["left_out"] == []


@pytest.mark.parametrize(
    "command", [["list"], ["build"], ["validate"], ["calibrate"], ["check"], ["prepare", "--output=out"]]
)
def test_every_command_that_chooses_tasks_names_what_it_leaves_out(airlock, command):
    done = airlock(*command, "suite", *FLAGS, code=None)
    assert done.returncode != 2, done.stderr
    assert COUNT in done.stderr and "needs-gpu: Airlock does not support GPUs" in done.stderr


def test_the_manifest_and_the_report_hold_each_task_with_its_reason(airlock):
    airlock("run", "suite", *PASS, *FLAGS)
    assert stored(airlock, "run.json")["left_out"] == stored(airlock, "report.json")["left_out"] == LEFT_OUT


@pytest.mark.parametrize("report", ["terminal", "SUMMARY.md", "report.html"])
def test_a_report_for_people_counts_and_names_them(airlock, report):
    terminal = airlock("run", "suite", *PASS, *FLAGS).stdout
    text = terminal if report == "terminal" else (airlock.latest / report).read_text()
    assert COUNT in text and "needs-gpu: Airlock does not support GPUs" in text


def test_junit_has_a_skipped_case_for_each(airlock):
    airlock("run", "suite", *PASS, *FLAGS)
    (cases,) = JUnitXml.fromfile(str(airlock.latest / "junit.xml"))
    skipped = {case.name: case.result[0].message for case in cases if case.is_skipped}
    assert skipped == {entry["task"]: entry["reason"] for entry in LEFT_OUT}


@pytest.mark.parametrize(
    "command",
    [
        ["resume"],
        ["regrade"],
        ["regrade", ".eval", "suite"],
        ["run", "--only-failed=.eval"],
        ["run", "suite", "--only-failed=.eval"],
    ],
)
def test_they_are_still_named_when_a_run_is_taken_up_again(airlock, command):
    airlock("run", "suite", *FAIL, *FLAGS, code=1)
    assert airlock.json(*command, code=1)["left_out"] == LEFT_OUT


def test_only_failed_adds_what_it_excludes_itself(airlock):
    airlock.task("suite/other")
    airlock("run", "suite", *FAIL, *FLAGS, code=1)
    report = airlock.json("run", "--only-failed=.eval", "--exclude=other", code=1)
    assert [entry["task"] for entry in report["left_out"]] == ["slow-one", "needs-gpu", "other"]


def test_a_comparison_with_a_baseline_names_what_both_sides_left_out(airlock):
    airlock("run", "suite", *PASS, *FLAGS)
    assert COUNT in airlock("baseline", "promote").stdout
    shutil.copy("baseline.json", "copy.json")
    output = airlock("compare", "baseline.json", "copy.json").stdout
    assert COUNT in output and "needs-gpu: in neither side (Airlock does not support GPUs)" in output


def test_excluding_a_task_of_the_baseline_does_not_pass_its_gate(airlock):
    airlock.task("suite/other")
    airlock("run", "suite", *PASS, *FLAGS)
    airlock("baseline", "promote")
    done = airlock("run", "suite", *PASS, *FLAGS, "--exclude=other", "--baseline=baseline.json", code=1)
    assert "other: not in this run (excluded by the pattern 'other')" in done.stderr


def test_a_project_file_can_leave_them_out(airlock):
    settings = "tasks: [suite]\nexclude: [slow-*]\nskip-unsupported: true\n"
    write_files(airlock.folder, {"airlock.yaml": settings})
    assert airlock.json("run", *PASS)["left_out"] == LEFT_OUT


def test_the_api_reports_what_load_tasks_left_out():
    tasks = api.load_tasks(["suite"], exclude=["slow-*"], skip_unsupported=True)
    assert api.run(tasks, commands=["true"]).report.as_json()["left_out"] == LEFT_OUT


def test_the_api_refuses_a_pattern_that_is_not_in_a_list():
    with pytest.raises(api.BadInput, match="in brackets"):
        api.load_tasks(["suite"], exclude="slow-*")


@pytest.mark.parametrize("command", [["list"], ["run", "--skip-unsupported"], ["validate"]])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_suite_of_terminal_bench_1_gets_one_line_with_its_converter(airlock, command, encoding):
    files = {f"old/task-{number}/task.yaml": TERMINAL_BENCH_1.encode(encoding) for number in range(5)}
    write_files(airlock.folder, files)
    (line,) = airlock(*command, "old", code=2).stderr.splitlines()
    assert "Terminal-Bench 1" in line and "harbor task migrate" in line


def test_a_task_of_our_own_with_a_key_of_terminal_bench_gets_the_usual_message(airlock):
    task = airlock.task(instruction="Go.", author_email="a@a.test")
    assert "unknown key 'instruction'" in airlock("list", task, code=2).stderr
