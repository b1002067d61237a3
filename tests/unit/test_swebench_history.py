"""Tests the script that removes later commits, on repositories of the host in the states that images have."""

import os
import subprocess

import pytest

from runner.task.discovery import load_task
from tests.swebench_rows import row, write_lines

# This leaves the fix as the second commit of ../origin, and the folder `repo` to each scenario.
_ORIGIN = """\
git init -q -b main origin && cd origin
echo broken >file && git add file && git commit -qm Base && git tag base
echo SOLVED >file && git commit -qam Fix && cd ..
"""
_CLEAN_CLONE = "git clone -q -b base --depth 1 file://$PWD/origin repo && cd repo"
SCENARIOS = {
    "detached": "git clone -q origin repo && cd repo && git checkout -q base",
    "head_is_later": "git clone -q origin repo && cd repo && git checkout -q base -- .",
    "borrowed_objects": "git clone -q --shared origin repo && cd repo && git reset -q --hard base",
    "pack_without_index": f"git -C origin gc -q && {_CLEAN_CLONE} && "
    "cp ../origin/.git/objects/pack/*.pack .git/objects/pack",
    "worktree": "git clone -q origin repo && cd repo && git worktree add -q ../other && "
    "git reset -q --hard base",
    "other_history": "git init -q repo && cd repo && echo SOLVED >file && git add file && "
    "git commit -qm Fix && echo broken >file",
}
_SEARCH = """\
for pack in .git/objects/pack/*.pack; do [ ! -e "$pack" ] || git index-pack "$pack" >/dev/null; done
git fsck --no-dangling && git cat-file --batch-all-objects --batch | grep -ac SOLVED; git show HEAD:file
"""


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_fix_cannot_be_had_from_a_pruned_repository(tmp_path, scenario):
    (tmp_path / "config").write_text("[user]\nname = test\nemail = test@localhost\n")
    env = os.environ | {"GIT_CONFIG_GLOBAL": str(tmp_path / "config")}

    def shell(script, folder):
        return subprocess.check_output(["sh", "-c", script], cwd=tmp_path / folder, env=env, text=True)

    shell(_ORIGIN + SCENARIOS[scenario], ".")
    base_commit = shell("git rev-parse base", "origin").strip()
    (setup,) = load_task(write_lines(tmp_path / "rows.jsonl", row(base_commit=base_commit))).spec.setup
    shell(setup, "repo")
    assert shell(_SEARCH, "repo") == "0\nbroken\n"
