"""Runs a trial's real agent again, with its recording in the model's place."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner import secrets
from runner.agents.start import RECORDING_FOLDER
from runner.errors import BadInput, Fault
from runner.gateway.gateway import Gateway
from runner.gateway.recording import copy_unmasked
from runner.gateway.replay import Replay
from runner.masking.reversible import Unmasker, without_details
from runner.results import Result
from runner.run.attempts import blank_result
from runner.run.reproduce import Reproduction, StoredTrial, compared, require_snapshot
from runner.run_cache import RunCache
from runner.sandbox.changes import FILE_NAME, Changes, is_edit
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.process import Sink
from runner.sandbox.manifest import sha256
from runner.sandbox.masked_changes import unmasked
from runner.sandbox.submission import Submission
from runner.trial import Trial


def replay(engine: Engine, subject: StoredTrial, scratch: Path, echo: Sink | None = None) -> Reproduction:
    with _stand_ins(subject) as lacking:
        model, now = _play(engine, subject, scratch, echo, None)
    Submission(Changes(scratch), now.snapshot).drop_snapshot(engine)
    # A replay has no provider to make a control call to, so it takes over what the trial's control found.
    if (error := subject.result.error) and not now.error and now.status != "pass":
        now = now.model_copy(update={"error": error, "status": "error"})
    found = compared(subject, now)
    before, after = _contents(subject.stored_changes()), _contents(Changes.open(scratch / FILE_NAME))
    differing = sorted(path for path in before | after if before.get(path) != after.get(path))
    found.changes_match, found.repeats = not differing, found.repeats and not differing and not model.gap
    found.notes.append(
        f"The Changes differ in: {', '.join(differing[:10])}" if differing else "The Changes match."
    )
    if lacking and not found.repeats:
        found.notes.append(f"The agent got made-up values for {', '.join(lacking)}. Export the real ones.")
    if not found.repeats and (first := min(filter(None, (model.gap, model.drift)), default=None)):
        found.diverged_at = first[0]
        found.notes.append(f"The run diverged at model call {first[0]}: {first[1]}.")
    return found


def work_before_call(engine: Engine, subject: StoredTrial, scratch: Path, call: int) -> Submission:
    with _stand_ins(subject):
        model, now = _play(engine, subject, scratch, None, call)
        changes = unmasked(Changes.open(scratch / FILE_NAME), subject.stored.scratch())
    if model.miss or now.stop != "timeout":
        at, how = model.gap or (model.asked, "the agent ended")
        raise Fault("task", f"the replay did not reach model call {call}. It diverged at call {at}: {how}.")
    require_snapshot(engine, now, subject.planned.folder)
    return Submission(changes, now.snapshot)


@contextmanager
def _stand_ins(subject: StoredTrial) -> Iterator[list[str]]:
    """Gives a made-up value to each of the agent's variables that this host lacks, and yields their names."""
    # The task's files need the real value of any secret that they hold, so they are read first.
    subject.stored.task(subject.planned.task)
    lacking = [name for name in subject.setup.host_variables if secrets.value_of(name) is None]
    os.environ.update({name: f"stand-in-for-{name}" for name in lacking})
    try:
        yield lacking
    finally:
        for name in lacking:
            del os.environ[name]


def _recording(subject: StoredTrial) -> Path:
    folder, mask = subject.planned.folder / RECORDING_FOLDER, subject.mask
    if not (mask.secrets and folder.exists()):
        return folder
    copy = subject.stored.scratch()
    copy_unmasked(folder, copy, Unmasker(mask.secrets))
    return copy


def _play(
    engine: Engine, subject: StoredTrial, scratch: Path, echo: Sink | None, stop_at: int | None
) -> tuple[Replay, Result]:
    setup, planned = subject.setup, subject.planned
    if not setup.providers:
        raise BadInput(
            f"{planned.variant.agent} did not use the gateway, so nothing was recorded. Use --rerun."
        )
    limit = subject.result.stop if subject.result.stop in ("timeout", "budget", "disk") else None
    stop = None if stop_at else limit
    model = Replay(_recording(subject), stop_at=stop_at, was_stopped=limit is not None, stop=stop)
    if stop_at and stop_at > model.length:
        raise BadInput(f"The recording has {model.length} model calls. Pass --stop-at a number up to that.")
    # What the recorded calls cost then is no reason to stop now.
    task = subject.task.with_spec(limits=subject.task.spec.limits.model_dump() | {"cost": None})
    setup.cost_limits = {}
    with Gateway() as gateway:
        blank = blank_result(planned, task.spec.grading)
        now = Trial(
            RunCache(engine, gateway), task, setup, subject.stored.agent_files, scratch, blank, echo, model
        ).run()
    if now.error and not now.grade:
        raise Fault("internal", f"the replay broke down: {now.reason}")
    return model, now


def _contents(changes: Changes) -> dict[str, object]:
    """Git's own files and bytecode hold times, and never repeat."""
    files: dict[str, object] = dict.fromkeys(filter(is_edit, changes.deleted), "deleted")
    masked = set(changes.masked)
    for member, content in changes.members():
        if content and member.name in masked:
            # A stand-in is escaped in other ways than the real value.
            content = io.BytesIO(without_details(content.read()))
        if is_edit(member.name):
            files[member.name] = member.type, member.mode, sha256(content) if content else member.linkname
    return files
