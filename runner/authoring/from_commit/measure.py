"""Runs a task's tests without its fix and with it, and sorts them by their results."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from runner.authoring.from_commit.history import CommitParts, text_of
from runner.authoring.from_commit.options import Cause, UnsuitableCommit
from runner.grading.checks import run_checks
from runner.grading.classes import results_of
from runner.grading.controls import UNTOUCHED
from runner.grading.grader import Grader
from runner.grading.records import GradingRun
from runner.results import CheckResult
from runner.task.model import REFERENCE
from runner.task.tree import Tree
from runner.text import counted, one_line, tail
from runner.units import format_duration

# A suite that takes more of the grader's time limit than this would sometimes pass it.
_MAX_SHARE_OF_LIMIT = 0.6
_TEST_NAME_WIDTH = 100
_DETAIL_WIDTH = 300
# A path such as /usr/lib/python3.11/ says nothing of what a test needs.
_ABOUT_PYTHONS_VERSION = re.compile(
    r"(?i)(?<![\w/])(c?python|py)[ >=<v]*3\.?\d+|\b3\.\d+ ?(\+|or (later|newer))|SyntaxError"
)
# A function starts after a blank line, with whatever decorates it.
_START_OF_FUNCTION = re.compile(r"\n\s*\n(?= *(?:@|#\[|(?:async |pub )?(?:def|func|fn) ))")
_FUNCTION_NAME = re.compile(r"\b(?:def|func|fn) +(\w+)")
# A test is known by the index of its check and its name.
_Results = dict[tuple[int, str], CheckResult]


class TooSlow(UnsuitableCommit):
    """Says that the tests do not fit the grader's time limit, even with the fix."""


@dataclass
class FixEffect:
    """Sorts a task's tests. Only those in `fail_to_pass` have their results from before the fix."""

    fail_to_pass: list[CheckResult] = field(default_factory=list)
    pass_to_pass: list[CheckResult] = field(default_factory=list)
    # With the fix, these fail, skip, or pass only some of the time.
    failing: list[CheckResult] = field(default_factory=list)
    skipped: list[CheckResult] = field(default_factory=list)
    flaky: list[CheckResult] = field(default_factory=list)
    # This counts the runs of the tests so far.
    runs: int = 0

    @property
    def left_out(self) -> list[CheckResult]:
        return [*self.failing, *self.skipped, *self.flaky]


class Measurer:
    """Measures the task of one commit."""

    def __init__(self, grader: Grader, parts: CommitParts) -> None:
        self._grader = grader
        self._controls = grader.controls
        self._changed_names = set(_changed_names(parts))

    def measure(self) -> FixEffect:
        """Raises UnsuitableCommit unless some test fails without the fix, and reliably passes with it."""
        before = self._results(self._controls.untouched.run)
        after = self._results(self._reference_run())
        effect = _sort(before, after, after)
        self._require_proof(effect)

        again = self._results(self._controls.run_again(REFERENCE, time.monotonic()))
        effect = _sort(before, after, again)
        effect.runs = 3
        # An older test that failed just once may have done so by chance.
        if not any(map(self._is_changed, effect.fail_to_pass)):
            before_again = self._results(self._controls.run_again(UNTOUCHED, time.monotonic()))
            effect.flaky += [test for test in effect.fail_to_pass if _passed(before_again, test)]
            effect.fail_to_pass = [test for test in effect.fail_to_pass if not _passed(before_again, test)]
            effect.runs += 1
        self._require_proof(effect)
        effect.fail_to_pass.sort(key=self._is_changed, reverse=True)
        return effect

    def failures_of(self, probe: Tree, tests: list[CheckResult]) -> list[CheckResult]:
        """Runs the tests once on a probe, and returns those of the given ones that do not pass."""
        with self._grader.mode.probe_submission(probe) as submission:
            results = self._results(run_checks(self._controls.select(submission), submission))
        return [test for test in tests if not _passed(results, test)]

    def _reference_run(self) -> GradingRun:
        limit = self._grader.task.spec.limits.grader_timeout
        reference = self._controls.reference
        assert reference, "every derived task has a reference, and a check that runs code"
        if reference.run.seconds > _MAX_SHARE_OF_LIMIT * limit:
            took = f"take over {_MAX_SHARE_OF_LIMIT:.0%} of the grader's {format_duration(limit)}"
            raise TooSlow(Cause.TOO_SLOW, f"its tests {took} (--grader-timeout raises that)")
        return reference.run

    def _results(self, run: GradingRun) -> _Results:
        return {(test.check, test.name): test for test in results_of(self._grader.task.spec, run, None)}

    def _is_changed(self, test: CheckResult) -> bool:
        """Tells whether a test's function, or its file if that is all of its name, is among the commit's."""
        name = test.name.partition("[")[0]
        if "::" in name:
            return name.rpartition("::")[2] in self._changed_names
        return not self._changed_names.isdisjoint(re.findall(r"\w+", name))

    def _require_proof(self, effect: FixEffect) -> None:
        """A failure that is no single test's, such as a wrong exit code, cannot be left out."""
        labels = {check.label for check in self._grader.task.spec.checks}
        failing = [test for test in effect.failing if test.name in labels]
        if effect.fail_to_pass and not failing:
            return
        failing = failing or [test for test in effect.failing + effect.flaky if self._is_changed(test)]
        skipped = [test for test in effect.skipped if self._is_changed(test)]
        if failing:
            what = "its tests fail" if failing[0].name in labels else counted_tests(failing, "fails", "fail")
            raise _unsuitable(Cause.FAILS, f"{what} with the fix too", failing)
        if skipped:
            raise _unsuitable(
                Cause.SKIPS, f"no test proves the fix, and {counted_tests(skipped, 'skips', 'skip')}", skipped
            )
        message = "its tests pass without the fix, so they cannot tell whether it was made"
        raise UnsuitableCommit(Cause.PROVES_NOTHING, message)


def first_cause(tests: list[CheckResult]) -> str:
    """Returns the name of the first test, with the reason why it failed or was skipped."""
    test = tests[0]
    detail = one_line(tail(test.detail, _DETAIL_WIDTH), _DETAIL_WIDTH)
    return f"{one_line(test.name, _TEST_NAME_WIDTH)}: {detail}"


def _changed_names(parts: CommitParts) -> Iterator[str]:
    """Yields the names of the changed test files, and of their functions that are new or changed."""
    for path in parts.changed_tests:
        yield PurePosixPath(path).stem
        old = text_of(parts.before, path)
        for passage in _START_OF_FUNCTION.split(text_of(parts.after, path)):
            if passage.strip() not in old:
                yield from _FUNCTION_NAME.findall(passage)


def _sort(before: _Results, after: _Results, again: _Results) -> FixEffect:
    effect = FixEffect()
    # If a file cannot be loaded, its failure stands for all the tests in it.
    unloaded = [test for key, test in before.items() if not test.passed and key not in after]
    for key, test in after.items():
        # A test whose name differs from run to run is missing from the others, and is matched in grading.
        repeat = again.get(key, test)
        if test.passed != repeat.passed or test.skipped != repeat.skipped:
            effect.flaky.append(repeat if test.passed else test)
        elif test.skipped:
            effect.skipped.append(test)
        elif not test.passed:
            effect.failing.append(test)
        elif _passed(before, test):
            effect.pass_to_pass.append(test)
        elif key in before:
            effect.fail_to_pass.append(before[key])
        elif unloaded and key in again:
            effect.fail_to_pass.append(test.model_copy(update={"detail": unloaded[0].detail}))
    return effect


def _passed(results: _Results, test: CheckResult) -> bool:
    found = results.get((test.check, test.name))
    return found is not None and found.passed


def _unsuitable(cause: Cause, what: str, tests: list[CheckResult]) -> UnsuitableCommit:
    if of_version := [test for test in tests if _ABOUT_PYTHONS_VERSION.search(test.detail[-_DETAIL_WIDTH:])]:
        return UnsuitableCommit(Cause.PYTHON, f"{what}: {first_cause(of_version)} (try another --python)")
    return UnsuitableCommit(
        cause, f"{what}: {first_cause(tests)} (if something is not installed, use --setup)"
    )


def counted_tests(tests: list[CheckResult], singular_verb: str, plural_verb: str) -> str:
    """Returns words such as "1 test fails" or "2 tests fail"."""
    return f"{counted(len(tests), 'test')} {singular_verb if len(tests) == 1 else plural_verb}"
