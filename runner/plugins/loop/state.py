"""Defines the records that a loop stores: one about the whole loop, and one about each iteration."""

from datetime import UTC, datetime
from typing import Literal

from runner.plugins.loop.council import CouncilDecision
from runner.results import Record, Stop, Usage

# A loop is `stopped` if the gateway or one of the trial's limits ended it.
LoopStatus = Literal["running", "completed", "max_iterations_reached", "stalled", "stopped", "interrupted"]


class LoopState(Record):
    """Holds the content of loop-state.json."""

    loop_id: str
    # This is the goal.
    task: str
    status: LoopStatus = "running"
    iterations: int = 0
    max_iterations: int
    completion_promise: str
    cost_usd: float | None = None
    started_at: str
    completed_at: str | None = None
    stopped_at: str | None = None
    notices: list[str] = []


class IterationRecord(Record):
    """Holds the content of iterations/<n>/iteration.json. loop-history.log has it without the long texts."""

    iteration: int
    timestamp: str
    phase: str
    step: str
    # This is set if the step is one of the goal's numbered steps.
    step_number: int | None = None
    # This is the name of the program that ran, or `council`.
    backend: str = ""
    # This is the phase's own backend, if that had no key and another took its place.
    fallback_from: str | None = None
    stop: Stop = "exited"
    exit_code: int | None = 0
    promised: bool = False
    # This is None if the check was not run. It runs only after a promise.
    check_passed: bool | None = None
    completed: bool = False
    # This is the step that must come next, usually from a `NEXT:` line.
    left_to_do: str | None = None
    # This says whether the workspace or the notes differ from those before the iteration.
    changed: bool = False
    consensus_score: float | None = None
    seconds: float = 0.0
    cost_usd: float | None = None
    usage: Usage = Usage()
    # These are the backend's final message, and the same without any echo of the prompt.
    message: str = ""
    own_words: str = ""
    check_output: str = ""
    council: CouncilDecision | None = None
    # This is a hash of the checkpoint's changes and notes.
    fingerprint: str = ""
    # The checkpoint lacks these paths, because a secret could not be masked in them.
    not_stored: list[str] = []


def timestamp_now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
