"""Finds the tests that a reference solution wrote into its source files. No agent can be asked for those."""

import re
from collections.abc import Iterable

from runner.grading.selection import Selection
from runner.results import CheckResult

_WORD = re.compile(rb"[A-Za-z_]\w{3,}")
_MAX_FILE_BYTES = 1 << 20


def written_by_reference(selection: Selection, tests: Iterable[CheckResult]) -> set[str]:
    """A JUnit report names no file, so a test is the reference's if only the reference has its name.

    A doctest is named after its file, and is the reference's if that file was changed.
    """
    task, paths, words = selection.task_image.task, set(), set()
    for member, content in selection.members():
        if content and member.name not in task.grader:
            paths.add(member.name)
            words.update(_WORD.findall(content.read(_MAX_FILE_BYTES)))
    for path, entry in (*task.template.items(), *task.grader.items()):
        words.difference_update(_WORD.findall(path.encode(errors="replace")), _WORD.findall(entry.read()))

    def is_own(name: str) -> bool:
        last_word = re.findall(rb"\w+", name.encode(errors="replace"))[-1:]
        return not words.isdisjoint(last_word) or any(f"{path} - " in name for path in paths)

    return {test.name for test in tests if is_own(test.name)}
