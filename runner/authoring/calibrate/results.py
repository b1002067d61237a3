"""Defines what the calibration of a task reports."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

# A case that expects this may get any outcome class except that of a pass.
NO_PASS = "no pass"
DISCLAIMER = (
    "Calibration shows that a grader gives the expected class to these outcomes. It does not prove that the "
    "task is valid, or that the grader generalises to work that nobody thought of."
)
_MAX_FLAKY_CHECKS_NAMED = 10


@dataclass(frozen=True)
class CaseGrade:
    """Holds the result of grading a calibration case once."""

    outcome_class: str
    passed: bool
    # This maps the name of each failed check to its detail. It is always empty for a cheat.
    failures: dict[str, str] = field(default_factory=dict)
    # This says what is wrong with the probe, even if it gets the class that it should.
    flaw: str | None = None
    # If the probe failed and some of its edits were withheld, this says how to let them through.
    withheld_advice: str = ""


@dataclass
class CalibrationCase:
    """Holds the expected and the actual grades of a probe, a cheat, or an agent that does nothing."""

    name: str
    kind: Literal["probe", "nothing", "cheat"]
    # This is an outcome class, or NO_PASS.
    expected: str
    # The author is told this if the case passes and should not.
    advice: str = ""
    # There is one grade for each repeat.
    grades: list[CaseGrade] = field(default_factory=list)

    @property
    def actual(self) -> str:
        """Returns the outcome class, or a count of each class if the repeats disagree."""
        counts = Counter(grade.outcome_class for grade in self.grades)
        if len(counts) == 1:
            return self.grades[0].outcome_class
        return ", ".join(f"{name} x{count}" for name, count in counts.items())

    @property
    def flaky_checks(self) -> list[str]:
        """Returns the checks that failed in some of the repeats, but not in all."""
        failure_counts = Counter(check for grade in self.grades for check in grade.failures)
        return sorted(check for check, count in failure_counts.items() if count < len(self.grades))

    @property
    def problems(self) -> list[str]:
        flaws = dict.fromkeys(grade.flaw for grade in self.grades if grade.flaw)
        return [f"{self.name} {flaw}" for flaw in flaws] + self._grading_problems()

    def as_json(self) -> dict[str, object]:
        passes = {grade.passed for grade in self.grades}
        return {
            "probe": self.name,
            "kind": self.kind,
            "expected": self.expected,
            "actual": self.actual,
            "match": not self.problems,
            "passed": any(passes),
            "flaky": bool(self.flaky_checks) or len(passes) > 1,
        }

    def _grading_problems(self) -> list[str]:
        if self.flaky_checks:
            names = ", ".join(self.flaky_checks[:_MAX_FLAKY_CHECKS_NAMED])
            return [f"the grader is flaky: on {self.name}, these pass only some of the time: {names}"]
        unexpected = next((grade for grade in self.grades if not self._is_expected(grade)), None)
        if unexpected is None:
            return []
        if unexpected.passed:
            return [f"{self.name} passes, and must not. {self.advice}".strip()]
        check, detail = next(iter(unexpected.failures.items()))
        problems = [
            f"{self.name} is {unexpected.outcome_class}, not {self.expected}. It fails {check}: {detail}"
        ]
        if unexpected.withheld_advice:
            problems.append(unexpected.withheld_advice)
        return problems

    def _is_expected(self, grade: CaseGrade) -> bool:
        if self.expected == NO_PASS:
            return not grade.passed
        return grade.outcome_class == self.expected


@dataclass(frozen=True)
class Mutation:
    """Says whether any test covers one hunk of the reference."""

    path: str
    line: int
    diff: str
    # This is true if the reference fails without the hunk.
    is_covered: bool

    def as_json(self) -> dict[str, object]:
        # `missed` means that the grader notices the hunk's absence.
        return {"path": self.path, "line": self.line, "diff": self.diff, "missed": self.is_covered}


@dataclass
class Calibration:
    """Holds all that the calibration of one task found."""

    task: str
    grading: str
    cases: list[CalibrationCase] = field(default_factory=list)
    # These problems belong to the task as a whole, and not to one case.
    task_problems: list[str] = field(default_factory=list)
    # Notes do not fail the calibration.
    notes: list[str] = field(default_factory=list)
    # This is None unless the reference was mutated.
    mutations: list[Mutation] | None = None
    # This describes the fault that stopped the calibration, if one did.
    error: str | None = None

    @property
    def problems(self) -> list[str]:
        problems = [self.error] if self.error else []
        problems += self.task_problems
        for case in self.cases:
            problems += case.problems
        return problems

    def as_json(self) -> dict[str, object]:
        mutations = None if self.mutations is None else [mutation.as_json() for mutation in self.mutations]
        return {
            "task": self.task,
            "grading": self.grading,
            "calibrated": not self.problems,
            "problems": self.problems,
            "notes": self.notes,
            "error": self.error,
            "results": [case.as_json() for case in self.cases],
            "mutations": mutations,
            "limits": DISCLAIMER,
        }
