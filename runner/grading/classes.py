"""Gives a submission its outcome class and its score, by comparing its results with those of the controls."""

from statistics import mean

from runner.grading.records import CheckOutcome, GradingRun
from runner.results import CheckResult, Grade
from runner.task.checks import BaseCheck
from runner.task.model import TaskSpec


def results_of(spec: TaskSpec, run: GradingRun, reference: GradingRun | None) -> list[CheckResult]:
    """Returns the results of all checks in one list, each marked with the index of its check."""
    results = []
    for index, (check, outcome) in enumerate(zip(spec.checks, run.outcomes, strict=True)):
        reference_outcome = reference.outcomes[index] if reference else None
        for result in check_results(check, outcome, reference_outcome):
            results.append(result.model_copy(update={"check": index}))
    return results


def classify(spec: TaskSpec, results: list[CheckResult], untouched: list[CheckResult]) -> Grade:
    """Returns the grade for these results, given those of the untouched task."""
    passed_before = _passed(untouched)
    present = {(result.check, result.name) for result in results}
    vanished = [
        CheckResult(name=name, check=check, passed=False, detail="the test did not run")
        for check, name in sorted(passed_before - present)
    ]
    results = sorted(results + vanished, key=lambda result: result.check)
    failures = [result for result in results if not result.passed]
    if failures:
        class_ = _first_fail_as(spec, failures) or default_class(results, untouched)
    else:
        class_ = spec.pass_as or "complete"
    rewards = [result.reward for result in results if result.reward is not None]
    reward = mean(rewards) if rewards else None
    return Grade(class_=class_, score=_score(results, passed_before), reward=reward, checks=results)


def default_class(results: list[CheckResult], untouched: list[CheckResult]) -> str:
    """Returns the class that applies if the task has no `fail_as` or `pass_as`. It decides the status."""
    passed_before = _passed(untouched)
    passed_now = _passed(results)
    if passed_before - passed_now:
        return "regressive"
    if all(result.passed for result in results):
        return "complete"
    return "partial" if passed_now - passed_before else "wrong"


def check_results(
    check: BaseCheck, outcome: CheckOutcome, reference: CheckOutcome | None
) -> list[CheckResult]:
    """Returns a result for each test of one check, or a single result if the check lists no tests."""
    # If the reference has objects that equal everything too, they are what the task is about.
    if outcome.wildcards and not (reference and reference.wildcards):
        problem = f"the tests compared an object that equals everything, from {outcome.wildcards[0]}"
        outcome = CheckOutcome(problem=problem)
    whole_check = CheckResult(name=check.label, passed=outcome.problem is None, detail=outcome.problem or "")
    if outcome.reward is not None:
        whole_check.reward = 0.0 if outcome.is_forged else outcome.reward
    if not check.lists_tests:
        return outcome.criteria or [whole_check]

    tests = outcome.tests
    # If the reference passed no test, its run broke down and its list of tests proves nothing.
    if reference and any(test.passed for test in reference.tests):
        tests = _required_tests(outcome, reference)
    if not tests:
        return [CheckResult(name=check.label, passed=False, detail=outcome.problem or "no test ran")]
    results = [_with_skip_noted(test) for test in tests]
    if outcome.problem and all(result.passed for result in results):
        results.append(whole_check)
    return results


def _score(results: list[CheckResult], passed_before: set[tuple[int, str]]) -> float:
    """Returns the share that now passes of the results that do not pass in the untouched task."""
    to_fix = [result for result in results if (result.check, result.name) not in passed_before]
    if not to_fix:
        return 1.0 if all(result.passed for result in results) else 0.0
    return sum(map(_credit, to_fix)) / len(to_fix)


def _credit(result: CheckResult) -> float:
    """Returns how much a result adds to the score. A reward between 0 and 1 is no pass, but counts."""
    if result.reward is not None and 0 < result.reward < 1:
        return result.reward
    return float(result.passed)


def _required_tests(outcome: CheckOutcome, reference: CheckOutcome) -> list[CheckResult]:
    """Returns the tests that count: each one that the reference ran must pass, and no other may fail."""
    ran = {test.name: test for test in outcome.tests}
    failures = [test for test in outcome.tests if not test.passed and not test.skipped]
    failed_names = {test.name for test in failures}
    hint = f" {failures[0].name}: {failures[0].detail}" if failures else ""
    why_missing = outcome.problem or f"the test did not run.{hint}"

    required = []
    for test in reference.tests:
        is_optional = test.skipped or test.name in reference.own_tests
        if test.name in failed_names or not is_optional:
            required.append(
                ran.get(test.name) or CheckResult(name=test.name, passed=False, detail=why_missing)
            )
    if all(test.passed for test in required):
        return required + failures
    # A failure under another name, such as a file that cannot be imported, is why a test is missing.
    # It is not counted a second time.
    return required


def _with_skip_noted(test: CheckResult) -> CheckResult:
    return test.model_copy(update={"detail": f"skipped: {test.detail}"}) if test.skipped else test


def _first_fail_as(spec: TaskSpec, failures: list[CheckResult]) -> str | None:
    for failure in failures:
        if fail_as := spec.checks[failure.check].fail_as:
            return fail_as
    return None


def _passed(results: list[CheckResult]) -> set[tuple[int, str]]:
    """Returns the index of the check and the name of each result that passed."""
    return {(result.check, result.name) for result in results if result.passed}
