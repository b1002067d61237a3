"""Runs a trial's real agent again, with its recording in the model's place."""

import os
from pathlib import Path

from runner.agent.seat import RECORDING_FOLDER
from runner.agent.setup import Setup
from runner.errors import BadInput, Fault
from runner.gateway.hub import Gateway
from runner.gateway.replay import Replay
from runner.masking import MASK
from runner.results import Result
from runner.run.attempts import blank_result
from runner.run.reproduce import Reproduction, Subject, compared
from runner.sandbox.changes import FILE_NAME, Changes, is_edit
from runner.sandbox.engine import Engine
from runner.sandbox.manifest import sha256
from runner.sandbox.process import Sink
from runner.sandbox.work import Work
from runner.trial import Trial
from runner.workbench import Workbench


def replay(engine: Engine, subject: Subject, scratch: Path, echo: Sink | None = None) -> Reproduction:
    model, now = _play(engine, subject, scratch, echo, None)
    Work(Changes(scratch), now.snapshot).drop_snapshot(engine)
    found = compared(subject, now)
    before, after = _contents(subject.changes()), _contents(Changes.open(scratch / FILE_NAME))
    differing = sorted(path for path in before | after if before.get(path) != after.get(path))
    found.changes_match, found.repeats = not differing, found.repeats and not differing and not model.gap
    found.notes.append(
        f"The Changes differ in: {', '.join(differing[:10])}" if differing else "The Changes match."
    )
    if not found.repeats and (first := min(filter(None, (model.gap, model.drift)), default=None)):
        found.diverged_at = first[0]
        found.notes.append(f"The run diverged at model call {first[0]}: {first[1]}.")
    return found


def work_before_call(engine: Engine, subject: Subject, scratch: Path, call: int) -> Work:
    model, now = _play(engine, subject, scratch, None, call)
    if model.miss or now.stop != "timeout":
        at, how = model.gap or (model.asked, "the agent ended")
        raise Fault("task", f"the replay did not reach model call {call}. It diverged at call {at}: {how}.")
    return Work(Changes.open(scratch / FILE_NAME), now.snapshot)


def _play(
    engine: Engine, subject: Subject, scratch: Path, echo: Sink | None, stop_at: int | None
) -> tuple[Replay, Result]:
    setup, slot = Setup.model_validate(subject.slot.contender.setup), subject.slot
    if not setup.providers:
        raise BadInput(
            f"{slot.contender.agent} did not use the gateway, so nothing was recorded. Use --rerun."
        )
    limit = subject.result.stop if subject.result.stop in ("timeout", "budget", "disk") else None
    stop = None if stop_at else limit
    model = Replay(slot.folder / RECORDING_FOLDER, stop_at=stop_at, was_stopped=limit is not None, stop=stop)
    if stop_at and stop_at > model.length:
        raise BadInput(f"The recording has {model.length} model calls. Pass --stop-at a number up to that.")
    # A variable that came from the host may be gone, and must not hold up a replay.
    env = {name: value for name, value in setup.env.items() if value is not None or name in os.environ}
    # A secret stands as the recording and the Changes have it.
    env |= dict.fromkeys(setup.secrets, MASK.decode())
    setup = setup.model_copy(update={"env": env, "secrets": []})
    # What the recorded calls cost then is no reason to stop now.
    task = subject.task.with_spec(limits=subject.task.spec.limits.model_dump() | {"cost": None})
    with Gateway() as gateway:
        blank = blank_result(slot, task.spec.grading)
        now = Trial(
            Workbench(engine, gateway), task, setup, subject.stored.agent_files, scratch, blank, echo, model
        ).run()
    if now.error and not now.grade:
        raise Fault("internal", f"the replay broke down: {now.reason}")
    return model, now


def _contents(changes: Changes) -> dict[str, object]:
    """Git's own files and bytecode hold times, and never repeat."""
    files: dict[str, object] = dict.fromkeys(filter(is_edit, changes.deleted), "deleted")
    for member, content in changes.members():
        if is_edit(member.name):
            files[member.name] = member.type, member.mode, sha256(content) if content else member.linkname
    return files
