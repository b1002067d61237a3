"""`airlock loop`: a run of one trial, whose task is the user's goal on a copy of their repository.

Each loop has a folder of its own, <out>/loops/<id>, so that results/latest stays the last benchmark.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from runner.agents.config import AgentConfig, read_agent_files
from runner.agents.notes import read_notes
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.errors import BadInput
from runner.files import digest, link, replacing, safe_name, write_text
from runner.plugins.loop import journal
from runner.plugins.loop.agent import read_settings
from runner.plugins.loop.iterations import promise_for
from runner.plugins.loop.repo import read_repo
from runner.plugins.loop.steps import promise_pattern
from runner.results import Record, Result
from runner.run.attempts import is_due
from runner.run.execute import execute, open_executor
from runner.run.patch import apply_patch, patch_of
from runner.run.plan import Plan, StoredRun, overridden
from runner.run.progress import Progress
from runner.run.settings import RunSettings
from runner.run.stored_trial import StoredTrial
from runner.sandbox.changes import FILE_NAME, Changes
from runner.sandbox.masked_changes import place_to_collect
from runner.sandbox.model import Sink
from runner.store import Run
from runner.task.checks import AnswerCheck, Check, RunCheck
from runner.task.limits import Limits
from runner.task.model import Spec, Task
from runner.task.tree import OUTPUT_MARKER

PATCH = "loop.patch"
_NO_PATCH = b"The patch holds a secret, so it is not stored. `airlock repro TRIAL --apply REPO` applies it.\n"
_TASK_NAME = "loop"
_LIMITS = Limits(timeout=4 * 3600, grader_timeout=1800)


@dataclass(frozen=True)
class Order:
    goal: str
    repo: Path
    out: Path
    choice: AgentSelection
    settings: RunSettings
    # Keys of task.yaml that shape the image.
    image: dict[str, Any]
    loop_id: str | None = None
    fresh: bool = False
    applies: bool = False

    @property
    def name(self) -> str:
        """By default it follows from the goal and the repository, so the same command resumes it."""
        words = "-".join(re.findall(r"[a-z0-9]+", self.goal.lower())[:4])[:40]
        return safe_name(self.loop_id or f"{words}-{digest(self.goal, str(self.repo.resolve()))[:6]}")


class Handover(Record):
    trial: str
    state: journal.State | None
    result: Result | None
    # Null if nothing changed, or if the patch holds a secret and so is not stored.
    patch: str | None = None
    patch_holds_secret: bool = False
    files: list[str] = []
    # New files that the repository's .gitignore keeps out of the patch.
    ignored: list[str] = []
    # The agent's notes, which the patch leaves out.
    notes: list[str] = []
    # The paths that were not kept, because they passed the disk limit.
    too_large: list[str] = []
    applied: bool = False
    # Why the patch was not applied, where git refused it.
    conflict: str | None = None
    exit_code: int


def run_loop(order: Order, progress: Progress, echo: Sink | None = None) -> Handover:
    with tempfile.TemporaryDirectory() as scratch:
        stored, code = _run(order, progress, echo, Path(scratch))
        return _hand_over(order, stored, code, Path(scratch))


def _run(order: Order, progress: Progress, echo: Sink | None, scratch: Path) -> tuple[StoredRun, int]:
    """Returns the loop's run and its exit code. The Changes are left in `scratch` if they hold secrets."""
    home, task = order.out / "loops" / order.name, _task(order)
    choice = replace(order.choice, options={**order.choice.options} | {"loop_id": order.name})
    variants = select_agents(choice, [task])
    plan = Plan([task], variants, order.settings, agent_files=read_agent_files(choice.folder))
    plan.check_host()
    with open_executor(order.settings, progress, echo, scratch) as executor, _locked(home):
        earlier = None if order.fresh else _unfinished(home, order)
        if earlier:
            progress.notify(
                f"{order.name} was interrupted, and goes on. To start again instead, pass --fresh."
            )
            plan = replace(plan, tasks=[replace(task, template=earlier[0].task(_TASK_NAME).template)])
        stored = plan.store(home)
        planned = next(stored.run.planned_trials())
        if earlier:
            # The trial finds it among its earlier attempts.
            shutil.copytree(earlier[1] / journal.ITERATIONS, planned.folder / journal.ITERATIONS)
            shutil.copy(earlier[1] / journal.STATE, planned.folder)
        link(home / "latest", planned.folder)
        again = "the same `airlock loop` command, which goes on from the last checkpoint"
        code = execute(stored, order.settings, executor, progress, live=echo is None, resume=again).exit_code
    return stored, code


def _task(order: Order) -> Task:
    if not order.goal.strip():
        raise BadInput("The goal is empty. Say what the loop should achieve.")
    settings = read_settings(order.choice.options)
    spec = Spec(prompt=order.goal, checks=[AnswerCheck(answer=".")], limits=_LIMITS, **order.image)
    promise = promise_for(spec, settings)
    # The check is run once more in a fresh container, which has only what the Changes hold.
    checks: list[Check] = [AnswerCheck(name="promise", answer=promise_pattern(promise))]
    checks += [RunCheck(run=settings.check)] if settings.check else []
    task = Task(_TASK_NAME, order.repo.resolve(), spec, read_repo(order.repo, order.out))
    task = overridden(task, order.settings.overrides)
    setup = AgentConfig.model_validate(select_agents(order.choice, [task])[0].setup).unmasked()
    env = {
        name: f"${{{name}}}" if value is None else value.replace("${", "$${")
        for name, value in setup.given_env.items()
    }
    # The work is a patch for the user to review, so the check gets all of it, as it did inside the loop.
    task = task.with_spec(editable=["*"], keep=["*"])
    return task.with_spec(promise=promise, checks=checks, grader_network=task.spec.network, grader_env=env)


@contextmanager
def _locked(home: Path) -> Iterator[None]:
    write_text(home.parent / ".gitignore", "*\n")
    write_text(home.parent / OUTPUT_MARKER, "")
    home.mkdir(exist_ok=True)
    try:
        held = FileLock(home / ".lock").acquire(timeout=0)
    except Timeout:
        raise BadInput(f"The loop {home.name} is running. Wait for it, or name another with --id.") from None
    with held:
        yield


def _unfinished(home: Path, order: Order) -> tuple[StoredRun, Path] | None:
    """Returns the run that has the repository as it was copied then, and the attempt to go on from."""
    if not (home / "results" / "latest").exists():
        return None
    stored = StoredRun(Run.open(home))
    planned = next(stored.run.planned_trials())
    # `airlock resume` finishes the trial, but hands nothing over.
    is_over = not is_due(planned) and (planned.folder / PATCH).exists()
    if is_over or (attempt := journal.furthest_attempt(planned.folder)) is None:
        return None
    task = stored.task(_TASK_NAME)
    if (task.spec.prompt, stored.run.manifest.tasks[0].source) != (order.goal, str(order.repo.resolve())):
        raise BadInput(
            f"The loop {home.name} was interrupted on another goal or repository. "
            "Name another with --id, or pass --fresh."
        )
    return stored, attempt


def _hand_over(order: Order, stored: StoredRun, code: int, scratch: Path) -> Handover:
    planned, state = next(stored.run.planned_trials()), None
    with suppress(BadInput):
        state = journal.State.read(planned.folder / journal.STATE)
    is_complete = state is not None and state.status == "completed"
    handover = Handover(
        trial=str(planned.folder),
        state=state,
        result=planned.readable_result(),
        exit_code=code or int(not is_complete),
    )
    if not (planned.folder / FILE_NAME).exists():
        return handover
    subject, file = StoredTrial(stored, planned), planned.folder / PATCH
    changes = Changes.open(place_to_collect(planned.folder, scratch, subject.mask))
    patch = patch_of(subject.task.template, changes, read_notes(planned.paths, subject.mask), order.repo)
    handover.files, handover.ignored, handover.notes = map(
        subject.mask.data, (patch.files, patch.ignored, patch.notes)
    )
    handover.too_large = subject.mask.data(changes.left_out)
    handover.patch_holds_secret = patch.holds_secret(subject.mask)
    with replacing(file) as draft:
        draft.write_bytes(_NO_PATCH if handover.patch_holds_secret else patch.text)
    handover.patch = str(file) if patch.files and not handover.patch_holds_secret else None
    if order.applies and patch.files and handover.exit_code == 0:
        try:
            apply_patch(order.repo, patch)
            handover.applied = True
        except BadInput as error:
            handover.conflict, handover.exit_code = subject.mask.text(str(error)), 1
    return handover
