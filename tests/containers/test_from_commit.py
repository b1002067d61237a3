"""Tests `airlock new --from-commit` on a small history with a commit of each kind."""

import shutil
from types import SimpleNamespace

import pytest
import yaml

from runner.task.git import git
from tests.support import BROKEN_ADD, FIXED_ADD, write_files

HEAD = "from calc import *\n\ndef test_neg():\n    assert neg(2) == -2\n"
ADD = HEAD + "\ndef test_add():\n    assert add(2, 3) == 5\n\ndef test_db():\n    import no_such_module\n"
ADD += "\ndef test_later():\n    import pytest\n    pytest.skip()\n"
START = {
    "src/calc.py": BROKEN_ADD,
    "tests/test_calc.py": HEAD,
    "tests/test_old[1].py": "def test_old(): ...\n",
}
DOUBLE = "\n\ndef double(a):\n    return 2 * a\n"
# Message, files written, files deleted.
HISTORY = [
    ("Start", START | {"old.cfg": "x"}, []),
    (
        "Fix add() for négatifs\n\nIt subtracted.\n\nSigned-off-by: A <a@localhost>",
        {"src/calc.py": FIXED_ADD, "tests/test_calc.py": ADD, "CHANGES.md": "Fixed add()."},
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


def make_repo(airlock, commits):
    repo = airlock.folder / "my project"
    repo.mkdir()
    git(repo, "init", "--quiet")
    for message, files, deleted in commits:
        write_files(repo, files)
        for path in deleted:
            (repo / path).unlink()
        git(repo, "add", "--all")
        git(repo, "-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "-qm", message)
    return repo


@pytest.fixture(scope="module")
def made(new_airlock):
    """Turns the whole of HISTORY into tasks. Only its fix makes one."""
    airlock = new_airlock()
    repo = make_repo(airlock, HISTORY)
    newest_first = airlock.json("new", "--from-commit", repo, "..HEAD")
    outcomes = dict(zip(("helper", "more", "tidy", "reword", "fix", "start"), newest_first, strict=True))
    (task,) = (airlock.folder / "my-project-tasks").iterdir()
    return SimpleNamespace(repo=repo, outcomes=outcomes, task=task)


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
    assert (made.task / "prompt.md").read_text() == "Fix add() for négatifs\n\nIt subtracted.\n"


def test_the_tests_are_sorted_by_what_the_fix_does_to_them(made):
    fix = made.outcomes["fix"]
    assert (fix["fail_to_pass"], fix["pass_to_pass"]) == (["tests/test_calc.py::test_add"], 1)
    assert fix["left_out"] == ["tests/test_calc.py::test_db"]
    spec = yaml.safe_load((made.task / "task.yaml").read_text())
    assert (spec["checks"][0]["may_skip"], spec["protect"]) == (["test_later"], [r"/tests/test_old\[1].py"])


def test_the_task_gets_three_probes_and_a_note_about_the_fourth(made):
    assert made.outcomes["fix"]["probes"] == ["complete", "incomplete-polished", "regressive"]
    assert "# To do: Add probes/alternative-correct/" in (made.task / "task.yaml").read_text()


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
    assert "Say how its tests run with --run" in airlock(*new, code=1).stdout
    assert not (airlock.folder / "typo").exists()
    said = airlock(*new, "--run", "sh t/greet.t", "--link", "--memory", "256M").stdout
    assert "The tests rely on 'hello, you', which only the fix has" in said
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
        (["taken", "--from-commit", "my project", "HEAD"], "already exists"),
    ],
)
def test_bad_usage_names_its_cause_and_writes_nothing(airlock, arguments, message):
    make_repo(airlock, HISTORY[:2])
    write_files(airlock.folder, {"taken/mine.txt": "mine"})
    assert message in airlock("new", *arguments, code=2).stderr
    assert sorted(path.name for path in airlock.folder.iterdir()) == ["my project", "taken"]
