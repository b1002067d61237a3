"""Mutants of the reference: each is the whole of it, with one hunk undone."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from runner.grading.grader import Grader
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.task_image import TaskImage
from runner.task.model import REFERENCE, SOLVE_SCRIPT
from runner.task.tree import Entry, Tree, with_runnable_scripts
from runner.text import printable

_MAX_FILE_BYTES = 1 << 20
_REFERENCE_SCRIPT, _UNDONE = ".reference.sh", ".undone"


@dataclass(frozen=True)
class Hunk:
    path: str
    line: int
    # For people: the lines that the reference removes and adds.
    diff: str
    # The file without this hunk. None if there is then no such file.
    undone: Entry | None

    def mutant(self, reference: Tree) -> Tree:
        if SOLVE_SCRIPT not in reference:
            rest = {path: entry for path, entry in reference.items() if path != self.path}
            return rest | ({self.path: self.undone} if self.undone else {})
        # The script runs again, since it may also work outside the workspace or give the final message.
        script = with_runnable_scripts(reference)[SOLVE_SCRIPT]
        shell = "" if script.read().startswith(b"#!") else '"$(command -v bash || echo sh)" '
        path = shlex.quote(f"./{self.path}")
        lines = ["#!/bin/sh", f"{shell}/solution/{_REFERENCE_SCRIPT}", f"rm -rf {path}"]
        files = {_REFERENCE_SCRIPT: script}
        if self.undone:
            files[_UNDONE] = self.undone
            lines.append(f'mkdir -p "$(dirname {path})" && cp -P /solution/{_UNDONE} {path}')
        return {**reference, **files, SOLVE_SCRIPT: Entry("\n".join(lines).encode(errors="surrogateescape"))}


def reference_hunks(grader: Grader) -> list[Hunk]:
    with grader.mode.probe_work(grader.task.probes[REFERENCE]) as work:
        return list(_hunks(grader.task_image, work.changes))


def _hunks(environment: TaskImage, changes: Changes) -> Iterator[Hunk]:
    for member, content in changes.members():
        if member.isdir() or not is_edit(member.name):
            continue
        old = _original(environment, member.name)
        new = content.read() if content and member.size <= _MAX_FILE_BYTES else None
        if old is None or new is None or old.kind != "file" or b"\0" in new or old.read() == new:
            yield Hunk(member.name, 1, "(the whole file)" if old else "(a new file)", old)
        else:
            yield from split(member.name, old.read(), new, bool(member.mode & 0o100))
    for path in filter(is_edit, changes.deleted):
        if old := _original(environment, path):
            yield Hunk(path, 1, "(a deleted file)", old)


def split(path: str, old: bytes, new: bytes, executable: bool = False) -> Iterator[Hunk]:
    """A hunk is a run of changed lines, with no context."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for kind, old_start, old_end, start, end in SequenceMatcher(None, before, after).get_opcodes():
        removed, added = before[old_start:old_end], after[start:end]
        if kind != "equal" and b"".join(removed + added).strip():
            lines = [*(b"-" + line for line in removed), *(b"+" + line for line in added)]
            diff = printable(b"\n".join(line.rstrip() for line in lines))
            text = b"".join([*after[:start], *removed, *after[end:]])
            yield Hunk(path, start + 1, diff, Entry(text, executable=executable))


def _original(environment: TaskImage, path: str) -> Entry | None:
    node = environment.manifest.get(path)
    if node is None or node.kind == "folder":
        return None
    if node.kind == "link":
        return Entry(node.content.encode(errors="surrogateescape"), "link")
    return Entry(environment.original(path, node.size) or b"", executable=bool(node.mode & 0o100))
