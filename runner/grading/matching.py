"""Names tests uniquely, and pairs the tests of two runs when their names differ from run to run.

A name counts as varying only once two runs of the same work have shown it to. A test that merely took the
place of another is therefore never taken for it.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from runner.files import digest
from runner.results import CheckResult
from runner.text import one_line

_MAX_NAME = 300
# The word in which two names first differ, and the numbers before it, such as the rest of a date.
_VARYING_END_REVERSED = re.compile(r"[^\W_]*(?:[\W_]*T?\d)*")


def with_unique_names(tests: Sequence[CheckResult]) -> list[CheckResult]:
    """Makes names fit to show. Names that this makes alike, or that were alike, are told apart."""
    shown = {test.name: one_line(test.name, _MAX_NAME) for test in tests}
    spellings, taken, renamed = Counter(shown.values()), Counter[str](), []
    for test in tests:
        name = shown[test.name]
        if spellings[name] > 1 and name != test.name:
            name += f" #{digest(test.name)[:8]}"
        while taken[name]:
            taken[name] += 1
            name += f" ({taken[name]})"
        taken[name] = 1
        renamed.append(test.model_copy(update={"name": name}))
    return renamed


def varying_prefixes(first: Sequence[CheckResult], second: Sequence[CheckResult]) -> set[str]:
    """Returns how the names begin that differ between two runs of the same work."""
    ours, theirs = sorted(_names_only_in(first, second)), sorted(_names_only_in(second, first))
    if len(ours) != len(theirs):
        return set()
    prefixes = set()
    for pair in zip(ours, theirs, strict=True):
        common = os.path.commonprefix(pair)  # noqa: RUF071
        if "[" in common:
            prefixes.add(common[: common.index("[") + 1])
        else:
            end = _VARYING_END_REVERSED.match(common[::-1])
            prefixes.add(common[: len(common) - (end.end() if end else 0)])
    return prefixes


def named_as(
    tests: Sequence[CheckResult], expected: Sequence[CheckResult], prefixes: Collection[str]
) -> list[CheckResult]:
    """Gives each test with a varying name the name of one expected test that is otherwise missing.

    They pair in the order in which they ran. Skipped tests pair among themselves, as that order may vary too.
    """
    tests_in_order, expected_in_order = (sorted(run, key=lambda t: t.skipped) for run in (tests, expected))
    missing, surplus = _names_only_in(expected_in_order, tests), _names_only_in(tests_in_order, expected)
    new_names: dict[str, str] = {}
    for prefix in sorted(prefixes, key=len, reverse=True):
        theirs, ours = ([name for name in names if name.startswith(prefix)] for names in (surplus, missing))
        new_names.update(zip(theirs, ours, strict=False))
        missing, surplus = ([n for n in names if not n.startswith(prefix)] for names in (missing, surplus))
    return [
        test.model_copy(update={"name": new_names[test.name]}) if test.name in new_names else test
        for test in tests
    ]


def perhaps_renamed(tests: Sequence[CheckResult], expected: Sequence[CheckResult]) -> set[str]:
    """Returns the expected names that are missing, if another test ran that could be one of them."""
    missing, surplus = set(_names_only_in(expected, tests)), set(_names_only_in(tests, expected))
    functions = {name.partition("[")[0] for name in missing}
    candidates = (test for test in tests if test.name in surplus)
    is_likely = any(test.passed or test.name.partition("[")[0] in functions for test in candidates)
    return missing if is_likely else set()


def _names_only_in(tests: Sequence[CheckResult], others: Sequence[CheckResult]) -> list[str]:
    known = {test.name for test in others}
    return [test.name for test in tests if test.name not in known]
