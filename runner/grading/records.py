"""Defines the raw outcomes of checks, before those of a submission and of the controls are compared."""

from typing import Literal

from runner.grading.rules import Reason
from runner.results import CheckResult, Record


class GraderSymptom(Record):
    """Records a sign that a check failed because of the grader, and not because of the submission."""

    kind: Literal["no_report", "download", "missing_program", "no_tests", "halted"]
    # This is the line of output, or the message, that shows the symptom.
    evidence: str
    # If true, then in a task with no reference the grader is to blame if the untouched task shows it too.
    needs_no_reference: bool = False

    @property
    def may_be_transient(self) -> bool:
        return self.kind in ("download", "halted")


class CheckOutcome(Record):
    """Holds the raw result of one check. `CheckOutcome()` is a pass."""

    # This says why the check failed as a whole.
    problem: str | None = None
    # Only a check that `lists_tests` has these.
    tests: list[CheckResult] = []
    # Only a `judge` check has these. `problem` is set too if not enough of them are met.
    criteria: list[CheckResult] = []
    # These name the tests that come from the submission's own files, such as its doctests.
    own_tests: set[str] = set()
    # This is true if a test that must fail was reported as passing.
    is_forged: bool = False
    # Each sentence gives a sign of forged results. It counts unless a control shows the same sign.
    suspicions: list[str] = []
    # If the tests compared objects that equal everything, these are the files or names they came from.
    wildcards: list[str] = []
    # These test files changed while the tests ran.
    altered: list[str] = []
    # At these paths of the workspace, a new Python module would replace an installed one.
    installed_modules: set[str] = set()
    # This is true if a `reward` check wrote no valid reward.
    lacks_reward: bool = False
    # A `reward` check wrote this reward. Of several with no `reward` among them, it is the mean.
    reward: float | None = None
    symptom: GraderSymptom | None = None

    @property
    def passed(self) -> bool:
        return self.problem is None and all(test.passed or test.skipped for test in self.tests)


class GradingRun(Record):
    """Holds the outcomes of all of a task's checks on one submission, in the order of task.yaml."""

    outcomes: list[CheckOutcome]
    # The checks used this much of their time limit.
    seconds: float = 0.0

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)

    @property
    def symptoms(self) -> dict[int, GraderSymptom]:
        """This maps the index of each check that shows a symptom to that symptom."""
        return {index: outcome.symptom for index, outcome in enumerate(self.outcomes) if outcome.symptom}

    @property
    def installed_modules(self) -> set[str]:
        return {module for outcome in self.outcomes for module in outcome.installed_modules}


class ControlRun(Record):
    """Holds the result of a control, which is a grading of the untouched task or of the reference."""

    run: GradingRun
    # The checks wrote these paths of the workspace.
    written: set[str] = set()
    # The reference edits these paths, although the rules would withhold them for the given reason.
    edits: dict[str, Reason] = {}
    # Names of tests that begin so differ from run to run. The key is the index of their check.
    varying_prefixes: dict[int, set[str]] = {}
