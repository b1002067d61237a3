"""A new run that holds an old run's work, ready to be graded by today's graders."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner import secrets
from runner.errors import BadInput
from runner.run.attempts import ATTEMPTS, stored_work
from runner.run.plan import StoredRun, overridden
from runner.run.reproduce import require_snapshot
from runner.sandbox.changes import FILE_NAME, Changes
from runner.sandbox.docker.engine import Engine
from runner.store import ERROR_LOG, RESULT, UNGRADED, Run
from runner.task.discovery import load_task, load_tasks
from runner.task.model import Task
from runner.text import counted

_GRADING = {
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


def plan_regrade(engine: Engine, old: StoredRun, sources: Sequence[str], out: Path) -> StoredRun:
    """`sources` says where the tasks lie now, if they have moved."""
    works = {}
    for planned in old.run.planned_trials():
        if work := stored_work(planned):
            # The trial becomes an error in the new run, since its work is not whole.
            if not work.not_stored:
                require_snapshot(engine, work, planned.folder)
                file = planned.folder / FILE_NAME
                secrets.require_unchanged(Changes.open(file).secrets, str(file))
            works[planned.folder.relative_to(old.run.folder)] = work
    if not works:
        raise BadInput(
            f"No agent finished in {old.run.folder}, so nothing can be graded. "
            "Resume the run first, or start a new one if you have changed its tasks or agents."
        )
    plan, notices = old.plan(), list(old.run.manifest.notices)
    moved = {task.name: task for task in load_tasks(sources)} if sources else {}
    tasks = []
    for then in plan.tasks:
        if then.name not in moved and not then.folder.is_dir():
            notices.append(f"{then.name} is no longer at {then.folder}, so its stored grader was used.")
            tasks.append(then)
            continue
        now = overridden(moved.get(then.name) or load_task(then.folder), plan.settings.overrides)
        if now.visible_digest != then.visible_digest:
            notices.append(
                f"The template of {then.name} has changed. The work was graded on the one that it had."
            )
        tasks.append(_with_grader_of(now, then))
    settings = plan.settings.model_copy(update={"cluster": None, "baseline": None, "max_cost": None})
    new = replace(
        plan, tasks=tasks, notices=notices, settings=settings, regrade_of=old.run.manifest.id
    ).store(out)
    for place, work in works.items():
        source, target = old.run.folder / place, new.run.folder / place
        shutil.copytree(source, target, symlinks=True)
        shutil.rmtree(target / ATTEMPTS, ignore_errors=True)
        for name in (RESULT, ERROR_LOG):
            (target / name).unlink(missing_ok=True)
        work.model_copy(update={"attempt": 1}).write(target / UNGRADED)
    return new


def _with_grader_of(now: Task, then: Task) -> Task:
    """The Changes were made on the old image, under the old prompt and limits."""
    limits = then.spec.limits.model_dump() | now.spec.limits.model_dump(include={"grader_timeout"})
    graded = then.with_spec(**{key: getattr(now.spec, key) for key in _GRADING}, limits=limits)
    return replace(graded, folder=now.folder, grader=now.grader, probes=now.probes)


def changed_verdicts(old: Run, new: Run) -> str:
    lines = [
        f"  {now.task} {planned.variant.label} #{now.trial}: {then.status.upper()} -> {now.status.upper()}"
        for before, planned in zip(old.planned_trials(), new.planned_trials(), strict=True)
        if (then := before.readable_result())
        and (now := planned.readable_result())
        and then.status != now.status
    ]
    return "\n".join([f"{counted(len(lines), 'verdict')} changed from {old.manifest.id}.", *lines])
