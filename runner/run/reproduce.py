"""Brings a stored trial back: its verdict, its workspace, or its agent's whole run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from runner import secrets
from runner.agents.config import AgentConfig
from runner.agents.notes import read_notes
from runner.errors import BadInput, Fault
from runner.grading.blame import grade_with_control
from runner.grading.grader import Grader
from runner.grading.judgement import with_verdict
from runner.masking import Masker
from runner.plugins.loop.repo import apply_patch, patch_of
from runner.results import Record, Result
from runner.run.attempts import blank_result, stored_work
from runner.run.plan import Plan, StoredRun
from runner.sandbox.apply import UnappliableChanges, restore
from runner.sandbox.archive import Upload
from runner.sandbox.changes import FILE_NAME, Changes
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.process import Shell, Sink
from runner.sandbox.docker.terminal import SHELL_SECONDS
from runner.sandbox.export import export
from runner.sandbox.masked_changes import unmasked
from runner.sandbox.submission import Submission, restore_volumes
from runner.sandbox.task_image import TaskImage
from runner.store import PlannedTrial, open_trial
from runner.task.model import Task
from runner.task.tree import Tree, write_tree
from runner.text import one_line

# In a trial's folder: <n>/changes.tar.gz, for each iteration of a loop.
ITERATIONS = "iterations"


class Reproduction(Record):
    trial: str
    repeats: bool
    stored: Result | None
    now: Result
    # What differs, or what else a reader must know.
    notes: list[str] = []
    # Of a replay.
    changes_match: bool | None = None
    diverged_at: int | None = None


@dataclass(frozen=True)
class StoredTrial:
    """The stored trial, or one of its iterations."""

    stored: StoredRun
    planned: PlannedTrial
    iteration: int | None = None

    @classmethod
    def open(cls, path: Path, iteration: int | None = None) -> "StoredTrial":
        run, planned = open_trial(path)
        return cls(StoredRun(run), planned, iteration)

    @property
    def task(self) -> Task:
        return self.stored.task(self.planned.task)

    @property
    def result(self) -> Result:
        """Without its grade."""
        if work := stored_work(self.planned):
            return work
        cause = f" ({result.reason})" if (result := self.planned.result()) else ""
        raise BadInput(f"{self.planned.folder} holds no Changes{cause}. Run its agent again with --rerun.")

    @property
    def setup(self) -> AgentConfig:
        return AgentConfig.model_validate(self.planned.variant.setup)

    @property
    def mask(self) -> Masker:
        return self.setup.masker_on(self.task)

    @property
    def folder(self) -> Path:
        """The folder that holds its Changes and its notes."""
        return (
            self.planned.folder
            if self.iteration is None
            else self.planned.folder / ITERATIONS / str(self.iteration)
        )

    def changes(self) -> Changes:
        """Returns the Changes as the agent left them. Raises BadInput that asks for a masked variable."""
        return unmasked(self.stored_changes(), self.stored.scratch(), any_value=True)

    def caveats(self) -> list[str]:
        """Returns the ways in which `changes` differs from what the agent left."""
        changes, result = self.stored_changes(), stored_work(self.planned)
        secrets.required(changes.secrets, str(changes.file))
        notes = [
            f"{name} has another value than it had in the trial." for name in secrets.changed(changes.secrets)
        ]
        if changes.left_out:
            notes.append(f"Not kept, for the disk limit: {one_line(', '.join(changes.left_out))}")
        return (
            [*notes, f"Incomplete: {result.what_is_not_stored}."] if result and result.not_stored else notes
        )

    def stored_changes(self) -> Changes:
        if self.iteration is None and self.result:
            return Changes.open(self.folder / FILE_NAME)
        file = self.folder / FILE_NAME
        if not file.exists():
            kept = len(list(self.planned.folder.glob(f"{ITERATIONS}/*/{FILE_NAME}")))
            fix = f"It has 1 to {kept}." if kept else "Only a loop keeps iterations."
            raise BadInput(f"{self.planned.folder} has no iteration {self.iteration}. {fix}")
        return Changes.open(file)

    def work(self, engine: Engine) -> Submission:
        if self.iteration is None:
            require_snapshot(engine, self.result, self.planned.folder)
            return Submission(self.changes(), self.result.snapshot)
        if self.task.spec.grading != "sealed":
            raise BadInput("An iteration keeps only the workspace, and this task grades more. Use --export.")
        return Submission(self.changes())

    def rerun_plan(self) -> Plan:
        plan = self.stored.plan()
        return replace(
            plan,
            tasks=[task for task in plan.tasks if task.name == self.planned.task],
            variants=[self.planned.variant.model_copy(update={"tasks": None})],
            settings=plan.settings.model_copy(
                update={"cluster": None, "baseline": None, "min_pass_rate": None}
            ),
            trials=1,
            first_trial=self.planned.number,
        )


def require_snapshot(engine: Engine, result: Result, folder: Path) -> None:
    if result.grading == "sealed" or (result.stop == "disk" and not result.snapshot):
        return
    if result.snapshot is None or engine.image(result.snapshot) is None:
        if result.snapshot:
            why = "it is not on this engine, or `airlock clean --snapshots` removed it"
        elif result.not_stored:
            why = result.what_is_not_stored
        else:
            why = "none is kept of a trial that passed, unless its run has --keep-snapshots"
        raise BadInput(
            f"{folder}: {result.grading} grading needs the snapshot of the agent's container, and {why}. "
            "Run the agent again with `airlock repro --rerun`."
        )


def grade_again(engine: Engine, subject: StoredTrial, log: Sink | None = None) -> Reproduction:
    work = subject.work(engine)
    verdict = grade_with_control(Grader(TaskImage(engine, subject.task)), work, log, subject.mask)
    if subject.iteration is not None:
        now = subject.result if stored_work(subject.planned) else blank_result(subject.planned, "sealed")
        now = now.model_copy(update={"stop": "exited", "error": None, "claims_done": False, "flags": []})
        now = with_verdict(now, verdict, work)
        return Reproduction(
            trial=str(subject.planned.folder), repeats=now.status == "pass", stored=None, now=now
        )
    found = compared(subject, with_verdict(subject.result, verdict, work))
    if subject.task.spec.grading == "live":
        found.notes.append("A snapshot holds files. What the agent left running was not started again.")
    return found


def compared(subject: StoredTrial, now: Result) -> Reproduction:
    then = subject.planned.result()
    before, after = (_outline(result) for result in (then, now))
    notes = [
        f"{name}: was {before.get(name, 'absent')}, is {after.get(name, 'absent')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    return Reproduction(
        trial=str(subject.planned.folder),
        repeats=not notes,
        stored=then,
        now=subject.mask.record(now, "withheld"),
        notes=notes[:20],
    )


@contextmanager
def restored(environment: TaskImage, work: Submission, notes: Tree) -> Iterator[Shell]:
    """A container that holds the work as the agent left it."""
    _require_kept(work.changes)
    with environment.start_for_work(extra_seconds=SHELL_SECONDS, image=work.snapshot) as shell:
        if work.snapshot:
            restore_volumes(environment, shell.container)
        else:
            try:
                restore(environment, shell, work.changes)
            except UnappliableChanges as error:
                raise Fault("engine", f"{error} Try --export.") from None
            shell.container.put(
                Upload().tree("", notes, environment.layout.owner), environment.layout.workdir
            )
        yield shell


def export_workspace(engine: Engine, subject: StoredTrial, folder: Path) -> list[str]:
    """Returns the paths that were left out to protect the host."""
    changes = subject.changes()
    _require_kept(changes)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        # First, so that no link of the agent's lies in their way.
        write_tree(read_notes(subject.folder, subject.mask), Path(scratch, "tree"))
        left_out = export(TaskImage(engine, subject.task), changes, Path(scratch, "tree"))
        if not folder.exists():
            Path(scratch, "tree").rename(folder)
        for path in Path(scratch, "tree").glob("*"):
            path.rename(folder / path.name)
    return left_out


def apply_to(subject: StoredTrial, repo: Path) -> list[str]:
    """Applies the agent's edits to a folder that holds the template. Returns the paths that changed."""
    if not repo.is_dir():
        raise BadInput(f"--apply {repo} is not a folder. Name a checkout of the project.")
    changes = unmasked(subject.stored_changes(), subject.stored.scratch())
    _require_kept(changes)
    patch = patch_of(subject.task.template, changes, read_notes(subject.folder, subject.mask), repo)
    if patch.files:
        try:
            apply_patch(repo, patch)
        except BadInput as error:
            raise BadInput(
                f"{repo} differs from what the agent began with: {subject.mask.text(str(error))}"
            ) from None
    return [subject.mask.text(path) for path in patch.files]


def _require_kept(changes: Changes) -> None:
    if changes.too_large and not changes.left_out:
        raise BadInput(
            "The Changes were over the disk limit, and were not kept. Run again with a larger --disk."
        )


def _outline(result: Result | None) -> dict[str, str]:
    if result is None:
        return {}
    checks = result.grade.checks if result.grade else []
    outline = {"the status": str(result.status), "the class": result.grade.class_ if result.grade else "none"}
    return outline | {f"{c.name} (check {c.check + 1})": "passing" if c.passed else "failing" for c in checks}
