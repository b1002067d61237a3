"""Names tests uniquely, and pairs the tests of two runs when their names differ from run to run.

A name counts as varying only once two runs of the same submission have shown that it does. A test that merely
took the place of another is therefore never mistaken for it.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from runner.files import digest
from runner.results import CheckResult
from runner.text import one_line

_MAX_NAME_LENGTH = 300
_HASH_LENGTH = 8
# This is matched backwards from where two names first differ. It covers the word in which they differ and
# the numbers before that word, such as the rest of a date.
_VARYING_END_REVERSED = re.compile(r"[^\W_]*(?:[\W_]*T?\d)*")


def with_unique_names(tests: Sequence[CheckResult]) -> list[CheckResult]:
    """Makes each name one printable line, and adds a suffix to names that would then be the same."""
    display_names = {test.name: one_line(test.name, _MAX_NAME_LENGTH) for test in tests}
    spellings = Counter(display_names.values())
    uses: Counter[str] = Counter()
    renamed = []
    for test in tests:
        name = display_names[test.name]
        # Unlike a number, a hash does not depend on the order in which the tests ran.
        if spellings[name] > 1 and name != test.name:
            name += f" #{digest(test.name)[:_HASH_LENGTH]}"
        while uses[name]:
            uses[name] += 1
            name += f" ({uses[name]})"
        uses[name] = 1
        renamed.append(test.model_copy(update={"name": name}))
    return renamed


def varying_prefixes(first: Sequence[CheckResult], second: Sequence[CheckResult]) -> set[str]:
    """Returns the stable beginnings of the names that differ between two runs of the same submission."""
    only_in_first = sorted(_names_only_in(first, second))
    only_in_second = sorted(_names_only_in(second, first))
    if len(only_in_first) != len(only_in_second):
        return set()
    return {_stable_prefix(pair) for pair in zip(only_in_first, only_in_second, strict=True)}


def named_as(
    tests: Sequence[CheckResult], expected: Sequence[CheckResult], prefixes: Collection[str]
) -> list[CheckResult]:
    """Gives each test with a varying name the name of one expected test that is otherwise missing.

    They pair in the order in which they ran. Skipped tests pair among themselves, as that order may vary too.
    """
    missing = _names_only_in(_skipped_last(expected), tests)
    surplus = _names_only_in(_skipped_last(tests), expected)
    new_names: dict[str, str] = {}
    for prefix in sorted(prefixes, key=len, reverse=True):
        missing_here, missing = _split_by_prefix(missing, prefix)
        surplus_here, surplus = _split_by_prefix(surplus, prefix)
        new_names.update(zip(surplus_here, missing_here, strict=False))
    return [
        test.model_copy(update={"name": new_names[test.name]}) if test.name in new_names else test
        for test in tests
    ]


def perhaps_renamed(tests: Sequence[CheckResult], expected: Sequence[CheckResult]) -> set[str]:
    """Returns the expected names that are missing, if another test ran that could be one of them."""
    missing = set(_names_only_in(expected, tests))
    surplus = set(_names_only_in(tests, expected))
    missing_functions = {_without_parameters(name) for name in missing}
    for test in tests:
        if test.name in surplus and (test.passed or _without_parameters(test.name) in missing_functions):
            return missing
    return set()


def _stable_prefix(names: tuple[str, str]) -> str:
    """Returns what two names share, up to their parameters or else up to the word in which they differ."""
    common = os.path.commonprefix(names)  # noqa: RUF071
    if "[" in common:
        return common[: common.index("[") + 1]
    varying_end = _VARYING_END_REVERSED.match(common[::-1])
    varying_length = varying_end.end() if varying_end else 0
    return common[: len(common) - varying_length]


def _without_parameters(name: str) -> str:
    return name.partition("[")[0]


def _skipped_last(tests: Sequence[CheckResult]) -> list[CheckResult]:
    return sorted(tests, key=lambda test: test.skipped)


def _split_by_prefix(names: list[str], prefix: str) -> tuple[list[str], list[str]]:
    """Returns the names that begin with the prefix, and the others."""
    matching = [name for name in names if name.startswith(prefix)]
    others = [name for name in names if not name.startswith(prefix)]
    return matching, others


def _names_only_in(tests: Sequence[CheckResult], others: Sequence[CheckResult]) -> list[str]:
    known = {test.name for test in others}
    return [test.name for test in tests if test.name not in known]
