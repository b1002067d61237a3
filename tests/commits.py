"""Makes commits for the tests of `airlock new --from-commit`."""

import os
import subprocess
from datetime import UTC, datetime

from runner.authoring.from_commit.history import CommitParts
from runner.task.git import git
from runner.task.tree import Entry
from tests.support import write_files


def tree_of(files):
    return {path: Entry(text.encode()) for path, text in files.items()}


def commit_parts(before, changes=None, year=2024):
    """Returns the parts of a commit that writes `changes`. Its tests are the files under tests/."""
    changes = changes or {}
    after = tree_of(before | changes)
    tests = {path: entry for path, entry in after.items() if path.startswith("tests/")}
    changed_tests = [path for path in changes if path in tests]
    fix = [path for path in changes if path not in tests]
    return CommitParts(tree_of(before), after, tests, changed_tests, fix, datetime(year, 6, 1, tzinfo=UTC))


def make_repo(airlock, commits, day="2026-01-01"):
    """Each commit is its message, the files that it writes, and those that it deletes."""
    repo = airlock.folder / "my project"
    repo.mkdir()
    git(repo, "init", "--quiet")
    for message, files, deleted in commits:
        write_files(repo, files)
        for path in deleted:
            (repo / path).unlink()
        git(repo, "add", "--all")
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "-qm", message]
        env = {"PATH": os.environ["PATH"], "GIT_COMMITTER_DATE": f"{day}T12:00:00Z"}
        subprocess.run(command, cwd=repo, env=env, check=True)
    return repo
