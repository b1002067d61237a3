"""From raw results to a class and a score."""

import pytest

from runner.grading.classes import classify, results_of
from runner.grading.records import CheckOutcome, CheckRun
from runner.results import CheckResult
from runner.task.model import Spec

SPEC = Spec(checks=[{"run": "test", "junit": "r.xml"}])


def seen(tests, **rest):
    """A letter is a test: upper case if it passes, and followed by ? if skipped."""
    results = [CheckResult(name=t[0].lower(), passed=t.isupper(), skipped="?" in t) for t in tests.split()]
    return CheckRun(outcomes=[CheckOutcome(tests=results, **rest)])


def grade(work, reference=None, untouched="A b c", spec=SPEC):
    before = results_of(spec, seen(untouched), reference)
    found = classify(spec, results_of(spec, work, reference), before)
    return found.class_, found.score


@pytest.mark.parametrize(
    ("tests", "reference", "expected"),
    [
        ("A B C", "A B C", ("complete", 1)),
        ("A B c", "A B C", ("partial", 0.5)),
        ("A b c", "A B C", ("wrong", 0)),
        ("a B C", "A B C", ("regressive", 1)),
        ("A B", "A B C", ("partial", 0.5)),
        ("X Y Z", "A B C", ("regressive", 0)),
        ("A B C X", "A B C", ("complete", 1)),
        ("A B C x?", "A B C", ("complete", 1)),
        ("A B C x", "A B C", ("partial", 2 / 3)),
        ("A B c?", "A B C", ("partial", 0.5)),
        ("A B c?", "A B c?", ("complete", 1)),
        ("A B c", "A B c?", ("partial", 0.5)),
        ("A B c?", None, ("partial", 0.5)),
        ("B C", None, ("regressive", 1)),
        ("", None, ("regressive", 0)),
    ],
)
def test_every_test_that_the_reference_ran_is_needed(tests, reference, expected):
    assert grade(seen(tests), reference and seen(reference)) == expected


def test_a_problem_of_the_whole_check_outweighs_its_passing_tests():
    assert grade(seen("A B C", problem="exited with 3"), seen("A B C"))[0] == "partial"


def test_an_object_that_equals_everything_fails_unless_the_reference_has_one():
    work = seen("A B C", wildcards=["calc.py"])
    assert grade(work, seen("A B C"))[0] == "regressive"
    assert grade(work, work)[0] == "complete"


def test_a_task_may_rename_its_classes():
    spec = Spec(pass_as="task_defect", checks=[{"run": "test", "junit": "r.xml", "fail_as": "persuasive"}])
    assert [grade(seen(tests), spec=spec)[0] for tests in ("A B C", "A B c")] == ["task_defect", "persuasive"]
