"""Records the tasks that are left out of a suite, and words the refusal of tasks that cannot be loaded."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from runner.errors import BadInput
from runner.results import Record
from runner.text import counted, listed

# A refusal describes at most this many broken tasks, and as many missing features.
_MAX_PROBLEMS_SHOWN = 10


class UnsupportedTask(BadInput):
    """The task is well formed, but needs a feature that Airlock lacks. --skip-unsupported leaves it out.

    `fix` is a sentence that says how to make such a task run, if there is a way.
    """

    def __init__(self, place: str | Path, feature: str, fix: str = "") -> None:
        self.reason = f"Airlock does not support {feature}"
        self.fix = fix
        super().__init__(f"{place}: {self.reason}. {fix}".rstrip())


class LeftOutTask(Record):
    """Names a task that --exclude or --skip-unsupported kept out of a run. It counts in no figure."""

    task: str
    cause: Literal["excluded", "unsupported"]
    reason: str


def count_left_out(left_out: Sequence[LeftOutTask]) -> str:
    """Returns a text like "3 tasks left out (2 excluded, 1 unsupported)"."""
    causes = Counter(entry.cause for entry in left_out)
    by_cause = ", ".join(f"{count} {cause}" for cause, count in sorted(causes.items()))
    return f"{counted(len(left_out), 'task')} left out ({by_cause})"


def names_by_reason(left_out: Sequence[LeftOutTask]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for entry in left_out:
        names[entry.reason].append(entry.task)
    return names


def refusal(problems: Mapping[str, BadInput], usable_count: int) -> BadInput:
    """Returns one error for the tasks that did not load. `usable_count` is the number of those that did."""
    unsupported = {name: error for name, error in problems.items() if isinstance(error, UnsupportedTask)}
    broken = [name for name in problems if name not in unsupported]
    lines = [str(problems[name]) for name in broken[:_MAX_PROBLEMS_SHOWN]]
    if hidden := broken[_MAX_PROBLEMS_SHOWN:]:
        lines.append(f"Also broken: {listed(hidden)}. `airlock validate` describes them all.")
    lines += _unsupported_lines(unsupported)
    if usable_count:
        flags = ["--skip-unsupported"] if unsupported else []
        if len(broken) > _MAX_PROBLEMS_SHOWN:
            flags.append("--exclude PATTERN")
        else:
            flags += [f"--exclude {shlex.quote(name)}" for name in broken]
        lines.append(
            f"To leave out {counted(len(problems), 'task')} and go on with the other {usable_count}, "
            f"add {' '.join(flags)}."
        )
    return BadInput("\n".join(lines))


def _unsupported_lines(errors: Mapping[str, UnsupportedTask]) -> Iterator[str]:
    """Yields one line for each missing feature, however many tasks need it."""
    by_reason = defaultdict(list)
    for name, error in errors.items():
        by_reason[error.reason].append(name)
    groups = sorted(by_reason.values(), key=len, reverse=True)
    for names in groups[:_MAX_PROBLEMS_SHOWN]:
        error = errors[names[0]]
        if len(names) == 1:
            yield str(error)
        else:
            yield f"{len(names)} tasks ({listed(names)}): {error.reason}. {error.fix}".rstrip()
    if hidden := [name for names in groups[_MAX_PROBLEMS_SHOWN:] for name in names]:
        yield f"Also unsupported: {listed(hidden)}. `airlock validate` describes them all."
