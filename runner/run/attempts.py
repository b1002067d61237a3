"""Keeps the attempts at a trial apart. The latest is in the trial's folder, and earlier ones in attempts/."""

import shutil
from contextlib import suppress
from typing import NamedTuple

from runner.errors import BadInput
from runner.files import write_text
from runner.gateway.gateway import Prices
from runner.gateway.recording import recorded_cost
from runner.grading.judge import read_answers
from runner.grading.modes import mode_class
from runner.results import Result
from runner.store import PlannedTrial, Run, TrialPaths


class AttemptStart(NamedTuple):
    """Says from where the next attempt at a trial starts. The fields are those of TrialJob."""

    initial_result: Result
    grades_stored_work: bool


def is_due(planned: PlannedTrial) -> bool:
    """Tells whether a run or a resume has to run this trial."""
    result = planned.readable_result()
    return result is None or result.status == "error"


def ungraded_result(planned: PlannedTrial) -> Result | None:
    """Returns the trial's result without its grade, if the agent finished and its Changes are stored."""
    result = planned.readable_result()
    if result is None or result.grade is None:
        try:
            result = Result.read(planned.paths.ungraded_result)
        except BadInput:
            return None
    if not planned.paths.changes.is_file():
        return None
    return result.model_copy(update={"grade": None, "status": "error"})


def begin_attempt(planned: PlannedTrial, grading: str, is_regrade: bool) -> AttemptStart:
    """Moves the last attempt's files aside, and says from where the next attempt starts.

    Where the last attempt's work can simply be graded again, that work stays, and so the agent does not run.
    """
    paths = planned.paths
    paths.folder.mkdir(parents=True, exist_ok=True)
    finished = ungraded_result(planned)
    if finished and (is_regrade or _can_be_graded_again(finished, grading)):
        initial = finished
        outdated = [file for file in (paths.result, paths.error_log) if file.exists()]
    else:
        initial = blank_result(planned, grading)
        outdated = [file for file in paths.folder.iterdir() if file != paths.attempts]
    number = len(paths.earlier_attempts()) + 1
    if outdated:
        attempt_folder = paths.attempts / str(number)
        attempt_folder.mkdir(parents=True, exist_ok=True)
        # The results go first, so that what a crash leaves behind never looks like finished work.
        outdated.sort(key=lambda file: (file != paths.ungraded_result, file != paths.result))
        for file in outdated:
            shutil.move(file, attempt_folder / file.name)
        number += 1
    return AttemptStart(
        initial.model_copy(update={"attempt": number}), grades_stored_work=initial is finished
    )


def blank_result(planned: PlannedTrial, grading: str) -> Result:
    return Result(
        task=planned.task,
        agent=planned.variant.agent,
        model=planned.variant.model,
        trial=planned.number,
        grading=grading,
        status="error",
    )


def money_spent(run: Run, prices: Prices) -> float:
    """Returns the cost of every attempt, finished or not, with its control calls and its judge."""
    recorded = 0.0
    for planned in run.planned_trials():
        for attempt in (planned.paths, *planned.paths.earlier_attempts()):
            if attempt.model_calls.is_dir():
                recorded += _cost_of_attempt(attempt, prices)
            recorded += sum(answer.usage.cost_usd or 0 for answer in read_answers(attempt.judge_answers))
    with suppress(OSError, ValueError):
        return max(recorded, float(run.spending_file.read_text()))
    return recorded


def note_money_spent(run: Run, usd: float) -> None:
    write_text(run.spending_file, f"{usd}\n")


def _can_be_graded_again(finished: Result, grading: str) -> bool:
    """Grading in place needs processes that are gone. A fault or lost files need the agent again."""
    return not (mode_class(grading).grades_in_place or finished.error or finished.not_stored)


def _cost_of_attempt(attempt: TrialPaths, prices: Prices) -> float:
    cost = recorded_cost(attempt.model_calls, prices)
    with suppress(BadInput):
        traffic = Result.read(attempt.result).traffic
        if traffic and traffic.control_usage:
            cost += traffic.control_usage.cost_usd or 0
    return cost
