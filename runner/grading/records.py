"""What running a task's checks gives, before it is compared with the reference and the untouched task."""

from typing import Literal

from runner.results import CheckResult, Record


class Trouble(Record):
    """A sign that a check failed for a reason other than the work."""

    kind: Literal["no_report", "download", "missing_program", "no_tests", "halted"]
    # The line that shows it.
    words: str
    # Whether it is enough that the untouched task has it too, where there is no reference to ask.
    needs_no_reference: bool = False

    @property
    def may_clear(self) -> bool:
        return self.kind in ("download", "halted")


class CheckOutcome(Record):
    """The raw result of one check."""

    # What failed the check as a whole.
    problem: str | None = None
    tests: list[CheckResult] = []
    # The names of those tests that come from files of the work, such as its doctests.
    own_tests: set[str] = set()
    # A test that must fail was reported as passing.
    is_forged: bool = False
    # Where objects that equal everything came from, if the tests compared any.
    wildcards: list[str] = []
    # The test files that changed while the tests ran.
    altered: list[str] = []
    # The paths of the workspace at which a new Python module would replace an installed one.
    installed_modules: set[str] = set()
    lacks_reward: bool = False
    trouble: Trouble | None = None

    @property
    def passed(self) -> bool:
        return self.problem is None and all(test.passed or test.skipped for test in self.tests)


class CheckRun(Record):
    """The raw results of all of a task's checks on one piece of work."""

    outcomes: list[CheckOutcome]

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)

    @property
    def troubles(self) -> dict[int, Trouble]:
        """By the position of the check."""
        return {index: outcome.trouble for index, outcome in enumerate(self.outcomes) if outcome.trouble}


class Observed(Record):
    """What the runs without an agent showed of a task's files. Paths are relative to the workspace."""

    # What the reference changes, of the paths that would otherwise be withheld.
    reference_edits: set[str] = set()
    # The files that the checks write.
    written: set[str] = set()
    # Those of them that the checks make from nothing when they pass, so that no work needs to bring them.
    generated: set[str] = set()
    installed_modules: set[str] = set()
