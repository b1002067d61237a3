"""Stores a loop's progress in its trial's folder, and resumes a loop from what an earlier attempt stored.

loop-state.json     says how far the loop is
loop-history.log    has a line of JSON for each iteration
iterations/<n>/     is the checkpoint of an iteration: its record, and all changes and notes up to then
"""

import shutil
import tempfile
from pathlib import Path

from runner.agents.context import AgentContext
from runner.agents.notes import NoteWriter, read_notes
from runner.errors import Fault
from runner.files import digest, write_text
from runner.masking.reversible import ReversibleMasker, Unmasker
from runner.plugins.loop.state import IterationRecord, LoopState, LoopStatus, timestamp_now
from runner.sandbox.apply import UnappliableChanges, restore
from runner.sandbox.archive import Upload
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.collect import collect
from runner.sandbox.manifest import sha256
from runner.sandbox.masked_changes import place_to_collect, store_changes, unmasked
from runner.store import TrialPaths
from runner.task.tree import read_tree, tree_digest
from runner.text import one_line

_STATE_FILE = "loop-state.json"
_HISTORY_FILE = "loop-history.log"
_RECORD_FILE = "iteration.json"
# These fields of an IterationRecord may hold a secret.
_FIELDS_TO_MASK = ("step", "left_to_do", "message", "own_words", "check_output", "council")
_FIELDS_NOT_IN_HISTORY = {"message", "own_words", "check_output", "council", "fingerprint"}
# A sum of costs is rounded to this many places, which hides the error of adding floats.
_COST_DECIMALS = 10


class CheckpointStore:
    """Keeps a running loop's state and history, and writes them to disk with their secrets masked."""

    def __init__(self, context: AgentContext, state: LoopState) -> None:
        self._context = context
        self.state = state
        self.history: list[IterationRecord] = []

    def iteration_paths(self, number: int) -> TrialPaths:
        """Returns the paths of an iteration's checkpoint, and creates its folder."""
        paths = self._context.paths.iteration(number)
        paths.folder.mkdir(parents=True, exist_ok=True)
        return paths

    def add(self, record: IterationRecord) -> None:
        """Takes a checkpoint of the workspace after an iteration, and adds the iteration to the history."""
        context = self._context
        mask = context.mask
        paths = self.iteration_paths(record.iteration)
        with context.deadline.paused(), tempfile.TemporaryDirectory() as scratch:
            changes_file = place_to_collect(paths, Path(scratch), mask)
            changes = self._collect_changes(paths, changes_file, record.message)
            record.not_stored = store_changes(changes, paths, mask, grades_message=True)
            stored_changes = Changes.open(paths.changes) if mask.secrets else changes
        record.fingerprint = _fingerprint(stored_changes, paths.notes)
        if changes.too_large:
            context.sandbox.kill("disk")
        previous_fingerprint = self.history[-1].fingerprint if self.history else ""
        record.changed = record.fingerprint != previous_fingerprint
        # The record is written last, so a checkpoint that has one is complete.
        ReversibleMasker(mask.secrets).record(record, *_FIELDS_TO_MASK).write(paths.folder / _RECORD_FILE)
        self.history.append(record)
        self.save("running")

    def save(self, status: LoopStatus) -> None:
        """Writes loop-history.log and loop-state.json."""
        state = self.state
        state.status = status
        state.iterations = len(self.history)
        state.cost_usd = self._total_cost()
        state.completed_at = timestamp_now() if status == "completed" else None
        state.stopped_at = None if status in ("running", "completed") else timestamp_now()

        mask = self._context.mask
        folder = self._context.paths.folder
        lines = []
        for record in self.history:
            masked = mask.record(record, "step", "left_to_do")
            lines.append(masked.model_dump_json(exclude=_FIELDS_NOT_IN_HISTORY) + "\n")
        write_text(folder / _HISTORY_FILE, "".join(lines))
        mask.record(state, "task").write(folder / _STATE_FILE)

    def resume(self) -> None:
        """Takes over the checkpoints of an earlier attempt, if there is one, and restores the last."""
        earlier = furthest_attempt(self._context.paths)
        if earlier is None:
            return
        self.state.started_at = read_state(earlier).started_at
        unmask = Unmasker(self._context.mask.secrets)
        for number in range(1, _checkpoint_count(earlier) + 1):
            folder = self.iteration_paths(number).folder
            shutil.copytree(earlier.iteration(number).folder, folder, dirs_exist_ok=True)
            masked = IterationRecord.read(folder / _RECORD_FILE)
            self.history.append(IterationRecord.model_validate(unmask.data(masked.as_json())))
        if lost := self.history[-1].not_stored:
            sandbox_backend = self._context.task_image.backend
            sandbox_backend.notify(
                f"The loop goes on without {one_line(', '.join(lost))}, which held a secret."
            )
        self._restore(self.iteration_paths(len(self.history)))

    def _collect_changes(self, paths: TrialPaths, changes_file: Path, message: str) -> Changes:
        """Copies the changes and the notes out of the sandbox, which is paused meanwhile."""
        context = self._context
        sandbox = context.sandbox
        was_running = not sandbox.halted and sandbox.is_running
        if was_running:
            sandbox.set_paused(True)
        notes = NoteWriter(paths, context.mask)
        changes = collect(
            context.task_image, sandbox, changes_file, message, notes, context.tools.files.untouched()
        )
        if was_running and not sandbox.halted:
            sandbox.set_paused(False)
        return changes

    def _restore(self, checkpoint: TrialPaths) -> None:
        """Puts a checkpoint's changes and notes into the workspace."""
        context = self._context
        layout = context.task_image.layout
        with context.deadline.paused(), tempfile.TemporaryDirectory() as scratch:
            try:
                changes = unmasked(Changes.open(checkpoint.changes), Path(scratch))
                restore(context.task_image, context.sandbox, changes)
            except UnappliableChanges as error:
                raise Fault("engine", f"the checkpoint cannot be restored: {error} Pass --fresh.") from None
            notes = read_notes(checkpoint, context.mask)
            context.sandbox.upload(Upload().tree("", notes, layout.owner), layout.workdir)

    def _total_cost(self) -> float | None:
        """Returns None if no model was called, or if the cost of any iteration is unknown."""
        costs = [record.cost_usd for record in self.history if record.usage.calls]
        if not costs or None in costs:
            return None
        return round(sum(cost for cost in costs if cost), _COST_DECIMALS)


def read_state(attempt: TrialPaths) -> LoopState:
    """Reads an attempt's loop-state.json. Raises BadInput if it is missing or damaged."""
    return LoopState.read(attempt.folder / _STATE_FILE)


def furthest_attempt(trial: TrialPaths) -> TrialPaths | None:
    """Returns the attempt with the most checkpoints, if any has one. It may be the trial's own folder."""
    resumable = [
        attempt
        for attempt in (trial, *trial.earlier_attempts())
        if (attempt.folder / _STATE_FILE).exists() and _checkpoint_count(attempt) > 0
    ]
    return max(resumable, key=_checkpoint_count, default=None)


def copy_checkpoints(source: TrialPaths, target: TrialPaths) -> None:
    """Copies all that `CheckpointStore.resume` needs from one trial's folder to another's."""
    shutil.copytree(source.iterations, target.iterations)
    shutil.copy(source.folder / _STATE_FILE, target.folder)


def _checkpoint_count(attempt: TrialPaths) -> int:
    """Counts the complete checkpoints, from the first up to any gap."""
    count = 0
    while (attempt.iteration(count + 1).folder / _RECORD_FILE).exists():
        count += 1
    return count


def _fingerprint(changes: Changes, notes_folder: Path) -> str:
    """Returns a hash of a checkpoint, or an empty string if the workspace is untouched.

    The notes count, since they are all that a step of research leaves behind.
    """
    notes = read_tree(notes_folder)
    files_hash = ""
    for member, content in changes.members():
        if is_edit(member.name):
            content_hash = sha256(content) if content else member.linkname
            files_hash = digest(files_hash, member.name, member.mode, content_hash)
    deleted = [path for path in changes.deleted if is_edit(path)]
    if not (files_hash or deleted or notes):
        return ""
    return digest(files_hash, deleted, tree_digest(notes))
