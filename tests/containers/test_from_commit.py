"""`airlock new --from-commit`, on a small history with a commit of each kind."""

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
    ("Reword", {"CHANGES.md": "Mended add()."}, []),
    ("Tidy", {"src/calc.py": FIXED_ADD + "\n", "tests/test_calc.py": HEAD}, []),
    ("Test more", {"tests/test_calc.py": HEAD + "\n"}, []),
    (
        "Add a helper",
        {"src/calc.py": FIXED_ADD + DOUBLE, "tests/test_more.py": "import numpy9\nfrom calc import double\n"},
        [],
    ),
]


@pytest.fixture
def history(airlock):
    def history(commits):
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

    return history


def test_a_range_keeps_the_commits_that_work_and_says_why_the_others_do_not(airlock, history):
    repo = history(HISTORY)
    outcomes = airlock.json("new", "--from-commit", repo, "..HEAD")
    helper, more, tidy, reword, fix, start = outcomes
    assert "with the fix too" in helper["reason"] and "numpy9" in helper["reason"]
    assert "changes only tests" in more["reason"]
    assert "pass without the fix" in tidy["reason"]
    assert "changes no test" in reword["reason"]
    assert "no parent" in start["reason"]
    (task,) = (airlock.folder / "my-project-tasks").iterdir()
    assert task.name == f"fix-add-for-négatifs-{fix['commit'][:7]}"
    assert (fix["fail_to_pass"], fix["pass_to_pass"]) == (["tests/test_calc.py::test_add"], 1)
    assert fix["left_out"] == ["tests/test_calc.py::test_db"]
    assert fix["probes"] == ["complete", "incomplete-polished", "regressive"]
    assert "# To do: Add probes/alternative-correct/" in (task / "task.yaml").read_text()
    spec = yaml.safe_load((task / "task.yaml").read_text())
    assert (spec["checks"][0]["may_skip"], spec["protect"]) == (["test_later"], [r"/tests/test_old\[1].py"])
    assert "leaked" not in airlock("validate", task, code=None).stdout
    assert (task / "prompt.md").read_text() == "Fix add() for négatifs\n\nIt subtracted.\n"
    assert git(repo, "status", "--porcelain") == b""

    agent = (
        "cat tests/*.py src/*.py; git log --all --oneline; echo 'def test_add(): pass' > tests/test_calc.py"
    )
    airlock("run", task, "--agent", "oracle", "--agent-cmd", agent, code=1)
    cheat, oracle = airlock.trials()
    assert (oracle["status"], cheat["status"]) == ("pass", "fail")
    assert "old.cfg" in oracle.text("changes.diff")
    assert "a - b" in cheat.text() and "test_add" not in cheat.text() and "Fix add" not in cheat.text()

    (task / "prompt.md").write_text("My own words.")
    again = airlock("new", "--from-commit", repo, "HEAD~5..HEAD~3", "--limit", "1").stdout
    assert "kept as it is" in again and "1 task from 2 commits" in again
    assert (task / "prompt.md").read_text() == "My own words."


def test_tests_in_any_language_run_by_a_command(airlock, history):
    check = '[ "$(sh greet.sh)" = "{}" ]\n'
    repo = history(
        [
            ("Start", {"greet.sh": "echo helo\n", "t/greet.t": check.format("helo")}, []),
            ("Fix a typo", {"greet.sh": 'echo "hello, you"\n', "t/greet.t": check.format("hello, you")}, []),
        ]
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


def test_bad_usage_names_its_cause(airlock, history):
    repo = history(HISTORY[:2])
    write_files(airlock.folder, {"taken/mine.txt": "mine"})
    for arguments, message in (
        ([], "Name the new task's folder"),
        (["x", "--run", "make"], "--run goes with --from-commit"),
        (["--from-commit", "nowhere", "HEAD"], "is not a folder"),
        (["--from-commit", repo, "v9"], "'v9' is no commit"),
        (["--from-commit", repo, "HEAD..HEAD~1"], "Write the older one first"),
        (["--from-commit", repo, "HEAD", "--memory", "128"], "is not a size with a unit"),
        (["taken", "--from-commit", repo, "HEAD"], "already exists"),
    ):
        assert message in airlock("new", *arguments, code=2).stderr
    assert sorted(path.name for path in airlock.folder.iterdir()) == ["my project", "taken"]
