"""changes.diff shows the real edit first."""

import re

from runner.masking import Masker
from runner.sandbox.diff import write_diff
from runner.task.git import git
from runner.task.tree import read_tree, write_tree
from tests.support import BROKEN_ADD, FIXED_ADD
from tests.unit.workspaces import environment_of

VENV = {f".venv/lib/module_{number}.py": "x = 1\n" * 400 for number in range(600)}


def diff_of(environment, files, script=""):
    file = environment.task.folder.parent / "changes.diff"
    write_diff(environment, environment.changes(files, script), file, Masker())
    return file.read_text()


def paths_in(diff):
    return re.findall(r"(?m)^diff --git a/(\S+)", diff)


def test_ignored_files_are_summed_up_in_a_line_after_the_edit(airlock):
    template = {".gitignore": ".venv\n*.o\ndist/\n", "src/calc.py": BROKEN_ADD}
    environment = environment_of(airlock, template, built={"old.o": ""}, keep=["dist/"])
    files = VENV | {"src/calc.py": FIXED_ADD, "dist/a.js": "", "src/__pycache__/calc.pyc": ""}
    diff = diff_of(environment, files, "rm old.o")
    assert paths_in(diff) == ["src/calc.py", "dist/a.js"]
    assert "-    return a - b\n+    return a + b\n" in diff
    assert diff.endswith("\n[airlock: 601 ignored files changed too, in .venv, old.o]\n")


def test_a_flood_of_files_that_nothing_ignores_is_what_gets_cut(airlock):
    environment = environment_of(airlock, {"src/calc.py": BROKEN_ADD})
    diff = diff_of(environment, VENV | {"src/calc.py": FIXED_ADD, "src/new.py": "", "a.py": ""})
    assert paths_in(diff)[:4] == ["src/calc.py", "a.py", "src/new.py", ".venv/lib/module_0.py"]
    assert len(diff) < 1 << 20 and diff.endswith("this diff was cut. changes.tar.gz has everything.]\n")


def test_git_applies_it(airlock):
    environment = environment_of(airlock, {"calc.py": BROKEN_ADD, "gone": "a\n", "run": "a\n", "end": "a"})
    script = "rm gone; chmod +x run; ln -s calc.py link"
    diff = diff_of(environment, {"calc.py": FIXED_ADD, "end": "b", "a/new": "é\n"}, script)
    write_tree(environment.task.template, folder := airlock.folder / "applied")
    git(folder, "init", "--quiet")
    git(folder, "apply", stdin=diff.encode())
    tree = read_tree(folder, lambda path: path == ".git")
    texts = {path: entry.read().decode() for path, entry in tree.items()}
    assert texts == {"calc.py": FIXED_ADD, "end": "b", "a/new": "é\n", "run": "a\n", "link": "calc.py"}
    assert (tree["run"].executable, tree["link"].kind) == (True, "link")


def test_binary_and_large_files_are_only_named(airlock):
    diff = diff_of(environment_of(airlock, ""), {"a.png": b"\x89\0", "b.txt": "x" * 300_000})
    assert [line for line in diff.splitlines() if line.endswith("differs")] == [
        "Binary or long file a.png differs",
        "Large file b.txt differs",
    ]
