"""Makes a new run that holds an old run's work, ready to be graded by the tasks' current graders."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner import secrets
from runner.errors import BadInput
from runner.results import Result
from runner.run.attempts import ungraded_result
from runner.run.plan import Plan, StoredRun, overridden
from runner.run.stored_trial import require_snapshot
from runner.sandbox.changes import Changes
from runner.sandbox.protocols import Backend
from runner.store import Run, TrialPaths
from runner.task.discovery import load_task, load_tasks
from runner.task.model import Task
from runner.text import counted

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


def plan_regrade(backend: Backend, old: StoredRun, sources: Sequence[str], out: Path) -> StoredRun:
    """Stores the new run under `out`. `sources` says where the tasks are now, if they have moved."""
    finished = _finished_trials(backend, old.run)
    if not finished:
        raise BadInput(
            f"No agent finished in {old.run.folder}, so nothing can be graded. "
            "Resume the run first, or start a new one if you have changed its tasks or agents."
        )
    new = _plan_with_current_graders(old, sources).store(out)
    for folder, result in finished.items():
        copy = TrialPaths(new.run.folder / folder.relative_to(old.run.folder))
        shutil.copytree(folder, copy.folder, symlinks=True)
        shutil.rmtree(copy.attempts, ignore_errors=True)
        copy.result.unlink(missing_ok=True)
        copy.error_log.unlink(missing_ok=True)
        result.model_copy(update={"attempt": 1}).write(copy.ungraded_result)
    return new


def changed_verdicts(old: Run, new: Run) -> str:
    """Returns a text that lists the trials whose status the regrade changed."""
    lines = []
    for old_trial, new_trial in zip(old.planned_trials(), new.planned_trials(), strict=True):
        before = old_trial.readable_result()
        after = new_trial.readable_result()
        if before and after and before.status != after.status:
            name = f"{after.task} {new_trial.variant.label} #{after.trial}"
            lines.append(f"  {name}: {before.status.upper()} -> {after.status.upper()}")
    return "\n".join([f"{counted(len(lines), 'verdict')} changed from {old.manifest.id}.", *lines])


def _finished_trials(backend: Backend, run: Run) -> dict[Path, Result]:
    """Returns the ungraded results by their folders. Raises BadInput if a snapshot or a secret is missing."""
    finished = {}
    for planned in run.planned_trials():
        result = ungraded_result(planned)
        if result is None:
            continue
        # Work that is not whole becomes an error in the new run, and so needs neither.
        if not result.not_stored:
            require_snapshot(backend, result, planned.folder)
            secrets.require_unchanged(Changes.open(planned.paths.changes).secrets, str(planned.paths.changes))
        finished[planned.folder] = result
    return finished


def _plan_with_current_graders(old: StoredRun, sources: Sequence[str]) -> Plan:
    plan = old.plan()
    notices = list(old.run.manifest.notices)
    moved = {task.name: task for task in load_tasks(sources)} if sources else {}
    tasks = []
    for stored in plan.tasks:
        if stored.name not in moved and not stored.folder.is_dir():
            notices.append(f"{stored.name} is no longer at {stored.folder}, so its stored grader was used.")
            tasks.append(stored)
            continue
        current = overridden(moved.get(stored.name) or load_task(stored.folder), plan.settings.overrides)
        if current.visible_digest != stored.visible_digest:
            notices.append(
                f"The template of {stored.name} has changed. The work was graded on the one that it had."
            )
        tasks.append(_with_grader_of(current, stored))
    settings = plan.settings.model_copy(update={"cluster": None, "baseline": None, "max_cost": None})
    return replace(plan, tasks=tasks, notices=notices, settings=settings, regrade_of=old.run.manifest.id)


def _with_grader_of(current: Task, stored: Task) -> Task:
    """Returns the stored task with the current grader. The work belongs to the old image and prompt."""
    limits = stored.spec.limits.model_dump() | current.spec.limits.model_dump(include={"grader_timeout"})
    task = stored.with_spec(**{key: getattr(current.spec, key) for key in _GRADING_KEYS}, limits=limits)
    return replace(task, folder=current.folder, grader=current.grader, probes=current.probes)
