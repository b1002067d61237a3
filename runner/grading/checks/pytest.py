"""Runs `pytest` checks: the project's own `python -m pytest`, with grader/ copied into the workspace.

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
from typing import NamedTuple

from pydantic import ValidationError

from runner.errors import Fault
from runner.grading.checks.context import (
    MAX_TEST_DETAIL_LENGTH,
    CheckContext,
    CheckRunner,
    outcome_of_tests,
    with_output,
)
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
_RANDOM_NAME_BYTES = 5
_MAX_CANARY_NUMBER = 1000
# The last two options change no verdict, and let every test count towards the score.
_PYTEST_OPTIONS = ("-q", "--tb=short", "--maxfail=0", "--continue-on-collection-errors")
# A canary is a test that must fail. There is one for each way of asserting that code under test could disarm.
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


class _PluginReport(Record):
    """Represents one line of the plugin's report file. Each process of a pytest run writes one."""

    tests: list[CheckResult]
    # These three mean the same as in CheckOutcome.
    wildcards: list[str]
    altered: list[str]
    installed_modules: set[str]


class _Backup(NamedTuple):
    """Records what the workspace held at the paths of the hidden tests, before they were copied in."""

    files: Upload
    absent_paths: set[str]


class PytestRunner(CheckRunner[PytestCheck]):
    """Runs pytest with Airlock's plugin, and turns the plugin's report into an outcome."""

    check_type = PytestCheck

    def __init__(self, check: PytestCheck, index: int, context: CheckContext) -> None:
        super().__init__(check, index, context)
        # These names are random, so that the submission can neither take their place nor recognise them.
        self._plugin_folder = _random_name()
        self._plugin_module = f"airlock_{self._plugin_folder}"
        self._report_path = f"/tmp/{self._plugin_folder}.jsonl"
        self._canary_file = f"test_{self._plugin_folder}.py"
        self._canary_names = [_random_name() for _ in range(_CANARY_COUNT)]

    def files(self) -> Tree:
        canaries = _CANARIES.format(*self._canary_names, number=secrets.randbelow(_MAX_CANARY_NUMBER) + 1)
        plugin_files = {
            f"{self._plugin_module}.py": Entry(Path(__file__).with_name("pytest_plugin.py")),
            "settings.json": Entry(json.dumps(self._plugin_settings()).encode()),
            self._canary_file: Entry(canaries.encode()),
        }
        files = {f"{self._plugin_folder}/{name}": entry for name, entry in plugin_files.items()}
        files.update(self.context.grader_files())
        return files

    def run(self) -> CheckOutcome:
        arguments = ["-p", self._plugin_module, *_PYTEST_OPTIONS]
        if self.check.pytest != ".":
            arguments.append(posixpath.join(".", self.check.pytest))
        folder = f"{self.context.folder}/{self._plugin_folder}"
        with self._hidden_tests_in_place():
            result, problem = self.context.run(
                f'PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}{folder}" '
                f'exec "$(command -v python3 || echo python)" -m pytest {shlex.join(arguments)}'
            )
        if problem:
            return CheckOutcome(problem=problem)
        # A submission with edits could have forged this message.
        lacks_pytest = result.stderr.rstrip().endswith(b"No module named pytest")
        if lacks_pytest and not self.context.submission.changes.edits:
            raise Fault("task", "a pytest check needs pytest in the task's image. Install it in `setup`.")
        return self._outcome(result)

    def _plugin_settings(self) -> dict[str, str | list[str]]:
        """Returns the content of the settings.json that the plugin reads."""
        manifest = self.task_image.manifest
        rules = self.context.selection.rules
        read_only_modules = [
            path
            for path in manifest
            if path.endswith(".py")
            and not self.task_image.ignored.root(path)
            and rules.reason_to_withhold(path)
        ]
        return {
            "report": self._report_path,
            "canaries": self._canary_file,
            # These hidden files must be collected even if they lie outside the project's `testpaths`.
            "new_files": sorted(self.task.grader.keys() - manifest.keys()),
            # These files must not change while the tests run.
            "guarded": [*self.task.grader, *read_only_modules],
            # An object that equals everything counts only if its class is defined in one of these.
            "edited": [path for path in self.context.submission.changes.listing if path.endswith(".py")],
        }

    @contextmanager
    def _hidden_tests_in_place(self) -> Iterator[None]:
        """Copies grader/ into the workspace, and undoes that if a check of another kind runs code later."""
        later_checks = self.task.spec.checks[self.index + 1 :]
        must_undo = any(check.runs_code and not isinstance(check, PytestCheck) for check in later_checks)
        backup = self._back_up_workspace() if must_undo else None
        self.context.copy_into_workspace({**self._existing_folders(), **self.task.grader})
        yield
        sandbox = self.context.sandbox
        if backup and sandbox.is_running:
            if backup.absent_paths:
                run_on_paths(sandbox, "rm -rf --", self.task_image.layout.workdir, backup.absent_paths)
            if not backup.files.is_empty:
                sandbox.upload(backup.files)

    def _existing_folders(self) -> dict[str, Entry]:
        """Returns the hidden tests' folders that the image has too, so that they keep the image's modes."""
        folders = {}
        for path in folders_of(self.task.grader):
            node = self.task_image.manifest.get(path)
            if node and node.kind == "folder":
                folders[path] = Entry(kind="folder", mode=node.mode)
        return folders

    def _back_up_workspace(self) -> _Backup:
        workdir = self.task_image.layout.workdir
        hidden = self.task.grader
        backup = _Backup(files=Upload(), absent_paths=hidden.keys() | folders_of(hidden))
        for top_level in {path.partition("/")[0] for path in hidden}:
            for member, content in self.context.code_sandbox.download(f"{workdir}/{top_level}"):
                backup.absent_paths.discard(member.name)
                if member.name in hidden and not member.islnk():
                    backup.files.member(f"{workdir}/{member.name}", member, content, (member.uid, member.gid))
        return backup

    def _outcome(self, result: ExecResult) -> CheckOutcome:
        reports = self._read_reports()
        if not reports:
            return CheckOutcome(problem=with_output(f"it left no test report (exit {result.code})", result))
        reported = [test for report in reports for test in report.tests]
        canaries = [test for test in reported if self._is_canary(test)]
        tests = [test for test in reported if not self._is_canary(test)]
        if any(canary.passed for canary in canaries):
            return CheckOutcome(problem="the code under test forged the results", is_forged=True)

        outcome = outcome_of_tests(with_unique_names([self._shortened(test) for test in tests]), result)
        # The canaries run last.
        if not canaries and not outcome.problem:
            outcome.problem = with_output("the tests did not all run", result)
        submitted_files = self.context.submission.changes.listing.keys() - self.task.grader.keys()
        for test, renamed in zip(tests, outcome.tests, strict=False):
            if test.name.partition("::")[0] in submitted_files:
                outcome.own_tests.add(renamed.name)
        for report in reports:
            outcome.wildcards += report.wildcards
            outcome.altered += report.altered
            outcome.installed_modules |= report.installed_modules
        return outcome

    def _read_reports(self) -> list[_PluginReport]:
        """Returns the plugin's reports, or none if any line of their file is invalid."""
        data = self.context.sandbox.read(self._report_path, _MAX_REPORT_BYTES) or b""
        try:
            return [_PluginReport.model_validate_json(line) for line in data.splitlines()]
        except ValidationError:
            return []

    def _is_canary(self, test: CheckResult) -> bool:
        return test.name.rpartition("::test_")[2] in self._canary_names

    def _shortened(self, test: CheckResult) -> CheckResult:
        """Cuts a test's detail, and drops the file from its name if the check has no other hidden one."""
        name = test.name.removeprefix(f"{self._only_hidden_test_file}::")
        return test.model_copy(update={"name": name, "detail": tail(test.detail, MAX_TEST_DETAIL_LENGTH)})

    @cached_property
    def _only_hidden_test_file(self) -> str | None:
        target = self.check.pytest
        if target in self.task.grader:
            return target
        harness = self.context.selection.rules.harness
        in_target = [path for path in self.task.grader if target == "." or path.startswith(f"{target}/")]
        test_files = [path for path in in_target if path in harness.discovered_tests]
        return test_files[0] if len(test_files) == 1 else None


def _random_name() -> str:
    return secrets.token_hex(_RANDOM_NAME_BYTES)
