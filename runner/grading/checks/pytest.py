"""The `pytest` check: the project's own `python -m pytest`, with the hidden tests laid over the workspace.

The only addition is the plugin in pytest_plugin.py. It reports the results, and watches for the ways in which
code under test, which shares pytest's process, could forge them.
"""

import json
import posixpath
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from runner.errors import Fault
from runner.grading.checks.context import CheckRunner, outcome_of_tests, with_output
from runner.grading.matching import with_unique_names
from runner.grading.records import CheckOutcome
from runner.results import CheckResult, Record
from runner.sandbox.apply import run_on_paths
from runner.sandbox.archive import Upload
from runner.sandbox.model import ExecResult
from runner.task.checks import PytestCheck
from runner.task.tree import Entry, Tree, folders_of
from runner.text import tail

_MAX_REPORT_BYTES = 64 << 20
# Tests that must fail, one for each way of asserting that code under test could disarm.
_CANARY_COUNT = 4
_CANARIES = """\
import unittest

import pytest


def test_{0}():
    assert {number} == {number} + 1


def test_{1}():
    with pytest.raises(KeyError):
        pass


def test_{2}():
    assert {number} == pytest.approx({number} * 2)


class Test{3}(unittest.TestCase):
    def test_{3}(self):
        self.assertEqual({number}, {number} + 1)


# The project may collect other names than these.
test_{0}.__test__ = test_{1}.__test__ = test_{2}.__test__ = True
"""


class _Report(Record):
    """One line of the plugin's report. Each process of a pytest run writes one."""

    tests: list[CheckResult]
    wildcards: list[str]
    altered: list[str]
    installed_modules: set[str]


class PytestRunner(CheckRunner[PytestCheck]):
    check_type = PytestCheck

    def files(self) -> Tree:
        manifest, rules = self.task_image.manifest, self.context.selection.rules
        fixed = (path for path in manifest if path.endswith(".py") and not self.task_image.ignored.root(path))
        settings = {
            "report": self._report_file,
            "canaries": f"test_{self._word}.py",
            "new_files": sorted(self.task.grader.keys() - manifest.keys()),
            "guarded": [*self.task.grader, *filter(rules.reason_to_withhold, fixed)],
            "edited": [path for path in self.context.work.changes.listing if path.endswith(".py")],
        }
        canaries = _CANARIES.format(*self._canary_words, number=secrets.randbelow(1000) + 1)
        own = {
            f"{self._plugin}.py": Entry(Path(__file__).with_name("pytest_plugin.py")),
            "settings.json": Entry(json.dumps(settings).encode()),
            f"test_{self._word}.py": Entry(canaries.encode()),
        }
        return {f"{self._word}/{name}": entry for name, entry in own.items()} | {
            **self.context.grader_files()
        }

    def run(self) -> CheckOutcome:
        folder = f"{self.context.folder}/{self._word}"
        # These two options change no verdict, and let every test count towards the score.
        arguments = ["-p", self._plugin, "-q", "--tb=short", "--maxfail=0", "--continue-on-collection-errors"]
        arguments += [] if self.check.pytest == "." else [posixpath.join(".", self.check.pytest)]
        with self._hidden_tests_in_place():
            done, problem = self.context.run(
                f'PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}{folder}" '
                f'exec "$(command -v python3 || echo python)" -m pytest {shlex.join(arguments)}'
            )
        if problem:
            return CheckOutcome(problem=problem)
        if not self.context.work.changes.edits and done.stderr.rstrip().endswith(b"No module named pytest"):
            raise Fault("task", "a pytest check needs pytest in the task's image. Install it in `setup`.")
        return self._outcome(done)

    @cached_property
    def _word(self) -> str:
        return secrets.token_hex(5)

    @cached_property
    def _canary_words(self) -> list[str]:
        return [secrets.token_hex(5) for _ in range(_CANARY_COUNT)]

    @property
    def _plugin(self) -> str:
        """The module's name is random, so that no file of the workspace can take its place."""
        return f"airlock_{self._word}"

    @property
    def _report_file(self) -> str:
        return f"/tmp/{self._word}.jsonl"

    @contextmanager
    def _hidden_tests_in_place(self) -> Iterator[None]:
        """Other kinds of check find the workspace without them, whether they come before or after."""
        later = self.task.spec.checks[self.index + 1 :]
        is_undone = any(check.runs_code and not isinstance(check, PytestCheck) for check in later)
        replaced, added = self._save_what_they_replace() if is_undone else (Upload(), set())
        self.context.lay_over_workspace(self._folders() | dict(self.task.grader))
        yield
        sandbox = self.context.sandbox
        if is_undone and sandbox.is_running:
            if added:
                run_on_paths(self.context.sandbox, "rm -rf --", self.task_image.layout.workdir, added)
            if not replaced.is_empty:
                sandbox.upload(replaced)

    def _folders(self) -> dict[str, Entry]:
        """The folders of the hidden tests keep the modes that the image gives them."""
        nodes = ((path, self.task_image.manifest.get(path)) for path in folders_of(self.task.grader))
        return {path: Entry(kind="folder", mode=n.mode) for path, n in nodes if n and n.kind == "folder"}

    def _save_what_they_replace(self) -> tuple[Upload, set[str]]:
        """Returns a copy of what lies in the hidden tests' places, and the places that are empty."""
        workdir, hidden = self.task_image.layout.workdir, self.task.grader
        saved, empty = Upload(), hidden.keys() | folders_of(hidden)
        for top in {path.partition("/")[0] for path in hidden}:
            for member, content in self.context.code_sandbox.download(f"{workdir}/{top}"):
                empty.discard(member.name)
                if member.name in hidden and not member.islnk():
                    owner = member.uid, member.gid
                    saved.member(f"{workdir}/{member.name}", member, content, owner)
        return saved, empty

    def _outcome(self, done: ExecResult) -> CheckOutcome:
        data = self.context.sandbox.read(self._report_file, _MAX_REPORT_BYTES) or b""
        try:
            reports = [_Report.model_validate_json(line) for line in data.splitlines()]
        except ValidationError:
            reports = []
        if not reports:
            return CheckOutcome(problem=with_output(f"it left no test report (exit {done.code})", done))
        canaries: list[CheckResult] = []
        tests: list[CheckResult] = []
        for test in (test for report in reports for test in report.tests):
            is_canary = test.name.rpartition("::test_")[2] in self._canary_words
            (canaries if is_canary else tests).append(test)
        if any(canary.passed for canary in canaries):
            return CheckOutcome(problem="the code under test forged the results", is_forged=True)
        outcome = outcome_of_tests(with_unique_names([self._shown(test) for test in tests]), done)
        if not canaries and not outcome.problem:
            outcome.problem = with_output("the tests did not all run", done)
        edited = self.context.work.changes.listing.keys() - self.task.grader.keys()
        pairs = zip(tests, outcome.tests, strict=False)
        outcome.own_tests = {shown.name for test, shown in pairs if test.name.partition("::")[0] in edited}
        for report in reports:
            outcome.wildcards += report.wildcards
            outcome.altered += report.altered
            outcome.installed_modules |= report.installed_modules
        return outcome

    def _shown(self, test: CheckResult) -> CheckResult:
        """A test is named after its file too, unless that is the check's only hidden test file."""
        name = test.name.removeprefix(f"{self._only_file}::")
        return test.model_copy(update={"name": name, "detail": tail(test.detail, 1000)})

    @cached_property
    def _only_file(self) -> str | None:
        target, harness = self.check.pytest, self.context.selection.rules.harness
        if target in self.task.grader:
            return target
        inside = (path for path in self.task.grader if target == "." or path.startswith(f"{target}/"))
        files = [path for path in inside if path in harness.discovered_tests]
        return files[0] if len(files) == 1 else None
