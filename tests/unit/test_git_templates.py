"""A template from git holds nothing later than its commit."""

import shutil

import pytest

from runner.authoring.from_commit.history import commits, split
from runner.authoring.leaks import find_leaks
from runner.errors import BadInput
from runner.task.discovery import load_task
from runner.task.git import git
from runner.task.tree import write_tree
from tests.support import BROKEN_ADD, FIXED_ADD, write_files

AUTHOR = "-c", "user.name=a", "-c", "user.email=a@localhost"


def run_git(folder, *arguments):
    return git(folder, *AUTHOR, *arguments).decode().strip()


def workspace_of(task_folder):
    """Writes a task's template to a new folder, as the agent would find it."""
    workspace = task_folder.parent / "workspace"
    write_tree(load_task(task_folder).template, workspace)
    return workspace


def commit(repo, files):
    run_git(write_files(repo, files), "add", "--all")
    run_git(repo, "commit", "--message", ",".join(files))
    return run_git(repo, "rev-parse", "HEAD")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRLOCK_CACHE", str(tmp_path / "cache"))
    run_git(tmp_path, "init", "repo")
    return tmp_path / "repo"


@pytest.mark.parametrize("form", ["../repo", "url", "own"])
def test_the_fix_is_in_no_ref_reflog_or_object(airlock, repo, form):
    first = commit(repo, {"README": "hi"})
    start = commit(repo, {"calc.py": BROKEN_ADD})
    fix = commit(repo, {"calc.py": FIXED_ADD})
    run_git(repo, "tag", "-am", "fixed", "v2")
    run_git(repo, "notes", "add", "-m", "fixed next", start)
    run_git(repo, "gc", "--quiet")
    wanted = set(run_git(repo, "rev-list", "--objects", "--no-object-names", start).split())
    if form == "own":
        run_git(repo, "reset", "--hard", start)
        task = airlock.task(history=True)
        repo.rename(task / "template")
    else:
        task = airlock.task(
            template={"git": repo.as_uri() if form == "url" else form, "ref": start, "history": True}
        )
    workspace = workspace_of(task)
    objects = run_git(workspace, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    assert set(objects) == wanted
    assert run_git(workspace, "log", "--all", "--reflog", "--format=%H").split() == [start, first]
    for entry in load_task(task).template.values():
        assert fix.encode() not in entry.read()
        assert bytes(repo) not in entry.read()
    assert (workspace / "calc.py").read_text() == BROKEN_ADD
    assert run_git(workspace, "status", "--short") == ""


def test_notes_that_were_once_committed_are_in_no_object(airlock, repo):
    commit(repo, {".agent/scratchpad.md": "The answer is 42.", ".ralph/é x": "42", "README": "hi"})
    run_git(repo, "rm", "-rq", ".agent", ".ralph")
    run_git(repo, "commit", "--message", "M 100644 0 .agent/in-a-message")
    start = commit(repo, {"calc.py": BROKEN_ADD, "docs/.agent/kept": "x"})
    task = airlock.task(template={"git": "../repo", "ref": start, "history": True})
    workspace = workspace_of(task)
    objects = run_git(workspace, "cat-file", "--batch-all-objects", "--batch-check").splitlines()
    blobs = [line.split()[0] for line in objects if " blob " in line]
    assert not any(b"42" in git(workspace, "cat-file", "blob", blob) for blob in blobs)
    assert run_git(workspace, "log", "--format=%s") == run_git(repo, "log", "--format=%s")
    assert run_git(workspace, "rev-parse", "HEAD^{tree}") == run_git(repo, "rev-parse", "HEAD^{tree}")


@pytest.fixture
def with_submodules(airlock, repo):
    """Returns a repository whose submodule has a submodule. The two are named by relative URLs."""
    for name in ("inner", "lib"):
        run_git(airlock.folder, "init", name)
        commit(airlock.folder / name, {f"{name}.py": "pinned"})
    for parent, name in ((airlock.folder / "lib", "inner"), (repo, "lib")):
        run_git(
            parent, "-c", "protocol.file.allow=always", "submodule", "add", f"../{name}", f"vendor/{name}"
        )
        commit(parent, {"README": "hi"})
    commit(airlock.folder / "lib", {"lib.py": "later"})
    return repo


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize("by_url", [False, True])
def test_submodules_come_at_their_pinned_commits(airlock, with_submodules, history, by_url):
    source = with_submodules.as_uri() if by_url else "../repo"
    template = load_task(airlock.task(template={"git": source, "ref": "HEAD", "history": history})).template
    for path in ("vendor/lib/lib.py", "vendor/lib/vendor/inner/inner.py"):
        assert template[path].read() == b"pinned"


def test_a_task_made_from_a_commit_has_the_submodules_too(with_submodules):
    fix = commit(with_submodules, {"calc.py": FIXED_ADD, "test_calc.py": ""})
    with split(next(commits(str(with_submodules), fix)), ()) as parts:
        assert parts.before["vendor/lib/vendor/inner/inner.py"].read() == b"pinned"


def test_a_submodule_that_cannot_be_fetched_is_refused_unless_the_task_supplies_it(airlock, with_submodules):
    shutil.rmtree(airlock.folder / "inner")
    task = airlock.task(template={"git": "../repo", "ref": "HEAD"})
    with pytest.raises(BadInput, match=r"task\.yaml:\d+: the submodule vendor/inner cannot be fetched"):
        load_task(task)
    write_files(task, {"template/vendor/lib/vendor/inner/inner.py": "mine"})
    assert load_task(task).template["vendor/lib/vendor/inner/inner.py"].read() == b"mine"


def test_git_does_not_put_tracked_notes_back(airlock, repo):
    start = commit(repo, {".agent/scratchpad.md": "All done.", "calc.py": BROKEN_ADD})
    task = airlock.task(template={"git": "../repo", "ref": start, "history": True})
    workspace = workspace_of(task)
    assert run_git(workspace, "status", "--short") == ""
    for command in (("stash",), ("reset", "--hard"), ("checkout", ".")):
        (workspace / "calc.py").write_text(FIXED_ADD)
        run_git(workspace, *command)
        assert not (workspace / ".agent").exists()


def test_without_history_there_are_only_the_commits_files(airlock, repo):
    start = commit(repo, {"calc.py": BROKEN_ADD})
    commit(repo, {"calc.py": FIXED_ADD, "later.txt": "x"})
    template = load_task(airlock.task(template={"git": "../repo", "ref": start[:10]})).template
    assert {path: entry.read().decode() for path, entry in template.items()} == {"calc.py": BROKEN_ADD}


def test_a_ref_that_is_not_a_commit_is_refused_with_its_line(airlock, repo):
    commit(repo, {"calc.py": BROKEN_ADD})
    with pytest.raises(BadInput, match=r"task\.yaml:\d+: 'nope' is no commit"):
        load_task(airlock.task(template={"git": "../repo", "ref": "nope"}))


def test_a_reference_that_an_earlier_commit_holds_is_a_leak(airlock, repo):
    commit(repo, {"calc.py": FIXED_ADD})
    source = {"git": "../repo", "ref": commit(repo, {"calc.py": BROKEN_ADD})}
    files = {"probes/complete/calc.py": FIXED_ADD}
    assert find_leaks(load_task(airlock.task(files=files, template=source))) == []
    (leak,) = find_leaks(load_task(airlock.task(files=files, template=source | {"history": True})))
    assert "probes/complete/calc.py is in the template's git history" in leak
