"""How an agent's ending and the grader's verdict make a trial's status and flags."""

from runner.grading.grader import Verdict
from runner.outcome import decide
from runner.results import Result
from runner.sandbox.submission import Submission
from runner.text import one_line

_MOST_WITHHELD = 50


def with_verdict(ungraded: Result, verdict: Verdict, work: Submission) -> Result:
    """An error in `ungraded` is the provider's, and stands only if the trial does not pass."""
    status = decide(ungraded.stop, ungraded.error, verdict.status).status
    error = ungraded.error if status == "error" else None
    flags = {
        "false_completion": ungraded.claims_done and not verdict.grade.passed,
        "no_changes": not (work.changes.edits or work.snapshot or verdict.grade.passed),
        **dict.fromkeys(verdict.flags, True),
        **{flag: flag in ungraded.flags for flag in ("model_changed", "output_cut")},
    }
    judgement = {"status": status, "error": error, "grade": verdict.grade}
    withheld = [one_line(path) for path in verdict.withheld_paths[:_MOST_WITHHELD]]
    return ungraded.model_copy(
        update=judgement | {"flags": [flag for flag, is_set in flags.items() if is_set], "withheld": withheld}
    )
