"""Combines the way an agent stopped with the grader's verdict, to give a trial its status and its flags."""

from runner.grading.grader import Verdict
from runner.grading.modes.live import Live
from runner.outcome import decide
from runner.results import Result
from runner.sandbox.submission import Submission
from runner.text import one_line

_MAX_WITHHELD_PATHS = 50
# These flags describe the agent's run, so grading leaves them as they are.
_FLAGS_SET_BEFORE_GRADING = ("model_changed", "output_cut")


def with_verdict(ungraded: Result, verdict: Verdict, submission: Submission) -> Result:
    """Returns a copy of a trial's result that has the verdict in it.

    An error in `ungraded` is a fault outside the agent, and is kept only if it decides the status.
    """
    status = decide(ungraded.stop, ungraded.error, verdict.status).status
    flags = []
    if not verdict.grade.passed:
        if ungraded.claims_done:
            flags.append("false_completion")
        if not (submission.changes.edits or submission.snapshot):
            flags.append("no_changes")
    flags += verdict.flags
    flags += [flag for flag in _FLAGS_SET_BEFORE_GRADING if flag in ungraded.flags]
    return ungraded.model_copy(
        update={
            "status": status,
            "error": ungraded.error if status == "error" else None,
            "grading": Live.name if verdict.fell_back_to_live else ungraded.grading,
            "grade": verdict.grade,
            "flags": flags,
            "withheld": [one_line(path) for path in verdict.withheld_paths[:_MAX_WITHHELD_PATHS]],
        }
    )
