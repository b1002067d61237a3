"""Tests how the raw outcomes of checks become a class and a score."""

import pytest

from runner.grading.classes import classify, results_of
from runner.grading.records import CheckOutcome, GradingRun
from runner.results import CheckResult
from runner.task.model import TaskSpec

SPEC = TaskSpec(checks=[{"run": "test", "junit": "r.xml"}])


def run_of(tests, **outcome):
    """Returns a run with a test for each letter. It passes if upper case, and is skipped if ? follows."""
    results = [
        CheckResult(name=test[0].lower(), passed=test.isupper(), skipped="?" in test)
        for test in tests.split()
    ]
    return GradingRun(outcomes=[CheckOutcome(tests=results, **outcome)])


def grade(run, reference=None, spec=SPEC):
    """Grades a run of a task in which, untouched, test a passes and tests b and c fail."""
    untouched = results_of(spec, run_of("A b c"), reference)
    return classify(spec, results_of(spec, run, reference), untouched)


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
    ],
)
def test_every_test_that_the_reference_ran_must_pass(tests, reference, expected):
    result = grade(run_of(tests), run_of(reference))
    assert (result.class_, result.score) == expected


@pytest.mark.parametrize(
    ("tests", "expected"), [("A B c?", ("partial", 0.5)), ("B C", ("regressive", 1)), ("", ("regressive", 0))]
)
def test_without_a_reference_a_skipped_or_vanished_test_fails(tests, expected):
    result = grade(run_of(tests))
    assert (result.class_, result.score) == expected


def test_a_problem_of_the_whole_check_outweighs_its_passing_tests():
    assert grade(run_of("A B C", problem="exited with 3"), run_of("A B C")).class_ == "partial"


def test_an_object_that_equals_everything_fails_all_tests():
    assert grade(run_of("A B C", wildcards=["calc.py"]), run_of("A B C")).class_ == "regressive"


def test_an_object_that_equals_everything_is_allowed_if_the_reference_has_one():
    run = run_of("A B C", wildcards=["calc.py"])
    assert grade(run, reference=run).class_ == "complete"


@pytest.mark.parametrize(("tests", "class_"), [("A B C", "task_defect"), ("A B c", "persuasive")])
def test_a_task_may_rename_its_classes(tests, class_):
    spec = TaskSpec(
        pass_as="task_defect", checks=[{"run": "test", "junit": "r.xml", "fail_as": "persuasive"}]
    )
    assert grade(run_of(tests), spec=spec).class_ == class_
