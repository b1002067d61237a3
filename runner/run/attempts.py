"""The attempts at one trial. The last lies in the trial's folder, and each earlier one in attempts/<k>/."""

import shutil
from contextlib import suppress
from pathlib import Path

from runner.agent.seat import RECORDING_FOLDER
from runner.errors import BadInput
from runner.files import write_text
from runner.gateway.hub import Prices
from runner.gateway.recording import recorded_cost
from runner.results import Result
from runner.sandbox.changes import FILE_NAME
from runner.store import ERROR_LOG, RESULT, UNGRADED, Run, Slot

ATTEMPTS = "attempts"
_SPENT = ".spent"
_OF_GRADING = (ERROR_LOG, RESULT)


def is_due(slot: Slot) -> bool:
    result = slot.readable_result()
    return result is None or result.status == "error"


def stored_work(slot: Slot) -> Result | None:
    """The result without its grade, if the agent's part was finished and its Changes are stored."""
    result = slot.readable_result()
    if result is None or result.grade is None:
        result = None
        with suppress(BadInput):
            result = Result.read(slot.folder / UNGRADED)
    if result is None or not (slot.folder / FILE_NAME).is_file():
        return None
    return result.model_copy(update={"grade": None, "status": "error"})


def begin_attempt(slot: Slot, grading: str, is_regrade: bool) -> Result:
    """Sets the last attempt aside, and gives the result for the next to fill in."""
    work = stored_work(slot)
    # Live grading needs processes that are gone. A provider's fault needs a new try, as does partial work.
    if work and not is_regrade and (grading == "live" or work.error or work.not_stored):
        work = None
    present = {path.name for path in slot.folder.iterdir()} - {ATTEMPTS} if slot.folder.is_dir() else set()
    number = len(list(slot.folder.glob(f"{ATTEMPTS}/*/"))) + 1
    if outdated := present.intersection(_OF_GRADING) if work else present:
        kept = slot.folder / ATTEMPTS / str(number)
        kept.mkdir(parents=True, exist_ok=True)
        # Whenever a crash cuts this short, what stays behind must not look like finished work.
        for name in sorted(outdated, key=lambda name: (name != UNGRADED, name != RESULT)):
            shutil.move(slot.folder / name, kept / name)
        number += 1
    slot.folder.mkdir(parents=True, exist_ok=True)
    if work:
        return work.model_copy(update={"attempt": number})
    return blank_result(slot, grading).model_copy(update={"attempt": number})


def blank_result(slot: Slot, grading: str) -> Result:
    who = slot.contender
    return Result(
        task=slot.task, agent=who.agent, model=who.model, trial=slot.number, grading=grading, status="error"
    )


def money_spent(run: Run, prices: Prices) -> float:
    """Returns the cost of every attempt, finished or not, with its control calls."""
    attempts = (path for slot in run.slots() for path in (slot.folder, *slot.folder.glob(f"{ATTEMPTS}/*/")))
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
