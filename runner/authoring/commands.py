"""Guesses what a check's command does, to choose the cheats worth trying. Grading never uses this."""

import re

from runner.task.checks import Check, RewardCheck, RunCheck
from runner.task.model import Task

_MAKE = r"\bmake\b"
# The files that a program reads without their being named.
_READ_BY = {
    "Makefile": _MAKE,
    "makefile": _MAKE,
    "GNUmakefile": _MAKE,
    "package.json": r"\b(npm|npx|yarn|pnpm|jest|vitest|mocha)\b",
}
_MAX_SCRIPT_BYTES = 1 << 16


def command_text(task: Task, check: Check) -> str:
    """Returns the check's command, and the shell scripts, Makefile and package.json that it leads to."""
    if not isinstance(check, RunCheck | RewardCheck):
        return ""
    text = check.run if isinstance(check, RunCheck) else check.reward
    scripts = [
        (path, entry)
        for tree in (task.grader, task.template)
        for path, entry in tree.items()
        if entry.kind == "file" and (path.endswith(".sh") or path in _READ_BY)
    ]

    def is_named(path: str) -> bool:
        return bool(re.search(_READ_BY[path], text)) if path in _READ_BY else names(text, path)

    while named := [script for script in scripts if is_named(script[0])]:
        scripts = [script for script in scripts if script not in named]
        text += "".join(f"\n{e.read()[:_MAX_SCRIPT_BYTES].decode(errors='replace')}" for _, e in named)
    return text


def names(text: str, word: str) -> bool:
    return word in text and re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w-])", text) is not None
