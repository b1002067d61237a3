"""Carries out `airlock loop` as a run of one trial, whose task is the user's goal on their repository.

Each loop has an output folder of its own, <out>/loops/<id>, so that results/latest stays the last benchmark.
"""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runner.agents.config import AgentConfig
from runner.agents.files import AgentFiles
from runner.agents.notes import read_notes
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.errors import BadInput
from runner.files import digest, link, replacing, safe_name, write_text
from runner.plugins.loop.checkpoints import copy_checkpoints, furthest_attempt, read_state
from runner.plugins.loop.replies import promise_pattern
from runner.plugins.loop.repo import read_repo
from runner.plugins.loop.settings import read_settings
from runner.plugins.loop.state import LoopState
from runner.results import Record, Result
from runner.run.attempts import is_due
from runner.run.execute import execute, locked, open_executor
from runner.run.patch import Patch, apply_patch, patch_of
from runner.run.plan import Plan, StoredRun, overridden
from runner.run.progress import Progress
from runner.run.settings import RunSettings
from runner.run.stored_trial import StoredTrial
from runner.sandbox.changes import Changes
from runner.sandbox.masked_changes import place_to_collect
from runner.sandbox.model import Sink
from runner.store import PlannedTrial, Run, TrialPaths
from runner.task.checks import AnswerCheck, BaseCheck, RunCheck
from runner.task.limits import Limits
from runner.task.model import Task, TaskSpec
from runner.task.tree import OUTPUT_MARKER, Tree

_PATCH_FILE = "loop.patch"
_WITHHELD_PATCH = (
    b"The patch holds a secret, so it is not stored. `airlock repro TRIAL --apply REPO` applies it.\n"
)
_HOW_TO_RESUME = "the same `airlock loop` command, which goes on from the last checkpoint"
_TASK_NAME = "loop"
_DEFAULT_LIMITS = Limits(timeout=4 * 3600, grader_timeout=1800)
# A loop's default name is the start of its goal, followed by a hash.
_NAME_WORDS = 4
_MAX_NAME_WORDS_LENGTH = 40
_NAME_HASH_LENGTH = 6


@dataclass(frozen=True)
class LoopRequest:
    """Holds everything that the user asked of `airlock loop`."""

    goal: str
    loop_id: str | None
    repo: Path
    out: Path
    selection: AgentSelection
    run_settings: RunSettings
    # These two become the task's `image` and `setup`.
    image: str | None
    setup_commands: Sequence[str]
    # If this is true, the loop starts again even if an interrupted one has the same name.
    fresh: bool
    # If this is true, the patch of a loop that completes is applied to `repo`.
    apply: bool

    @property
    def name(self) -> str:
        """By default this follows from the goal and the repository, so the same command resumes the loop."""
        if self.loop_id:
            return safe_name(self.loop_id)
        words = re.findall(r"[a-z0-9]+", self.goal.lower())
        start_of_goal = "-".join(words[:_NAME_WORDS])[:_MAX_NAME_WORDS_LENGTH]
        short_hash = digest(self.goal, str(self.repo.resolve()))[:_NAME_HASH_LENGTH]
        return safe_name(f"{start_of_goal}-{short_hash}")

    @property
    def folder(self) -> Path:
        """This is the loop's own output folder. It gets a run for each time that the command is given."""
        return self.out / "loops" / self.name


class LoopOutcome(Record):
    """Says how `airlock loop` ended, and what became of the patch. --json prints this."""

    # This is the trial's folder.
    trial: str
    state: LoopState | None
    result: Result | None
    # This is the patch's file. It is None if nothing changed, or if the patch holds a secret.
    patch: str | None = None
    patch_holds_secret: bool = False
    files: list[str] = []
    # The patch lacks these three: new files that a .gitignore covers, the agent's notes, and the paths that
    # were not kept because they passed the disk limit.
    ignored: list[str] = []
    notes: list[str] = []
    too_large: list[str] = []
    applied: bool = False
    # If git refused to apply the patch, this says why.
    conflict: str | None = None
    exit_code: int

    @property
    def loop_completed(self) -> bool:
        return self.state is not None and self.state.status == "completed"


@dataclass(frozen=True)
class _InterruptedLoop:
    """Holds what it takes to resume a loop."""

    # This is the repository as it was copied when the loop began, on which its checkpoints are based.
    template: Tree
    attempt: TrialPaths


def run_loop(request: LoopRequest, progress: Progress, echo: Sink | None = None) -> LoopOutcome:
    """Runs or resumes a loop, stores its patch, and applies the patch if that was asked for."""
    # Changes that hold a secret are stored only masked, so the trial leaves the real ones in this folder.
    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        stored_run, exit_code = _run_trial(request, progress, echo, scratch)
        planned = _only_trial(stored_run)
        outcome = _read_outcome(planned, exit_code)
        if planned.paths.changes.exists():
            trial = StoredTrial(stored_run, planned)
            patch = _store_patch(trial, request.repo, scratch, outcome)
            if request.apply and patch.files and outcome.exit_code == 0:
                try:
                    apply_patch(request.repo, patch)
                    outcome.applied = True
                except BadInput as error:
                    outcome.conflict = trial.mask.text(str(error))
                    outcome.exit_code = 1
        return outcome


def _run_trial(
    request: LoopRequest, progress: Progress, echo: Sink | None, scratch: Path
) -> tuple[StoredRun, int]:
    """Stores a new run and executes it. Returns the run and its exit code."""
    settings = request.run_settings
    task = _make_task(request)
    selection = replace(request.selection, options={**request.selection.options, "loop_id": request.name})
    agents = select_agents(selection, [task])
    plan = Plan([task], agents, settings, agent_files=AgentFiles.read(selection.folder, agents))
    plan.check_host()
    with open_executor(settings, progress, echo, scratch) as executor:
        _create_loop_folder(request.folder)
        refusal = f"The loop {request.name} is running. Wait for it, or name another with --id."
        with locked(request.folder / ".lock", refusal):
            stored_run = _store_run(request, plan, progress)
            finished = execute(
                stored_run, settings, executor, progress, live=echo is None, resume=_HOW_TO_RESUME
            )
    return stored_run, finished.exit_code


def _make_task(request: LoopRequest) -> Task:
    """Returns a task whose prompt is the goal, and whose template is the repository."""
    if not request.goal.strip():
        raise BadInput("The goal is empty. Say what the loop should achieve.")
    loop_settings = read_settings(request.selection.options)
    spec = TaskSpec(
        prompt=request.goal,
        image=request.image,
        setup=list(request.setup_commands),
        limits=_DEFAULT_LIMITS,
        # A task needs a check from the start. The real ones depend on the promise, and replace this below.
        checks=[AnswerCheck(answer=".")],
    )
    promise = loop_settings.promise_for(spec)
    checks: list[BaseCheck] = [AnswerCheck(name="promise", answer=promise_pattern(promise))]
    if loop_settings.check:
        # The check is run once more in a fresh container, which has only what the Changes hold.
        checks.append(RunCheck(run=loop_settings.check))
    template = read_repo(request.repo, loops_folder=request.out.resolve() / "loops")
    task = Task(_TASK_NAME, request.repo.resolve(), spec, template)
    task = overridden(task, request.run_settings.overrides)
    return task.with_spec(
        promise=promise,
        checks=checks,
        # The work is a patch for the user to review, so the check gets all of it, as it did inside the loop.
        editable=["*"],
        keep=["*"],
        grader_network=task.spec.network,
        grader_env=_grader_env(request.selection, task),
    )


def _grader_env(selection: AgentSelection, task: Task) -> dict[str, str]:
    """Returns the agent's variables as task.yaml spells them, so that the repeated check has them too."""
    config = AgentConfig.of(select_agents(selection, [task])[0]).unmasked()
    env = {}
    for name, value in config.given_env.items():
        # In a task, ${NAME} is filled in from the host, and $${ is a literal ${.
        env[name] = "${" + name + "}" if value is None else value.replace("${", "$${")
    return env


def _create_loop_folder(folder: Path) -> None:
    # These two files keep git, and any later copy of the repository, from taking in the stored loops.
    write_text(folder.parent / ".gitignore", "*\n")
    write_text(folder.parent / OUTPUT_MARKER, "")
    folder.mkdir(exist_ok=True)


def _store_run(request: LoopRequest, plan: Plan, progress: Progress) -> StoredRun:
    """Stores the plan as a new run. If the loop was interrupted before, its trial gets the checkpoints."""
    interrupted = None if request.fresh else _find_interrupted_loop(request)
    if interrupted:
        progress.notify(f"{request.name} was interrupted, and goes on. To start again instead, pass --fresh.")
        plan = replace(plan, tasks=[replace(plan.tasks[0], template=interrupted.template)])
    stored_run = plan.store(request.folder)
    paths = _only_trial(stored_run).paths
    if interrupted:
        # When the trial starts, these files become an earlier attempt, from which the loop resumes.
        copy_checkpoints(interrupted.attempt, paths)
    link(request.folder / "latest", paths.folder)
    return stored_run


def _find_interrupted_loop(request: LoopRequest) -> _InterruptedLoop | None:
    """Returns None unless the last run of this loop is unfinished and has a checkpoint."""
    if not (request.folder / "results" / "latest").exists():
        return None
    stored_run = StoredRun(Run.open(request.folder))
    planned = _only_trial(stored_run)
    # `airlock resume` can finish the trial, but it makes no patch.
    if not is_due(planned) and (planned.folder / _PATCH_FILE).exists():
        return None
    attempt = furthest_attempt(planned.paths)
    if attempt is None:
        return None
    task = stored_run.task(_TASK_NAME)
    earlier_repo = stored_run.run.manifest.tasks[0].source
    if task.spec.prompt != request.goal or earlier_repo != str(request.repo.resolve()):
        raise BadInput(
            f"The loop {request.name} was interrupted on another goal or repository. "
            "Name another with --id, or pass --fresh."
        )
    return _InterruptedLoop(task.template, attempt)


def _only_trial(stored_run: StoredRun) -> PlannedTrial:
    return next(stored_run.run.planned_trials())


def _read_outcome(planned: PlannedTrial, exit_code: int) -> LoopOutcome:
    """Returns the outcome as far as the trial's files give it, which is without the patch."""
    try:
        state = read_state(planned.paths)
    except BadInput:
        state = None
    outcome = LoopOutcome(
        trial=str(planned.folder), state=state, result=planned.readable_result(), exit_code=exit_code
    )
    if exit_code == 0 and not outcome.loop_completed:
        outcome.exit_code = 1
    return outcome


def _store_patch(trial: StoredTrial, repo: Path, scratch: Path, outcome: LoopOutcome) -> Patch:
    """Makes the patch, writes it to loop.patch unless it holds a secret, and describes it in the outcome."""
    mask = trial.mask
    changes = Changes.open(place_to_collect(trial.paths, scratch, mask))
    patch = patch_of(trial.task.template, changes, read_notes(trial.paths, mask), repo)
    outcome.files = mask.data(patch.files)
    outcome.ignored = mask.data(patch.ignored)
    outcome.notes = mask.data(patch.notes)
    outcome.too_large = mask.data(changes.left_out)
    outcome.patch_holds_secret = patch.holds_secret(mask)
    file = trial.paths.folder / _PATCH_FILE
    with replacing(file) as draft:
        draft.write_bytes(_WITHHELD_PATCH if outcome.patch_holds_secret else patch.text)
    if patch.files and not outcome.patch_holds_secret:
        outcome.patch = str(file)
    return patch
