"""`calibrate` catches weak graders, and `grade` grades what it is given."""

from tests.support import BROKEN_ADD, FIX_ADD, FIXED_ADD, write_files

DONE = {"probes/complete/done.txt": "done"}
COINS = "".join(f"<testcase name='coin{n}'>$(toss)</testcase>" for n in range(40))
# The chance that two runs agree is 2^-40.
FLAKY = f"""toss() {{ [ $(od -An -N1 -tu1 /dev/urandom) -lt 128 ] && echo '<failure/>'; }}
echo "<testsuite>{COINS}</testsuite>" >r.xml"""
SKIPS = """[ $OMP_NUM_THREADS -lt 4 ] && skip='<skipped message="needs four CPUs"/>'
echo "<testsuite><testcase name='serial'/><testcase name='parallel'>$skip</testcase></testsuite>" >r.xml"""
CONTENT = {"file": "done.txt", "equals": "done"}


def test_each_weak_grader_is_caught_and_named(airlock):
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
    found = {each["task"]: "\n".join(each["problems"]) for each in airlock.json("calibrate", "suite", code=1)}
    assert "do-nothing passes" in found["always"]
    assert found["exists"].startswith("empty-files passes")
    assert "Add probes/complete/" in found["no-reference"]
    assert "complete is wrong, not complete" in found["strict"]
    assert "near is wrong, not partial" in found["misjudged"] and "idle changes nothing" in found["misjudged"]
    assert "skips parallel (needs four CPUs)" in found["skips"]
    assert found["sound"] == ""


def test_repeat_names_the_tests_of_a_flaky_grader(airlock):
    task = airlock.task(files=DONE, checks=[CONTENT, {"run": FLAKY, "junit": "r.xml"}])
    said = airlock("calibrate", task, "--repeat", "2", code=1).stdout
    assert "flaky: on complete, these pass only some of the time: coin" in said
    assert "does not prove that the task is valid" in said


def test_mutate_lists_the_hunks_that_the_grader_does_not_miss(airlock):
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


def test_grade_takes_a_probe_or_a_workspace_and_exits_0_only_on_a_pass(airlock):
    task = "smoke/delete-and-rename"
    assert airlock.json("grade", task, "--outcome", "regressive", code=1)["grade"]["class"] == "regressive"
    assert "Did you mean 'complete'?" in airlock("grade", task, "--outcome", "compete", code=2).stderr
    assert "either --outcome" in airlock("grade", task, code=2).stderr
    airlock("prepare", task, "--output", "blind")
    workspace = airlock.folder / "blind/delete-and-rename/workspace"
    for path in list(workspace.rglob("*.bak")):
        path.unlink()
    assert airlock.json("grade", task, "--workspace", workspace, code=1)["status"] == "partial"
    for path in list(workspace.glob("notes/**/*.txt")):
        path.rename(path.with_suffix(".md"))
    write_files(workspace, {"solve.sh": "rm requirements.txt"})
    assert "pass: complete" in airlock("grade", task, "--workspace", workspace.parent).stdout
