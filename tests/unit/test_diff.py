"""Tests the diff that shows an agent's Changes to people."""

import re

import pytest

from runner.masking import Masker
from runner.sandbox.diff import write_diff
from runner.task.git import git
from runner.task.tree import read_tree, write_tree
from tests.support import BROKEN_ADD, FIXED_ADD
from tests.unit.workspaces import task_image_of


def diff_of(task_image, files, script=""):
    file = task_image.task.folder.parent / "changes.diff"
    write_diff(task_image, task_image.changes(files, script), file, Masker())
    return file.read_text()


def paths_in(diff):
    return re.findall(r"(?m)^diff --git a/(\S+)", diff)


def test_ignored_files_are_summed_up_in_a_line_after_the_edit(airlock):
    template = {".gitignore": ".venv\n*.o\n", "src/calc.py": BROKEN_ADD}
    task_image = task_image_of(airlock, template, built={"old.o": ""})
    files = {"src/calc.py": FIXED_ADD, ".venv/a.py": "", ".venv/lib/b.py": ""}
    diff = diff_of(task_image, files, "rm old.o")
    assert paths_in(diff) == ["src/calc.py"]
    assert "-    return a - b\n+    return a + b\n" in diff
    assert diff.endswith("\n[airlock: 3 ignored files changed too, in .venv, old.o]\n")


def test_an_ignored_file_that_the_task_keeps_is_shown(airlock):
    task_image = task_image_of(airlock, {".gitignore": "dist/\n"}, keep=["dist/"])
    assert paths_in(diff_of(task_image, {"dist/a.js": ""})) == ["dist/a.js"]


def test_caches_are_neither_shown_nor_counted(airlock):
    assert diff_of(task_image_of(airlock, ""), {"src/__pycache__/calc.pyc": ""}) == ""


def test_edits_come_first_and_then_the_folders_with_the_fewest_changes(airlock):
    task_image = task_image_of(airlock, {"src/calc.py": BROKEN_ADD})
    files = dict.fromkeys(["lib/a.py", "lib/b.py", "lib/c.py", "src/new.py", "z.py"], "")
    diff = diff_of(task_image, files | {"src/calc.py": FIXED_ADD})
    assert paths_in(diff) == ["src/calc.py", "z.py", "src/new.py", "lib/a.py", "lib/b.py", "lib/c.py"]


@pytest.mark.parametrize(("count", "text"), [(501, ""), (20, "x" * 99_999 + "\n")], ids=["many", "large"])
def test_a_flood_of_new_files_is_cut_and_the_edit_stays(airlock, count, text):
    task_image = task_image_of(airlock, {"src/calc.py": BROKEN_ADD})
    flood = {f"lib/module_{number}.py": text for number in range(count)}
    diff = diff_of(task_image, flood | {"src/calc.py": FIXED_ADD})
    assert paths_in(diff)[0] == "src/calc.py"
    assert len(diff) < 1 << 20
    assert diff.endswith("this diff was cut. changes.tar.gz has everything.]\n")


def test_git_can_apply_the_diff(airlock):
    task_image = task_image_of(airlock, {"calc.py": BROKEN_ADD, "gone": "a\n", "run": "a\n", "end": "a"})
    script = "rm gone; chmod +x run; ln -s calc.py link"
    diff = diff_of(task_image, {"calc.py": FIXED_ADD, "end": "b", "a/new": "é\n"}, script)
    folder = airlock.folder / "applied"
    write_tree(task_image.task.template, folder)
    git(folder, "init", "--quiet")
    git(folder, "apply", stdin=diff.encode())
    tree = read_tree(folder, lambda path: path == ".git")
    texts = {path: entry.read().decode() for path, entry in tree.items()}
    assert texts == {"calc.py": FIXED_ADD, "end": "b", "a/new": "é\n", "run": "a\n", "link": "calc.py"}
    assert tree["run"].executable
    assert tree["link"].kind == "link"


def test_binary_and_large_files_are_only_named(airlock):
    diff = diff_of(task_image_of(airlock, ""), {"a.png": b"\x89\0", "b.txt": "x" * 300_000})
    assert [line for line in diff.splitlines() if line.endswith("differs")] == [
        "Binary or long file a.png differs",
        "Large file b.txt differs",
    ]
