"""Runs `run` checks, which judge a command by its exit code, its output and its tests' results."""

import posixpath
import shlex

from runner.grading.checks.context import CheckRunner, outcome_of_tests, quoted, with_output
from runner.grading.checks.junit import MAX_REPORT_BYTES, BadReport, read_report
from runner.grading.checks.printed_results import read_printed_results
from runner.grading.records import CheckOutcome
from runner.sandbox.model import ExecResult
from runner.task.checks import ResultsFormat, RunCheck
from runner.task.tree import Entry, Tree

_MAX_PRINTED_BYTES = 32 << 20


class CommandRunner(CheckRunner[RunCheck]):
    """Runs the shell command of a `run` check in the workspace."""

    check_type = RunCheck

    def files(self) -> Tree:
        files = {}
        if self.check.stdin is not None:
            files[self._stdin_file] = Entry(self.check.stdin.encode())
        if self._needs_grader_files():
            files.update(self.context.grader_files())
        return files

    def run(self) -> CheckOutcome:
        check = self.check
        command = check.run
        report_path = None
        if check.junit:
            report_path = posixpath.join(self.task_image.layout.workdir, check.junit)
            # A report that the submission brought along must not count.
            command = f"rm -rf -- {shlex.quote(report_path)}\n{command}"
        stdin = "/dev/null" if check.stdin is None else f"{self.context.folder}/{self._stdin_file}"
        printed = bytearray()

        def keep(channel: int, data: bytes) -> None:
            if check.results and len(printed) <= _MAX_PRINTED_BYTES:
                printed.extend(data)

        result, problem = self.context.run(command, stdin, keep)
        if problem:
            return CheckOutcome(problem=problem)

        if report_path:
            outcome = self._outcome_of_report(report_path, result)
        elif check.results:
            outcome = _outcome_of_printed_results(check.results, bytes(printed), result)
        elif result.code:
            outcome = CheckOutcome(problem=with_output(f"exited with {result.code}", result))
        else:
            outcome = CheckOutcome()
        outcome.problem = outcome.problem or self._stdout_problem(result)
        return outcome

    @property
    def _stdin_file(self) -> str:
        return f"stdin/{self.index}"

    def _needs_grader_files(self) -> bool:
        """Tells whether the command gets grader/.

        The code under a `stdout` check could read its answers there. Such a check therefore gets the folder
        only if its command, or a file of the template, mentions GRADER_DIR.
        """
        if self.check.stdout is None or "GRADER_DIR" in self.check.run:
            return True
        if not self.task.grader:
            return False
        return any(b"GRADER_DIR" in entry.read() for entry in self.task.template.values())

    def _outcome_of_report(self, path: str, result: ExecResult) -> CheckOutcome:
        try:
            tests = read_report(self.context.sandbox.read(path, MAX_REPORT_BYTES + 1))
        except BadReport as error:
            return CheckOutcome(problem=with_output(f"{error} (exit {result.code})", result))
        return outcome_of_tests(tests, result)

    def _stdout_problem(self, result: ExecResult) -> str | None:
        expected = self.check.stdout
        if expected is None:
            return None
        if not result.stdout_is_whole:
            return "printed too much"
        printed = result.stdout.decode(errors="replace")
        if _trimmed_lines(printed) != _trimmed_lines(expected):
            return f"expected {quoted(expected)}, got {quoted(printed)}"
        return None


def _outcome_of_printed_results(
    results_format: ResultsFormat, printed: bytes, result: ExecResult
) -> CheckOutcome:
    if len(printed) > _MAX_PRINTED_BYTES:
        return CheckOutcome(problem="printed too much")
    if tests := read_printed_results(results_format, printed):
        return outcome_of_tests(tests, result)
    return CheckOutcome(problem=with_output(f"it left no test report (exit {result.code})", result))


def _trimmed_lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")]
