"""Defines the flags of `airlock new --from-commit`, and the reasons for which a commit makes no task."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


@dataclass(frozen=True)
class FromCommitOptions:
    """Holds the flags of `airlock new` that describe the project, and the tasks to make from it."""

    # These patterns say which files are tests. Without any, the usual names do.
    tests: Sequence[str] = ()
    # If this is true, a suite that is too slow is never cut down.
    all_tests: bool = False
    run: str | None = None
    junit: str | None = None
    python: str | None = None
    image: str | None = None
    dockerfile: Path | None = None
    setup: Sequence[str] = ()
    memory: str | None = None
    grader_timeout: str | None = None
    # This model drafts the prompts.
    model: str | None = None
    # If this is true, task.yaml names the repository, and the task holds no copy of the template.
    link: bool = False
    # If this is true, probes that must fail are derived from the fix.
    probes: bool = True

    @property
    def limits(self) -> dict[str, str]:
        """Returns the limits that were given, as task.yaml spells them."""
        limits = {"memory": self.memory, "grader_timeout": self.grader_timeout}
        return {key: value for key, value in limits.items() if value}

    @property
    def has_own_image(self) -> bool:
        return bool(self.image or self.dockerfile)


class Cause(Enum):
    """Names a kind of reason for which a commit makes no task, as the table of a range words it."""

    NO_TEST = "changes no test"
    NO_CODE = "changes no code"
    HISTORY = "has no parent, or moves a submodule"
    SUBMODULE = "has a submodule that cannot be fetched"
    NO_COMMAND = "has no known test command"
    PYTHON = "needs another Python"
    SET_UP = "cannot be set up"
    TOO_SLOW = "has tests that take too long"
    FAILS = "has tests that fail with the fix"
    SKIPS = "has tests that skip with the fix"
    PROVES_NOTHING = "has tests that pass without the fix"


# Such a commit may make a task with this flag.
FLAG_FOR_CAUSE = {
    Cause.NO_COMMAND: "--run",
    Cause.PYTHON: "--python",
    Cause.SET_UP: "--dockerfile",
    Cause.TOO_SLOW: "--grader-timeout",
    Cause.FAILS: "--setup",
    Cause.SKIPS: "--setup",
}


class UnsuitableCommit(Exception):
    """Says why no task can be made from a commit. The message speaks of the commit as "it"."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause
