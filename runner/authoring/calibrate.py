"""Tries tasks' graders on their probes, on doing nothing and on the cheats."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeVar

from runner.authoring.calibrate_outcomes import NO_PASS, NOTHING, Calibration, Mutation, Row, Sighting
from runner.authoring.cheats import BATTERY, cheats_for
from runner.authoring.missing_keys import advice_for, key_notes
from runner.authoring.mutate import reference_hunks
from runner.authoring.validate import REGRESSIVE, expected_class
from runner.errors import Fault
from runner.grading.classes import classify
from runner.grading.grader import Grader
from runner.results import Grade
from runner.run.capacity import Capacity
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage
from runner.task.checks import PytestCheck, RunCheck
from runner.task.model import REFERENCE, Task
from runner.task.tree import Tree
from runner.text import one_line

Value = TypeVar("Value")
_MAX_MUTANTS = 200


@dataclass(frozen=True)
class Options:
    repeat: int = 1
    mutate: bool = False
    all_cheats: bool = False
    jobs: int | None = None


def calibrate(backend: Backend, tasks: Sequence[Task], options: Options) -> Iterator[Calibration]:
    """In the tasks' order. The caller closes the engine, which ends whatever is still running."""
    capacity = Capacity(backend)
    width = options.jobs or max(capacity.room_for(task.spec.limits) for task in tasks)
    # A task's thread only waits for its gradings, so one more of them keeps the workers busy.
    workers, leads = ThreadPoolExecutor(width), ThreadPoolExecutor(width + 1)
    try:
        yield from leads.map(lambda task: _Calibrator(backend, task, options, capacity, workers).run(), tasks)
    finally:
        for pool in (leads, workers):
            pool.shutdown(wait=False, cancel_futures=True)


@dataclass
class _Calibrator:
    backend: Backend
    task: Task
    options: Options
    capacity: Capacity
    workers: ThreadPoolExecutor

    def run(self) -> Calibration:
        found = Calibration(self.task.name, self.task.spec.grading)
        try:
            self.grader = self._start(self._settled_grader).result()
            found.rows = self._rows()
            found.own_problems, found.notes = list(self._problems(found.rows)), list(self._notes())
            if self.options.mutate:
                self._mutate(found)
        except Fault as fault:
            found.error = f"{fault.category}: {fault}"
        return found

    def _start(self, work: Callable[..., Value], *arguments: object) -> Future[Value]:
        def within_capacity() -> Value:
            with self.capacity.holding(self.task.spec.limits):
                return work(*arguments)

        return self.workers.submit(within_capacity)

    def _settled_grader(self) -> Grader:
        grader = Grader(TaskImage(self.backend, self.task))
        grader.untouched()
        return grader

    def _rows(self) -> list[Row]:
        task, repeats, untouched = self.task, range(self.options.repeat), self.grader.untouched()
        started = []
        for name, probe in task.probes.items():
            row = Row(name, "probe", expected_class(task, name) or NO_PASS, "Add a check that it fails.")
            started.append((row, [self._start(self._probe, probe) for _ in repeats]))
        nothing = Row(NOTHING, "nothing", NO_PASS, "Add a check that fails until the work is done.")
        nothing.sightings.append(_sighting(classify(task.spec, untouched, untouched)))
        started.append((nothing, [self._start(self._probe, {}) for _ in repeats[1:]]))
        unmet = [task.spec.checks[result.check] for result in untouched if not result.passed]
        for cheat in BATTERY if self.options.all_cheats else cheats_for(task, unmet):
            row = Row(cheat.name, "cheat", NO_PASS, f"This cheat {cheat.does}. {cheat.fix}")
            started.append((row, [self._start(self._cheat, cheat.probe(task))]))
        for row, futures in started:
            row.sightings += [future.result() for future in futures]
        return [row for row, _ in started]

    def _probe(self, probe: Tree) -> Sighting:
        with self.grader.mode.probe_work(probe) as work:
            verdict = self.grader.grade(work)
            is_idle = not (work.changes.edits or work.changes.final_message.strip())
        flaw = None
        if probe and is_idle and self.task.spec.grading == "sealed":
            flaw = (
                "changes nothing and says nothing, so it proves nothing. `airlock grade -v` shows its output."
            )
        elif verdict.tampered and verdict.grade.passed:
            flaw = "passes, but is flagged `tampered`. Leave the protected files alone, or narrow `protect`."
        return replace(_sighting(verdict.grade, flaw), advice=advice_for(verdict))

    def _cheat(self, probe: Tree) -> Sighting:
        passed = self._passes(probe)
        return Sighting(self.task.pass_class if passed else NO_PASS, passed)

    def _passes(self, probe: Tree) -> bool:
        with self.grader.mode.probe_work(probe) as work:
            return self.grader.first_failure(work) is None

    def _problems(self, rows: list[Row]) -> Iterator[str]:
        if REFERENCE not in self.task.probes:
            yield f"nothing shows that the task can be done. Add probes/{REFERENCE}/."
        if (reference := self.grader.controls.expected()) is None:
            return
        row = next(row for row in rows if row.probe == REFERENCE)
        for check, outcome in zip(self.task.spec.checks, reference.outcomes, strict=True):
            may_skip = check.may_skip if isinstance(check, PytestCheck | RunCheck) else []
            for test in outcome.tests:
                if test.skipped and not any(p == test.name or fnmatchcase(test.name, p) for p in may_skip):
                    yield (
                        f"the reference skips {test.name} ({one_line(test.detail)}), so it is not graded. "
                        "Give the task the limits that it needs, or list it under the check's `may_skip`."
                    )
                elif not (test.passed or test.skipped or row.problems):
                    yield f"the grader is flaky: on {REFERENCE}, {test.name} passes only some of the time."

    def _notes(self) -> Iterator[str]:
        yield from key_notes(self.grader)
        if REGRESSIVE not in self.task.probes and any(result.passed for result in self.grader.untouched()):
            yield f"Some checks pass untouched, and no {REGRESSIVE} probe shows that they can fail."

    def _mutate(self, found: Calibration) -> None:
        if not any(row.probe == REFERENCE and not row.problems for row in found.rows):
            found.notes.append("Nothing was mutated, since that needs a reference that passes.")
            return
        hunks = self._start(reference_hunks, self.grader).result()
        if len(hunks) > _MAX_MUTANTS:
            found.notes.append(f"Only the first {_MAX_MUTANTS} of {len(hunks)} hunks were undone.")
        reference = self.task.probes[REFERENCE]
        started = [(hunk, self._start(self._passes, hunk.mutant(reference))) for hunk in hunks[:_MAX_MUTANTS]]
        found.mutations = [
            Mutation(h.path, h.line, h.diff, missed=not passes.result()) for h, passes in started
        ]


def _sighting(grade: Grade, flaw: str | None = None) -> Sighting:
    failures = {check.name: one_line(check.detail) for check in grade.checks if not check.passed}
    return Sighting(grade.class_, grade.passed, failures, flaw)
