"""Tests that a run's tests are matched to the reference's by name, even if a name varies between runs."""

import random
import uuid
from datetime import datetime, timedelta

import pytest

from runner.grading.matching import named_as, perhaps_renamed, varying_prefixes, with_unique_names
from runner.results import CheckResult


def random_time(rng):
    return datetime(2024, 12, 31, 23, 59) + timedelta(seconds=rng.uniform(0, 10 ** rng.randint(1, 8)))


def random_temporary_folder(rng):
    return "/tmp/tmp" + "".join(rng.choices("abcdefghijklmnopqrstuvwxyz0123456789_", k=8))


VARYING_PARAMETERS = {
    "clock": lambda rng: random_time(rng).isoformat(),
    "american clock": lambda rng: random_time(rng).strftime("%m-%d-%Y %H:%M:%S.%f"),
    "address": lambda rng: f"<Option object at {rng.randrange(0x7F << 40, 0x80 << 40):#x}>",
    "random": lambda rng: repr(rng.random()),
    "uuid": lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "temporary path": lambda rng: f"{random_temporary_folder(rng)}/in.txt",
}
NAME_FORMATS = {
    "pytest": "tests/test_fields.py::TestDate::test_invalid[{}-{}]",
    "go": "example.com/spans.TestParse/{}/{}",
    "jest": "parser.reads {} as {}",
}
STABLE_NAMES = [
    "test_option[args0-[--a]-None]",
    "test_option[]",
    "test_invalid",
    "example.com/spans.TestParseAll",
]


def run_of(*names, passed=True, skipped=False):
    return [CheckResult(name=name, passed=passed and not skipped, skipped=skipped) for name in names]


def names_of(tests):
    return [test.name for test in tests]


def endless_runs(kind, form, seed):
    """Yields run after run of the same tests, of which three have names that vary."""
    rng = random.Random(seed)
    while True:
        yield run_of(
            *(NAME_FORMATS[form].format(VARYING_PARAMETERS[kind](rng), case) for case in "abc"), *STABLE_NAMES
        )


def learned_prefixes(expected, repeats):
    return {prefix for _ in range(3) for prefix in varying_prefixes(expected, next(repeats))}


@pytest.mark.parametrize("form", NAME_FORMATS)
@pytest.mark.parametrize("kind", VARYING_PARAMETERS)
def test_each_varying_test_gets_its_own_name_back(kind, form):
    for seed in range(30):
        repeats = endless_runs(kind, form, seed)
        expected = next(repeats)
        tests = next(repeats)
        assert perhaps_renamed(tests, expected) == set(names_of(expected[:3]))
        assert named_as(tests, expected, learned_prefixes(expected, repeats)) == expected


@pytest.mark.parametrize("form", NAME_FORMATS)
@pytest.mark.parametrize("kind", VARYING_PARAMETERS)
def test_a_vanished_test_stays_missing_although_another_took_its_place(kind, form):
    repeats = endless_runs(kind, form, 1)
    expected = next(repeats)
    prefixes = learned_prefixes(expected, repeats)
    for index in range(len(expected)):
        tests = next(repeats)
        tests[index : index + 1] = run_of("example.com/spans.TestParseNothing")
        assert len(set(names_of(expected)) - set(names_of(named_as(tests, expected, prefixes)))) == 1


def test_a_name_that_was_not_seen_to_vary_must_match():
    expected = run_of("test_a[1]", "test_now[10:00]")
    prefixes = varying_prefixes(expected, run_of("test_a[1]", "test_now[10:01]"))
    tests = named_as(run_of("test_a[2]", "test_now[10:02]"), expected, prefixes)
    assert names_of(tests) == ["test_a[2]", "test_now[10:00]"]


def test_runs_with_different_numbers_of_tests_give_no_prefixes():
    assert varying_prefixes(run_of("t[1]", "t[2]"), run_of("t[3]")) == set()


def test_a_skipped_test_pairs_with_the_skipped_one_in_whatever_order_they_ran():
    expected = [*run_of("t[1]", skipped=True), *run_of("t[2]")]
    tests = [*run_of("t[3]"), *run_of("t[4]", skipped=True)]
    assert named_as(tests, expected, {"t["}) == expected[::-1]


def test_a_file_that_fails_to_import_is_not_taken_for_a_renamed_test():
    assert perhaps_renamed(run_of("a.py", passed=False), run_of("a.py::t[1]")) == set()


def test_a_failed_test_of_the_same_function_may_be_a_renamed_test():
    assert perhaps_renamed(run_of("a.py::t[2]", passed=False), run_of("a.py::t[1]")) == {"a.py::t[1]"}


def random_run(rng):
    words = ["t[", "t[a", "1", "2", "]", " ", "  ", "\n", "\x00", "\x1b[0m", " (2)", "x" * 300]
    names = ("".join(rng.choices(words, k=rng.randint(0, 3))) for _ in range(rng.randint(0, 12)))
    return [
        CheckResult(name=name, passed=rng.random() < 0.5, detail=str(index))
        for index, name in enumerate(names)
    ]


def test_no_two_tests_are_ever_merged_and_no_result_changes():
    rng = random.Random(5)
    for _ in range(500):
        raw = random_run(rng)
        expected = with_unique_names(random_run(rng))
        prefixes = varying_prefixes(expected, with_unique_names(random_run(rng))) | {"t["}
        unique = with_unique_names(raw)
        for tests in (unique, named_as(unique, expected, prefixes)):
            assert len(set(names_of(tests))) == len(raw)
            assert all(name.isprintable() for name in names_of(tests))
            assert [(test.passed, test.detail) for test in tests] == [
                (test.passed, test.detail) for test in raw
            ]


def test_names_that_look_alike_get_the_same_suffixes_in_any_order():
    tests = run_of("t[a b]", "t[a  b]", "t[a\tb]", f"t[{'x' * 400}1]", f"t[{'x' * 400}2]")
    assert with_unique_names(tests) == with_unique_names(tests[::-1])[::-1]
