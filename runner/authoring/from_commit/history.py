"""Reads the commits of a repository, and splits each into its tests and its fix."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pathspec import GitIgnoreSpec

from runner.authoring.from_commit.options import Cause, UnsuitableCommit
from runner.errors import BadInput
from runner.files import MAX_TEXT_BYTES, safe_name
from runner.task.formats.foreign import starting_files
from runner.task.git import copy_commit, git, is_url, locate
from runner.task.git_template import PinnedCommit
from runner.task.tree import Entry, Tree

_DEFAULT_TEST_PATTERNS = (
    "test/",
    "tests/",
    "__tests__/",
    "testdata/",
    "/testing/",
    "/spec/",
    "conftest.py",
    "test_*.py",
    "*_test.*",
    "*_spec.rb",
    "*.test.*",
    "*.spec.*",
)
_DOCUMENTATION = GitIgnoreSpec.from_lines(
    ["*.md", "*.rst", "*.adoc", "/doc/", "/docs/", "/.github/", "CHANGE*", "NEWS*", "AUTHORS*", "LICENSE*"]
)
_CHANGELOG = GitIgnoreSpec.from_lines(["CHANGE*", "change*", "NEWS*", "HISTORY*", "news/", "newsfragments/"])
_SOURCE_SUFFIXES = (".py", ".pyi", ".go", ".rs", ".js", ".ts", ".c", ".h", ".sh", ".html")
# These lines of a commit message, such as Signed-off-by, do not belong in a prompt.
_TRAILER = re.compile(r"(?im)^([\w-]+-by|change-id|reviewed-on): .*\n?|^\(cherry picked from .*\n?")
_WORD = re.compile(r"[^\W\d_]{2,}")
_WORDS_IN_TASK_NAME = 5
_NO_RELEASE = "0.1.0"
_SUBMODULE_MODE = b"160000"
SHORT_ID_LENGTH = 7


@dataclass(frozen=True)
class SourceCommit:
    """Describes a commit from which a task may be made."""

    # This is the URL that the user gave for the repository, or the absolute form of the path.
    address: str
    # This is the URL, or the path of `repo`. Submodules are looked for relative to it.
    source: str
    # This is the repository on this machine, which is a copy in the cache for a URL or a bundle.
    repo: Path
    id: str
    # This is the first parent, so that a merge stands for its whole branch.
    parent: str | None
    date: datetime
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def task_name(self) -> str:
        """Returns the subject's first words and the commit's short id, as in `fix-the-parser-1a2b3c4`."""
        words = list(dict.fromkeys(_WORD.findall(self.subject.lower())))
        return safe_name("-".join([*words[:_WORDS_IN_TASK_NAME], self.id[:SHORT_ID_LENGTH]]))


@dataclass(frozen=True)
class CommitParts:
    """Holds the files before and after a commit, and says which changes are tests and which are the fix."""

    before: Tree
    after: Tree
    # These are all of the test files and test helpers, as the commit leaves them.
    tests: Tree
    # These two list the paths that the commit adds, edits or deletes.
    changed_tests: list[str]
    fix: list[str]
    date: datetime
    # This is the newest tag before the commit that looks like a version.
    last_release: str = _NO_RELEASE


def is_range(revisions: str) -> bool:
    return ".." in revisions


def is_documentation(path: str) -> bool:
    return _DOCUMENTATION.match_file(path)


def is_changelog(path: str) -> bool:
    return _CHANGELOG.match_file(path) and not path.endswith(_SOURCE_SUFFIXES)


def absolute_address(source: str) -> str:
    """Returns a repository's URL or path in a form that does not depend on the current folder."""
    return source if is_url(source) else str(Path(source).expanduser().resolve())


def commits(source: str, revisions: str) -> Iterator[SourceCommit]:
    """Yields the one commit that is named, or those of `OLD..NEW` that are not merges, newest first."""
    if not is_range(revisions):
        yield _read_commit(source, PinnedCommit.find(source, revisions, Path.cwd()))
        return
    old, _, new = revisions.partition("..")
    if new.startswith("."):
        raise BadInput(f"'{revisions}' has three dots. Write the range like v1.0..main.")
    newest = PinnedCommit.find(source, new or "HEAD", Path.cwd())
    bounds = [newest.id]
    if old:
        _, old_id = locate(source, old, Path.cwd())
        bounds.append(f"^{old_id}")
    commit_ids = git(newest.repo, "rev-list", "--no-merges", *bounds, "--", user_config=True).decode().split()
    if not commit_ids:
        raise BadInput(f"{revisions} holds no commit. Write the older one first, like v1.0..main.")
    for commit_id in commit_ids:
        yield _read_commit(source, replace(newest, id=commit_id))


def changed_tests_and_fix(commit: SourceCommit, test_patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the paths of both. Raises UnsuitableCommit unless the commit changes both tests and code."""
    if commit.parent is None:
        message = "it has no parent to start from (a first commit, or the end of a shallow clone)"
        raise UnsuitableCommit(Cause.HISTORY, message)
    is_test = _test_matcher(test_patterns)
    changed = _changed_paths(commit.repo, commit.parent, commit.id)
    changed_tests = [path for path in changed if is_test(path)]
    fix = [path for path in changed if not is_test(path)]
    if not changed_tests:
        raise UnsuitableCommit(Cause.NO_TEST, "it changes no test (--tests says which files are tests)")
    if not fix:
        raise UnsuitableCommit(Cause.NO_CODE, "it changes only tests")
    if all(is_documentation(path) for path in fix):
        raise UnsuitableCommit(Cause.NO_CODE, "it changes only tests and documentation")
    return changed_tests, fix


@contextmanager
def split(commit: SourceCommit, test_patterns: Sequence[str]) -> Iterator[CommitParts]:
    """Yields a commit's parts, whose files exist only inside the block. It may raise UnsuitableCommit."""
    changed_tests, fix = changed_tests_and_fix(commit, test_patterns)
    assert commit.parent
    is_test = _test_matcher(test_patterns)
    with tempfile.TemporaryDirectory() as scratch:
        before = _check_out(commit.repo, commit.parent, Path(scratch, "before"))
        after = _check_out(commit.repo, commit.id, Path(scratch, "after"))
        try:
            before = PinnedCommit(commit.source, commit.repo, commit.parent).with_submodules(before)
        except BadInput as error:
            raise UnsuitableCommit(Cause.SUBMODULE, str(error)) from None
        yield CommitParts(
            before=before,
            after=after,
            tests={path: entry for path, entry in after.items() if is_test(path)},
            changed_tests=changed_tests,
            fix=[path for path in fix if path in before or path in after],
            date=commit.date,
            last_release=_last_release(commit.repo, commit.parent),
        )


def text_of(tree: Tree, path: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Returns a file's text, which is empty if the file is missing, large or not UTF-8."""
    entry = tree.get(path)
    if entry is None or entry.kind != "file" or entry.size > max_bytes:
        return ""
    try:
        # Probes are edited copies of this text, so it must encode back to the same bytes.
        return entry.read().decode()
    except UnicodeDecodeError:
        return ""


def _test_matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    return GitIgnoreSpec.from_lines(patterns or _DEFAULT_TEST_PATTERNS).match_file


def _last_release(repo: Path, commit_id: str) -> str:
    with suppress(BadInput):
        tag = git(
            repo, "describe", "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*", commit_id, user_config=True
        )
        return tag.decode(errors="replace").strip()
    return _NO_RELEASE


def _check_out(repo: Path, commit_id: str, folder: Path) -> dict[str, Entry]:
    copy_commit(repo, commit_id, folder)
    return starting_files(folder, modes=False)


def _read_commit(given_source: str, pinned: PinnedCommit) -> SourceCommit:
    output = git(
        pinned.repo,
        "show",
        "--no-patch",
        "--no-show-signature",
        "--encoding=UTF-8",
        "--format=%ct %P%n%B",
        pinned.id,
        "--",
        user_config=True,
    )
    header, _, message = output.decode(errors="replace").replace("\r\n", "\n").partition("\n")
    seconds, *parents = header.split()
    date = datetime.fromtimestamp(int(seconds), UTC)
    message = _TRAILER.sub("", message).strip()
    address = absolute_address(given_source)
    return SourceCommit(
        address, pinned.source, pinned.repo, pinned.id, next(iter(parents), None), date, message
    )


def _changed_paths(repo: Path, parent_id: str, commit_id: str) -> list[str]:
    listing = git(repo, "diff-tree", "-r", "-z", "--no-renames", parent_id, commit_id, user_config=True)
    # Each change is two fields: ":OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS", and then the path.
    fields = listing.split(b"\0")[:-1]
    paths = []
    for header, raw_path in zip(fields[::2], fields[1::2], strict=True):
        path = raw_path.decode(errors="surrogateescape")
        old_mode, new_mode, *_ = header.removeprefix(b":").split()
        if _SUBMODULE_MODE in (old_mode, new_mode):
            raise UnsuitableCommit(
                Cause.HISTORY, f"it moves the submodule {path} to another commit, which a task cannot ask for"
            )
        paths.append(path)
    return paths
