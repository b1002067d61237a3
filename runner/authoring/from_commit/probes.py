"""Probes made from a fix: the fix itself, the fix with a part left out, and the fix with damage done."""

import ast
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher

from runner.authoring.from_commit.draft import text_of
from runner.authoring.from_commit.history import Split, is_prose
from runner.task.model import ANSWER_FILE, SOLVE_SCRIPT
from runner.task.tree import Entry, Tree

# By path. None deletes the file.
Edits = Mapping[str, Entry | None]


def whole_fix(split: Split) -> dict[str, Entry | None]:
    return {path: split.after.get(path) for path in split.fix}


def as_probe(edits: Edits) -> Tree:
    """Plain files where they can say it all, else a script."""
    files = {path: entry for path, entry in edits.items() if entry}
    if len(files) == len(edits) and not files.keys() & {SOLVE_SCRIPT, ANSWER_FILE}:
        return files
    lines = ["#!/bin/sh", "set -e", shlex.join(["rm", "-rf", "--", *edits])]
    lines += ['cp -RP "$(dirname "$0")"/files/. .'] if files else []
    script = Entry("\n".join([*lines, ""]).encode(errors="surrogateescape"), executable=True)
    return {SOLVE_SCRIPT: script} | {f"files/{path}": entry for path, entry in files.items()}


def with_a_part_left_out(split: Split) -> Iterator[tuple[str, Edits]]:
    """Each with the place of that part. The largest part comes first, as it is the likeliest to matter."""
    fix, found = whole_fix(split), []
    for path, entry in fix.items():
        if is_prose(path):
            continue
        old, new = (text_of(tree, path).splitlines(keepends=True) for tree in (split.before, split.after))
        hunks = list(SequenceMatcher(None, old, new).get_grouped_opcodes(1)) if old and new else []
        for hunk in hunks if len(hunks) > 1 else []:
            (_, old_start, _, start, _), (_, _, old_end, _, end) = hunk[0], hunk[-1]
            text = "".join([*new[:start], *old[old_start:old_end], *new[end:]])
            if entry and _parses(path, text):
                edits = fix | {path: replace(entry, content=text.encode())}
                found.append((end - start, f"{path}:{start + 1}", edits))
        if len(hunks) <= 1 and len(fix) > 1:
            size = hunks[0][-1][4] - hunks[0][0][3] if hunks else len(new)
            found.append((size, path, {other: fix[other] for other in fix if other != path}))
    for _, place, edits in sorted(found, key=lambda item: -item[0]):
        yield place, edits


def with_damage(split: Split) -> Iterator[tuple[str, Edits]]:
    """The fix, with an older Python function that the changed tests name cut down to `return None`."""
    fix = whole_fix(split)
    tests = "\n".join(text_of(split.tests, path) for path in split.changed_tests)
    named = set(re.findall(r"(\w+)\(", tests))
    sources = [path for path in split.after if path.endswith(".py") and path not in split.tests]
    for path in sorted(sources, key=lambda path: path not in fix):
        text, old = text_of(split.after, path), text_of(split.before, path)
        if not text or not _parses(path, text):
            continue
        lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|\Z)", text)
        for node in ast.walk(ast.parse(text.encode())):
            if not isinstance(node, ast.FunctionDef) or node.name not in named or node.name[0] == "_":
                continue
            body = node.body[1:] if ast.get_docstring(node) else node.body
            indent = lines[body[0].lineno - 1][: body[0].col_offset] if body else ""
            if indent.isspace() and "".join(lines[node.lineno - 1 : node.end_lineno]) in old:
                cut = [*lines[: body[0].lineno - 1], f"{indent}return None\n", *lines[node.end_lineno :]]
                if _parses(path, damaged := "".join(cut)):
                    yield node.name, fix | {path: replace(split.after[path], content=damaged.encode())}


def _parses(path: str, text: str) -> bool:
    try:
        return not path.endswith(".py") or bool(ast.parse(text.encode()))
    except (SyntaxError, ValueError, RecursionError):
        return False
