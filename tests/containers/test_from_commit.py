"""Tests `airlock new --from-commit` on a small history with a commit of each kind."""

import shutil
from types import SimpleNamespace

import pytest
import yaml

from runner.task.git import git
from tests.commits import make_repo
from tests.support import BROKEN_ADD, FIXED_ADD, tools_image, write_files

HEAD = "from calc import *\n\ndef test_neg():\n    assert neg(2) == -2\n"
ADD = HEAD + "\ndef test_add():\n    assert add(2, 3) == 5\n\ndef test_db():\n    import no_such_module\n"
ADD += "\ndef test_db_url(): ...\n\ndef test_later():\n    import pytest\n    pytest.skip()\n"
START = {
    "src/calc.py": BROKEN_ADD,
    "src/other.py": "ONE = 1\n",
    "tests/test_calc.py": HEAD,
    "tests/test_old[1].py": "def test_old():\n    import other\n    assert other.ONE == 1\n",
}
ENTRY = "- The function add() gives the sum of its two arguments,\n  and no longer their difference,\n" * 2
DOUBLE = "\n\ndef double(a):\n    return 2 * a\n"
# Message, files written, files deleted.
HISTORY = [
    ("Start", START | {"old.cfg": "x"}, []),
    (
        "Fix add() for négatifs\n\nIt subtracted.\n\nSigned-off-by: A <a@localhost>",
        {"src/calc.py": FIXED_ADD, "tests/test_calc.py": ADD, "CHANGES.md": ENTRY},
        ["old.cfg"],
    ),
    ("Reword", {"CHANGES.md": "Repaired add()."}, []),
    ("Tidy", {"src/calc.py": FIXED_ADD + "\n", "tests/test_calc.py": HEAD}, []),
    ("Test more", {"tests/test_calc.py": HEAD + "\n"}, []),
    (
        "Add a helper",
        {"src/calc.py": FIXED_ADD + DOUBLE, "tests/test_more.py": "import numpy9\nfrom calc import double\n"},
        [],
    ),
]


@pytest.fixture(scope="module")
def made(new_airlock):
    """Turns the whole of HISTORY into tasks. Only its fix makes one."""
    airlock = new_airlock()
    repo = make_repo(airlock, HISTORY)
    newest_first = airlock.json("new", "--from-commit", repo, "..HEAD")
    outcomes = dict(zip(("helper", "more", "tidy", "reword", "fix", "start"), newest_first, strict=True))
    (task,) = (airlock.folder / "my-project-tasks").iterdir()
    return SimpleNamespace(airlock=airlock, repo=repo, outcomes=outcomes, task=task)


@pytest.mark.parametrize(
    ("commit", "reason"),
    [
        ("helper", "with the fix too"),
        ("helper", "numpy9"),
        ("more", "changes only tests"),
        ("tidy", "pass without the fix"),
        ("reword", "changes no test"),
        ("start", "no parent"),
    ],
)
def test_a_commit_that_makes_no_task_says_why(made, commit, reason):
    assert reason in made.outcomes[commit]["reason"]


def test_the_tasks_name_and_prompt_come_from_the_commit_message(made):
    assert made.task.name == f"fix-add-for-négatifs-{made.outcomes['fix']['commit'][:7]}"
    assert (made.task / "prompt.md").read_text().startswith("Fix add() for négatifs\n\nIt subtracted.\n\n## ")


def test_the_tests_are_sorted_by_what_the_fix_does_to_them(made):
    fix = made.outcomes["fix"]
    assert (fix["fail_to_pass"], fix["pass_to_pass"]) == (["tests/test_calc.py::test_add"], 3)
    assert fix["left_out"] == ["tests/test_calc.py::test_db", "tests/test_calc.py::test_later"]


def test_the_fix_with_damage_that_only_an_older_test_file_sees_fails(airlock, made):
    fix = "sed -i 's/a - b/a + b/' src/calc.py"
    assert airlock.trial(made.task, fix, code=0)["status"] == "pass"
    cheat = "echo 'ONE = 2' > src/other.py; echo 'def test_old(): ...' > 'tests/test_old[1].py'"
    assert airlock.trial(made.task, f"{fix}; {cheat}", code=1)["status"] == "fail"


def test_the_task_gets_three_probes_and_passes_its_check_with_advice_on_the_fourth(airlock, made):
    assert made.outcomes["fix"]["probes"] == ["complete", "incomplete-polished", "regressive"]
    assert "probes/alternative-correct/ is missing" in airlock("check", made.task).stdout


def test_validate_finds_no_leak_in_the_task(airlock, made):
    assert "leaked" not in airlock("validate", made.task, code=None).stdout


def test_the_repository_is_left_as_it_was(made):
    assert git(made.repo, "status", "--porcelain") == b""


def test_the_reference_passes_with_the_file_that_it_deletes(airlock, made):
    airlock("run", made.task, "--agent", "oracle")
    (oracle,) = airlock.trials()
    assert oracle["status"] == "pass"
    assert "old.cfg" in oracle.text("changes.diff")


def test_an_agent_can_neither_see_nor_replace_the_commits_tests(airlock, made):
    look = "cat tests/*.py src/*.py; git log --all --oneline"
    cheat = airlock.trial(made.task, f"{look}; echo 'def test_add(): pass' > tests/test_calc.py", code=1)
    assert cheat["status"] == "fail"
    assert "a - b" in cheat.text() and "test_add" not in cheat.text() and "Fix add" not in cheat.text()


def test_a_task_that_was_made_before_keeps_its_authors_edits(airlock, made):
    task = shutil.copytree(made.task, airlock.folder / "my-project-tasks" / made.task.name)
    (task / "prompt.md").write_text("My own words.")
    again = airlock("new", "--from-commit", made.repo, "HEAD~5..HEAD~3", "--limit", "1").stdout
    assert "kept as it is" in again and "1 task from 2 commits" in again
    assert (task / "prompt.md").read_text() == "My own words."


def test_a_range_ends_with_a_table_and_tries_no_commit_twice(made):
    again = made.airlock("new", "--from-commit", made.repo, "..HEAD", env={"DOCKER_HOST": "unix:///nowhere"})
    lines = [" ".join(line.split()) for line in again.stdout.splitlines()]
    assert {"1 made a task", "1 has tests that fail with the fix --setup", "1 changes no test"} < set(lines)
    assert "--setup could save the most: up to 1 commit." in lines


def test_deleting_the_folder_has_dropped_commits_tried_again(airlock, made):
    new = ("new", "mine", "--from-commit", made.repo, "HEAD~3..HEAD~2")
    airlock(*new, code=1)
    airlock(*new, code=1, env={"DOCKER_HOST": "unix:///nowhere"})
    shutil.rmtree(airlock.folder / "mine")
    airlock(*new, code=125, env={"DOCKER_HOST": "unix:///nowhere"})


def test_a_submodule_that_cannot_be_fetched_drops_its_commit_and_not_the_range(airlock):
    repo = make_repo(airlock, HISTORY[:1])
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    commit = ("-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "-qm", "More")
    git(repo, *commit)
    write_files(repo, HISTORY[1][1])
    git(repo, "add", "src", "tests")
    git(repo, *commit)
    fix, *older = airlock.json("new", "--from-commit", repo, "..HEAD", code=1)
    assert "the submodule lib cannot be fetched" in fix["reason"] and len(older) == 2


def test_a_model_drafts_the_prompt(airlock, made):
    write_files(airlock.folder, {"script.yaml": "steps: [{say: Two and three make minus one.}]"})
    airlock(
        "new", "add", "--from-commit", made.repo, "HEAD~4", "--model", "scripted:script.yaml", "--no-probes"
    )
    assert (airlock.folder / "add/prompt.md").read_text() == "Two and three make minus one.\n"
    assert "prompt: model-written by" in (airlock.folder / "add/task.yaml").read_text()


def test_a_suite_that_is_too_slow_is_cut_down_to_the_tests_nearest_to_the_change(airlock):
    slow = {"tests/test_slow.py": "import time\ndef test_slow():\n    time.sleep(600)\n"}
    repo = make_repo(airlock, [("Start", START | slow, []), (*HISTORY[1][:2], [])])
    said = airlock("new", "add", "--from-commit", repo, "HEAD", "--grader-timeout=12s", "--no-probes").stdout
    assert "only the tests nearest to the change" in said
    (check,) = yaml.safe_load((airlock.folder / "add/task.yaml").read_text())["checks"]
    assert check["pytest"] == "tests/test_calc.py"


def test_a_junit_report_gives_each_tests_result_in_an_image_of_ones_own(airlock, made):
    command = "python3 -m pytest --junitxml=report.xml"
    flags = ["--image=airlock-base", f"--run={command}", "--junit=report.xml", "--no-probes"]
    (found,) = airlock.json("new", "add", "--from-commit", made.repo, "HEAD~4", *flags)
    assert found["fail_to_pass"] == ["tests.test_calc.test_add"]
    assert (found["pass_to_pass"], len(found["left_out"])) == (3, 2)
    assert yaml.safe_load((airlock.folder / "add/task.yaml").read_text())["image"] == "airlock-base"


def test_a_dockerfile_supplies_what_the_tests_need(airlock, made):
    write_files(
        airlock.folder, {"mine": "FROM airlock-base\nRUN touch /usr/lib/python3.11/no_such_module.py\n"}
    )
    flags = ["--dockerfile=mine", "--no-probes"]
    (found,) = airlock.json("new", "add", "--from-commit", made.repo, "HEAD~4", *flags)
    assert found["left_out"] == ["tests/test_calc.py::test_later"]


def test_a_package_is_installed_with_the_dependencies_of_its_day(airlock):
    project = (
        "[build-system]\nrequires = ['flit_core<4']\nbuild-backend = 'flit_core.buildapi'\n"
        "[project]\nname = 'calc'\nversion = '1.0'\ndescription = 'Adds.'\n"
        "[dependency-groups]\ndev = ['idna', 'calc>99']\n"
    )
    changes = {"src/calc.py": FIXED_ADD, "tests/test_calc.py": ADD}
    repo = make_repo(
        airlock, [("Start", START | {"pyproject.toml": project}, []), ("Fix", changes, [])], "2024-05-01"
    )
    said = airlock("new", "add", "--from-commit", repo, "HEAD", "--no-probes").stdout
    assert "The image lacks `calc>99`" in said
    versions = "from importlib.metadata import version; print(version('calc'), version('idna'))"
    trial = airlock.trial(
        "add", f'python -c "{versions}"; sed -i "s/a - b/a + b/" src/calc.py; pytest -q', code=0
    )
    assert trial.text().startswith("1.0 3.7\n") and "2 passed" in trial.text()


@pytest.mark.parametrize(
    ("files", "source", "test", "name"),
    [
        (
            {"go.mod": "module calc\n"},
            ("calc.go", "package calc\nfunc Add(a, b int) int { return a - b }\n"),
            (
                "calc_test.go",
                'package calc\nimport "testing"\n'
                "func TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fail() } }\n",
            ),
            "calc.TestAdd",
        ),
        (
            {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'},
            ("src/lib.rs", "pub fn add(a: i32, b: i32) -> i32 { a - b }\n"),
            ("tests/add.rs", "#[test]\nfn adds() { assert_eq!(calc::add(2, 3), 5); }\n"),
            "tests/add.rs::adds",
        ),
    ],
    ids=["go", "rust"],
)
def test_go_and_rust_are_graded_test_by_test(airlock, files, source, test, name):
    path, text = source
    fix = dict([test, (path, text.replace("a - b", "a + b"))])
    repo = make_repo(airlock, [("Start", files | {path: text}, []), ("Fix", fix, [])])
    (found,) = airlock.json("new", "add", "--from-commit", repo, "HEAD", "--image", tools_image())
    assert found["fail_to_pass"] == [name]


def test_tests_in_any_language_run_by_a_command(airlock):
    check = '[ "$(sh greet.sh)" = "{}" ]\n'
    repo = make_repo(
        airlock,
        [
            ("Start", {"greet.sh": "echo helo\n", "t/greet.t": check.format("helo")}, []),
            ("Fix a typo", {"greet.sh": 'echo "hello, you"\n', "t/greet.t": check.format("hello, you")}, []),
        ],
    )
    new = ("new", "typo", "--from-commit", repo.as_uri(), "HEAD", "--tests", "/t/")
    assert "say how they run with --run" in airlock(*new, code=1).stdout
    assert not (airlock.folder / "typo").exists()
    airlock(*new, "--run", "sh t/greet.t", "--link", "--memory", "256M")
    assert "  - `hello, you`" in (airlock.folder / "typo/prompt.md").read_text()
    spec = yaml.safe_load((airlock.folder / "typo/task.yaml").read_text())
    assert (spec["template"]["git"], spec["limits"]) == (repo.as_uri(), {"memory": "256M"})
    assert not (airlock.folder / "typo/template").exists()
    assert airlock.trial("typo", "echo true > t/greet.t", code=1)["status"] == "fail"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the new task's folder"),
        (["x", "--run", "make"], "--run goes with --from-commit"),
        (["--from-commit", "nowhere", "HEAD"], "is not a folder"),
        (["--from-commit", "my project", "v9"], "'v9' is no commit"),
        (["--from-commit", "my project", "HEAD..HEAD~1"], "Write the older one first"),
        (["--from-commit", "my project", "HEAD", "--memory", "128"], "is not a size with a unit"),
        (["--from-commit", "my project", "HEAD", "--python", "py3"], "Write it like 3.12"),
        (["--from-commit", "my project", "HEAD", "--model", "claude-x"], "ANTHROPIC_API_KEY"),
        (["taken", "--from-commit", "my project", "HEAD"], "already exists"),
    ],
)
def test_bad_usage_names_its_cause_and_writes_nothing(airlock, arguments, message):
    make_repo(airlock, HISTORY[:2])
    write_files(airlock.folder, {"taken/mine.txt": "mine"})
    assert message in airlock("new", *arguments, code=2).stderr
    assert sorted(path.name for path in airlock.folder.iterdir()) == ["my project", "taken"]
