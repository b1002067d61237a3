"""Grades an agent's work, and counts a failure against the agent only if the grader works without it."""

import time

from runner.errors import Fault
from runner.grading.controls import UNTOUCHED, Controls
from runner.grading.grader import Grader, Verdict
from runner.grading.records import Trouble
from runner.masking import Masker
from runner.sandbox.model import Sink
from runner.sandbox.submission import Submission
from runner.task.model import REFERENCE

_WHAT_HAPPENED = {
    "no_report": "the grader gives no verdict",
    "download": "a download of the grader's fails",
    "missing_program": "the grader lacks a program",
    "no_tests": "the grader fails with no sign that its tests ran",
    "halted": "the grader does not finish",
}


def grade_with_control(grader: Grader, work: Submission, log: Sink | None, mask: Masker) -> Verdict:
    """Raises a Fault if a check is in trouble, and is so without the agent's work too."""
    began, controls = time.monotonic(), grader.controls
    verdict, earlier = grader.grade(work, log, mask), controls.untouched.run.troubles
    troubles = {at: each for at, each in verdict.troubles.items() if not _is_usual(controls, at, each)}
    if troubles:
        _require_working_grader(controls, troubles, began)
    # The controls' downloads work, so the network may have been down for a moment.
    lost_a_download = any(each.kind == "download" and at not in earlier for at, each in troubles.items())
    if lost_a_download and grader.task.spec.grader_network != "none" and not work.live:
        return grader.grade(work, log, mask)
    return verdict


def _is_usual(controls: Controls, index: int, trouble: Trouble) -> bool:
    """Tells whether any failure of this check looks so, as when it tries a download and goes on without."""
    untouched = controls.untouched.run.troubles.get(index)
    if trouble.needs_no_reference or not untouched or untouched.kind != trouble.kind:
        return False
    return not controls.has_reference or controls.is_known_to_work(index)


def _require_working_grader(controls: Controls, troubles: dict[int, Trouble], since: float) -> None:
    earlier = controls.untouched.run.troubles
    # Where the untouched task is always in trouble, as one that does not compile is, it tells nothing.
    is_known = controls.has_reference and troubles.keys() <= earlier.keys()
    shared = _in_common(earlier if is_known else controls.run_again(UNTOUCHED, since).troubles, troubles)
    if shared and controls.has_reference:
        shared = _in_common(controls.run_again(REFERENCE, since).troubles, shared)
        control, fix = (
            "the reference solution",
            "Mend the task and `airlock regrade` the run, or resume it.",
        )
    else:
        shared = {at: found for at, found in shared.items() if found.needs_no_reference or at not in earlier}
        control = "the untouched task"
        fix = f"Mend the task, or add probes/{REFERENCE} if the work is meant to. Then `airlock regrade`."
    for index, trouble in shared.items():
        raise Fault(
            "task",
            f"{_WHAT_HAPPENED[trouble.kind]}, on {control} too ({trouble.words}). {fix}",
            transient=trouble.may_clear or index not in earlier,
        )


def _in_common(of_control: dict[int, Trouble], seen: dict[int, Trouble]) -> dict[int, Trouble]:
    return {index: trouble for index, trouble in of_control.items() if index in seen}
