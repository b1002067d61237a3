"""Runs a trial's real agent again, with the recording of its model calls in the model's place."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from runner import secrets
from runner.errors import BadInput, Fault
from runner.gateway.gateway import Gateway
from runner.gateway.recording import copy_unmasked
from runner.gateway.replay import Replay
from runner.grading.judge import NOT_RECORDED
from runner.masking.reversible import Unmasker, without_details
from runner.results import Result
from runner.run.attempts import blank_result
from runner.run.reproduce import Reproduction, compare_with_stored
from runner.run.stored_trial import StoredTrial, require_snapshot
from runner.run_cache import RunCache
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.manifest import sha256
from runner.sandbox.masked_changes import unmasked
from runner.sandbox.model import Sink
from runner.sandbox.protocols import Backend
from runner.sandbox.submission import Submission
from runner.store import TrialPaths
from runner.trial import Trial, TrialJob, TrialOptions


def replay(
    backend: Backend, trial: StoredTrial, scratch: TrialPaths, echo: Sink | None = None
) -> Reproduction:
    """Replays the whole trial into `scratch`, and compares its verdict and Changes with the stored ones."""
    with _made_up_variables(trial) as made_up:
        recording = _open_recording(trial)
        now = _run_trial(backend, trial, scratch, TrialOptions(echo=echo, replay=recording))
    if now.snapshot:
        backend.remove_image(now.snapshot)
    # A replay has no provider to make a control call to, so it takes over what the trial's control found.
    stored_error = trial.ungraded_result().error
    if stored_error and not now.error and now.status != "pass":
        now = now.model_copy(update={"error": stored_error, "status": "error"})

    reproduction = compare_with_stored(trial, now)
    differing = _differing_paths(trial.stored_changes(), Changes.open(scratch.changes))
    reproduction.changes_match = not differing
    if differing:
        reproduction.notes.append(f"The Changes differ in: {', '.join(differing[:10])}")
    else:
        reproduction.notes.append("The Changes match.")
    if differing or recording.gap:
        reproduction.repeats = False
    if reproduction.repeats:
        return reproduction
    if made_up:
        reproduction.notes.append(
            f"The agent got made-up values for {', '.join(made_up)}. Export the real ones."
        )
    if divergences := [divergence for divergence in (recording.gap, recording.drift) if divergence]:
        call, how = min(divergences)
        reproduction.diverged_at = call
        reproduction.notes.append(f"The run diverged at model call {call}: {how}.")
    return reproduction


def submission_before_call(
    backend: Backend, trial: StoredTrial, scratch: TrialPaths, call: int
) -> Submission:
    """Replays the trial until the agent makes this model call, and returns its work at that moment."""
    with _made_up_variables(trial):
        recording = _open_recording(trial, stop_at=call)
        now = _run_trial(backend, trial, scratch, TrialOptions(replay=recording))
        changes = unmasked(Changes.open(scratch.changes), trial.stored_run.scratch())
    # The replay stops the agent at that call as a time limit would.
    if recording.miss or now.stop != "timeout":
        at, how = recording.gap or (recording.asked, "the agent ended")
        raise Fault("task", f"the replay did not reach model call {call}. It diverged at call {at}: {how}.")
    require_snapshot(backend, now, trial.planned.folder)
    return Submission(changes, now.snapshot)


@contextmanager
def _made_up_variables(trial: StoredTrial) -> Iterator[list[str]]:
    """Gives a made-up value to each of the agent's variables that this host lacks, and yields their names."""
    # The task's files need the real value of any secret that they hold, so they are read first.
    trial.stored_run.task(trial.planned.task)
    lacking = [name for name in trial.config.host_variables if secrets.value_of(name) is None]
    os.environ.update({name: f"stand-in-for-{name}" for name in lacking})
    try:
        yield lacking
    finally:
        for name in lacking:
            del os.environ[name]


def _open_recording(trial: StoredTrial, stop_at: int | None = None) -> Replay:
    if not trial.config.providers:
        agent = trial.planned.variant.agent
        raise BadInput(f"{agent} did not use the gateway, so nothing was recorded. Use --rerun.")
    stop = trial.ungraded_result().stop
    hit_a_limit = stop in ("timeout", "budget", "disk")
    recording = Replay(
        _unmasked_recording(trial),
        stop_at=stop_at,
        was_stopped=hit_a_limit,
        stop=stop if hit_a_limit and not stop_at else None,
    )
    if stop_at and stop_at > recording.length:
        raise BadInput(
            f"The recording has {recording.length} model calls. Pass --stop-at a number up to that."
        )
    return recording


def _unmasked_recording(trial: StoredTrial) -> Path:
    folder = trial.planned.paths.model_calls
    secret_values = trial.mask.secrets
    if not (secret_values and folder.exists()):
        return folder
    copy = trial.stored_run.scratch()
    copy_unmasked(folder, copy, Unmasker(secret_values))
    return copy


def _run_trial(backend: Backend, trial: StoredTrial, scratch: TrialPaths, options: TrialOptions) -> Result:
    # What the recorded calls cost then is no reason to stop now.
    task = trial.task.with_spec(limits=trial.task.spec.limits.model_dump() | {"cost": None})
    config = trial.config.model_copy(update={"cost_limits": {}})
    initial = blank_result(trial.planned, task.spec.grading)
    job = TrialJob(task, config, trial.stored_run.agent_files, scratch, initial)
    judge_model, answers = trial.stored_run.settings.judge_model, trial.planned.paths.judge_answers
    options = replace(options, judge_model=judge_model, judge_answers=answers)
    with Gateway() as gateway:
        result = Trial(job, RunCache(backend), gateway, options).run()
    # Work that differs from the recorded has no grade, but can still be compared and opened.
    if result.error and not result.grade and result.error.message != NOT_RECORDED:
        raise Fault("internal", f"the replay broke down: {result.reason}")
    return result


def _differing_paths(stored: Changes, replayed: Changes) -> list[str]:
    before = _fingerprints(stored)
    after = _fingerprints(replayed)
    return sorted(path for path in before | after if before.get(path) != after.get(path))


def _fingerprints(changes: Changes) -> dict[str, object]:
    """Describes each edited path. Git's own files and bytecode are left out, since they hold times."""
    files: dict[str, object] = dict.fromkeys(filter(is_edit, changes.deleted), "deleted")
    masked = set(changes.masked)
    for member, content in changes.members():
        if content and member.name in masked:
            # A made-up value is escaped in other ways than the real one.
            content = io.BytesIO(without_details(content.read()))
        if is_edit(member.name):
            files[member.name] = member.type, member.mode, sha256(content) if content else member.linkname
    return files
