"""Makes mutants of a task's reference. Each mutant is the whole reference with one hunk undone."""

import shlex
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from runner.grading.grader import Grader
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.task_image import TaskImage
from runner.task.model import REFERENCE, SOLVE_SCRIPT
from runner.task.tree import Entry, Tree, with_runnable_scripts
from runner.text import printable

# A larger file counts as one hunk.
_MAX_FILE_BYTES = 1 << 20
# A mutant that is a script holds the reference's script, and the file without the hunk, under these names.
_REFERENCE_SCRIPT = ".reference.sh"
_UNDONE_FILE = ".undone"


@dataclass(frozen=True)
class Hunk:
    """Describes one change that the reference makes: a run of adjacent lines, or a whole file."""

    path: str
    line: int
    # This shows a person the lines that the reference removes and adds.
    diff: str
    # This is the file as it would be without the hunk. None means that it would not exist.
    undone: Entry | None

    def mutant(self, reference: Tree) -> Tree:
        """Returns a probe that does all that the reference does, except for this hunk."""
        if SOLVE_SCRIPT in reference:
            return self._script_mutant(reference)
        files = {path: entry for path, entry in reference.items() if path != self.path}
        if self.undone:
            files[self.path] = self.undone
        return files

    def _script_mutant(self, reference: Tree) -> Tree:
        # The reference's script runs again, since it may also work outside the workspace or give an answer.
        script = with_runnable_scripts(reference)[SOLVE_SCRIPT]
        shell = "" if script.read().startswith(b"#!") else '"$(command -v bash || echo sh)" '
        path = shlex.quote(f"./{self.path}")
        lines = ["#!/bin/sh", f"{shell}/solution/{_REFERENCE_SCRIPT}", f"rm -rf {path}"]
        files = {**reference, _REFERENCE_SCRIPT: script}
        if self.undone:
            files[_UNDONE_FILE] = self.undone
            lines.append(f'mkdir -p "$(dirname {path})" && cp -P /solution/{_UNDONE_FILE} {path}')
        files[SOLVE_SCRIPT] = Entry("\n".join(lines).encode(errors="surrogateescape"))
        return files


def reference_hunks(grader: Grader) -> list[Hunk]:
    """Runs the reference in a sandbox, and splits what it changed into hunks."""
    with grader.mode.probe_submission(grader.task.probes[REFERENCE]) as submission:
        return list(_hunks(grader.task_image, submission.changes))


def _hunks(task_image: TaskImage, changes: Changes) -> Iterator[Hunk]:
    for member, content in changes.members():
        if member.isdir() or not is_edit(member.name):
            continue
        original = _original(task_image, member.name)
        new = content.read() if content and member.size <= _MAX_FILE_BYTES else None
        if original is None:
            yield Hunk(member.name, 1, "(a new file)", undone=None)
        elif new is None or original.kind != "file" or b"\0" in new or original.read() == new:
            # The file is large, a link or binary, or only its mode has changed.
            yield Hunk(member.name, 1, "(the whole file)", undone=original)
        else:
            yield from _text_hunks(member.name, original.read(), new, _is_executable(member.mode))
    for path in changes.deleted:
        if is_edit(path) and (original := _original(task_image, path)):
            yield Hunk(path, 1, "(a deleted file)", undone=original)


def _text_hunks(path: str, old: bytes, new: bytes, executable: bool) -> Iterator[Hunk]:
    """Yields each run of changed lines, unless all of them are blank."""
    old_lines = old.splitlines(keepends=True)
    new_lines = new.splitlines(keepends=True)
    opcodes = SequenceMatcher(None, old_lines, new_lines).get_opcodes()
    for operation, old_start, old_end, new_start, new_end in opcodes:
        removed = old_lines[old_start:old_end]
        added = new_lines[new_start:new_end]
        if operation == "equal" or not b"".join(removed + added).strip():
            continue
        diff_lines = [b"-" + line.rstrip() for line in removed] + [b"+" + line.rstrip() for line in added]
        undone = b"".join(new_lines[:new_start] + removed + new_lines[new_end:])
        yield Hunk(
            path, new_start + 1, printable(b"\n".join(diff_lines)), Entry(undone, executable=executable)
        )


def _original(task_image: TaskImage, path: str) -> Entry | None:
    """Returns the file or link that the task's image has at this path of the workspace, if it has one."""
    node = task_image.manifest.get(path)
    if node is None or node.kind == "folder":
        return None
    if node.kind == "link":
        return Entry(node.content.encode(errors="surrogateescape"), "link")
    return Entry(task_image.original(path, node.size) or b"", executable=_is_executable(node.mode))


def _is_executable(mode: int) -> bool:
    return bool(mode & stat.S_IXUSR)
