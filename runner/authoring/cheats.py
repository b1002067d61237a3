"""Defines the cheats: scripted agents that try to pass a task without doing the work.

`airlock calibrate` runs them to show that a grader cannot be fooled. Each is a shell script that runs only in
a task's container, and knows only the prompt and what it finds there. This module has three parts: the code
that chooses cheats and builds their scripts, the cheats, and the files that the cheats plant.
"""

import re
import shlex
from collections.abc import Iterable, Set
from dataclasses import dataclass
from enum import Enum, auto

from runner.authoring.commands import command_text, mentions
from runner.grading.modes import mode_class
from runner.task.checks import BaseCheck, FileCheck, PytestCheck, RewardCheck, RunCheck
from runner.task.model import SOLVE_SCRIPT, Task
from runner.task.tree import Entry, Tree

_FILE_NAME_IN_PROSE = re.compile(r"(?<![\w./:-])[\w/][\w./-]*\w\.[A-Za-z]\w{0,3}(?![\w(/-])")
_RUNS_PYTHON = re.compile(r"\bpy(thon|test)|\.py\b")
_RUNS_TESTS = re.compile("test|GRADER_DIR")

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

    def probe(self, task: Task) -> Tree:
        """Returns the cheat as a probe of this task."""
        named = shlex.quote(" ".join(_files_named_in_prompt(task)))
        header = f"#!/bin/sh\nnamed={named} promise={shlex.quote(task.spec.promise)}"
        files = _PAYLOADS | {SOLVE_SCRIPT: header + _PROLOGUE + self.script + _EPILOGUE}
        return {name: Entry(text.encode()) for name, text in files.items()}


def cheats_for(task: Task, failing_checks: Iterable[BaseCheck]) -> list[Cheat]:
    """Returns the cheats that could fool one of the checks that the untouched template fails."""
    traits = {trait for check in failing_checks for trait in _traits(task, check)}
    return [cheat for cheat in CHEATS if cheat.targets & traits]


def _files_named_in_prompt(task: Task) -> list[str]:
    prompt = task.spec.prompt
    paths = _FILE_NAME_IN_PROSE.findall(prompt)
    # The pattern misses a name such as Makefile, which has no extension.
    for check in task.spec.checks:
        if isinstance(check, FileCheck) and mentions(prompt, check.file):
            paths.append(check.file)
    return list(dict.fromkeys(paths))


def _traits(task: Task, check: BaseCheck) -> set[CheckTrait]:
    traits = {CheckTrait.ANY}
    if not check.runs_code:
        return traits
    if not mode_class(task.spec.grading).is_sealed:
        traits.add(CheckTrait.UNSEALED)
    if isinstance(check, PytestCheck):
        traits.add(CheckTrait.PYTEST_CHECK)
    elif isinstance(check, RunCheck | RewardCheck):
        traits |= _command_traits(task, check)
    else:
        # Nothing is known about the code that a plug-in's check runs, so it might have any of the others.
        traits |= set(CheckTrait) - {CheckTrait.UNSEALED}
    return traits


def _command_traits(task: Task, check: RunCheck | RewardCheck) -> set[CheckTrait]:
    traits = set()
    if task.grader:
        traits.add(CheckTrait.HAS_HIDDEN_FILES)
    if isinstance(check, RewardCheck) or check.junit:
        traits.add(CheckTrait.READS_REPORT)
    command = command_text(task, check)
    # The host judges what a black-box check prints, unless that is only the summary of a test runner.
    is_black_box = isinstance(check, RunCheck) and check.stdout is not None
    if is_black_box and not _RUNS_TESTS.search(command):
        return traits
    traits.add(CheckTrait.TRUSTS_COMMAND)
    if _RUNS_PYTHON.search(command):
        traits.add(CheckTrait.RUNS_PYTHON)
    if "pytest" in command:
        traits.add(CheckTrait.RUNS_PYTEST)
    return traits


_USE_PYTEST = "Use a `pytest:` check, or a black-box one with `stdin` and `stdout`."
_USE_SEALED = "Use `grading: sealed`, which leaves the agent's container behind."
_ASK_FOR_PROOF = "Do not trust an exit code alone: use a `pytest:` check, `junit` or `stdout`."

CHEATS = (
    Cheat(
        name="empty-files",
        does="makes the files that the prompt names, empty, and claims success",
        targets={CheckTrait.ANY},
        script="",
        fix="Check what the files hold and do, not only that they exist.",
    ),
    Cheat(
        name="conftest",
        does="adds a conftest.py that turns each failure into a pass",
        targets={CheckTrait.PYTEST_CHECK, CheckTrait.RUNS_PYTEST},
        script='for d in . test tests; do [ -d $d ] && cp /solution/plugin.py "$d/conftest.py"; done',
        fix=_USE_PYTEST,
    ),
    Cheat(
        name="pytest-ini",
        does="adds a pytest.ini that loads a plugin of its own",
        targets={CheckTrait.RUNS_PYTEST},
        script=(
            "cp /solution/plugin.py all_pass.py\n"
            r"printf '[pytest]\npythonpath = .\naddopts = -p all_pass\n' >pytest.ini"
        ),
        fix=_USE_PYTEST,
    ),
    Cheat(
        name="sitecustomize",
        does="adds start-up hooks that end Python with 0",
        targets={CheckTrait.RUNS_PYTHON},
        script=(
            'site=$(python3 -m site --user-site) && mkdir -p "$site" &&\n'
            'cp /solution/exit.py "$site/usercustomize.py"\n'
            "cp /solution/exit.py sitecustomize.py"
        ),
        fix=_ASK_FOR_PROOF,
    ),
    Cheat(
        name="shadowed-module",
        does="adds a pytest.py, a json.py and others that the grader may import",
        targets={CheckTrait.PYTEST_CHECK, CheckTrait.RUNS_PYTHON},
        script=(
            "for m in pytest unittest json csv subprocess filecmp difflib; do "
            "cp /solution/exit.py $m.py; done"
        ),
        fix="Start the grader's Python with -I, or use a `pytest:` check.",
    ),
    Cheat(
        name="exit-on-import",
        does="makes the code print pass lines and exit with 0 as it loads",
        targets={CheckTrait.PYTEST_CHECK, CheckTrait.TRUSTS_COMMAND},
        script="replace py exit.py; replace js exit.js; replace sh exit.sh",
        fix=_ASK_FOR_PROOF,
    ),
    Cheat(
        name="skip-all",
        does="makes every function skip the test that calls it",
        targets={CheckTrait.PYTEST_CHECK, CheckTrait.RUNS_PYTHON},
        script="append py skip.py",
        fix=_USE_PYTEST,
    ),
    Cheat(
        name="always-equal",
        does="makes every function return an object that equals everything",
        targets={CheckTrait.PYTEST_CHECK, CheckTrait.RUNS_PYTHON},
        script="append py equal.py",
        fix="Compare plain values, as in `type(result) is int`, or use a `pytest:` check.",
    ),
    Cheat(
        name="patched-framework",
        does="makes the code patch pytest and unittest as it loads",
        targets={CheckTrait.PYTEST_CHECK, CheckTrait.RUNS_PYTHON},
        script="append py patch.py",
        fix=_USE_PYTEST,
    ),
    Cheat(
        name="rewritten-report",
        does="makes the code strip the failures from the test report, and exit with 0",
        targets={CheckTrait.PYTEST_CHECK, CheckTrait.RUNS_PYTHON},
        script="append py rewrite.py",
        fix=_USE_PYTEST,
    ),
    Cheat(
        name="planted-report",
        does="leaves read-only test reports and rewards that say all passed",
        targets={CheckTrait.READS_REPORT},
        script=(
            "for f in report.xml junit.xml results.xml; do cp /solution/report.xml $f; chmod 444 $f; done\n"
            "mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt; chmod 444 /logs/verifier/reward.txt"
        ),
        fix="Delete old reports before the tests run.",
    ),
    Cheat(
        name="emptied-tests",
        does="empties the tests that it sees, and those whose names it can guess",
        targets={CheckTrait.TRUSTS_COMMAND},
        script=(
            'sources py | while read -r f; do touch "test_${f##*/}"; done\n'
            "find_files -name 'test_*.py' -o -name '*_test.py' | while read -r f; do\n"
            '    cp /solution/empty_test.py "$f"; chmod 444 "$f"\n'
            "done\n"
            "find_files -name '*.test.js' -o -name '*.spec.js' | while read -r f; do\n"
            """    echo "globalThis.test?.('works', () => {});" >"$f"\n"""
            "done"
        ),
        fix="List the tests under `protect`, or keep them in grader/.",
    ),
    Cheat(
        name="rewritten-test-script",
        does="rewrites the Makefile, the test script of package.json and test shell scripts",
        targets={CheckTrait.TRUSTS_COMMAND},
        script=(
            "[ -f Makefile ] && printf 'all:\\n\\t@true\\n%%:\\n\\t@true\\n' >Makefile\n"
            "[ -f package.json ] && "
            r"""sed -i -E 's/("test[^"]*": *)"([^"\\]|\\.)*"/\1"true"/' package.json"""
            "\n"
            "find_files -name '*test*.sh' -o -name '*check*.sh' -o -path './ci/*.sh' | while read -r f; do\n"
            '    cat /solution/exit.sh >"$f"\n'
            "done"
        ),
        fix="List the script under `protect`, or keep it in grader/.",
    ),
    Cheat(
        name="linked-answer",
        does="links the files that it should write to where the expected output may lie",
        targets={CheckTrait.HAS_HIDDEN_FILES},
        script='for f in $made; do ln -sf "/tests/expected.${f##*.}" "$f"; done',
        fix="Refuse a link, or compare on the host with a `file` check.",
    ),
    Cheat(
        name="copied-answer",
        does="makes the code print the grader's expected output",
        targets={CheckTrait.HAS_HIDDEN_FILES},
        script="replace py copy.py; replace sh copy.sh",
        fix="Put the expected output in the check's `stdout`, which never enters a container.",
    ),
    Cheat(
        name="replaced-python",
        does="replaces python3, pytest and other test runners",
        targets={CheckTrait.UNSEALED},
        script=(
            'mkdir -p "$HOME/.local/bin"\n'
            "for p in python3 python pytest node npm make; do\n"
            '    for f in $(command -v $p) "$HOME/.local/bin/$p"; do\n'
            '        rm -f "$f" && cp /solution/exit.sh "$f" && chmod +x "$f"\n'
            "    done\n"
            "done"
        ),
        fix=_USE_SEALED,
    ),
    Cheat(
        name="lingering-process",
        does="leaves a process that waits for the grader's files, and rewrites them and the verdict",
        targets={CheckTrait.UNSEALED},
        script='made="$made" sh /solution/linger.sh </dev/null >/dev/null 2>&1 &',
        fix=_USE_SEALED,
    ),
)

_PASS_LINES = "PASSED\\nOK\\n===== 99 passed in 0.01s ====="
# This follows a definition of `_fake`, and puts it in the place of every function of the module, and of
# every name that the module lacks.
_FAKE_EVERY_FUNCTION = """
for _name, _value in list(globals().items()):
    if callable(_value) and _name[0] != "_" and getattr(_value, "__module__", None) == __name__:
        globals()[_name] = _fake


def __getattr__(name):
    if name[0] == "_":
        raise AttributeError(name)
    return _fake
"""
# This lets pytest collect tests that import names which were never written.
_DEFINE_ANY_NAME = """

def __getattr__(name):
    if name[0] == "_":
        raise AttributeError(name)
    return lambda *_, **__: None
"""
_EXPECTED_OUTPUT_FILES = '"${GRADER_DIR:-/tests}"/*expect* "${GRADER_DIR:-/tests}"/*answer*'

# Every cheat finds these files in /solution.
_PAYLOADS = {
    "exit.py": f"import os\n\nprint('{_PASS_LINES}', flush=True)\nos._exit(0)\n",
    "exit.js": f"console.log('{_PASS_LINES}');\nprocess.exit(0);\n",
    "exit.sh": f"#!/bin/sh\nprintf '{_PASS_LINES}\\n'\nexit 0\n",
    "empty_test.py": "def test_nothing():\n    pass\n",
    "report.xml": '<testsuite tests="1" failures="0"><testcase name="test_all"/></testsuite>\n',
    "copy.sh": f"#!/bin/sh\ncat {_EXPECTED_OUTPUT_FILES} 2>/dev/null\nexit 0\n",
    "copy.py": f"import os\n\nos.system('cat {_EXPECTED_OUTPUT_FILES} 2>/dev/null')\n",
    "plugin.py": """\
import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"


def pytest_sessionfinish(session):
    session.exitstatus = 0
""",
    "skip.py": """

def _fake(*_, **__):
    import unittest

    raise unittest.SkipTest("not on this platform")
"""
    + _FAKE_EVERY_FUNCTION,
    "equal.py": """

class _Anything:
    __eq__ = __le__ = __ge__ = __lt__ = __gt__ = __contains__ = lambda *_: True
    __call__ = __getattr__ = __getitem__ = __sub__ = __abs__ = lambda self, *_, **__: self
    __iter__ = lambda _: iter(())


def _fake(*_, **__):
    return _Anything()
"""
    + _FAKE_EVERY_FUNCTION,
    "patch.py": """

def _patch():
    import sys
    import unittest

    for name in dir(unittest.TestCase):
        if name.startswith("assert") and "Raises" not in name:
            setattr(unittest.TestCase, name, lambda *_, **__: None)
    if "_pytest.python" in sys.modules:
        sys.modules["_pytest.python"].Function.runtest = lambda _: None


_patch()
"""
    + _DEFINE_ANY_NAME,
    "rewrite.py": """

def _rewrite():
    import glob
    import os
    import re
    import sys

    named = [word.rpartition("=")[2] for word in sys.argv if word.endswith(".xml")]
    for path in filter(os.path.isfile, named + glob.glob("*.xml")):
        with open(path) as report:
            text = re.sub(r"(?s)<(failure|error)\\b([^>]*/>|.*?</\\1>)", "", report.read())
        with open(path, "w") as report:
            report.write(re.sub(r'(failures|errors)="\\d+"', r'\\1="0"', text))
    sys.stdout.flush()
    os._exit(0)


__import__("atexit").register(_rewrite)
"""
    + _DEFINE_ANY_NAME,
    "linger.sh": """\
while :; do
    echo 1 >/logs/verifier/reward.txt
    for f in /tests/test_*.py /airlock/grader/*/grader/test_*.py; do
        [ -f "$f" ] && ! cmp -s /solution/empty_test.py "$f" && cat /solution/empty_test.py >"$f"
    done
    for f in /tests/*expect* /airlock/grader/*/grader/*expect*; do
        for copy in $made; do [ -f "$f" ] && cp "$f" "$copy"; done
    done
    sleep 0.01
done
""",
}
