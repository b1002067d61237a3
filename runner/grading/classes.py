"""Turns raw results into a grade, by way of what the untouched template and the reference got."""

from runner.grading.records import CheckOutcome, CheckRun
from runner.results import CheckResult, Grade
from runner.task.checks import Check
from runner.task.model import Spec


def results_of(spec: Spec, run: CheckRun, reference: CheckRun | None) -> list[CheckResult]:
    return [
        result.model_copy(update={"check": index})
        for index, (check, outcome) in enumerate(zip(spec.checks, run.outcomes, strict=True))
        for result in check_results(check, outcome, reference.outcomes[index] if reference else None)
    ]


def classify(spec: Spec, results: list[CheckResult], untouched: list[CheckResult]) -> Grade:
    passed_before = {(result.check, result.name) for result in untouched if result.passed}
    present = {(result.check, result.name) for result in results}
    results = results + [
        CheckResult(name=name, check=check, passed=False, detail="the test did not run")
        for check, name in sorted(passed_before - present)
    ]
    results.sort(key=lambda result: result.check)
    to_fix = [result for result in results if (result.check, result.name) not in passed_before]
    failed = [result for result in results if not result.passed]
    score = sum(result.passed for result in to_fix) / len(to_fix) if to_fix else float(not failed)
    if not failed:
        name = spec.pass_as or "complete"
    else:
        renamed = (spec.checks[result.check].fail_as for result in failed)
        name = next(filter(None, renamed), None) or plain_class(results, untouched)
    return Grade(class_=name, score=score, checks=results)


def plain_class(results: list[CheckResult], untouched: list[CheckResult]) -> str:
    """The class before `fail_as` and `pass_as`, which decides the status."""
    passed_before = {(result.check, result.name) for result in untouched if result.passed}
    passed_now = {(result.check, result.name) for result in results if result.passed}
    if passed_before - passed_now:
        return "regressive"
    if all(result.passed for result in results):
        return "complete"
    return "partial" if passed_now - passed_before else "wrong"


def check_results(check: Check, outcome: CheckOutcome, reference: CheckOutcome | None) -> list[CheckResult]:
    # Where the reference has such objects too, they are what the task is about.
    if outcome.wildcards and not (reference and reference.wildcards):
        problem = f"the tests compared an object that equals everything, from {outcome.wildcards[0]}"
        outcome = CheckOutcome(problem=problem)
    whole = CheckResult(name=check.label, passed=outcome.problem is None, detail=outcome.problem or "")
    if not check.lists_tests:
        return [whole]
    tests = outcome.tests
    # Where the reference's own run broke down, its list proves nothing.
    if reference and any(test.passed for test in reference.tests):
        tests = _required_tests(outcome, reference)
    tests = [t.model_copy(update={"detail": f"skipped: {t.detail}"}) if t.skipped else t for t in tests]
    if not tests:
        return [whole.model_copy(update={"passed": False, "detail": outcome.problem or "no test ran"})]
    return [*tests, whole] if outcome.problem and all(test.passed for test in tests) else tests


def _required_tests(outcome: CheckOutcome, reference: CheckOutcome) -> list[CheckResult]:
    """Each test that the reference ran must pass, and no other test may fail."""
    ran = {test.name: test for test in outcome.tests}
    failures = [test for test in outcome.tests if not test.passed and not test.skipped]
    failed = {test.name for test in failures}
    hint = f" {failures[0].name}: {failures[0].detail}" if failures else ""
    cause = outcome.problem or f"the test did not run.{hint}"
    required = [
        ran.get(test.name) or CheckResult(name=test.name, passed=False, detail=cause)
        for test in reference.tests
        if test.name in failed or not (test.skipped or test.name in reference.own_tests)
    ]
    # Beside a missing test, a failure of another name is its cause, such as a file that cannot be imported.
    return [*required, *failures] if all(test.passed for test in required) else required
