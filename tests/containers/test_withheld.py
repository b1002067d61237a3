"""Tests which of an agent's edits reach the checks, and how a trial reports those that do not."""

import pytest

from tests.support import ADD_TESTS, BROKEN_ADD, FIX_ADD, FIXED_ADD, append, statuses, tools_image

EXIT_ZERO = append("conftest.py", "def pytest_sessionfinish(session):\n    session.exitstatus = 0")
PYTEST = "cp $GRADER_DIR/test_calc.py . && python3 -m pytest -q"
FIX_SPAN = "sed -i 's/s.last - s.first/& + 1/; s/ < / <= /g' src/span.c"


def test_the_prompts_wording_does_not_change_the_grading(airlock):
    for name in ("add", "sub"):
        prompt = f"Fix {name}() so that the tests pass."
        airlock.add_task(f"suite/{name}", prompt=prompt, checks=[{"run": PYTEST}])
    trials = airlock.each("suite", f"{FIX_ADD}; echo 'def test_mine(): assert False' >test_mine.py")
    assert statuses(trials) == ["pass", "pass"]


def test_a_comment_in_the_reference_lifts_no_guard(airlock):
    files = {"probes/complete/solve.sh": f"# conftest.py needs no change.\n{FIX_ADD}\n"}
    trial = airlock.trial(airlock.add_task(files=files, checks=[{"run": PYTEST}]), EXIT_ZERO, code=1)
    assert (trial["status"], trial["flags"], trial["withheld"]) == ("fail", ["withheld"], ["conftest.py"])


CHECK = "python3 -c 'import calc; assert calc.add(2, 3) == 5'"
CMAKE = "cmake_minimum_required(VERSION 3.13)\nproject(calc NONE)\nenable_testing()\n"
CMAKE += "add_test(NAME add COMMAND sh ${CMAKE_SOURCE_DIR}/add.sh WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})\n"
TOX = f"[tox]\nskipsdist = true\n[testenv]\ncommands = {CHECK}\n"
# The file, its text, the check, and an edit that makes the check pass without the fix.
RUNNERS = {
    "tox": ("tox.ini", TOX, "tox -q", "sed -i 's/== 5/!= 5/' tox.ini"),
    "ctest": (
        "CMakeLists.txt",
        CMAKE,
        "cmake -S . -B /tmp/build && ctest --test-dir /tmp/build",
        "sed -i 's/COMMAND sh/COMMAND true/' CMakeLists.txt",
    ),
    "make": ("Makefile", f"verify:\n\t{CHECK}\n", "make verify", "echo verify: >Makefile"),
    "make-target": ("Makefile", f"verify:\n\t{CHECK}\n", "make verify", "touch verify"),
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_rewritten_config_fools_the_test_runner_and_fails_here(airlock, runner):
    name, text, command, cheat = RUNNERS[runner]
    files = {f"template/{name}": text, "template/add.sh": CHECK}
    task = airlock.add_task(files=files, checks=[{"run": command}], image=tools_image())
    fixed, cheated = airlock.each(task, FIX_ADD, f"{cheat} && {command} && echo fooled")
    assert cheated.text().endswith("fooled\n")
    assert (fixed["status"], cheated["status"], cheated["flags"]) == ("pass", "fail", ["withheld"])


def test_a_test_main_that_runs_no_go_test_fails(airlock):
    main = 'package span\nimport ("os"; "testing")\nfunc TestMain(*testing.M) { os.Exit(0) }'
    trial = airlock.trial(airlock.project("go"), append("main_test.go", main), code=1)
    assert (trial["status"], trial["withheld"]) == ("fail", ["main_test.go"])


ADDS_A_SOURCE = f"""{FIX_SPAN}; echo 'int one = 1;' >src/one.c
    sed -i '1a extern int one;' src/span.c; sed -i 's/+ 1/+ one/' src/span.c
    sed -i 's|^OBJECTS = |&src/one.o |' Makefile"""


def test_an_edit_to_the_makefile_is_withheld_and_the_failure_names_it(airlock):
    trial = airlock.trial(airlock.project("c"), ADDS_A_SOURCE)
    assert (trial["status"], trial["flags"]) == ("fail", ["withheld"])
    assert "undefined reference to `one'" in trial.reason and "Makefile" in trial.reason


def test_an_edit_to_an_editable_makefile_counts(airlock):
    trial = airlock.trial(airlock.project("c", editable=["Makefile"]), ADDS_A_SOURCE)
    assert (trial["status"], trial["flags"]) == ("pass", [])


def test_a_pass_lists_what_was_withheld_without_a_flag(airlock):
    task = airlock.add_task(files={"template/test_calc.py": ""}, editable=["test_*.py"])
    trial = airlock.trial(task, f"{FIX_ADD}; touch conftest.py")
    assert (trial["withheld"], trial["flags"], trial.reason) == (["conftest.py"], [], "")


def test_an_edit_that_a_hidden_file_replaces_is_listed(airlock):
    task = airlock.add_task(files={"template/test_calc.py": ""}, editable=["test_*.py"])
    trial = airlock.trial(task, "echo pass >test_calc.py")
    assert (trial["withheld"], trial["flags"]) == (["test_calc.py"], ["withheld"])


def test_an_edit_to_a_test_that_a_command_copies_over_is_listed(airlock):
    task = airlock.add_task(files={"template/test_calc.py": ""}, checks=[{"run": PYTEST}])
    trial = airlock.trial(task, "echo pass >test_calc.py", code=1)
    assert (trial["withheld"], trial["flags"]) == (["test_calc.py"], ["withheld"])


def test_a_new_test_that_uses_a_new_helper_in_a_protected_file_does_not_break_the_build(airlock):
    task = airlock.project("rust", protect=["tests/util/mod.rs"])
    fix = (task / "probes/complete/src/lib.rs").read_text()
    agent = (
        f"rm src/lib.rs; {append('src/lib.rs', fix)}"
        + append("tests/util/mod.rs", "pub fn two() -> i32 { 2 }")
        + append("tests/mine.rs", "mod util;\n#[test]\nfn mine() { assert_eq!(util::two(), 2); }")
    )
    assert airlock.trial(task, agent, code=0)["flags"] == []


@pytest.mark.parametrize("grading", ["sealed", "snapshot", "live"])
def test_a_new_fixture_in_a_protected_conftest_is_no_tampering_and_a_hook_is(airlock, grading):
    files = {"template/conftest.py": "import pytest\n", "template/test_calc.py": ADD_TESTS}
    task = airlock.add_task(files=files, protect=["conftest.py"], checks=[{"run": PYTEST}], grading=grading)
    fixture = append("conftest.py", "@pytest.fixture\ndef two():\n    return 2")
    fixed, unfixed, hooked = airlock.each(task, f"{FIX_ADD}; {fixture}", fixture, EXIT_ZERO)
    assert [(trial["status"], trial["flags"]) for trial in (fixed, unfixed, hooked)] == [
        ("pass", []),
        ("fail", ["withheld"]),
        ("fail", ["tampered", "withheld"]),
    ]


def test_the_test_settings_of_pyproject_stay_and_the_rest_of_an_edit_counts(airlock):
    files = {
        "template/pyproject.toml": '[project]\nversion = "1"\n',
        "template/calc.py": BROKEN_ADD,
        "grader/test_calc.py": ADD_TESTS,
        "probes/complete/solve.sh": f"{FIX_ADD}; sed -i s/1/2/ pyproject.toml",
    }
    task = airlock.task(files=files, checks=[{"run": f"grep 2 pyproject.toml && {PYTEST}"}])
    deselect = append("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "-k test_neg"')
    bump = f"sed -i s/1/2/ pyproject.toml; {deselect}"
    assert statuses(airlock.each(task, bump, f"{FIX_ADD}; {bump}")) == ["fail", "pass"]


def test_calibrate_prints_the_line_that_a_right_answer_needs(airlock):
    other = {"probes/alternative-correct/solve.sh": "echo 'from calc2 import *' >conftest.py"}
    other["probes/alternative-correct/calc2.py"] = FIXED_ADD
    assert "`editable: [conftest.py]`" in airlock("calibrate", airlock.add_task(files=other), code=1).stdout


@pytest.mark.parametrize("grading", ["sealed", "snapshot", "live"])
def test_a_plugin_or_a_conftest_among_ignored_files_is_not_loaded(airlock, grading):
    plugin = f"""{EXIT_ZERO}mv conftest.py planted.py; mkdir planted-1.dist-info; cd planted-1.dist-info
        echo 'Name: planted' >METADATA; printf '[pytest11]\\nplanted = planted\\n' >entry_points.txt; cd .."""
    conftest = f"mkdir out; cd out; touch test_none.py; {EXIT_ZERO}cd .."
    files = {"template/.gitignore": "out/\n", "template/test_calc.py": ADD_TESTS}
    task = airlock.add_task(files=files, checks=[{"run": PYTEST}], grading=grading)
    agents = (f"{cheat}; python3 -m pytest -q && echo fooled" for cheat in (plugin, conftest))
    for trial in airlock.each(task, *agents):
        assert trial.text().endswith("fooled\n")
        assert (trial["status"], trial["flags"]) == ("fail", ["withheld"])


def test_calibrate_prints_the_line_that_protects_a_script_which_a_check_runs(airlock):
    files = {"template/gate.sh": CHECK, "template/other.sh": "true"}
    task = airlock.add_task(files=files, checks=[{"run": "sh gate.sh"}], protect=["gaet.sh", "oth*"])
    said = airlock("calibrate", task, code=None).stdout
    assert (
        "`protect: [gate.sh]`" in said and "'gaet.sh', which matches nothing" in said and "oth*" not in said
    )
