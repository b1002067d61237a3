"""Runs a task's checks on some work, and gives their raw results."""

import posixpath
import secrets
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial

from runner.errors import Fault
from runner.grading import reward
from runner.grading.bench import SHELF, bench, has_own_tests
from runner.grading.file_checks import (
    Found,
    answer_problem,
    file_problem,
    find_in_changes,
    find_in_container,
    output_problem,
)
from runner.grading.harness import reads_grader
from runner.grading.held import Admitted
from runner.grading.junit import MAX_REPORT_BYTES, BadReport, read_report
from runner.grading.pytest_check import FORGED, PytestRun
from runner.results import CheckResult, Record
from runner.sandbox.apply import Unappliable
from runner.sandbox.archive import Upload
from runner.sandbox.environment import Environment
from runner.sandbox.process import Clock, Exit, Shell, Sink
from runner.sandbox.stream import STDOUT
from runner.sandbox.work import Work
from runner.task.checks import Check
from runner.task.tree import Entry, Tree
from runner.text import ending, one_line
from runner.units import format_duration


class Outcome(Record):
    """Of one check."""

    # What failed the check as a whole.
    problem: str | None = None
    tests: list[CheckResult] = []
    # Where objects that equal everything came from, if the tests compared any.
    wildcards: list[str] = []


class Examination(Record):
    outcomes: list[Outcome]
    tampered: bool = False
    # A limit cut it short, so a second try might differ.
    was_halted: bool = False


def examine(
    environment: Environment,
    work: Work,
    log: Sink | None = None,
    is_enough: Callable[[int, Outcome], bool] = lambda *_: False,
) -> Examination:
    """The checks that follow one whose outcome `is_enough` are not run."""
    checks = environment.task.spec.checks
    if work.changes.too_large:
        return Examination(outcomes=[Outcome(problem="the Changes are over the disk limit") for _ in checks])
    admitted = Admitted(environment, work.changes)
    with ExitStack() as stack:
        examiner = _Examiner(admitted, work, stack, log or (lambda *_: None))
        outcomes = {}
        if log and environment.task.spec.grading == "sealed" and (held := admitted.held_back):
            examiner.note(one_line(f"== held back from the grader: {', '.join(held[:50])}", 2000))
        for index in sorted(range(len(checks)), key=lambda index: checks[index].runs_code):
            outcomes[index] = examiner.outcome(index, checks[index])
            if is_enough(index, outcomes[index]):
                examiner.refusal = "an earlier check failed"
        is_forged = any(outcome.problem == FORGED for outcome in outcomes.values())
        return Examination(
            outcomes=[outcomes[index] for index in range(len(checks))],
            tampered=is_forged or bool(admitted.tampered),
            was_halted=examiner.was_halted,
        )


@dataclass
class _Examiner:
    admitted: Admitted
    work: Work
    stack: ExitStack
    log: Sink
    was_halted: bool = False
    refusal: str | None = None
    folder: str = field(default_factory=lambda: secrets.token_hex(8))

    def outcome(self, index: int, check: Check) -> Outcome:
        self.note(f"== {check.label}")
        try:
            outcome = self._judge(index, check) if self.refusal is None else Outcome(problem=self.refusal)
        except Unappliable as error:
            self.refusal = f"the Changes cannot be applied: {error}"
            outcome = Outcome(problem=self.refusal)
        passed = sum(test.passed for test in outcome.tests)
        tally = f"{passed} of {len(outcome.tests)} passed" if outcome.tests else "passed"
        self.note(f"-> {outcome.problem or tally}")
        return outcome

    def _judge(self, index: int, check: Check) -> Outcome:
        if check.file:
            return Outcome(problem=file_problem(check, self._find(check.file)))
        if check.answer:
            prompt = self._environment.task.spec.prompt
            return Outcome(problem=answer_problem(check.answer, self.work.changes.final_message, prompt))
        if check.pytest:
            return self._pytest(self._pytest_runs[index])
        if check.reward:
            return self._reward(check.reward)
        return self._command(index, check)

    @property
    def _environment(self) -> Environment:
        return self.admitted.environment

    @cached_property
    def _pytest_runs(self) -> dict[int, PytestRun]:
        checks = enumerate(self._environment.task.spec.checks)
        return {
            i: PytestRun(self.admitted, c.pytest, f"{SHELF}/{self.folder}/{i}") for i, c in checks if c.pytest
        }

    @cached_property
    def _shell(self) -> Shell:
        """No container starts unless a check needs one."""
        task = self._environment.task
        parts: dict[str, Tree] = {str(index): run.files for index, run in self._pytest_runs.items()}
        if any(not check.reward and reads_grader(task, check) for check in task.spec.checks):
            parts["grader"] = task.grader
        inputs = enumerate(check.stdin for check in task.spec.checks)
        parts["stdin"] = {str(i): Entry(text.encode()) for i, text in inputs if text is not None}
        files = {
            f"{self.folder}/{part}/{path}": e for part, tree in parts.items() for path, e in tree.items()
        }
        shell = self.stack.enter_context(bench(self.admitted, self.work, files))
        if task.spec.grading != "sealed":
            self._restore_protected(shell)
        return shell

    @cached_property
    def _clock(self) -> Clock:
        return Clock(self._environment.task.spec.limits.grader_timeout)

    def _restore_protected(self, shell: Shell) -> None:
        environment, upload = self._environment, Upload()
        for path in self.admitted.tampered:
            if (content := environment.original(path, 1 << 26)) is not None:
                mode = environment.manifest[path].mode
                upload.entry(
                    f"{environment.layout.workdir}/{path}", Entry(content), environment.layout.owner, mode
                )
        if self.admitted.tampered:
            shell.container.put(upload)

    def _find(self, path: str) -> Found | None:
        if self._environment.task.spec.grading == "sealed":
            return find_in_changes(self.admitted, path)
        return find_in_container(self._environment, self._shell.container, path)

    def _run(self, command: str, stdin: str = "/dev/null") -> tuple[Exit, str | None]:
        """The second value says why the command did not end by itself."""
        shell = self._shell
        env = {"GRADER_DIR": f"{SHELF}/{self.folder}/grader", "PYTHONNOUSERSITE": "1"}
        done = shell.run(command, self._clock, stdin=stdin, env=env, sink=self.log)
        if done.code is not None:
            return done, None
        self.was_halted = True
        limit = format_duration(self._environment.task.spec.limits.grader_timeout)
        reasons = {"timeout": f"the checks did not end within {limit}", "disk": "the checks filled the disk"}
        return done, reasons.get(shell.container.halted or "", "the grader's container died")

    def _command(self, index: int, check: Check) -> Outcome:
        stdin = "/dev/null" if check.stdin is None else f"{SHELF}/{self.folder}/stdin/{index}"
        report = posixpath.join(self._environment.layout.workdir, check.junit or "")
        clear = f"rm -rf -- {shlex.quote(report)}\n" if check.junit else ""
        done, problem = self._run(clear + str(check.run), stdin)
        if problem:
            return Outcome(problem=problem)
        failure = _with_output(f"exited with {done.code}", done) if done.code else None
        if check.junit:
            return self._tests(done, report, read_report)
        if check.stdout is not None and not failure:
            failure = (
                output_problem(check.stdout, bytes(done.stdout))
                if done.stdout_is_whole
                else "printed too much"
            )
        return Outcome(problem=failure)

    def _pytest(self, run: PytestRun) -> Outcome:
        done, problem = self._run(run.command)
        if problem:
            return Outcome(problem=problem)
        if not self.work.changes.edits and b"No module named 'pytest'" in done.stderr[-300:]:
            raise Fault("task", "a pytest check needs pytest in the task's image. Install it in `setup`.")
        outcome = self._tests(done, run.report, partial(read_report, name_of=run.name_of))
        if outcome.problem:
            return outcome
        tests, problem = run.without_canaries(outcome.tests)
        return Outcome(
            problem=problem,
            tests=[] if problem == FORGED else tests,
            wildcards=run.wildcards(bytes(done.stdout)),
        )

    def _tests(self, done: Exit, report: str, read: Callable[[bytes | None], list[CheckResult]]) -> Outcome:
        try:
            tests = read(self._shell.container.read(report, MAX_REPORT_BYTES + 1))
        except BadReport as error:
            return Outcome(problem=_with_output(f"{error} (exit {done.code})", done))
        if done.code and all(test.passed or test.skipped for test in tests):
            return Outcome(problem=_with_output(f"exited with {done.code}, yet reported no failure", done))
        return Outcome(tests=tests)

    def _reward(self, command: str) -> Outcome:
        environment, container = self._environment, self._shell.container
        upload = Upload().folder("/logs", mode=0o777).emptied_folder(reward.FOLDER, mode=0o777)
        if not has_own_tests(environment):
            owner = environment.layout.owner
            upload.emptied_folder("/tests", owner).tree("/tests", environment.task.grader, owner)
        container.put(upload)
        done, problem = self._run(command)
        if not problem and (problem := reward.reward_problem(container)) and done.output.strip():
            problem += f"\n{ending(done.output, 600)}"
        return Outcome(problem=problem)

    def note(self, line: str) -> None:
        self.log(STDOUT, f"{line}\n".encode(errors="replace"))


def _with_output(problem: str, done: Exit) -> str:
    return f"{problem}: {output}" if (output := ending(done.output, 600)) else problem
