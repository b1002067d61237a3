"""Runs `pytest` checks: the project's own `python -m pytest`, with grader/ copied into the workspace.

The only addition is the plugin in pytest_plugin.py. It reports the results, and watches for the ways in which
code under test, which shares pytest's process, could forge them.
"""

import posixpath
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from runner.errors import Fault
from runner.grading.checks.context import (
    MAX_TEST_DETAIL_LENGTH,
    CheckContext,
    CheckRunner,
    outcome_of_tests,
    with_output,
)
from runner.grading.checks.pytest_files import PluginFiles
from runner.grading.matching import with_unique_names
from runner.grading.records import CheckOutcome
from runner.results import CheckResult
from runner.sandbox.apply import run_on_paths
from runner.sandbox.archive import Upload
from runner.sandbox.model import ExecResult
from runner.task.checks import PytestCheck
from runner.task.tree import Entry, Tree, folders_of
from runner.text import tail

# The last two options change no verdict, and let every test count towards the score.
_PYTEST_OPTIONS = ("-q", "--tb=short", "--maxfail=0", "--continue-on-collection-errors")


class _Backup(NamedTuple):
    """Records what the workspace held at the paths of the hidden tests, before they were copied in."""

    files: Upload
    absent_paths: set[str]


class PytestRunner(CheckRunner[PytestCheck]):
    """Runs pytest with Airlock's plugin, and turns the plugin's report into an outcome."""

    check_type = PytestCheck

    def __init__(self, check: PytestCheck, index: int, context: CheckContext) -> None:
        super().__init__(check, index, context)
        self._plugin = PluginFiles()

    def files(self) -> Tree:
        plugin_files = self._plugin.files(self._plugin_settings())
        files = {f"{self._plugin.folder_name}/{name}": entry for name, entry in plugin_files.items()}
        files.update(self.context.grader_files())
        return files

    def run(self) -> CheckOutcome:
        arguments = ["-p", self._plugin.module, *_PYTEST_OPTIONS]
        if self.check.pytest != ".":
            arguments.append(posixpath.join(".", self.check.pytest))
        folder = f"{self.context.folder}/{self._plugin.folder_name}"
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

    def _plugin_settings(self) -> dict[str, list[str]]:
        """Returns the settings for the plugin that depend on the task and the submission."""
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
        reports = self._plugin.read_reports(self.context.sandbox)
        if not reports:
            return CheckOutcome(problem=with_output(f"it left no test report (exit {result.code})", result))
        reported = [test for report in reports for test in report.tests]
        canaries = [test for test in reported if self._plugin.is_canary(test)]
        tests = [test for test in reported if not self._plugin.is_canary(test)]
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
