"""Restores the workspace that an agent left: in a sandbox, in a new folder, or in the user's checkout."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.agents.notes import read_notes
from runner.errors import BadInput, Fault
from runner.run.patch import apply_patch, patch_of
from runner.run.stored_trial import StoredTrial
from runner.sandbox.apply import UnappliableChanges, restore
from runner.sandbox.archive import Upload
from runner.sandbox.changes import Changes
from runner.sandbox.export import export
from runner.sandbox.masked_changes import unmasked
from runner.sandbox.protocols import Backend, Sandbox
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import SHELL_SECONDS, TaskImage
from runner.task.tree import Tree, write_tree


@contextmanager
def restored_sandbox(task_image: TaskImage, submission: Submission, notes: Tree) -> Iterator[Sandbox]:
    """Yields a sandbox that holds the work and the notes as the agent left them."""
    _require_kept(submission.changes)
    layout = task_image.layout
    with task_image.start_without_agent(extra_seconds=SHELL_SECONDS, snapshot=submission.snapshot) as sandbox:
        if not submission.snapshot:
            try:
                restore(task_image, sandbox, submission.changes)
            except UnappliableChanges as error:
                raise Fault("engine", f"{error} Try --export.") from None
            sandbox.upload(Upload().tree("", notes, layout.owner), layout.workdir)
        yield sandbox


def export_workspace(backend: Backend, trial: StoredTrial, folder: Path) -> list[str]:
    """Writes the workspace to a new or empty folder. Returns the paths left out to protect the host."""
    changes = trial.changes()
    _require_kept(changes)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "workspace")
        # The notes go first, so that no link of the agent's lies in their way.
        write_tree(read_notes(trial.paths, trial.mask), draft)
        left_out = export(TaskImage(backend, trial.task), changes, draft)
        if folder.exists():
            for path in draft.iterdir():
                path.rename(folder / path.name)
        else:
            draft.rename(folder)
    return left_out


def apply_to_checkout(trial: StoredTrial, checkout: Path) -> list[str]:
    """Applies the agent's edits to a folder that holds the task's template. Returns the changed paths."""
    if not checkout.is_dir():
        raise BadInput(f"--apply {checkout} is not a folder. Name a checkout of the project.")
    changes = unmasked(trial.stored_changes(), trial.stored_run.scratch())
    _require_kept(changes)
    mask = trial.mask
    patch = patch_of(trial.task.template, changes, read_notes(trial.paths, mask), checkout)
    if patch.files:
        try:
            apply_patch(checkout, patch)
        except BadInput as error:
            cause = mask.text(str(error))
            raise BadInput(f"{checkout} differs from what the agent began with: {cause}") from None
    return [mask.text(path) for path in patch.files]


def _require_kept(changes: Changes) -> None:
    if changes.too_large and not changes.left_out:
        raise BadInput(
            "The Changes were over the disk limit, and were not kept. Run again with a larger --disk."
        )
