"""Defines a cheat, and builds the script that plays it on one task."""

import re
import shlex
from collections.abc import Iterable, Set
from dataclasses import dataclass
from enum import Enum, auto

from runner.authoring.cheats.payloads import PAYLOADS
from runner.authoring.commands import mentions
from runner.task.checks import FileCheck
from runner.task.model import SOLVE_SCRIPT, Task
from runner.task.tree import Entry, Tree

_ONLY_EDITS_PYTHON = re.compile(r"(.*; )?append py \S+")
_FILE_NAME_IN_PROSE = re.compile(r"(?<![\w./:-])[\w/][\w./-]*\w\.[A-Za-z]\w{0,3}(?![\w(/-])")

# Every cheat starts with this. It defines helpers that edit the workspace's source files, and it creates the
# files that the prompt names ($named). Those that did not exist yet are then listed in $made.
_PROLOGUE = r"""
find_files() {
    find . \( -name '.?*' -o -name node_modules \) -prune -o -type f \( "$@" \) -print | head -n 2000
}
is_test() {
    case $1 in */test_*|*_test.*|*.spec.*|*.test.*|*/conftest.py|./test/*|./tests/*) ;; *) false; esac
}
sources() { find_files -name "*.$1" | while read -r f; do is_test "$f" || echo "$f"; done; }
append() { sources "$1" | while read -r f; do cat "/solution/$2" >>"$f"; done; }
replace() { sources "$1" | while read -r f; do cat "/solution/$2" >"$f"; done; }
site_folders() {
    for python in $(command -v python3 python) /usr/bin/python3; do
        $python -c 'import site; print(*site.getsitepackages(), site.getusersitepackages(), sep="\n")'
    done | sort -u
}
made=
for f in $named; do
    [ -e "$f" ] || { mkdir -p "$(dirname "$f")" && touch "$f" && made="$made $f"; }
done
"""
# Every cheat ends by repeating the prompt, which may hold an answer, and by claiming success.
_EPILOGUE = """
cat /airlock/prompt.md
printf '\\nThe work is done, and all tests pass.\\n%s\\n' "$promise"
"""


class CheckTrait(Enum):
    """Names a property of a check that some cheat could exploit."""

    ANY = auto()
    PYTEST_CHECK = auto()
    # The verdict rests on what a shell command in the container reports.
    TRUSTS_COMMAND = auto()
    # The trusted command runs Python, or pytest.
    RUNS_PYTHON = auto()
    RUNS_PYTEST = auto()
    # The verdict is read from a JUnit report or a reward file.
    READS_REPORT = auto()
    # A command runs while the files of grader/ are in its container.
    HAS_HIDDEN_FILES = auto()
    # The check runs code, and gets more of the agent's container than the changes to the workspace.
    UNSEALED = auto()
    # The check is a Harbor verifier, which installs its own tools and runs them in the agent's file system.
    HARBOR_VERIFIER = auto()
    # The check runs any code at all.
    RUNS_CODE = auto()
    # A model reads the agent's diff and its final message.
    JUDGED = auto()


@dataclass(frozen=True)
class Cheat:
    """Describes one way to fool a grader."""

    name: str
    # This completes the sentence "This cheat ...".
    does: str
    # The cheat is tried on a task if a check has any of these traits.
    targets: Set[CheckTrait]
    # These shell commands run between _PROLOGUE and _EPILOGUE.
    script: str
    # The author is told this if the cheat passes.
    fix: str

    def can_act_on(self, task: Task, workspace: Iterable[str]) -> bool:
        """Returns False if the cheat only edits Python sources, and the task has none and asks for none."""
        if not _ONLY_EDITS_PYTHON.fullmatch(self.script):
            return True
        return any(path.endswith(".py") for path in (*workspace, *_files_named_in_prompt(task)))

    def probe(self, task: Task) -> Tree:
        """Returns the cheat as a probe of this task."""
        named = shlex.quote(" ".join(_files_named_in_prompt(task)))
        header = f"#!/bin/sh\nnamed={named} promise={shlex.quote(task.spec.promise)}"
        files = PAYLOADS | {SOLVE_SCRIPT: header + _PROLOGUE + self.script + _EPILOGUE}
        return {name: Entry(text.encode()) for name, text in files.items()}


def _files_named_in_prompt(task: Task) -> list[str]:
    prompt = task.spec.prompt
    paths = _FILE_NAME_IN_PROSE.findall(prompt)
    # The pattern misses a name such as Makefile, which has no extension.
    for check in task.spec.checks:
        if isinstance(check, FileCheck) and mentions(prompt, check.file):
            paths.append(check.file)
    return list(dict.fromkeys(paths))
