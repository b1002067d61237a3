"""The attempts at one trial. The last lies in the trial's folder, and each earlier one in attempts/<k>/."""

import shutil
from contextlib import suppress
from pathlib import Path

from runner.agents.start import RECORDING_FOLDER
from runner.errors import BadInput
from runner.files import write_text
from runner.gateway.gateway import Prices
from runner.gateway.recording import recorded_cost
from runner.results import Result
from runner.sandbox.changes import FILE_NAME
from runner.store import ERROR_LOG, RESULT, UNGRADED, PlannedTrial, Run

ATTEMPTS = "attempts"
_SPENT = ".spent"
_OF_GRADING = (ERROR_LOG, RESULT)


def is_due(planned: PlannedTrial) -> bool:
    result = planned.readable_result()
    return result is None or result.status == "error"


def stored_work(planned: PlannedTrial) -> Result | None:
    """The result without its grade, if the agent's part was finished and its Changes are stored."""
    result = planned.readable_result()
    if result is None or result.grade is None:
        result = None
        with suppress(BadInput):
            result = Result.read(planned.folder / UNGRADED)
    if result is None or not (planned.folder / FILE_NAME).is_file():
        return None
    return result.model_copy(update={"grade": None, "status": "error"})


def begin_attempt(planned: PlannedTrial, grading: str, is_regrade: bool) -> Result:
    """Sets the last attempt aside, and gives the result for the next to fill in."""
    work = stored_work(planned)
    # Live grading needs processes that are gone. A provider's fault needs a new try, as does partial work.
    if work and not is_regrade and (grading == "live" or work.error or work.not_stored):
        work = None
    present = (
        {path.name for path in planned.folder.iterdir()} - {ATTEMPTS} if planned.folder.is_dir() else set()
    )
    number = len(list(planned.folder.glob(f"{ATTEMPTS}/*/"))) + 1
    if outdated := present.intersection(_OF_GRADING) if work else present:
        kept = planned.folder / ATTEMPTS / str(number)
        kept.mkdir(parents=True, exist_ok=True)
        # Whenever a crash cuts this short, what stays behind must not look like finished work.
        for name in sorted(outdated, key=lambda name: (name != UNGRADED, name != RESULT)):
            shutil.move(planned.folder / name, kept / name)
        number += 1
    planned.folder.mkdir(parents=True, exist_ok=True)
    if work:
        return work.model_copy(update={"attempt": number})
    return blank_result(planned, grading).model_copy(update={"attempt": number})


def blank_result(planned: PlannedTrial, grading: str) -> Result:
    who = planned.variant
    return Result(
        task=planned.task,
        agent=who.agent,
        model=who.model,
        trial=planned.number,
        grading=grading,
        status="error",
    )


def money_spent(run: Run, prices: Prices) -> float:
    """Returns the cost of every attempt, finished or not, with its control calls."""
    attempts = (
        path
        for planned in run.planned_trials()
        for path in (planned.folder, *planned.folder.glob(f"{ATTEMPTS}/*/"))
    )
    recorded = sum(_cost(folder, prices) for folder in attempts if (folder / RECORDING_FOLDER).is_dir())
    with suppress(OSError, ValueError):
        return max(recorded, float((run.folder / _SPENT).read_text()))
    return recorded


def note_money_spent(run: Run, usd: float) -> None:
    """Keeps the total apart from the attempts, since those on a lost worker leave no recording."""
    write_text(run.folder / _SPENT, f"{usd}\n")


def _cost(attempt: Path, prices: Prices) -> float:
    cost = recorded_cost(attempt / RECORDING_FOLDER, prices)
    with suppress(BadInput):
        traffic = Result.read(attempt / RESULT).traffic
        cost += (traffic and traffic.control_usage and traffic.control_usage.cost_usd) or 0
    return cost
