"""Makes a new run that holds an old run's work, ready to be graded by the tasks' current graders."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner import secrets
from runner.errors import BadInput
from runner.grading.modes import mode_class
from runner.results import Result
from runner.run.attempts import ungraded_result
from runner.run.judging import require_judge
from runner.run.plan import Plan, StoredRun, overridden
from runner.run.stored_trial import require_snapshot
from runner.sandbox.changes import Changes
from runner.sandbox.protocols import Backend
from runner.store import PlannedTrial, Run, TrialPaths
from runner.task.discovery import is_still_at, load_task, load_tasks
from runner.task.model import Task
from runner.text import counted, listed

_MAX_TRIALS_NAMED = 10
# These keys of task.yaml affect only the grading, and not what the agent saw.
_GRADING_KEYS = {
    "checks",
    "protect",
    "editable",
    "keep",
    "pass_as",
    "probes",
    "grader_env",
    "grader_user",
    "grader_network",
    "verifier",
}


def plan_regrade(
    backend: Backend, old: StoredRun, sources: Sequence[str], out: Path, judge_model: str | None = None
) -> StoredRun:
    """Stores the new run under `out`. `sources` says where the tasks are now, if they have moved."""
    gradable, without_snapshot = _finished_trials(backend, old.run)
    plan = _plan_with_current_graders(old, sources)
    if judge_model:
        plan = replace(plan, settings=plan.settings.model_copy(update={"judge_model": judge_model}))
    # The run's own judge has recorded answers, and so may need no credentials.
    require_judge(plan.tasks, plan.settings.judge_model, is_called_here=bool(judge_model))
    if without_snapshot:
        plan = replace(plan, notices=[*plan.notices, _not_regraded_notice(without_snapshot)])
    new = plan.store(out)

    def copy_of(planned: PlannedTrial) -> TrialPaths:
        copy = TrialPaths(new.run.folder / planned.folder.relative_to(old.run.folder))
        shutil.copytree(planned.folder, copy.folder, symlinks=True)
        shutil.rmtree(copy.attempts, ignore_errors=True)
        return copy

    for planned, result in gradable:
        copy = copy_of(planned)
        copy.result.unlink(missing_ok=True)
        copy.error_log.unlink(missing_ok=True)
        grading = new.task(planned.task).spec.grading
        result.model_copy(update={"attempt": 1, "grading": grading}).write(copy.ungraded_result)
    # Most of these passed, so a pass rate without them would be far too low.
    for planned in without_snapshot:
        copy = copy_of(planned)
        copy.ungraded_result.unlink(missing_ok=True)
        if earlier := planned.readable_result():
            flags = list(dict.fromkeys([*earlier.flags, "not_regraded"]))
            earlier.model_copy(update={"attempt": 1, "flags": flags}).write(copy.result)
    return new


def changed_verdicts(old: Run, new: Run) -> str:
    """Returns a text that lists the trials whose status the regrade changed."""
    lines = []
    for new_trial in new.planned_trials():
        before = old.trial(new_trial.task, new_trial.variant, new_trial.number).readable_result()
        after = new_trial.readable_result()
        if before and after and before.status != after.status:
            lines.append(f"  {_name_of(new_trial)}: {before.status.upper()} -> {after.status.upper()}")
    return "\n".join([f"{counted(len(lines), 'verdict')} changed from {old.manifest.id}.", *lines])


def _name_of(planned: PlannedTrial) -> str:
    return f"{planned.task} {planned.variant.label} #{planned.number}"


def _finished_trials(
    backend: Backend, run: Run
) -> tuple[list[tuple[PlannedTrial, Result]], list[PlannedTrial]]:
    """Returns the trials that can be graded, with their ungraded results, and those that lack a snapshot.

    Raises BadInput if a secret is missing, or if no trial can be graded.
    """
    gradable = []
    without_snapshot = []
    why_nothing = BadInput(
        f"No agent finished in {run.folder}, so nothing can be graded. "
        "Resume the run first, or start a new one if you have changed its tasks or agents."
    )
    for planned in run.planned_trials():
        result = ungraded_result(planned)
        if result is None:
            continue
        # Work that is not whole becomes an error in the new run, and so needs no snapshot and no secret.
        if not result.not_stored:
            try:
                require_snapshot(backend, result, planned.folder)
            except BadInput as error:
                without_snapshot.append(planned)
                why_nothing = error
                continue
            secrets.require_unchanged(Changes.open(planned.paths.changes).secrets, str(planned.paths.changes))
        gradable.append((planned, result))
    if not gradable:
        raise why_nothing
    return gradable, without_snapshot


def _not_regraded_notice(trials: Sequence[PlannedTrial]) -> str:
    return (
        f"{counted(len(trials), 'trial')} could not be regraded for want of a snapshot, and kept the earlier "
        f"verdict (not_regraded): {listed(list(map(_name_of, trials)), _MAX_TRIALS_NAMED)}. "
        "A pass keeps its snapshot only in a run with --keep-snapshots."
    )


def _plan_with_current_graders(old: StoredRun, sources: Sequence[str]) -> Plan:
    plan = old.plan()
    notices = list(old.run.manifest.notices)
    names = {task.name for task in plan.tasks}
    moved = {task.name: task for task in load_tasks(sources, only=names)} if sources else {}
    tasks = []
    for stored in plan.tasks:
        if stored.name not in moved and not is_still_at(stored.folder):
            notices.append(f"{stored.name} is no longer at {stored.folder}, so its stored grader was used.")
            tasks.append(stored)
            continue
        current = overridden(moved.get(stored.name) or load_task(stored.folder), plan.settings.overrides)
        if current.visible_digest != stored.visible_digest:
            notices.append(
                f"The template of {stored.name} has changed. The work was graded on the one that it had."
            )
        tasks.append(_with_grader_of(current, stored))
    if any(new.spec.grading != stored.spec.grading for new, stored in zip(tasks, plan.tasks, strict=True)):
        # Advice about the earlier grading mode no longer applies.
        notices = [notice for notice in notices if " --grading " not in notice]
    settings = plan.settings.model_copy(update={"cluster": None, "baseline": None, "max_cost": None})
    return replace(plan, tasks=tasks, notices=notices, settings=settings, regrade_of=old.run.manifest.id)


def _with_grader_of(current: Task, stored: Task) -> Task:
    """Returns the stored task with the current grader. The work belongs to the old image and prompt."""
    limits = stored.spec.limits.model_dump() | current.spec.limits.model_dump(include={"grader_timeout"})
    settings = {key: getattr(current.spec, key) for key in _GRADING_KEYS}
    # Every mode but a sealed one stores a snapshot, and can grade the snapshot of another.
    if not any(mode_class(task.spec.grading).is_sealed for task in (current, stored)):
        settings["grading"] = current.spec.grading
    task = stored.with_spec(**settings, limits=limits)
    return replace(task, folder=current.folder, grader=current.grader, probes=current.probes)
