"""Grades a stored trial again, and says whether its verdict repeats."""

from runner.grading.blame import grade_with_control
from runner.grading.grader import Grader
from runner.grading.judge import Judge
from runner.grading.judgement import with_verdict
from runner.results import Record, Result
from runner.run.attempts import blank_result, ungraded_result
from runner.run.stored_trial import StoredTrial
from runner.sandbox.model import Sink
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage

_MOST_DIFFERENCES = 20


class Reproduction(Record):
    """Sets a trial's stored result beside a new one. `airlock repro --json` prints this."""

    trial: str
    repeats: bool
    # This is None for an iteration, which was never graded.
    stored: Result | None
    now: Result
    # These say what differs, and whatever else the reader must know.
    notes: list[str] = []
    # Only a replay sets these two.
    changes_match: bool | None = None
    diverged_at: int | None = None


def grade_again(backend: Backend, trial: StoredTrial, log: Sink | None = None) -> Reproduction:
    submission = trial.submission(backend)
    grader = Grader(TaskImage(backend, trial.task))
    judge = Judge(trial.stored_run.settings.judge_model, None, trial.planned.paths.judge_answers, trial.mask)
    verdict = grade_with_control(grader, submission, log, trial.mask, judge)
    if trial.iteration is not None:
        now = with_verdict(_result_at_checkpoint(trial), verdict, submission)
        return Reproduction(
            trial=str(trial.planned.folder), repeats=now.status == "pass", stored=None, now=now
        )
    reproduction = compare_with_stored(trial, with_verdict(trial.ungraded_result(), verdict, submission))
    if judge.use:
        reproduction.notes.append(f"The recorded answers of the judge, {judge.use.model}, were used.")
    if grader.mode.grades_in_place:
        reproduction.notes.append(
            "A snapshot holds files. What the agent left running was not started again."
        )
    return reproduction


def compare_with_stored(trial: StoredTrial, now: Result) -> Reproduction:
    """A verdict repeats if the status, the class and every check are as they were."""
    stored = trial.planned.result()
    before = _verdict_parts(stored) if stored else {}
    after = _verdict_parts(now)
    differences = [
        f"{name}: was {before.get(name, 'absent')}, is {after.get(name, 'absent')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    return Reproduction(
        trial=str(trial.planned.folder),
        repeats=not differences,
        stored=stored,
        now=trial.mask.record(now, "withheld"),
        notes=differences[:_MOST_DIFFERENCES],
    )


def _result_at_checkpoint(trial: StoredTrial) -> Result:
    """Returns an ungraded result in which nothing about how the trial ended later counts."""
    result = ungraded_result(trial.planned) or blank_result(trial.planned, trial.task.spec.grading)
    return result.model_copy(update={"stop": "exited", "error": None, "claims_done": False, "flags": []})


def _verdict_parts(result: Result) -> dict[str, str]:
    parts = {"the status": str(result.status), "the class": "none"}
    if result.grade:
        parts["the class"] = result.grade.class_
        for check in result.grade.checks:
            parts[f"{check.name} (check {check.check + 1})"] = "passing" if check.passed else "failing"
    return parts
