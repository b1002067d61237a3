"""grade(task image, changes, grader): the one function behind trials, regrades, probes and reproductions."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from runner.errors import BadInput, Fault
from runner.files import cache_dir, digest
from runner.grading.classes import check_results, classify, plain_class, results_of
from runner.grading.examine import Examination, Outcome, examine
from runner.results import CheckResult, Grade, Status
from runner.sandbox.changes import FILE_NAME, no_changes
from runner.sandbox.environment import Environment, expand
from runner.sandbox.probe import play_probe
from runner.sandbox.process import Clock, Sink
from runner.sandbox.work import Work, capture
from runner.task.model import REFERENCE
from runner.task.tree import Tree, read_tree, tree_digest

_STATUSES: dict[str, Status] = {"complete": "pass", "partial": "partial"}


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    # pass, partial or fail
    status: Status
    tampered: bool


class Grader:
    """Of one task. Safe to share between threads."""

    def __init__(self, environment: Environment) -> None:
        self.environment, self.task = environment, environment.task
        self._known: dict[str, Examination] = {}
        self._lock = threading.Lock()

    def grade(self, work: Work, log: Sink | None = None) -> Verdict:
        seen = examine(self.environment, work, log)
        results, untouched = results_of(self.task.spec, seen, self.reference()), self.untouched()
        grade = classify(self.task.spec, results, untouched)
        return Verdict(grade, _STATUSES.get(plain_class(grade.checks, untouched), "fail"), seen.tampered)

    def first_failure(self, work: Work) -> CheckResult | None:
        """None if the work passes. Quicker than `grade`, as it stops at the first check that fails."""
        spec, reference = self.task.spec, self.reference()

        def has_failed(index: int, outcome: Outcome) -> bool:
            known = reference.outcomes[index] if reference else None
            failed.extend(r for r in check_results(spec.checks[index], outcome, known) if not r.passed)
            return bool(failed)

        failed: list[CheckResult] = []
        seen = examine(self.environment, work, is_enough=has_failed)
        if not failed:
            grade = classify(spec, results_of(spec, seen, reference), self.untouched())
            failed = [result for result in grade.checks if not result.passed]
        return failed[0] if failed else None

    def grade_probe(self, probe: Tree, log: Sink | None = None) -> Verdict:
        with self.probe_work(probe, log) as work:
            return self.grade(work, log)

    def require_something_to_do(self) -> None:
        """Also settles the two known outcomes, so that no trial's container waits for them."""
        if all(result.passed for result in self.untouched()):
            raise Fault("task", "the task passes untouched. Add a check that fails until the work is done.")

    def untouched(self) -> list[CheckResult]:
        return results_of(self.task.spec, self._examined("untouched", self._no_work), self.reference())

    def reference(self) -> Examination | None:
        """Tells which tests there are. None where no check lists tests, or there is no reference."""
        if REFERENCE not in self.task.probes or not any(check.lists_tests for check in self.task.spec.checks):
            return None
        return self._examined(REFERENCE, lambda: self.probe_work(self.task.probes[REFERENCE]))

    @contextmanager
    def probe_work(self, probe: Tree, log: Sink | None = None) -> Iterator[Work]:
        environment = self.environment
        with tempfile.TemporaryDirectory() as scratch, environment.start_for_work() as shell:
            done = play_probe(environment, shell, probe, Clock(self.task.spec.limits.timeout), log)
            message = done.stdout.decode(errors="replace")
            work = capture(environment, shell, Path(scratch, FILE_NAME), message, reproducible=False)
            try:
                yield work
            finally:
                work.drop_snapshot(environment.engine)

    @contextmanager
    def _no_work(self) -> Iterator[Work]:
        if self.task.spec.grading == "live":
            with self.probe_work({}) as work:
                yield work
        else:
            with tempfile.TemporaryDirectory() as scratch:
                image = self.environment.image if self.task.spec.grading == "snapshot" else None
                yield Work(no_changes(Path(scratch, FILE_NAME)), image)

    def _examined(self, name: str, work: Callable[[], AbstractContextManager[Work]]) -> Examination:
        spec = self.task.spec
        with self._lock:
            if name not in self._known:
                settings = (
                    spec.limits.model_dump(exclude={"timeout"}),
                    expand(spec.env),
                    expand(spec.grader_env),
                )
                key = digest(name, _own_digest(), self.environment.image, self.task.digest, settings)
                file = cache_dir("examinations") / f"{key}.json"
                with suppress(BadInput):
                    self._known[name] = Examination.read(file)
            if name not in self._known:
                with work() as known:
                    seen = self._known[name] = examine(self.environment, known)
                # One bad moment, of load or of a flaky test, must not mislead every later run.
                is_sound = all(t.passed or t.skipped for o in seen.outcomes for t in o.tests) and not any(
                    outcome.problem for outcome in seen.outcomes
                )
                if not seen.was_halted and is_sound == (name == REFERENCE):
                    seen.write(file)
            return self._known[name]


@cache
def _own_digest() -> str:
    """A change to the grading code outdates what it cached."""
    return tree_digest(read_tree(Path(__file__).parent))
