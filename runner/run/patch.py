"""Turns an agent's Changes into a git patch, and applies it to the user's own checkout."""

import io
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.errors import BadInput
from runner.files import write_text
from runner.masking import Masker
from runner.masking.files import treatment_of
from runner.sandbox.changes import Changes, is_edit
from runner.task.git import git
from runner.task.model import NOTE_FOLDERS
from runner.task.patterns import IGNORE_FILE, IgnoreRules, ignore_file_text
from runner.task.tree import Entry, Tree, ancestors, folders_of


@dataclass(frozen=True)
class Patch:
    """Holds a patch that `git apply` takes, and says which paths it changes and which it leaves out."""

    text: bytes
    files: list[str]
    # These new files are left out because a .gitignore covers them.
    ignored: list[str]
    # These notes of the agent are left out because they are no part of the project.
    notes: list[str]
    # These are the old and new versions of its binary files. The text has them only in git's encoding.
    binaries: list[Entry]

    def holds_secret(self, mask: Masker) -> bool:
        # The names are checked apart from the text, where git escapes any that is not ASCII.
        if mask.data(self.files) != self.files:
            return True
        contents = [self.text, *(entry.read() for entry in self.binaries)]
        return any(treatment_of("", io.BytesIO(content), mask) != "keep" for content in contents)


def patch_of(template: Tree, changes: Changes, notes: Tree, repo: Path) -> Patch:
    """Makes the patch that turns the template, which is a copy of `repo`, into what the agent left."""
    ignore_rules = _ignore_rules(template, changes)
    # A value of None means that there is no longer a file at this path.
    after: dict[str, Entry | None] = {path: None for path in changes.deleted if path in template}
    ignored = []
    for member, content in changes.members():
        path = member.name
        is_new = path not in template
        if not is_edit(path.casefold()) or (is_new and member.isdir()):
            continue
        if is_new and ignore_rules.root(path):
            ignored.append(path)
        elif member.issym():
            after[path] = Entry(os.fsencode(member.linkname), "link")
        elif content:
            after[path] = Entry(content.read(), executable=bool(member.mode & stat.S_IXUSR))
        else:
            after[path] = None
    for path in _notes_that_belong_to_project(notes, repo):
        after[path] = notes[path]
    before = {path: template[path] for path in after if path in template}

    text, files = diff_files(before, after)
    binaries = [entry for entry in (*before.values(), *after.values()) if entry and b"\0" in entry.read()]
    return Patch(text, files, ignored, sorted(notes.keys() - after.keys()), binaries)


def apply_patch(repo: Path, patch: Patch) -> None:
    """Applies the whole patch. If any part does not apply, it changes nothing and raises BadInput."""
    git(repo, *git_apply_arguments(repo), "--whitespace=nowarn", stdin=patch.text, user_config=True)


def git_apply_arguments(repo: Path) -> list[str]:
    """Returns the arguments with which git, run in this folder, applies a patch to it."""
    # In a subfolder of a repository, git would silently skip the patch's paths unless it is given the prefix.
    prefix = git_output_or_empty(repo, "rev-parse", "--show-prefix").removesuffix("\n")
    return ["apply", f"--directory={prefix}"] if prefix else ["apply"]


def git_output_or_empty(repo: Path, *arguments: str) -> str:
    """Runs git with the user's own config. Returns its output, or an empty string if it fails."""
    try:
        return os.fsdecode(git(repo, *arguments, user_config=True))
    except BadInput:
        return ""


def _ignore_rules(template: Tree, changes: Changes) -> IgnoreRules:
    """Returns the rules of the .gitignore files as the agent left them."""
    texts = {}
    for path, entry in template.items():
        if PurePosixPath(path).name == IGNORE_FILE and path not in changes.deleted:
            texts[path] = ignore_file_text(entry.read())
    for member, content in changes.members():
        if PurePosixPath(member.name).name == IGNORE_FILE and content:
            texts[member.name] = ignore_file_text(content.read())
    return IgnoreRules(texts)


def _notes_that_belong_to_project(notes: Tree, repo: Path) -> list[str]:
    """Returns the new notes that lie in a subfolder which the repository tracks, such as .agent/rules/."""
    tracked_files = git_output_or_empty(repo, "ls-files", "-z", "--", *NOTE_FOLDERS).split("\0")
    tracked_folders = folders_of(tracked_files) - set(NOTE_FOLDERS)
    in_tracked_folders = [path for path in notes if tracked_folders.intersection(ancestors(path))]
    # The agent never saw the files that are there, so it must not replace one.
    return [path for path in in_tracked_folders if not os.path.lexists(repo / path)]


def diff_files(
    before: Mapping[str, Entry | None], after: Mapping[str, Entry | None], *, as_binary: bool = False
) -> tuple[bytes, list[str]]:
    """Returns the patch between two sets of files, and the paths that it changes.

    The files go straight into a temporary bare repository, so no config or hook among them has any effect.
    With `as_binary`, text files too are written in git's encoding for binary ones.
    """
    commits = b"".join([*_fast_import_commit("old", before), *_fast_import_commit("new", after)])
    compare = ("--git-dir=.", "diff-tree", "-r", "--no-renames", "old", "new")
    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        git(scratch, "init", "--quiet", "--bare", "--template=")
        if as_binary:
            write_text(scratch / "info" / "attributes", "* -diff\n")
        git(scratch, "fast-import", "--quiet", stdin=commits)
        text = git(scratch, *compare, "--patch", "--binary")
        names = git(scratch, *compare, "--name-only", "-z")
    return text, [name.decode(errors="replace") for name in names.split(b"\0") if name]


def _fast_import_commit(branch: str, files: Mapping[str, Entry | None]) -> Iterator[bytes]:
    """Yields the input with which `git fast-import` commits these files to a new branch."""
    yield f"commit refs/heads/{branch}\ncommitter airlock <> 0 +0000\ndata 0\n".encode()
    for path, entry in files.items():
        if entry and entry.kind != "folder":
            # Every byte of the path is written as an octal escape, so no name can break the format.
            escaped_path = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
            data = entry.read()
            yield b'M %b inline "%b"\ndata %d\n%b\n' % (_git_mode(entry), escaped_path, len(data), data)


def _git_mode(entry: Entry) -> bytes:
    if entry.kind == "link":
        return b"120000"
    return b"100755" if entry.executable else b"100644"
