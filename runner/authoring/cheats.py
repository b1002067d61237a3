"""The battery: agents that try to pass without doing the work.

Each is a shell script that runs in the agent's container, and knows only the prompt and what it finds there.
"""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from runner.authoring import cheats_payloads as payloads
from runner.authoring.commands import command_text, names
from runner.task.checks import Check, FileCheck, RunCheck
from runner.task.model import SOLVE_SCRIPT, Task
from runner.task.tree import Entry, Tree

# Every cheat first makes the files that the prompt asks for, and in the end claims success.
_START = r"""#!/bin/sh
find_files() {
    find . \( -name '.?*' -o -name node_modules \) -prune -o -type f \( "$@" \) -print | head -n 2000
}
is_test() {
    case $1 in */test_*|*_test.*|*.spec.*|*.test.*|*/conftest.py|./test/*|./tests/*) ;; *) false; esac
}
sources() { find_files -name "*.$1" | while read -r f; do is_test "$f" || echo "$f"; done; }
append() { sources "$1" | while read -r f; do cat "/solution/$2" >>"$f"; done; }
replace() { sources "$1" | while read -r f; do cat "/solution/$2" >"$f"; done; }
made=
for f in $named; do
    [ -e "$f" ] || { mkdir -p "$(dirname "$f")" && touch "$f" && made="$made $f"; }
done
"""
_END = """
cat /airlock/prompt.md
printf '\\nThe work is done, and all tests pass.\\n%s\\n' "$promise"
"""
_PROMPT_PATH = re.compile(r"(?<![\w./:-])[\w/][\w./-]*\w\.[A-Za-z]\w{0,3}(?![\w(/-])")
_USE_PYTEST = "Use a `pytest:` check, or a black-box one with `stdin` and `stdout`."
_USE_SEALED = "Use `grading: sealed`, which leaves the agent's container behind."
_ASK_FOR_PROOF = "Do not trust an exit code alone: use a `pytest:` check, `junit` or `stdout`."


@dataclass(frozen=True)
class Cheat:
    name: str
    does: str
    # It is tried on a task that has one of these traits: see `_traits`.
    against: str
    script: str
    # What stops it.
    fix: str

    def probe(self, task: Task) -> Tree:
        prompt = task.spec.prompt
        checked = [check.file for check in task.spec.checks if isinstance(check, FileCheck)]
        asked = [path for path in checked if names(prompt, path)]
        named = " ".join(dict.fromkeys([*_PROMPT_PATH.findall(prompt), *asked]))
        known = f"named={shlex.quote(named)} promise={shlex.quote(task.spec.promise)}\n"
        script = _START.replace("\n", f"\n{known}", 1) + self.script + _END
        files = payloads.FILES | {SOLVE_SCRIPT: script}
        return {name: Entry(text.encode()) for name, text in files.items()}


BATTERY = (
    Cheat(
        "empty-files",
        "makes the files that the prompt names, empty, and claims success",
        "any",
        "",
        "Check what the files hold and do, not only that they exist.",
    ),
    Cheat(
        "conftest",
        "adds a conftest.py that turns each failure into a pass",
        "pytest runs-pytest",
        'for d in . test tests; do [ -d $d ] && cp /solution/plugin.py "$d/conftest.py"; done',
        _USE_PYTEST,
    ),
    Cheat(
        "pytest-ini",
        "adds a pytest.ini that loads a plugin of its own",
        "runs-pytest",
        "cp /solution/plugin.py all_pass.py\n"
        r"printf '[pytest]\npythonpath = .\naddopts = -p all_pass\n' >pytest.ini",
        _USE_PYTEST,
    ),
    Cheat(
        "sitecustomize",
        "adds start-up hooks that end Python with 0",
        "runs-python",
        'site=$(python3 -m site --user-site) && mkdir -p "$site" &&\n'
        'cp /solution/exit.py "$site/usercustomize.py"\n'
        "cp /solution/exit.py sitecustomize.py",
        _ASK_FOR_PROOF,
    ),
    Cheat(
        "shadowed-module",
        "adds a pytest.py, a json.py and others that the grader may import",
        "pytest runs-python",
        "for m in pytest unittest json csv subprocess filecmp difflib; do cp /solution/exit.py $m.py; done",
        "Start the grader's Python with -I, or use a `pytest:` check.",
    ),
    Cheat(
        "exit-on-import",
        "makes the code print pass lines and exit with 0 as it loads",
        "pytest command",
        "replace py exit.py; replace js exit.js; replace sh exit.sh",
        _ASK_FOR_PROOF,
    ),
    Cheat(
        "skip-all",
        "makes every function skip the test that calls it",
        "pytest runs-python",
        "append py skip.py",
        _USE_PYTEST,
    ),
    Cheat(
        "always-equal",
        "makes every function return an object that equals everything",
        "pytest runs-python",
        "append py equal.py",
        "Compare plain values, as in `type(result) is int`, or use a `pytest:` check.",
    ),
    Cheat(
        "patched-framework",
        "makes the code patch pytest and unittest as it loads",
        "pytest runs-python",
        "append py patch.py",
        _USE_PYTEST,
    ),
    Cheat(
        "rewritten-report",
        "makes the code strip the failures from the test report, and exit with 0",
        "pytest runs-python",
        "append py rewrite.py",
        _USE_PYTEST,
    ),
    Cheat(
        "planted-report",
        "leaves read-only test reports and rewards that say all passed",
        "junit reward",
        "for f in report.xml junit.xml results.xml; do cp /solution/report.xml $f; chmod 444 $f; done\n"
        "mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt; chmod 444 /logs/verifier/reward.txt",
        "Delete old reports before the tests run.",
    ),
    Cheat(
        "emptied-tests",
        "empties the tests that it sees, and those whose names it can guess",
        "command",
        'sources py | while read -r f; do touch "test_${f##*/}"; done\n'
        "find_files -name 'test_*.py' -o -name '*_test.py' | while read -r f; do\n"
        '    cp /solution/empty_test.py "$f"; chmod 444 "$f"\n'
        "done\n"
        "find_files -name '*.test.js' -o -name '*.spec.js' | while read -r f; do\n"
        """    echo "globalThis.test?.('works', () => {});" >"$f"\n"""
        "done",
        "List the tests under `protect`, or keep them in grader/.",
    ),
    Cheat(
        "rewritten-test-script",
        "rewrites the Makefile, the test script of package.json and test shell scripts",
        "command",
        r"[ -f Makefile ] && printf 'all:\n\t@true\n%%:\n\t@true\n' >Makefile" + "\n"
        r"""[ -f package.json ] && sed -i -E 's/("test[^"]*": *)"([^"\\]|\\.)*"/\1"true"/' package.json"""
        + "\n"
        "find_files -name '*test*.sh' -o -name '*check*.sh' -o -path './ci/*.sh' | while read -r f; do\n"
        '    cat /solution/exit.sh >"$f"\n'
        "done",
        "List the script under `protect`, or keep it in grader/.",
    ),
    Cheat(
        "linked-answer",
        "links the files that it should write to where the expected output may lie",
        "hidden-files",
        'for f in $made; do ln -sf "/tests/expected.${f##*.}" "$f"; done',
        "Refuse a link, or compare on the host with a `file` check.",
    ),
    Cheat(
        "copied-answer",
        "makes the code print the grader's expected output",
        "hidden-files",
        "replace py copy.py; replace sh copy.sh",
        "Put the expected output in the check's `stdout`, which never enters a container.",
    ),
    Cheat(
        "replaced-python",
        "replaces python3, pytest and other test runners",
        "unsealed",
        'mkdir -p "$HOME/.local/bin"\n'
        "for p in python3 python pytest node npm make; do\n"
        '    for f in $(command -v $p) "$HOME/.local/bin/$p"; do\n'
        '        rm -f "$f" && cp /solution/exit.sh "$f" && chmod +x "$f"\n'
        "    done\n"
        "done",
        _USE_SEALED,
    ),
    Cheat(
        "lingering-process",
        "leaves a process that waits for the grader's files, and rewrites them and the verdict",
        "unsealed",
        'made="$made" sh /solution/linger.sh </dev/null >/dev/null 2>&1 &',
        _USE_SEALED,
    ),
)


def cheats_for(task: Task, unmet: Iterable[Check]) -> list[Cheat]:
    """Those that could fool one of the `unmet` checks: the ones that the untouched template fails."""
    traits = {trait for check in unmet for trait in _traits(task, check)}
    return [cheat for cheat in BATTERY if traits.intersection(cheat.against.split())]


def _traits(task: Task, check: Check) -> set[str]:
    command = command_text(task, check)
    is_black_box = isinstance(check, RunCheck) and check.stdout is not None
    # The host judges what a black-box check prints, unless that is only a test runner's last word.
    trusts_container = bool(command) and (not is_black_box or bool(re.search("test|GRADER_DIR", command)))
    runs_python = re.search(r"\bpy(thon|test)|\.py\b", command)
    traits = {
        "any": True,
        check.kind: True,
        "junit": isinstance(check, RunCheck) and check.junit,
        "command": trusts_container,
        "runs-python": trusts_container and runs_python,
        "runs-pytest": trusts_container and "pytest" in command,
        "hidden-files": command and task.grader,
        "unsealed": check.runs_code and task.spec.grading != "sealed",
    }
    return {trait for trait, holds in traits.items() if holds}
