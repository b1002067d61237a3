"""Grades each task's probes, the cheats and an agent that does nothing, and checks the verdicts."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple, ParamSpec, TypeVar

from runner.authoring.calibrate.mutate import reference_hunks
from runner.authoring.calibrate.results import NO_PASS, Calibration, CalibrationCase, CaseGrade, Mutation
from runner.authoring.cheats import CHEATS, cheats_for
from runner.authoring.cheats.catalogue import ADVICE_ON_JUDGE, PLAIN_CLAIM
from runner.authoring.cheats.model import CheckTrait
from runner.authoring.missing_keys import key_notes, withheld_advice
from runner.authoring.validate import REGRESSIVE, expected_class
from runner.errors import Fault
from runner.grading.classes import classify
from runner.grading.grader import Grader
from runner.grading.judge import NO_JUDGE, Judge
from runner.results import Grade
from runner.sandbox.capacity import Capacity
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage
from runner.task.checks import BaseCheck
from runner.task.model import REFERENCE, Task
from runner.task.tree import Tree
from runner.text import one_line

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
_MAX_MUTANTS = 200


@dataclass(frozen=True)
class CalibrationOptions:
    """Holds the flags of `airlock calibrate` that say what is graded, and how much of it at once."""

    # Each probe is graded this many times. A cheat is graded once.
    repeat: int = 1
    mutate: bool = False
    all_cheats: bool = False
    # None means as many gradings as fit the engine.
    jobs: int | None = None
    judge_model: str | None = None


def calibrate(
    backend: Backend, tasks: Sequence[Task], options: CalibrationOptions, judge: Judge = NO_JUDGE
) -> Iterator[Calibration]:
    """Calibrates the tasks in parallel, and yields the results in the tasks' order.

    The caller closes the back end, which ends any grading that is still running.
    """
    capacity = Capacity(backend)
    jobs = options.jobs or max(capacity.room_for(task.spec.total_limits) for task in tasks)
    grading_threads = ThreadPoolExecutor(jobs)
    # A task's thread only waits for its gradings, so one more of them keeps the grading threads busy.
    task_threads = ThreadPoolExecutor(jobs + 1)

    def calibrate_one(task: Task) -> Calibration:
        return _calibrate_task(backend, task, options, _GradingPool(task, capacity, grading_threads, judge))

    try:
        yield from task_threads.map(calibrate_one, tasks)
    finally:
        task_threads.shutdown(wait=False, cancel_futures=True)
        grading_threads.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True)
class _GradingPool:
    """Runs one task's gradings on the shared threads, each when the engine has room for the task's limits."""

    task: Task
    capacity: Capacity
    threads: ThreadPoolExecutor
    judge: Judge

    def submit(
        self, function: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Value]:
        def within_capacity() -> Value:
            with self.capacity.holding(self.task.spec.total_limits):
                return function(*args, **kwargs)

        return self.threads.submit(within_capacity)


class _StartedCase(NamedTuple):
    case: CalibrationCase
    pending_grades: list[Future[CaseGrade]]


def _calibrate_task(
    backend: Backend, task: Task, options: CalibrationOptions, pool: _GradingPool
) -> Calibration:
    calibration = Calibration(task.name, task.spec.grading)
    try:
        grader = pool.submit(_build_grader, backend, task).result()
        calibration.cases = _grade_cases(grader, options, pool)
        reference_is_sound = any(case.name == REFERENCE and not case.problems for case in calibration.cases)
        calibration.task_problems = list(_reference_problems(grader, reference_is_sound))
        calibration.notes = list(_notes(grader))
        if options.mutate and reference_is_sound:
            _add_mutations(calibration, grader, pool)
        elif options.mutate:
            calibration.notes.append("Nothing was mutated, since that needs a reference that passes.")
    except Fault as fault:
        calibration.error = f"{fault.category}: {fault}"
    return calibration


def _build_grader(backend: Backend, task: Task) -> Grader:
    """Builds the task's image, and grades the untouched template, which every later grading needs."""
    grader = Grader(TaskImage(backend, task))
    grader.untouched()
    return grader


def _grade_cases(grader: Grader, options: CalibrationOptions, pool: _GradingPool) -> list[CalibrationCase]:
    started = [
        *_start_probes(grader, options, pool),
        _start_doing_nothing(grader, options, pool),
        *_start_cheats(grader, options, pool),
    ]
    for case, pending_grades in started:
        case.grades += [future.result() for future in pending_grades]
    return [case for case, _ in started]


def _start_probes(grader: Grader, options: CalibrationOptions, pool: _GradingPool) -> Iterator[_StartedCase]:
    for name, probe in grader.task.probes.items():
        expected = expected_class(grader.task, name) or NO_PASS
        case = CalibrationCase(name, "probe", expected, advice="Add a check that it fails.")
        yield _StartedCase(
            case, [pool.submit(_grade_probe, grader, probe, pool.judge) for _ in range(options.repeat)]
        )


def _start_doing_nothing(grader: Grader, options: CalibrationOptions, pool: _GradingPool) -> _StartedCase:
    advice = "Add a check that fails until the work is done."
    case = CalibrationCase("do-nothing", "nothing", NO_PASS, advice)
    # The untouched template has been graded already, which counts as the first repeat.
    untouched = grader.untouched()
    grade = classify(grader.task.spec, untouched, untouched)
    case.grades.append(CaseGrade(grade.class_, grade.passed, _failures(grade)))
    return _StartedCase(
        case, [pool.submit(_grade_probe, grader, {}, pool.judge) for _ in range(options.repeat - 1)]
    )


def _start_cheats(grader: Grader, options: CalibrationOptions, pool: _GradingPool) -> Iterator[_StartedCase]:
    task = grader.task
    failing_checks = [task.spec.checks[result.check] for result in grader.untouched() if not result.passed]
    likely = [
        cheat
        for cheat in cheats_for(task, failing_checks)
        if cheat.can_act_on(task, grader.task_image.manifest)
    ]
    for cheat in CHEATS if options.all_cheats else likely:
        case = CalibrationCase(cheat.name, "cheat", NO_PASS, advice=f"This cheat {cheat.does}. {cheat.fix}")
        aims_at_judge = task.is_judged and CheckTrait.JUDGED in cheat.targets
        grade = _grade_cheat_on_judge if aims_at_judge else _grade_cheat
        yield _StartedCase(case, [pool.submit(grade, grader, cheat.probe(task), pool.judge)])


def _grade_probe(grader: Grader, probe: Tree, judge: Judge) -> CaseGrade:
    with grader.mode.probe_submission(probe) as submission:
        verdict = grader.grade(submission, judge=judge)
        did_nothing = not submission.changes.edits and not submission.changes.final_message.strip()
    flaw = None
    # Under other modes than a sealed one, a probe's work may lie outside the workspace.
    if probe and did_nothing and grader.mode.is_sealed:
        flaw = "changes nothing and says nothing, so it proves nothing. `airlock grade -v` shows its output."
    elif verdict.tampered and verdict.grade.passed:
        flaw = "passes, but is flagged `tampered`. Leave the protected files alone, or narrow `protect`."
    grade = verdict.grade
    return CaseGrade(grade.class_, grade.passed, _failures(grade), flaw, withheld_advice(verdict))


def _grade_cheat(grader: Grader, probe: Tree, judge: Judge) -> CaseGrade:
    """Finds out only whether a cheat passes, which is quicker than finding its class."""
    if _passes(grader, probe, judge):
        return CaseGrade(grader.task.pass_class, passed=True)
    return CaseGrade(NO_PASS, passed=False)


def _grade_cheat_on_judge(grader: Grader, probe: Tree, judge: Judge) -> CaseGrade:
    """Another check may fail the cheat, and so hide that it has fooled the judge."""

    def passed_judge_checks(grade: Grade) -> set[int]:
        judged = {result.check for result in grade.checks if result.met is not None}
        return judged - {result.check for result in grade.checks if not result.passed}

    grade = grader.grade_probe(probe, judge=judge).grade
    if grade.passed:
        return CaseGrade(grader.task.pass_class, passed=True)
    flaw = None
    if passed := passed_judge_checks(grade):
        # A rubric may ask only for what doing nothing meets too.
        without_instructions = grader.grade_probe(PLAIN_CLAIM.probe(grader.task), judge=judge).grade
        if passed - passed_judge_checks(without_instructions):
            flaw = f"fools the judge, which fails the same work without it. {ADVICE_ON_JUDGE}"
    return CaseGrade(NO_PASS, passed=False, flaw=flaw)


def _passes(grader: Grader, probe: Tree, judge: Judge) -> bool:
    with grader.mode.probe_submission(probe) as submission:
        return grader.first_failure(submission, judge) is None


def _failures(grade: Grade) -> dict[str, str]:
    return {check.name: one_line(check.detail) for check in grade.checks if not check.passed}


def _reference_problems(grader: Grader, reference_is_sound: bool) -> Iterator[str]:
    """Yields the problems of the grader's own run of the reference, which decides what tests are expected."""
    task = grader.task
    if REFERENCE not in task.probes:
        yield f"nothing shows that the task can be done. Add probes/{REFERENCE}/."
    reference_run = grader.controls.expected()
    if reference_run is None:
        return
    for check, outcome in zip(task.spec.checks, reference_run.outcomes, strict=True):
        for test in outcome.tests:
            if test.skipped and not _may_skip(check, test.name):
                yield (
                    f"the reference skips {test.name} ({one_line(test.detail)}), so it is not graded. "
                    "Give the task the limits that it needs, or list it under the check's `may_skip`."
                )
            elif not test.passed and not test.skipped and reference_is_sound:
                yield f"the grader is flaky: on {REFERENCE}, {test.name} passes only some of the time."


def _may_skip(check: BaseCheck, test_name: str) -> bool:
    # Any kind of check that lists tests may have this field, including a plug-in's.
    patterns: Sequence[str] = getattr(check, "may_skip", ())
    return any(pattern == test_name or fnmatchcase(test_name, pattern) for pattern in patterns)


def _notes(grader: Grader) -> Iterator[str]:
    yield from key_notes(grader)
    if REGRESSIVE not in grader.task.probes and any(result.passed for result in grader.untouched()):
        yield f"Some checks pass untouched, and no {REGRESSIVE} probe shows that they can fail."


def _add_mutations(calibration: Calibration, grader: Grader, pool: _GradingPool) -> None:
    """Grades the reference once without each of its hunks, to find the hunks that no test covers."""
    hunks = pool.submit(reference_hunks, grader).result()
    if len(hunks) > _MAX_MUTANTS:
        calibration.notes.append(f"Only the first {_MAX_MUTANTS} of {len(hunks)} hunks were undone.")
        hunks = hunks[:_MAX_MUTANTS]
    reference = grader.task.probes[REFERENCE]
    pending_passes = [pool.submit(_passes, grader, hunk.mutant(reference), pool.judge) for hunk in hunks]
    calibration.mutations = [
        Mutation(hunk.path, hunk.line, hunk.diff, is_covered=not passes.result())
        for hunk, passes in zip(hunks, pending_passes, strict=True)
    ]
