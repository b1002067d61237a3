"""What a loop settles before it needs an engine: its settings, its backends, its copy and its patch."""

import json
import os
import subprocess
import tarfile

import pytest

from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.errors import BadInput
from runner.plugins.loop.repo import read_repo
from runner.run.patch import apply_patch, patch_of
from runner.sandbox.archive import append, text_member
from runner.sandbox.changes import Changes
from runner.task.discovery import load_task
from runner.task.tree import read_tree, tree_digest
from tests.support import write_files


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)


def setup_of(airlock, **options):
    return select_agents(
        AgentSelection(agents=["multimodel"], options=options), [load_task(str(airlock.task()))]
    )[0].setup


def test_variables_stand_in_for_flags(airlock, monkeypatch):
    given = {"MAX_ITERATIONS": "7", "COMPLETION_PROMISE": "OK", "USE_COUNCIL": "true", "CODEX_MODE": "yolo"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    keys = ("max_iterations", "promise", "council", "codex_mode")
    assert [setup_of(airlock)["options"][key] for key in keys] == [7, "OK", True, "yolo"]
    assert [setup_of(airlock, max_iterations=2, council=False)["options"][key] for key in keys[::2]] == [
        2,
        False,
    ]


def test_a_backend_with_no_key_is_not_installed(airlock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    assert [program["name"] for program in setup_of(airlock)["programs"]] == ["codex"]


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["loop"], {}, "Give one goal"),
        (["loop", "x", "--prompt-file", "f"], {}, "Give one goal"),
        (["loop", " ", "--agent-cmd", "true"], {}, "The goal is empty"),
        (["loop", "x"], {}, "ANTHROPIC_API_KEY or OPENAI_API_KEY or GEMINI_API_KEY"),
        (["loop", "x", "--repo", "nowhere"], {}, "--repo nowhere is not a folder"),
        (["loop", "x"], {"MAX_ITERATIONS": "many"}, "MAX_ITERATIONS is 'many'. Make it a whole number"),
        (["loop", "x", "--promise", ""], {}, "--promise is ''"),
        (["loop", "x", "--codex-mode", "sandbox", "--network", "open"], {}, "allows no network"),
        (["run", "--council"], {}, "--council goes with --agent multimodel"),
    ],
)
def test_bad_input(airlock, arguments, env, message):
    assert message in airlock(*arguments, env=env, code=2).stderr
    assert not list(airlock.folder.iterdir())


@pytest.mark.parametrize("is_repo", [True, False])
def test_the_copy_leaves_out_what_git_ignores_but_keeps_the_library(tmp_path, is_repo):
    kept = {".gitignore": ".env\nbuild/\n.claude/\n", "new.py": "", ".claude/library/catalog.json": "{}"}
    write_files(tmp_path, kept | dict.fromkeys([".env", "build/a", ".agent/a", ".claude/settings.json"], ""))
    if is_repo:
        git(tmp_path, "init")
    assert read_repo(tmp_path, tmp_path / "out").keys() == kept.keys()


@pytest.mark.parametrize("place", ["alone", "top", "below"])
def test_the_patch_gives_back_the_same_tree(tmp_path, place):
    before = {"crlf.txt": "a\r\nb\r\n", "gone": "x", "run.sh": "ls", "dir/a": "1", "file": "2", "same": "3"}
    after = {
        "crlf.txt": "a\r\nc \r\n",
        "run.sh": "ls",
        "dir": "now a file",
        "file/in": b"\0\xff",
        "same": "3",
    }
    after |= {'odd "näme"\n': "", ".gitignore": "*.log\n"}
    repo, work = write_files(tmp_path / "up/repo", before), write_files(tmp_path / "work", after)
    (work / "run.sh").chmod(0o755)
    os.symlink("same", work / "link")
    expected = tree_digest(read_tree(work))
    write_files(work, {"debug.log": "", ".git/config": "", ".GIT/hooks/x": ""})
    if place != "alone":
        git(repo if place == "top" else repo.parent, "init")
    with tarfile.open(tmp_path / "changes.tar.gz", "w:gz") as tar:
        for path in sorted(work.iterdir()):
            tar.add(path, f"files/{path.name}")
        append(tar, *text_member("changes.json", json.dumps({})))
    changes = Changes(tmp_path / "changes.tar.gz", deleted=["gone", "dir/a"])

    patch = patch_of(read_repo(repo, tmp_path), changes, {}, repo)
    assert (patch.ignored, "same" in patch.files) == (["debug.log"], False)
    write_files(repo, {"gone": "edited meanwhile"})
    with pytest.raises(BadInput, match="gone"):
        apply_patch(repo, patch)
    assert not (repo / "link").is_symlink()
    write_files(repo, {"gone": "x"})
    apply_patch(repo, patch)
    assert tree_digest(read_tree(repo, lambda path: path == ".git")) == expected
