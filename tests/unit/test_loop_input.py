"""Tests the parts of `airlock loop` that need no engine: its settings, backends, copy and patch."""

import os
import signal
import subprocess
import tarfile

import pytest
from click.testing import CliRunner

from runner.agents.config import AgentConfig
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.cli import main
from runner.errors import BadInput
from runner.plugins.loop.repo import read_repo
from runner.run.patch import apply_patch, patch_of
from runner.sandbox.archive import append, text_member
from runner.sandbox.changes import Changes
from runner.task.discovery import load_task
from runner.task.tree import read_tree, tree_digest
from tests.support import write_files

FILES_BEFORE = {"crlf.txt": "a\r\nb\r\n", "gone": "x", "run.sh": "ls", "dir/a": "1", "file": "2", "same": "3"}
FILES_AFTER = {
    "crlf.txt": "a\r\nc \r\n",
    "run.sh": "ls",
    "dir": "now a file",
    "file/in": b"\0\xff",
    "same": "3",
    'odd "näme"\n': "",
    ".gitignore": "*.log\n",
}


def git_init(folder):
    subprocess.run(["git", "-C", folder, "init"], check=True, capture_output=True)


def loop_config(airlock, models=(), **options):
    selection = AgentSelection(agents=["multimodel"], models=models, options=options)
    (variant,) = select_agents(selection, [load_task(str(airlock.task()))])
    return AgentConfig.of(variant)


@pytest.mark.parametrize(
    ("variable", "text", "setting", "value"),
    [
        ("MAX_ITERATIONS", "7", "max_iterations", 7),
        ("COMPLETION_PROMISE", "OK", "promise", "OK"),
        ("USE_COUNCIL", "true", "council", True),
        ("CODEX_MODE", "yolo", "codex_mode", "yolo"),
    ],
)
def test_a_variable_gives_the_default_of_a_flag(airlock, monkeypatch, variable, text, setting, value):
    monkeypatch.setenv(variable, text)
    assert loop_config(airlock).options[setting] == value


def test_a_flag_wins_over_its_variable(airlock, monkeypatch):
    monkeypatch.setenv("MAX_ITERATIONS", "7")
    monkeypatch.setenv("USE_COUNCIL", "true")
    options = loop_config(airlock, max_iterations=2, council=False).options
    assert (options["max_iterations"], options["council"]) == (2, False)


def test_a_backend_with_no_key_is_not_installed(airlock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    assert [program.name for program in loop_config(airlock).programs] == ["codex"]


def test_a_route_counts_as_the_key_of_the_backend_that_it_serves(airlock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    config = loop_config(airlock, models=["bedrock/eu.anthropic.claude-haiku-5-5"])
    assert {program.name for program in config.programs} == {"claude", "codex"}


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["loop"], {}, "Give one goal"),
        (["loop", "x", "--prompt-file", "f"], {}, "Give one goal"),
        (["loop", "x", "one", "--id", "two"], {}, "LOOP_ID and --id both name the loop"),
        (["loop", " ", "--agent-cmd", "true"], {}, "The goal is empty"),
        (["loop", "x"], {}, "ANTHROPIC_API_KEY or OPENAI_API_KEY or GEMINI_API_KEY"),
        (["loop", "x", "--repo", "nowhere"], {}, "--repo nowhere is not a folder"),
        (["loop", "x"], {"MAX_ITERATIONS": "many"}, "MAX_ITERATIONS is 'many'. Make it a whole number"),
        (["loop", "x", "--promise", ""], {}, "--promise is ''"),
        (["loop", "x", "--codex-mode", "sandbox", "--network", "open"], {}, "allows no network"),
        (["run", "--council"], {}, "--council goes with --agent multimodel"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_file(tmp_path, monkeypatch, arguments, env, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    # The command's signal handlers would outlast this test.
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    done = CliRunner().invoke(main, arguments, env=env)
    assert done.exit_code == 2
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_git_repository", [True, False])
def test_the_copy_leaves_out_what_git_ignores_but_keeps_the_library(tmp_path, is_git_repository):
    kept = {".gitignore": ".env\nbuild/\n.claude/\n", "new.py": "", ".claude/library/catalog.json": "{}"}
    left_out = {".env": "", "build/a": "", ".agent/a": "", ".claude/settings.json": "", "out/loops/a": ""}
    write_files(tmp_path, kept | left_out)
    if is_git_repository:
        git_init(tmp_path)
    tree = read_repo(tmp_path, tmp_path / "out/loops")
    assert {path for path, entry in tree.items() if entry.kind != "folder"} == kept.keys()


@pytest.fixture
def repo(tmp_path):
    return write_files(tmp_path / "parent/repo", FILES_BEFORE)


@pytest.fixture
def workspace(tmp_path):
    """Returns a folder with the repository's files as an agent left them."""
    folder = write_files(tmp_path / "workspace", FILES_AFTER)
    (folder / "run.sh").chmod(0o755)
    os.symlink("same", folder / "link")
    return folder


def patch_between(repo, workspace):
    archive = workspace.with_name("changes.tar.gz")
    with tarfile.open(archive, "w:gz") as tar:
        for path in sorted(workspace.iterdir()):
            tar.add(path, f"files/{path.name}")
        append(tar, *text_member("changes.json", "{}"))
    template = read_repo(repo, repo / ".eval/loops")
    return patch_of(template, Changes(archive, deleted=["gone", "dir/a"]), {}, repo)


def digest_of_files(folder):
    return tree_digest(read_tree(folder, lambda path: path == ".git"))


@pytest.mark.parametrize("git_top", [None, ".", ".."], ids=["no repository", "at its top", "in a subfolder"])
def test_applying_the_patch_gives_the_tree_that_the_agent_left(repo, workspace, git_top):
    if git_top:
        git_init(repo / git_top)
    apply_patch(repo, patch_between(repo, workspace))
    assert digest_of_files(repo) == digest_of_files(workspace)


@pytest.mark.parametrize("path", ["same", "debug.log", ".git/config", ".GIT/hooks/x"])
def test_the_patch_leaves_out_unchanged_files_ignored_files_and_gits_own(repo, workspace, path):
    write_files(workspace, {path: FILES_BEFORE["same"]})
    assert path not in patch_between(repo, workspace).files


def test_the_patch_names_the_ignored_files_that_it_leaves_out(repo, workspace):
    write_files(workspace, {"debug.log": ""})
    assert patch_between(repo, workspace).ignored == ["debug.log"]


@pytest.mark.parametrize("git_top", [None, ".", ".."], ids=["no repository", "at its top", "in a subfolder"])
def test_a_patch_that_conflicts_changes_nothing(repo, workspace, git_top):
    if git_top:
        git_init(repo / git_top)
    patch = patch_between(repo, workspace)
    write_files(repo, {"gone": "edited meanwhile"})
    digest_before = digest_of_files(repo)
    with pytest.raises(BadInput, match="gone"):
        apply_patch(repo, patch)
    assert digest_of_files(repo) == digest_before
