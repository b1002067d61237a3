"""Commits of a repository, each split into its tests and its fix."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from runner.errors import BadInput
from runner.files import safe_name
from runner.task import git_template
from runner.task.formats.foreign import starting_files
from runner.task.git import copy_commit, git, locate
from runner.task.tree import Tree

TEST_PATTERNS = (
    *("test/", "tests/", "__tests__/", "testdata/", "/testing/", "/spec/", "conftest.py"),
    *("test_*.py", "*_test.*", "*_spec.rb", "*.test.*", "*.spec.*"),
)
_PROSE = GitIgnoreSpec.from_lines(
    ["*.md", "*.rst", "*.adoc", "/doc/", "/docs/", "/.github/", "CHANGE*", "NEWS*", "AUTHORS*", "LICENSE*"]
)
_TRAILER = re.compile(r"(?im)^([\w-]+-by|change-id|reviewed-on): .*\n?|^\(cherry picked from .*\n?")
_SUBMODULE_MODE = b"160000"


class NoGood(Exception):
    """Why a commit makes no task."""


@dataclass(frozen=True)
class Commit:
    # The URL or path that named the repository.
    source: str
    repo: Path
    id: str
    # The first parent, so a merge stands for its whole branch.
    parent: str | None
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def task_name(self) -> str:
        words = list(dict.fromkeys(re.findall(r"[^\W\d_]{2,}", self.subject.lower())))
        return safe_name("-".join([*words[:5], self.id[:7]]))


@dataclass(frozen=True)
class Split:
    before: Tree
    after: Tree
    # Every test file and test helper, as the commit leaves them.
    tests: Tree
    # Paths that the commit adds, edits or deletes.
    changed_tests: list[str]
    fix: list[str]


def is_range(revisions: str) -> bool:
    return ".." in revisions


def is_prose(path: str) -> bool:
    return _PROSE.match_file(path)


def commits(source: str, revisions: str) -> Iterator[Commit]:
    """One commit, or those of `OLD..NEW` from the newest on, merges aside."""
    if not is_range(revisions):
        yield _read(git_template.Commit.find(source, revisions, Path.cwd()))
        return
    old, _, new = revisions.partition("..")
    if new.startswith("."):
        raise BadInput(f"'{revisions}' has three dots. Write the range like v1.0..main.")
    newest = git_template.Commit.find(source, new or "HEAD", Path.cwd())
    bound = [f"^{locate(source, old, Path.cwd())[1]}"] if old else []
    listing = git(newest.repo, "rev-list", "--no-merges", newest.id, *bound, "--", user_config=True)
    found = listing.decode().split()
    if not found:
        raise BadInput(f"{revisions} holds no commit. Write the older one first, like v1.0..main.")
    for commit in found:
        yield _read(replace(newest, id=commit))


@contextmanager
def split(commit: Commit, test_patterns: Sequence[str]) -> Iterator[Split]:
    """Most commits are turned down by their paths alone, before any file is copied."""
    if commit.parent is None:
        raise NoGood("it has no parent to start from (a first commit, or the end of a shallow clone)")
    is_test = GitIgnoreSpec.from_lines(test_patterns or TEST_PATTERNS).match_file
    changed = _changed_paths(commit.repo, commit.parent, commit.id)
    tests, fix = [path for path in changed if is_test(path)], [path for path in changed if not is_test(path)]
    if not tests:
        raise NoGood("it changes no test (--tests says which files are tests)")
    if all(map(is_prose, fix)):
        raise NoGood("it changes only tests" + (" and documentation" if fix else ""))
    with tempfile.TemporaryDirectory() as scratch:
        copy_commit(commit.repo, commit.parent, Path(scratch, "before"))
        copy_commit(commit.repo, commit.id, Path(scratch, "after"))
        before, after = (starting_files(Path(scratch, side), modes=False) for side in ("before", "after"))
        yield Split(
            git_template.Commit(commit.source, commit.repo, commit.parent).with_submodules(before),
            after,
            tests={path: entry for path, entry in after.items() if is_test(path)},
            changed_tests=tests,
            fix=[path for path in fix if path in before or path in after],
        )


def _read(found: git_template.Commit) -> Commit:
    shown = ("--no-patch", "--no-show-signature", "--encoding=UTF-8", "--format=%P%n%B")
    text = git(found.repo, "show", *shown, found.id, "--", user_config=True).decode(errors="replace")
    parents, _, message = text.replace("\r\n", "\n").partition("\n")
    parent = next(iter(parents.split()), None)
    return Commit(found.source, found.repo, found.id, parent, _TRAILER.sub("", message).strip())


def _changed_paths(repo: Path, parent: str, commit: str) -> list[str]:
    listing = git(repo, "diff-tree", "-r", "-z", "--no-renames", parent, commit, user_config=True)
    fields = listing.split(b"\0")[:-1]
    paths = [path.decode(errors="surrogateescape") for path in fields[1::2]]
    for modes, path in zip(fields[::2], paths, strict=True):
        if _SUBMODULE_MODE in modes[1:].split()[:2]:
            raise NoGood(f"it moves the submodule {path} to another commit, which a task cannot ask for")
    return paths
