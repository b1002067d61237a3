"""What a loop keeps: its state, its history, and a checkpoint of each iteration to go on from."""

import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from runner.agents.context import AgentContext
from runner.agents.notes import NoteWriter, read_notes
from runner.errors import Fault
from runner.files import digest, write_text
from runner.masking.reversible import ReversibleMasker, Unmasker
from runner.plugins.loop.council import Decision
from runner.results import Record, Stop, Usage
from runner.sandbox.apply import UnappliableChanges, restore
from runner.sandbox.archive import Upload
from runner.sandbox.changes import FILE_NAME, Changes, is_edit
from runner.sandbox.collect import collect
from runner.sandbox.manifest import sha256
from runner.sandbox.masked_changes import place_to_collect, store_changes, unmasked
from runner.store import TrialPaths
from runner.task.tree import read_tree, tree_digest
from runner.text import one_line

STATE, HISTORY, ITERATIONS = "loop-state.json", "loop-history.log", "iterations"
_RECORD = "iteration.json"
_TEXTS = ("step", "left_to_do", "message", "own_words", "check_output", "council")
# As the gateway or a limit ends it, the status is `stopped`.
Status = Literal["running", "completed", "max_iterations_reached", "stalled", "stopped", "interrupted"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Iteration(Record):
    """iterations/<n>/iteration.json, and without its long texts a line of loop-history.log."""

    iteration: int
    timestamp: str
    phase: str
    step: str
    # Which of the goal's numbered steps it was.
    step_number: int | None = None
    backend: str = ""
    # The table's backend, where that had no key.
    fallback_from: str | None = None
    stop: Stop = "exited"
    exit_code: int | None = 0
    promised: bool = False
    check_passed: bool | None = None
    completed: bool = False
    left_to_do: str | None = None
    changed: bool = False
    consensus_score: float | None = None
    seconds: float = 0.0
    cost_usd: float | None = None
    usage: Usage = Usage()
    message: str = ""
    own_words: str = ""
    check_output: str = ""
    council: Decision | None = None
    fingerprint: str = ""
    # The paths that its checkpoint lacks, because a secret could not be taken out of them.
    not_stored: list[str] = []


class State(Record):
    """loop-state.json"""

    loop_id: str
    task: str
    status: Status = "running"
    iterations: int = 0
    max_iterations: int
    completion_promise: str
    cost_usd: float | None = None
    started_at: str
    completed_at: str | None = None
    stopped_at: str | None = None
    notices: list[str] = []


class Journal:
    def __init__(self, context: AgentContext, state: State) -> None:
        self._context, self.state = context, state
        self.history: list[Iteration] = []

    def folder(self, number: int) -> Path:
        folder = self._context.paths.folder / ITERATIONS / str(number)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def add(self, iteration: Iteration) -> None:
        """Takes the checkpoint. The record comes last, so an iteration that has one is whole."""
        folder, mask = self.folder(iteration.iteration), self._context.mask
        with self._context.deadline.paused(), tempfile.TemporaryDirectory() as scratch:
            changes = self._checkpoint(
                folder, place_to_collect(folder, Path(scratch), mask), iteration.message
            )
            iteration.not_stored = store_changes(changes, folder, mask, grades_message=True)
            stored = Changes.open(folder / FILE_NAME) if mask.secrets else changes
        iteration.fingerprint = _fingerprint(stored, TrialPaths(folder).notes)
        if changes.too_large:
            self._context.sandbox.kill("disk")
        iteration.changed = iteration.fingerprint != (self.history[-1].fingerprint if self.history else "")
        ReversibleMasker(mask.secrets).record(iteration, *_TEXTS).write(folder / _RECORD)
        self.history.append(iteration)
        self.save()

    def save(self, status: Status = "running") -> None:
        state, costs = self.state, [each.cost_usd for each in self.history if each.usage.calls]
        state.status, state.iterations = status, len(self.history)
        state.cost_usd = round(sum(filter(None, costs)), 10) if costs and None not in costs else None
        state.completed_at = now() if status == "completed" else None
        state.stopped_at = None if status in ("running", "completed") else now()
        long_texts, mask = (
            {"message", "own_words", "check_output", "council", "fingerprint"},
            self._context.mask,
        )
        lines = (
            mask.record(each, "step", "left_to_do").model_dump_json(exclude=long_texts)
            for each in self.history
        )
        write_text(self._context.paths.folder / HISTORY, "".join(f"{line}\n" for line in lines))
        mask.record(state, "task").write(self._context.paths.folder / STATE)

    def resume(self) -> None:
        """Takes over the checkpoints of an earlier attempt, and puts the last one in the workspace."""
        if (earlier := furthest_attempt(self._context.paths.folder)) is None:
            return
        context, unmask = self._context, Unmasker(self._context.mask.secrets)
        self.state.started_at = State.read(earlier / STATE).started_at
        for number in range(1, _whole_iterations(earlier) + 1):
            shutil.copytree(earlier / ITERATIONS / str(number), self.folder(number), dirs_exist_ok=True)
            stored = Iteration.read(self.folder(number) / _RECORD).as_json()
            self.history.append(Iteration.model_validate(unmask.data(stored)))
        last, layout = self.folder(len(self.history)), context.task_image.layout
        if lost := self.history[-1].not_stored:
            context.task_image.backend.notify(
                f"The loop goes on without {one_line(', '.join(lost))}, which held a secret."
            )
        with context.deadline.paused(), tempfile.TemporaryDirectory() as scratch:
            try:
                restore(
                    context.task_image,
                    context.sandbox,
                    unmasked(Changes.open(last / FILE_NAME), Path(scratch)),
                )
            except UnappliableChanges as error:
                raise Fault("engine", f"the checkpoint cannot be restored: {error} Pass --fresh.") from None
            context.sandbox.upload(
                Upload().tree("", read_notes(TrialPaths(last), context.mask), layout.owner), layout.workdir
            )

    def _checkpoint(self, folder: Path, file: Path, message: str) -> Changes:
        context, container = self._context, self._context.sandbox
        is_running = not container.halted and container.is_running
        if is_running:
            container.set_paused(True)
        changes = collect(
            context.task_image, container, file, message, NoteWriter(TrialPaths(folder), context.mask)
        )
        if is_running and not container.halted:
            container.set_paused(False)
        return changes


def furthest_attempt(trial: Path) -> Path | None:
    """The trial's own folder or one in its attempts/, if any has a checkpoint."""
    attempts = [file.parent for file in (*trial.glob(STATE), *trial.glob(f"attempts/*/{STATE}"))]
    return max(filter(_whole_iterations, attempts), key=_whole_iterations, default=None)


def _whole_iterations(attempt: Path) -> int:
    number = 0
    while (attempt / ITERATIONS / str(number + 1) / _RECORD).exists():
        number += 1
    return number


def _fingerprint(changes: Changes, notes: Path) -> str:
    """Empty for an untouched workspace. Notes count, since they are all that research leaves behind."""
    memory, mark = read_tree(notes), ""
    for member, content in changes.members():
        if is_edit(member.name):
            mark = digest(mark, member.name, member.mode, sha256(content) if content else member.linkname)
    deleted = list(filter(is_edit, changes.deleted))
    return digest(mark, deleted, tree_digest(memory)) if mark or deleted or memory else ""
