"""Derives probes from a commit: its fix, the fix with a part left out, and the fix with a regression."""

import ast
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from runner.authoring.from_commit.history import CommitParts, is_documentation, text_of
from runner.task.model import ANSWER_FILE, SOLVE_SCRIPT
from runner.task.tree import Entry, Tree

# This maps a path to the file's new content, or to None if the file is deleted.
_Edits = dict[str, Entry | None]

_CONTEXT_LINES = 1
_CALLED_NAME = re.compile(r"(\w+)\(")
# Python's parser ends a line only at these characters, whereas str.splitlines knows several more.
_SOURCE_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")


class IncompleteFix(NamedTuple):
    """Holds the fix without one of its hunks or files."""

    # This says where the omitted part is, as `path` or `path:line`.
    location: str
    omitted_lines: int
    probe: Tree


class _ChangedLines(NamedTuple):
    """Locates one hunk, with its context, in the lines of the old and of the new file."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def reference_probe(parts: CommitParts) -> Tree:
    return _as_probe(_whole_fix(parts))


def incomplete_fixes(parts: CommitParts) -> list[IncompleteFix]:
    """Returns the ways to leave out a part of the fix. The largest part is first, as likeliest to matter."""
    fixes: list[IncompleteFix] = []
    for path in parts.fix:
        if not is_documentation(path):
            fixes += _incomplete_fixes_of_file(parts, path)
    return sorted(fixes, key=lambda fix: fix.omitted_lines, reverse=True)


def regressive_probes(parts: CommitParts) -> Iterator[Tree]:
    """Yields copies of the fix in which one Python function is cut down to `return None`.

    The function is one that the changed tests call, and that the commit leaves as it was.
    """
    fix = _whole_fix(parts)
    tests = "\n".join(text_of(parts.tests, path) for path in parts.changed_tests)
    called_names = {name for name in _CALLED_NAME.findall(tests) if not name.startswith("_")}
    sources = [path for path in parts.after if path.endswith(".py") and path not in parts.tests]
    fixed_files_first = sorted(sources, key=lambda path: path not in fix)
    for path in fixed_files_first:
        for broken_text in _with_one_function_emptied(parts, path, called_names):
            yield _as_probe(fix | {path: replace(parts.after[path], content=broken_text.encode())})


def _whole_fix(parts: CommitParts) -> _Edits:
    return {path: parts.after.get(path) for path in parts.fix}


def _as_probe(edits: _Edits) -> Tree:
    """Returns plain files, or a script if the edits delete a file or write one that is special in a probe."""
    files = {path: entry for path, entry in edits.items() if entry}
    deletes_files = len(files) < len(edits)
    if not deletes_files and SOLVE_SCRIPT not in files and ANSWER_FILE not in files:
        return files
    lines = ["#!/bin/sh", "set -e", shlex.join(["rm", "-rf", "--", *edits])]
    if files:
        lines.append('cp -RP "$(dirname "$0")"/files/. .')
    script = "\n".join(lines) + "\n"
    probe = {SOLVE_SCRIPT: Entry(script.encode(errors="surrogateescape"), executable=True)}
    return probe | {f"files/{path}": entry for path, entry in files.items()}


def _incomplete_fixes_of_file(parts: CommitParts, path: str) -> Iterator[IncompleteFix]:
    """Leaves out each of a file's hunks in turn if it has several, and otherwise the whole file."""
    fix = _whole_fix(parts)
    old = text_of(parts.before, path).splitlines(keepends=True)
    new = text_of(parts.after, path).splitlines(keepends=True)
    hunks = _hunks(old, new) if old and new else []
    if len(hunks) > 1:
        is_python = path.endswith(".py")
        fixed_code = _code_of("".join(new)) if is_python else None
        for hunk in hunks:
            text = "".join(new[: hunk.new_start] + old[hunk.old_start : hunk.old_end] + new[hunk.new_end :])
            if not is_python or _code_of(text) not in (None, fixed_code):
                probe = _as_probe(fix | {path: replace(parts.after[path], content=text.encode())})
                yield IncompleteFix(f"{path}:{hunk.new_start + 1}", hunk.new_end - hunk.new_start, probe)
    elif len(fix) > 1:
        omitted_lines = hunks[0].new_end - hunks[0].new_start if hunks else len(new)
        del fix[path]
        yield IncompleteFix(path, omitted_lines, _as_probe(fix))


def _hunks(old: list[str], new: list[str]) -> list[_ChangedLines]:
    hunks = []
    for opcodes in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        _, old_start, _, new_start, _ = opcodes[0]
        _, _, old_end, _, new_end = opcodes[-1]
        hunks.append(_ChangedLines(old_start, old_end, new_start, new_end))
    return hunks


def _with_one_function_emptied(parts: CommitParts, path: str, names: set[str]) -> Iterator[str]:
    """Yields the fixed file's text once for each unchanged function of these names, with its body cut."""
    text = text_of(parts.after, path)
    module = _parse(text)
    if module is None:
        return
    old_text = text_of(parts.before, path)
    lines = _SOURCE_LINE.findall(text)
    for function in ast.walk(module):
        if not isinstance(function, ast.FunctionDef) or function.name not in names:
            continue
        is_unchanged = "".join(lines[function.lineno - 1 : function.end_lineno]) in old_text
        body = function.body[1:] if ast.get_docstring(function) else function.body
        if not is_unchanged or not body:
            continue
        body_start = body[0].lineno - 1
        indent = lines[body_start][: body[0].col_offset]
        # A body that shares its line with other code cannot be cut out by lines.
        if not indent.isspace():
            continue
        emptied = "".join([*lines[:body_start], f"{indent}return None\n", *lines[function.end_lineno :]])
        if _parse(emptied):
            yield emptied


def _code_of(text: str) -> str | None:
    """Returns Python code without its comments and docstrings, or None if it is not valid."""
    module = _parse(text)
    if module is None:
        return None
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return ast.dump(module)


def _parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text.encode())
    except (SyntaxError, ValueError, RecursionError):
        return None
