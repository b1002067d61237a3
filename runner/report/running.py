"""Says what the running trials are doing. A run keeps that in a file, for `airlock view` to read."""

import time
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from runner.errors import BadInput
from runner.report import evidence
from runner.results import Event, Record
from runner.store import PlannedTrial, Run, TrialPaths
from runner.text import one_line

# A run writes its file every second, so an older one was left by a process that was killed or stopped.
_STALE_SECONDS = 15
_TAIL_BYTES = 64 << 10
_MAX_ACTION_LENGTH = 120


class RunningTrial(Record):
    """Describes a trial that has begun and not yet ended."""

    path: str
    title: str
    phase: str
    # This is the agent's last tool call or message, or else the last line that it or the grader printed.
    action: str = ""
    cost_usd: float = 0.0
    seconds: float


class Running(Record):
    """Lists the trials that a run is working on."""

    trials: list[RunningTrial]


def read_running(run: Run) -> Running | None:
    """Returns None unless a process is carrying out the run."""
    with suppress(OSError, BadInput):
        if time.time() - run.running_file.stat().st_mtime < _STALE_SECONDS:
            return Running.read(run.running_file)
    return None


def describe_running(planned: PlannedTrial, events_file: Path | None, seconds: float) -> RunningTrial:
    """Reads a trial's state from its files so far. `events_file` is None if a worker has those."""
    paths = planned.paths
    trial = RunningTrial(
        path=Run.trial_path(planned.task, planned.variant, planned.number),
        title=one_line(f"{planned.task} {planned.variant.label} #{planned.number}"),
        phase=_phase(paths) if events_file else "on a worker",
        seconds=round(seconds),
    )
    # The next attempt may be moving these files.
    with suppress(OSError):
        trial.cost_usd = evidence.cost_of_calls(paths)
    if trial.phase == "grade":
        trial.action = _last_line(paths.grader_log)
    elif events_file and trial.phase in ("agent", "collect"):
        trial.action = _last_action(events_file) or _last_line(paths.output_log)
    return trial


def _phase(paths: TrialPaths) -> str:
    """Each phase of a trial begins by writing a file."""
    first_files = {
        "grade": paths.ungraded_result,
        "collect": paths.changes,
        "agent": paths.output_log,
        "start": paths.environment,
    }
    return next((phase for phase, file in first_files.items() if file.exists()), "build")


def _last_action(events_file: Path) -> str:
    for line in reversed(evidence.read_ends(events_file, tail=_TAIL_BYTES).split("\n")):
        with suppress(ValidationError):
            event = Event.model_validate_json(line)
            if event.event == "message":
                return one_line(str(event.data.get("text")), _MAX_ACTION_LENGTH)
            if event.event == "tool_call":
                arguments = event.data.get("arguments")
                values = " ".join(map(str, arguments.values())) if isinstance(arguments, dict) else ""
                return one_line(f"{event.data.get('name')}: {values}", _MAX_ACTION_LENGTH)
    return ""


def _last_line(log: Path) -> str:
    text = evidence.read_ends(log, tail=_TAIL_BYTES).strip()
    return one_line(text.replace("\r", "\n").rpartition("\n")[2], _MAX_ACTION_LENGTH)
