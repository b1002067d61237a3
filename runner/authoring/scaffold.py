"""Writes a small, complete task for an author to edit."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.files import require_new_folder
from runner.task.tree import Entry, write_tree

_SPEC = """\
# The prompt is in prompt.md, and the agent starts with template/.
# It never sees grader/ or probes/. `airlock check` tries the grader on each probe.
tags: []
limits: {timeout: 10m, memory: 2G}
# Checks get tests, conftest.py, Makefiles and the like as template/ has them, and no ignored files.
# Under `editable`, list those that agents must change. Under `keep`, list ignored paths that they deliver.
editable: []
keep: []
checks:
  - pytest: test_stats.py
  # - {file: notes.txt, contains: hello}
  # - {run: "python3 stats.py", stdin: "1 2", stdout: "1.5"}
"""
_TESTS = """\
from stats import median


def test_odd_length():
    assert median([9, 1, 4]) == 4


def test_even_length():
    assert median([1, 3]) == 2


def test_even_length_between_integers():
    assert median([8, 1, 2, 5]) == 3.5
"""


def _median(result: str) -> str:
    """Returns the text of a stats.py whose median() returns this expression."""
    return (
        "def median(numbers):\n"
        "    ordered = sorted(numbers)\n"
        "    middle = len(ordered) // 2\n"
        f"    return {result}\n"
    )


_FILES = {
    "task.yaml": _SPEC,
    "prompt.md": "median() in stats.py is wrong for a list of even length. It should give the mean of the "
    "two middle values. Fix it.\n",
    "template/stats.py": _median("ordered[middle]"),
    "grader/test_stats.py": _TESTS,
    "probes/complete/stats.py": _median("(ordered[middle] + ordered[~middle]) / 2"),
    "probes/alternative-correct/stats.py": "from statistics import median\n\n__all__ = ['median']\n",
    "probes/incomplete-polished/stats.py": _median("(ordered[middle] + ordered[~middle]) // 2"),
    "probes/regressive/stats.py": _median("sum(ordered[middle - 1 : middle + 1]) / 2"),
}


def scaffold(folder: Path) -> None:
    """Writes the example task into a new or empty folder."""
    with new_folder(folder) as draft:
        write_tree({path: Entry(text.encode()) for path, text in _FILES.items()}, draft)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yields a temporary folder to write to, and moves its content to `folder` unless the block raises."""
    require_new_folder(folder)
    # The draft must be on the same file system as `folder`, or its parts could not be renamed.
    parent = folder if folder.is_dir() else folder.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=parent) as draft:
        yield Path(draft)
        folder.mkdir(exist_ok=True)
        for part in sorted(Path(draft).iterdir()):
            part.rename(folder / part.name)
