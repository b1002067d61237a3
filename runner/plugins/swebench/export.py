"""Turns the Changes of a run's trials into the predictions that SWE-bench's harness takes."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field

from runner.errors import BadInput, suggest
from runner.plugins.swebench.agent import instance_id
from runner.run.attempts import ungraded_result
from runner.run.patch import diff_files
from runner.run.plan import StoredRun
from runner.sandbox.archive import Member
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage
from runner.store import PlannedTrial, Run
from runner.task.checks import SwebenchCheck
from runner.task.tree import Entry
from runner.text import listed


@dataclass
class Export:
    """Holds the predictions, and names the tasks whose prediction needs a warning."""

    predictions: list[dict[str, str]] = field(default_factory=list)
    # These have no prediction, because their agent never finished or its work was not stored whole.
    without_work: list[str] = field(default_factory=list)
    # These patches hold edits that Airlock kept from the tests, and that SWE-bench's harness will apply.
    with_withheld_edits: list[str] = field(default_factory=list)
    # These patches hold a placeholder where the agent wrote a secret.
    masked: list[str] = field(default_factory=list)


def choose_trials(stored: StoredRun, agent: str | None, number: int | None) -> list[PlannedTrial]:
    """Returns one trial for each SWE-bench task. A predictions file has room for no more."""
    run = stored.run
    label = _choose_agent(run, agent)
    numbers = range(run.manifest.first_trial, run.manifest.first_trial + run.manifest.trials)
    number = numbers[0] if number is None else number
    if number not in numbers:
        raise BadInput(
            f"The run has no trial {number}. Give --trial a number from {numbers[0]} to {numbers[-1]}."
        )
    trials = [
        trial
        for trial in run.planned_trials()
        if (trial.variant.label, trial.number) == (label, number)
        and any(isinstance(check, SwebenchCheck) for check in stored.task(trial.task).spec.checks)
    ]
    if not trials:
        raise BadInput(f"{label} ran no SWE-bench task in {run.folder}. Name a run of SWE-bench's rows.")
    ids = [instance_id(stored.task(trial.task)) for trial in trials]
    if repeated := sorted({name for name in ids if ids.count(name) > 1}):
        raise BadInput(f"The run has {listed(repeated)} more than once. Run each file of rows by itself.")
    return trials


def _choose_agent(run: Run, wanted: str | None) -> str:
    variants = run.manifest.agents
    labels = [variant.label for variant in variants]
    if wanted in labels:
        return wanted
    matching = [variant.label for variant in variants if wanted in (None, variant.agent)]
    if not matching:
        raise BadInput(f"The run has no agent '{wanted}'. {suggest(str(wanted), labels)}")
    if len(matching) > 1:
        raise BadInput(
            f"A predictions file holds one agent's work. Add --agent with one of: {', '.join(matching)}."
        )
    return matching[0]


def export(backend: Backend, stored: StoredRun, trials: Iterable[PlannedTrial]) -> Export:
    """Makes the predictions. The files as they were before the agent come from the tasks' images."""
    done = Export()
    for trial in trials:
        work = ungraded_result(trial)
        changes = Changes.open(trial.paths.changes) if work and not work.not_stored else None
        if changes is None or changes.too_large:
            done.without_work.append(trial.task)
            continue
        task = stored.task(trial.task)
        patch = _patch_of(TaskImage(backend, task), changes) if changes.edits else ""
        done.predictions.append(
            {
                "instance_id": instance_id(task),
                "model_name_or_path": trial.variant.label,
                "model_patch": patch,
            }
        )
        result = trial.readable_result()
        if result and result.withheld:
            done.with_withheld_edits.append(trial.task)
        if changes.masked:
            done.masked.append(trial.task)
    return done


def _patch_of(task_image: TaskImage, changes: Changes) -> str:
    """Returns the diff of all that the agent changed, other than .git and what the project ignores."""
    paths = {
        path
        for path in (*changes.listing, *changes.deleted)
        if is_edit(path) and not task_image.ignored.root(path)
    }
    before = _entries(task_image.originals(paths))
    after = _entries(member for member in changes.members() if member[0].name in paths)
    text, _ = diff_files(before, after)
    try:
        return text.decode()
    except UnicodeDecodeError:
        # JSON holds only Unicode, so text in another encoding must go in git's form for binary files.
        return diff_files(before, after, as_binary=True)[0].decode()


def _entries(members: Iterable[Member]) -> dict[str, Entry]:
    entries = {}
    for member, content in members:
        if member.issym():
            entries[member.name] = Entry(os.fsencode(member.linkname), "link")
        elif content:
            entries[member.name] = Entry(content.read(), executable=bool(member.mode & stat.S_IXUSR))
    return entries
