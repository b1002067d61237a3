"""Grades a trial's submission, and counts a failure against the agent only if the grader works without it."""

import time

from runner.errors import Fault
from runner.grading.controls import UNTOUCHED, Controls
from runner.grading.grader import Grader, Verdict
from runner.grading.judge import Judge
from runner.grading.records import GraderSymptom
from runner.masking import Masker
from runner.sandbox.model import Sink
from runner.sandbox.submission import Submission
from runner.task.model import REFERENCE

_DESCRIPTIONS = {
    "no_report": "the grader gives no verdict",
    "download": "a download of the grader's fails",
    "missing_program": "the grader lacks a program",
    "no_tests": "the grader fails with no sign that its tests ran",
    "halted": "the grader does not finish",
}

# The key is the index of the check that shows the symptom.
Symptoms = dict[int, GraderSymptom]


def grade_with_control(
    grader: Grader, submission: Submission, log: Sink | None, mask: Masker, judge: Judge
) -> Verdict:
    """Returns the verdict. Raises a Fault if a check shows a symptom both with and without the submission."""
    controls = grader.controls
    started_at = time.monotonic()
    verdict = grader.grade(submission, log, mask, judge)
    at_first = controls.untouched.run.symptoms
    unusual = {
        index: symptom
        for index, symptom in verdict.symptoms.items()
        if not _is_usual(controls, index, symptom)
    }
    if unusual:
        _require_working_grader(controls, unusual, started_at)
    # The controls' downloads work, so the network may have been down for a moment.
    lost_download = any(
        symptom.kind == "download" and index not in at_first for index, symptom in unusual.items()
    )
    if lost_download and grader.task.spec.grader_network != "none" and not submission.live:
        return grader.grade(submission, log, mask, judge)
    return verdict


def _is_usual(controls: Controls, index: int, symptom: GraderSymptom) -> bool:
    """Tells whether every failure of this check shows the symptom, as when it tries an optional download."""
    untouched = controls.untouched.run.symptoms.get(index)
    if symptom.needs_no_reference or not untouched or untouched.kind != symptom.kind:
        return False
    return not controls.has_reference or controls.is_known_to_work(index)


def _require_working_grader(controls: Controls, symptoms: Symptoms, since: float) -> None:
    """Raises a Fault if one of these checks also shows a symptom in controls that began after `since`."""
    at_first = controls.untouched.run.symptoms
    if controls.has_reference and symptoms.keys() <= at_first.keys():
        # The untouched task always shows them, perhaps since it does not compile. A repeat would add nothing.
        untouched = at_first
    else:
        untouched = controls.run_again(UNTOUCHED, since).symptoms
    confirmed = _in_same_checks(untouched, symptoms)

    if confirmed and controls.has_reference:
        confirmed = _in_same_checks(controls.run_again(REFERENCE, since).symptoms, confirmed)
        control = "the reference solution"
        fix = (
            "The reference may also be broken itself, which `airlock calibrate` shows. "
            "Fix the task and `airlock regrade` the run, or resume it."
        )
    else:
        confirmed = {
            index: symptom
            for index, symptom in confirmed.items()
            if symptom.needs_no_reference or index not in at_first
        }
        control = "the untouched task"
        fix = f"Fix the task, or add probes/{REFERENCE} if that is the agent's job. Then `airlock regrade`."
    if confirmed:
        index, symptom = next(iter(confirmed.items()))
        raise Fault(
            "task",
            f"{_DESCRIPTIONS[symptom.kind]}, on {control} too ({symptom.evidence}). {fix}",
            transient=symptom.may_be_transient or index not in at_first,
        )


def _in_same_checks(of_control: Symptoms, seen: Symptoms) -> Symptoms:
    """Returns a control's symptoms, but only for the checks that have one in `seen` too."""
    return {index: symptom for index, symptom in of_control.items() if index in seen}
