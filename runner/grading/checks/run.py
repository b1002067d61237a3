"""The `run` check: a command, judged by its exit code, its output and its JUnit report."""

import posixpath
import shlex

from runner.grading.checks.context import CheckRunner, outcome_of_tests, quoted, with_output
from runner.grading.checks.junit import MAX_REPORT_BYTES, BadReport, read_report
from runner.grading.records import CheckOutcome
from runner.sandbox.model import ExecResult
from runner.task.checks import RunCheck
from runner.task.tree import Entry, Tree


class CommandRunner(CheckRunner[RunCheck]):
    check_type = RunCheck

    def files(self) -> Tree:
        stdin = {} if self.check.stdin is None else {f"stdin/{self.index}": Entry(self.check.stdin.encode())}
        return {**stdin, **(self.context.grader_files() if self._needs_grader() else {})}

    def run(self) -> CheckOutcome:
        check = self.check
        stdin = "/dev/null" if check.stdin is None else f"{self.context.folder}/stdin/{self.index}"
        report = check.junit and posixpath.join(self.task_image.layout.workdir, check.junit)
        clear = f"rm -rf -- {shlex.quote(report)}\n" if report else ""
        done, problem = self.context.run(clear + check.run, stdin)
        if problem:
            return CheckOutcome(problem=problem)
        if report:
            outcome = self._tests(report, done)
        else:
            outcome = CheckOutcome(
                problem=with_output(f"exited with {done.code}", done) if done.code else None
            )
        outcome.problem = outcome.problem or self._output_problem(done)
        return outcome

    def _needs_grader(self) -> bool:
        """The code in a black-box check could read its answers there, so it gets grader/ only on request."""
        if self.check.stdout is None or "GRADER_DIR" in self.check.run:
            return True
        return bool(self.task.grader) and any(b"GRADER_DIR" in e.read() for e in self.task.template.values())

    def _tests(self, report: str, done: ExecResult) -> CheckOutcome:
        try:
            tests = read_report(self.context.sandbox.read(report, MAX_REPORT_BYTES + 1))
        except BadReport as error:
            return CheckOutcome(problem=with_output(f"{error} (exit {done.code})", done))
        return outcome_of_tests(tests, done)

    def _output_problem(self, done: ExecResult) -> str | None:
        expected, printed = self.check.stdout, done.stdout.decode(errors="replace")
        if expected is None:
            return None
        if not done.stdout_is_whole:
            return "printed too much"
        is_right = _trimmed(printed) == _trimmed(expected)
        return None if is_right else f"expected {quoted(expected)}, got {quoted(printed)}"


def _trimmed(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")]
