"""Tests that `calibrate` catches weak graders, and that `grade` grades what it is given."""

import pytest

from tests.support import BROKEN_ADD, FIX_ADD, FIXED_ADD, write_files

DONE = {"probes/complete/done.txt": "done"}
COINS = "".join(f"<testcase name='coin{n}'>$(toss)</testcase>" for n in range(40))
# The chance that two runs agree is 2^-40.
FLAKY = f"""toss() {{ [ $(od -An -N1 -tu1 /dev/urandom) -lt 128 ] && echo '<failure/>'; }}
echo "<testsuite>{COINS}</testsuite>" >r.xml"""
SKIPS = """[ $OMP_NUM_THREADS -lt 4 ] && skip='<skipped message="needs four CPUs"/>'
echo "<testsuite><testcase name='serial'/><testcase name='parallel'>$skip</testcase></testsuite>" >r.xml"""
CONTENT = {"file": "done.txt", "equals": "done"}


@pytest.fixture(scope="module")
def problems(new_airlock):
    """Calibrates a suite of graders, and returns the problems found in each."""
    airlock = new_airlock()
    airlock.task("suite/always", DONE, checks=[{"run": "true"}])
    airlock.task("suite/exists", DONE)
    airlock.task("suite/no-reference", checks=[CONTENT])
    airlock.task("suite/strict", DONE, checks=[CONTENT | {"equals": "DONE"}])
    odd_probes = {"probes/near/done.txt": "nearly", "probes/idle/solve.sh": "false"}
    airlock.task("suite/misjudged", DONE | odd_probes, checks=[CONTENT], probes={"near": "partial"})
    airlock.task("suite/skips", DONE, checks=[CONTENT, {"run": SKIPS, "junit": "r.xml"}])
    airlock.task(
        "suite/sound", DONE, checks=[CONTENT, {"run": SKIPS, "junit": "r.xml", "may_skip": ["par*"]}]
    )
    return {each["task"]: "\n".join(each["problems"]) for each in airlock.json("calibrate", "suite", code=1)}


@pytest.mark.parametrize(
    ("task", "problem"),
    [
        ("always", "do-nothing passes"),
        ("no-reference", "Add probes/complete/"),
        ("strict", "complete is wrong, not complete"),
        ("misjudged", "near is wrong, not partial"),
        ("misjudged", "idle changes nothing"),
        ("skips", "skips parallel (needs four CPUs)"),
    ],
)
def test_a_weak_grader_is_caught_and_named(problems, task, problem):
    assert problem in problems[task]


def test_a_check_that_a_file_exists_is_fooled_by_an_empty_one(problems):
    assert problems["exists"].startswith("empty-files passes")


def test_a_sound_grader_has_no_problem(problems):
    assert problems["sound"] == ""


def test_repeat_names_the_tests_of_a_flaky_grader(airlock):
    task = airlock.task(files=DONE, checks=[CONTENT, {"run": FLAKY, "junit": "r.xml"}])
    said = airlock("calibrate", task, "--repeat", "2", code=1).stdout
    assert "flaky: on complete, these pass only some of the time: coin" in said
    assert "does not prove that the task is valid" in said


def test_mutate_lists_the_hunks_that_no_check_covers(airlock):
    fixed = FIXED_ADD.replace("-a", "0 - a")
    spec = {"checks": [{"file": "calc.py", "contains": "a + b"}]}
    airlock.add_task("suite/files", {"probes/complete/calc.py": fixed}, **spec)
    script = {"template/calc.py": BROKEN_ADD, "probes/complete/solve.sh": f"{FIX_ADD}; touch NEWS"}
    airlock.task("suite/script", script, **spec)
    found = airlock.json("calibrate", "suite", "--mutate")
    assert [sorted((m["path"], m["line"], m["missed"]) for m in each["mutations"]) for each in found] == [
        [("calc.py", 2, True), ("calc.py", 6, False)],
        [("NEWS", 1, False), ("calc.py", 2, True)],
    ]


SMOKE_TASK = "smoke/delete-and-rename"


def test_grade_takes_a_probe(airlock):
    found = airlock.json("grade", SMOKE_TASK, "--outcome", "regressive", code=1)
    assert found["grade"]["class"] == "regressive"


@pytest.mark.parametrize(
    ("flags", "message"), [(["--outcome=compete"], "Did you mean 'complete'?"), ([], "either --outcome")]
)
def test_grade_says_what_it_needs(airlock, flags, message):
    assert message in airlock("grade", SMOKE_TASK, *flags, code=2).stderr


def test_grade_takes_a_workspace_and_exits_0_only_on_a_pass(airlock):
    airlock("prepare", SMOKE_TASK, "--output", "blind")
    workspace = airlock.folder / "blind/delete-and-rename/workspace"
    for path in list(workspace.rglob("*.bak")):
        path.unlink()
    assert airlock.json("grade", SMOKE_TASK, "--workspace", workspace, code=1)["status"] == "partial"
    for path in list(workspace.glob("notes/**/*.txt")):
        path.rename(path.with_suffix(".md"))
    write_files(workspace, {"solve.sh": "rm requirements.txt"})
    assert "pass: complete" in airlock("grade", SMOKE_TASK, "--workspace", workspace.parent).stdout
