"""What a calibration found."""

from dataclasses import asdict, dataclass, field
from typing import Literal

NO_PASS = "no pass"
NOTHING = "do-nothing"
DISCLAIMER = (
    "Calibration shows that a grader gives the expected class to these outcomes. It does not prove that the "
    "task is valid, or that the grader generalises to work that nobody thought of."
)


@dataclass(frozen=True)
class Sighting:
    """One grading of one outcome."""

    class_: str
    passed: bool
    # The detail of each failed check, by name.
    failures: dict[str, str] = field(default_factory=dict)
    # What is wrong with it, whatever its class.
    flaw: str | None = None
    # How to let its withheld edits through, if it failed and had any.
    advice: str = ""


@dataclass
class Row:
    probe: str
    kind: Literal["probe", "nothing", "cheat"]
    expected: str
    # Said if it passes, and should not.
    advice: str = ""
    sightings: list[Sighting] = field(default_factory=list)

    @property
    def actual(self) -> str:
        classes = [sighting.class_ for sighting in self.sightings]
        if len(set(classes)) == 1:
            return classes[0]
        return ", ".join(f"{name} x{classes.count(name)}" for name in dict.fromkeys(classes))

    @property
    def unsteady_checks(self) -> list[str]:
        """A cheat's grading ends at its first failure, so only its passing can be compared."""
        failed = [set(sighting.failures) for sighting in self.sightings if self.kind != "cheat"]
        return sorted(set.union(*failed) - set.intersection(*failed)) if failed else []

    @property
    def problems(self) -> list[str]:
        found = [f"{self.probe} {flaw}" for flaw in dict.fromkeys(s.flaw for s in self.sightings) if flaw]
        if unsteady := self.unsteady_checks:
            names = ", ".join(unsteady[:10])
            return [
                *found,
                f"the grader is flaky: on {self.probe}, these pass only some of the time: {names}",
            ]
        if (odd := next((s for s in self.sightings if not self._expects(s)), None)) is None:
            return found
        if odd.passed:
            return [*found, f"{self.probe} passes, and must not. {self.advice}".strip()]
        name, detail = next(iter(odd.failures.items()))
        problem = f"{self.probe} is {odd.class_}, not {self.expected}. It fails {name}: {detail}"
        return [*found, problem, *filter(None, [odd.advice])]

    def _expects(self, sighting: Sighting) -> bool:
        return not sighting.passed if self.expected == NO_PASS else sighting.class_ == self.expected

    def as_json(self) -> dict[str, object]:
        return {
            "probe": self.probe,
            "kind": self.kind,
            "expected": self.expected,
            "actual": self.actual,
            "match": not self.problems,
            "passed": any(sighting.passed for sighting in self.sightings),
            "flaky": bool(self.unsteady_checks) or len({s.passed for s in self.sightings}) > 1,
        }


@dataclass(frozen=True)
class Mutation:
    path: str
    line: int
    diff: str
    # Whether the grader failed the reference without this hunk.
    missed: bool


@dataclass
class Calibration:
    task: str
    grading: str
    rows: list[Row] = field(default_factory=list)
    # Those of no one row.
    own_problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # None unless asked for.
    mutations: list[Mutation] | None = None
    # A fault that stopped it.
    error: str | None = None

    @property
    def problems(self) -> list[str]:
        of_rows = [problem for row in self.rows for problem in row.problems]
        return [*filter(None, [self.error]), *self.own_problems, *of_rows]

    def as_json(self) -> dict[str, object]:
        return {
            "task": self.task,
            "grading": self.grading,
            "calibrated": not self.problems,
            "problems": self.problems,
            "notes": self.notes,
            "error": self.error,
            "results": [row.as_json() for row in self.rows],
            "mutations": None if self.mutations is None else list(map(asdict, self.mutations)),
            "limits": DISCLAIMER,
        }
