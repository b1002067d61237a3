"""Runs `swebench` checks: an instance's eval script, whose log is judged by SWE-bench's own rules.

Those rules believe what the tests print, and the code under test can print too. So after a pass the tests run
once more, broken on purpose. If they still seem to pass, their results do not come from running them. Code
that is written to tell the two runs apart gets past this.

    script.py         adapts the eval script
    broken_tests.py   breaks the hidden tests
    judge.py          asks the swebench package for its verdict on a log, in a process of its own
"""

import json
import shlex
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path
from typing import IO

from runner.errors import Fault
from runner.grading.checks.context import CheckContext, CheckRunner, with_output
from runner.grading.checks.swebench.broken_tests import broken
from runner.grading.checks.swebench.script import EvalScript
from runner.grading.records import CheckOutcome
from runner.results import CheckResult, Record
from runner.sandbox.archive import Upload
from runner.task.checks import INSTALL_SWEBENCH, SwebenchCheck
from runner.task.formats.swebench.instance import ASSETS_PREFIX, EVAL_SCRIPT, TESTS_FILE
from runner.task.tree import Entry, Tree
from runner.text import tail

_MAX_LOG_BYTES = 256 << 20
_MAX_TEST_FILE_BYTES = 8 << 20
_JUDGE_SECONDS = 300
# The agent's sandbox has these, but SWE-bench's own container has them only if its image sets them.
_ADDED_VARIABLES = ("LANG", "CONDA_PREFIX", "CONDA_DEFAULT_ENV")
_FORGED = "the hidden tests were reported as passing even when they were made to fail"


class _Judgement(Record):
    """Holds the answer of judge.py."""

    # This is false if the log has no results, or results that the tests' exit code contradicts.
    is_valid: bool
    # This gives the status in the log of each listed test that does not count as passing, if it has one.
    failures: dict[str, str | None]


class _NoJudgement(Exception):
    """Says why there is no log to judge."""


class SwebenchRunner(CheckRunner[SwebenchCheck]):
    """Gives a result for each test that the instance lists, and for no other."""

    check_type = SwebenchCheck

    def __init__(self, check: SwebenchCheck, index: int, context: CheckContext) -> None:
        super().__init__(check, index, context)
        check.check_host()
        self._folder = f"swebench-{index}"
        self._assets = {
            path.removeprefix(ASSETS_PREFIX): entry
            for path, entry in self.task.grader.items()
            if path.startswith(ASSETS_PREFIX)
        }
        self._script = EvalScript(
            lines=self._grader_file(EVAL_SCRIPT).decode(errors="surrogateescape").split("\n"),
            workdir=self.task_image.layout.workdir,
            test_files=check.test_files,
            assets_folder=f"{context.folder}/{self._folder}/{ASSETS_PREFIX}" if self._assets else None,
            is_offline=self.task.spec.grader_network == "none",
        )

    def files(self) -> Tree:
        scripts = {"eval.sh": self._script.whole(), "tests.sh": self._script.tests_only()}
        files = {name: Entry(text.encode(errors="surrogateescape")) for name, text in scripts.items()}
        files |= {ASSETS_PREFIX + path: entry for path, entry in self._assets.items()}
        return {f"{self._folder}/{path}": entry for path, entry in files.items()}

    def run(self) -> CheckOutcome:
        try:
            judgement = self._run_and_judge("eval.sh")
        except _NoJudgement as error:
            return CheckOutcome(problem=str(error))
        if not judgement.is_valid:
            assert self.context.last_result
            problem = "the log has no test results, or the tests' exit code contradicts them"
            return CheckOutcome(problem=with_output(problem, self.context.last_result))
        results = {}
        for group, names in self._tests.items():
            for name in names:
                passed = name not in judgement.failures
                detail = "" if passed else f"{judgement.failures[name] or 'not in the log'} ({group})"
                results[name] = CheckResult(name=name, passed=passed, detail=detail)
        is_suspect = not judgement.failures and self._passes_when_broken()
        return CheckOutcome(tests=list(results.values()), suspicions=[_FORGED] if is_suspect else [])

    @cached_property
    def _tests(self) -> dict[str, list[str]]:
        """This has the lists FAIL_TO_PASS and PASS_TO_PASS."""
        tests: dict[str, list[str]] = json.loads(self._grader_file(TESTS_FILE))
        return tests

    def _grader_file(self, name: str) -> bytes:
        if name not in self.task.grader:
            raise Fault("task", f"a swebench check needs grader/{name}. Load the task from SWE-bench's row.")
        return self.task.grader[name].read()

    def _passes_when_broken(self) -> bool:
        """Makes the hidden tests fail, runs them again, and tells whether FAIL_TO_PASS still passes."""
        must_pass = self._tests["FAIL_TO_PASS"]
        # Under `fail_only`, a test passes by being absent from the log.
        if not must_pass or self.check.eval_type == "fail_only":
            return False
        sandbox = self.context.sandbox
        copies = self._script.saved_test_files().items()
        contents = {path: sandbox.read(copy, _MAX_TEST_FILE_BYTES) for path, copy in copies}
        files = broken({path: content for path, content in contents.items() if content is not None})
        if not files:
            return False
        entries = {path: Entry(content, executable=True) for path, content in files.items()}
        sandbox.upload(Upload().tree(self.task_image.layout.workdir, entries))
        self.context.note("== the same tests, broken on purpose to expose forged results: they should fail")
        first_result = self.context.last_result
        try:
            judgement = self._run_and_judge("tests.sh")
        except _NoJudgement:
            return False
        finally:
            self.context.last_result = first_result
        return judgement.is_valid and judgement.failures.keys().isdisjoint(must_pass)

    def _run_and_judge(self, script_name: str) -> _Judgement:
        with tempfile.TemporaryFile() as log:

            def keep(channel: int, data: bytes) -> None:
                if log.tell() <= _MAX_LOG_BYTES:
                    log.write(data)

            _, problem = self.context.run(self._command(script_name), sink=keep)
            if problem or log.tell() > _MAX_LOG_BYTES:
                raise _NoJudgement(problem or "the tests printed too much")
            log.seek(0)
            return self._judge(log)

    def _command(self, script_name: str) -> str:
        layout = self.task_image.layout
        words = ["env", *(f"-u{name}" for name in _ADDED_VARIABLES if name not in layout.variables)]
        words += [f"PATH={layout.path}", "bash", f"{self.context.folder}/{self._folder}/{script_name}"]
        # The markers go to stderr, and must keep their places among the lines of stdout.
        return f"exec {shlex.join(words)} 2>&1"

    def _judge(self, log: IO[bytes]) -> _Judgement:
        request = self.check.model_dump(include={"repo", "version", "log_parser", "eval_type"}) | self._tests
        request |= {"instance_id": self.check.swebench, "log": self._script.from_tests_on(log.read())}
        command = [sys.executable, "-P", "-Xutf8", str(Path(__file__).with_name("judge.py"))]
        try:
            done = subprocess.run(
                command, input=json.dumps(request).encode(), capture_output=True, timeout=_JUDGE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise _NoJudgement("SWE-bench's parser took too long over what the tests printed") from None
        if done.returncode:
            cause = tail(done.stderr, 300).rpartition("\n")[2]
            raise Fault("task", f"the swebench package cannot grade this task: {cause}. {INSTALL_SWEBENCH}")
        return _Judgement.model_validate_json(done.stdout)
