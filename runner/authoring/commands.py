"""Guesses which scripts a check or a probe runs, to choose cheats and give advice. Grading never guesses."""

import re

from runner.files import decode
from runner.task.checks import BaseCheck, RewardCheck, RunCheck
from runner.task.model import SOLVE_SCRIPT, Task
from runner.task.tree import Tree

_MAKE = r"\bmake\b"
# The programs that match the pattern read the file, although no command names it.
_IMPLICIT_READERS = {
    "Makefile": _MAKE,
    "makefile": _MAKE,
    "GNUmakefile": _MAKE,
    "package.json": r"\b(npm|npx|yarn|pnpm|jest|vitest|mocha)\b",
}
_MAX_SCRIPT_BYTES = 1 << 16


def command_text(task: Task, check: BaseCheck) -> str:
    """Returns a check's command, followed by the shell scripts, Makefile and package.json that it leads to.

    The text is empty for the kinds of check that have no shell command, and for those of plug-ins.
    """
    if isinstance(check, RunCheck):
        text = check.run
    elif isinstance(check, RewardCheck):
        text = check.reward
    else:
        return ""
    unread = [
        (path, entry)
        for path, entry in (*task.grader.items(), *task.template.items())
        if entry.kind == "file" and (path.endswith(".sh") or path in _IMPLICIT_READERS)
    ]
    # A script may lead to further scripts.
    while reached := [(path, entry) for path, entry in unread if _leads_to(text, path)]:
        for path, entry in reached:
            unread.remove((path, entry))
            text += "\n" + decode(entry.read()[:_MAX_SCRIPT_BYTES])
    return text


def solve_script_text(probe: Tree) -> str:
    """Returns the text of a probe's solve.sh, which is empty if the probe has no such script."""
    return decode(probe[SOLVE_SCRIPT].read()) if SOLVE_SCRIPT in probe else ""


def mentions(text: str, path: str) -> bool:
    """Returns whether the text has the path, other than as a part of a longer name."""
    # The plain test comes first, since compiling a pattern for each file of a large template is slow.
    return path in text and re.search(rf"(?<![\w.-]){re.escape(path)}(?![\w-])", text) is not None


def _leads_to(command: str, path: str) -> bool:
    if path in _IMPLICIT_READERS:
        return re.search(_IMPLICIT_READERS[path], command) is not None
    return mentions(command, path)
