"""Brings a stored trial back: its verdict, its workspace, or its agent's whole run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from runner.agent.notes import FOLDER as NOTES_FOLDER
from runner.errors import BadInput, Fault
from runner.grading.grader import Grader
from runner.grading.judgement import judged
from runner.results import Record, Result
from runner.run.attempts import blank_result, stored_work
from runner.run.plan import Plan, StoredRun
from runner.sandbox.apply import Unappliable, restore
from runner.sandbox.archive import Upload
from runner.sandbox.changes import FILE_NAME, Changes
from runner.sandbox.engine import Engine
from runner.sandbox.environment import Environment
from runner.sandbox.export import export
from runner.sandbox.process import Shell, Sink
from runner.sandbox.terminal import SHELL_SECONDS
from runner.sandbox.work import Work, restore_volumes
from runner.store import Slot, open_trial
from runner.task.model import Task
from runner.task.tree import Tree, read_tree, write_tree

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
class Subject:
    """The stored trial, or one of its iterations."""

    stored: StoredRun
    slot: Slot
    iteration: int | None = None

    @classmethod
    def open(cls, path: Path, iteration: int | None = None) -> "Subject":
        run, slot = open_trial(path)
        return cls(StoredRun(run), slot, iteration)

    @property
    def task(self) -> Task:
        return self.stored.task(self.slot.task)

    @property
    def result(self) -> Result:
        """Without its grade."""
        if work := stored_work(self.slot):
            return work
        cause = f" ({result.reason})" if (result := self.slot.result()) else ""
        raise BadInput(f"{self.slot.folder} holds no Changes{cause}. Run its agent again with --rerun.")

    def changes(self) -> Changes:
        if self.iteration is None and self.result:
            return Changes.open(self.slot.folder / FILE_NAME)
        file = self.slot.folder / ITERATIONS / str(self.iteration) / FILE_NAME
        if not file.exists():
            kept = len(list(self.slot.folder.glob(f"{ITERATIONS}/*/{FILE_NAME}")))
            fix = f"It has 1 to {kept}." if kept else "Only a loop keeps iterations."
            raise BadInput(f"{self.slot.folder} has no iteration {self.iteration}. {fix}")
        return Changes.open(file)

    def work(self, engine: Engine) -> Work:
        if self.iteration is None:
            require_snapshot(engine, self.result, self.slot.folder)
            return Work(self.changes(), self.result.snapshot)
        if self.task.spec.grading != "sealed":
            raise BadInput("An iteration keeps only the workspace, and this task grades more. Use --export.")
        return Work(self.changes())

    def rerun_plan(self) -> Plan:
        plan = self.stored.plan()
        return replace(
            plan,
            tasks=[task for task in plan.tasks if task.name == self.slot.task],
            contenders=[self.slot.contender.model_copy(update={"tasks": None})],
            settings=plan.settings.model_copy(
                update={"cluster": None, "baseline": None, "min_pass_rate": None}
            ),
            trials=1,
            first_trial=self.slot.number,
        )


def require_snapshot(engine: Engine, result: Result, folder: Path) -> None:
    if result.grading == "sealed" or (result.stop == "disk" and not result.snapshot):
        return
    if result.snapshot is None or engine.image(result.snapshot) is None:
        why = (
            "it is not on this engine"
            if result.snapshot
            else "none is kept of a trial that passed, unless its run has --keep-snapshots"
        )
        raise BadInput(
            f"{folder}: {result.grading} grading needs the snapshot of the agent's container, and {why}. "
            "Run the agent again with `airlock repro --rerun`."
        )


def grade_again(engine: Engine, subject: Subject, log: Sink | None = None) -> Reproduction:
    work = subject.work(engine)
    verdict = Grader(Environment(engine, subject.task)).grade(work, log)
    if subject.iteration is not None:
        now = subject.result if stored_work(subject.slot) else blank_result(subject.slot, "sealed")
        now = now.model_copy(update={"stop": "exited", "error": None, "claims_done": False, "flags": []})
        now = judged(now, verdict, work)
        return Reproduction(
            trial=str(subject.slot.folder), repeats=now.status == "pass", stored=None, now=now
        )
    found = compared(subject, judged(subject.result, verdict, work))
    if subject.task.spec.grading == "live":
        found.notes.append("A snapshot holds files. What the agent left running was not started again.")
    return found


def compared(subject: Subject, now: Result) -> Reproduction:
    then = subject.slot.result()
    before, after = (_outline(result) for result in (then, now))
    notes = [
        f"{name}: was {before.get(name, 'absent')}, is {after.get(name, 'absent')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    return Reproduction(
        trial=str(subject.slot.folder), repeats=not notes, stored=then, now=now, notes=notes[:20]
    )


@contextmanager
def restored(environment: Environment, work: Work) -> Iterator[Shell]:
    """A container that holds the work as the agent left it."""
    _require_kept(work.changes)
    with environment.start_for_work(extra_seconds=SHELL_SECONDS, image=work.snapshot) as shell:
        if work.snapshot:
            restore_volumes(environment, shell.container)
        else:
            try:
                restore(environment, shell, work.changes)
            except Unappliable as error:
                raise Fault("engine", f"{error} Try --export.") from None
            notes = Upload().tree("", _notes(work.changes), environment.layout.owner)
            shell.container.put(notes, environment.layout.workdir)
        yield shell


def export_workspace(engine: Engine, subject: Subject, folder: Path) -> list[str]:
    """Returns the paths that were left out to protect the host."""
    changes = subject.changes()
    _require_kept(changes)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        # First, so that no link of the agent's lies in their way.
        write_tree(_notes(changes), Path(scratch, "tree"))
        left_out = export(Environment(engine, subject.task), changes, Path(scratch, "tree"))
        if not folder.exists():
            Path(scratch, "tree").rename(folder)
        for path in Path(scratch, "tree").glob("*"):
            path.rename(folder / path.name)
    return left_out


def _require_kept(changes: Changes) -> None:
    if changes.too_large:
        raise BadInput(
            "The Changes were over the disk limit, and were not kept. Run again with a larger --disk."
        )


def _notes(changes: Changes) -> Tree:
    """By their paths in the workspace."""
    tree = read_tree(changes.file.parent / NOTES_FOLDER)
    return {path if path.startswith(".ralph") else f".agent/{path}": entry for path, entry in tree.items()}


def _outline(result: Result | None) -> dict[str, str]:
    if result is None:
        return {}
    checks = result.grade.checks if result.grade else []
    outline = {"the status": str(result.status), "the class": result.grade.class_ if result.grade else "none"}
    return outline | {f"{c.name} (check {c.check + 1})": "passing" if c.passed else "failing" for c in checks}
