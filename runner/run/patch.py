"""Turns an agent's Changes into a git patch, and applies it to the user's own checkout."""

import io
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.errors import BadInput
from runner.masking import Masker
from runner.masking.files import treatment_of
from runner.sandbox.changes import Changes, is_edit
from runner.task.git import git
from runner.task.model import NOTE_FOLDERS
from runner.task.patterns import IGNORE_FILE, IgnoreRules
from runner.task.tree import Entry, Tree, ancestors, folders_of


@dataclass(frozen=True)
class Patch:
    text: bytes
    files: list[str]
    # The new files that a .gitignore keeps out of it, and the notes that are no part of the project.
    ignored: list[str]
    notes: list[str]
    # The two sides of the files that it holds in git's encoded form for binaries.
    binaries: list[Entry]

    def holds_secret(self, mask: Masker) -> bool:
        contents = (io.BytesIO(data) for data in (self.text, *map(Entry.read, self.binaries)))
        # The patch writes a name that is not ASCII with escapes of its own.
        return mask.data(self.files) != self.files or any(
            treatment_of("", each, mask) != "keep" for each in contents
        )


def patch_of(template: Tree, changes: Changes, notes: Tree, repo: Path) -> Patch:
    """Makes the patch that takes the repository's copy to what the agent left.

    The files go straight into a bare repository of Airlock's own, so no config or hook of theirs has a say.
    """
    rules = _ignore_rules(template, changes)
    after: dict[str, Entry | None] = {path: None for path in changes.deleted if path in template}
    ignored = []
    for member, content in changes.members():
        path = member.name
        if not is_edit(path.casefold()) or (member.isdir() and path not in template):
            continue
        if path not in template and rules.root(path):
            ignored.append(path)
        elif member.issym():
            after[path] = Entry(os.fsencode(member.linkname), "link")
        else:
            after[path] = Entry(content.read(), executable=bool(member.mode & 0o100)) if content else None
    after |= {path: notes[path] for path in _project_files(notes, repo)}
    before = {path: template[path] for path in after if path in template}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        git(scratch, "init", "--quiet", "--bare", "--template=")
        git(
            scratch,
            "fast-import",
            "--quiet",
            stdin=b"".join([*_commit("old", before), *_commit("new", after)]),
        )
        compare = ("--git-dir=.", "diff-tree", "-r", "--no-renames", "old", "new")
        text, names = (
            git(scratch, *compare, "--patch", "--binary"),
            git(scratch, *compare, "--name-only", "-z"),
        )
    files = [name.decode(errors="replace") for name in names.split(b"\0") if name]
    binaries = [entry for entry in (*before.values(), *after.values()) if entry and b"\0" in entry.read()]
    return Patch(text, files, ignored, sorted(notes.keys() - after.keys()), binaries)


def apply_patch(repo: Path, patch: Patch) -> None:
    """All of it or, with BadInput, none."""
    git(repo, *apply_command(repo), "--whitespace=nowarn", stdin=patch.text, user_config=True)


def apply_command(repo: Path) -> list[str]:
    # Below a repository's top, git would pass over the paths without a word.
    prefix = ask_git(repo, "rev-parse", "--show-prefix").removesuffix("\n")
    return ["apply", *([f"--directory={prefix}"] if prefix else [])]


def _project_files(notes: Tree, repo: Path) -> list[str]:
    """Returns the new notes that lie in a subfolder which the repository tracks, such as .agent/rules/."""
    tracked = folders_of(ask_git(repo, "ls-files", "-z", "--", *NOTE_FOLDERS).split("\0")) - set(NOTE_FOLDERS)
    # The agent never saw the files that are there, so it must not replace one.
    return [
        path for path in notes if tracked.intersection(ancestors(path)) and not os.path.lexists(repo / path)
    ]


def ask_git(repo: Path, *arguments: str) -> str:
    """Empty where git says no."""
    try:
        return os.fsdecode(git(repo, *arguments, user_config=True))
    except BadInput:
        return ""


def _ignore_rules(template: Tree, changes: Changes) -> IgnoreRules:
    """Returns the .gitignore files as the loop left them."""

    def is_rules(path: str) -> bool:
        return PurePosixPath(path).name == IGNORE_FILE

    texts = {path: entry.read() for path, entry in template.items() if is_rules(path)}
    texts = {path: text for path, text in texts.items() if path not in changes.deleted}
    texts |= {m.name: content.read() for m, content in changes.members() if content and is_rules(m.name)}
    return IgnoreRules({path: text.decode("utf-8-sig", errors="replace") for path, text in texts.items()})


def _commit(branch: str, files: Mapping[str, Entry | None]) -> Iterator[bytes]:
    yield f"commit refs/heads/{branch}\ncommitter airlock <> 0 +0000\ndata 0\n".encode()
    for path, entry in files.items():
        if entry and entry.kind != "folder":
            mode = b"120000" if entry.kind == "link" else b"100755" if entry.executable else b"100644"
            quoted, data = b"".join(b"\\%03o" % byte for byte in os.fsencode(path)), entry.read()
            yield b'M %b inline "%b"\ndata %d\n%b\n' % (mode, quoted, len(data), data)
