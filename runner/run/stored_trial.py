"""Opens a finished trial, with its task, its agent's settings and its work, so that it can be reproduced."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from runner import secrets
from runner.agents.config import AgentConfig
from runner.errors import BadInput
from runner.grading.modes import mode_class
from runner.masking import Masker
from runner.results import Result
from runner.run.attempts import ungraded_result
from runner.run.plan import Plan, StoredRun
from runner.sandbox.changes import Changes
from runner.sandbox.masked_changes import unmasked
from runner.sandbox.protocols import Backend
from runner.sandbox.submission import Submission
from runner.store import PlannedTrial, TrialPaths, open_trial
from runner.task.model import Task
from runner.text import one_line


@dataclass(frozen=True)
class StoredTrial:
    """Represents one trial of a stored run, at its end or at the checkpoint after one of its iterations."""

    stored_run: StoredRun
    planned: PlannedTrial
    iteration: int | None = None

    @classmethod
    def open(cls, path: Path, iteration: int | None = None) -> Self:
        run, planned = open_trial(path)
        return cls(StoredRun(run), planned, iteration)

    @property
    def task(self) -> Task:
        return self.stored_run.task(self.planned.task)

    @property
    def config(self) -> AgentConfig:
        return AgentConfig.of(self.planned.variant)

    @property
    def mask(self) -> Masker:
        return self.config.masker_on(self.task)

    @property
    def paths(self) -> TrialPaths:
        """These lead to the Changes and the notes, of the whole trial or of the chosen iteration."""
        paths = self.planned.paths
        return paths if self.iteration is None else paths.iteration(self.iteration)

    def ungraded_result(self) -> Result:
        """Returns the trial's result without its grade. Raises BadInput if the agent never finished."""
        if result := ungraded_result(self.planned):
            return result
        unfinished = self.planned.result()
        cause = f" ({unfinished.reason})" if unfinished else ""
        raise BadInput(f"{self.planned.folder} holds no Changes{cause}. Run its agent again with --rerun.")

    def stored_changes(self) -> Changes:
        """Returns the Changes as they are stored, with placeholders for their secrets."""
        if self.iteration is None:
            # This explains a trial that has no Changes better than the missing file would.
            self.ungraded_result()
        elif not self.paths.changes.exists():
            checkpoints = (TrialPaths(folder) for folder in self.planned.paths.iterations.glob("*"))
            count = sum(checkpoint.changes.exists() for checkpoint in checkpoints)
            fix = f"It has 1 to {count}." if count else "Only a loop keeps iterations."
            raise BadInput(f"{self.planned.folder} has no iteration {self.iteration}. {fix}")
        return Changes.open(self.paths.changes)

    def changes(self) -> Changes:
        """Returns the Changes as the agent left them. Raises BadInput that asks for a masked variable."""
        return unmasked(self.stored_changes(), self.stored_run.scratch(), any_value=True)

    def caveats(self) -> list[str]:
        """Returns the ways in which `changes` differs from what the agent left."""
        changes = self.stored_changes()
        secrets.required(changes.secrets, str(changes.file))
        changed_secrets = secrets.changed(changes.secrets)
        caveats = [f"{name} has another value than it had in the trial." for name in changed_secrets]
        if changes.left_out:
            caveats.append(f"Not kept, for the disk limit: {one_line(', '.join(changes.left_out))}")
        result = ungraded_result(self.planned)
        if result and result.not_stored:
            caveats.append(f"Incomplete: {result.what_is_not_stored}.")
        return caveats

    def submission(self, backend: Backend) -> Submission:
        """Returns the work for grading. Raises BadInput if it needs a snapshot that is gone."""
        if self.iteration is None:
            result = self.ungraded_result()
            require_snapshot(backend, result, self.planned.folder)
            return Submission(self.changes(), result.snapshot, image=self.paths.recorded_image())
        if not mode_class(self.task.spec.grading).is_sealed:
            raise BadInput("An iteration keeps only the workspace, and this task grades more. Use --export.")
        return Submission(self.changes())

    def rerun_plan(self) -> Plan:
        """Returns the plan of a new run that consists of this trial alone."""
        plan = self.stored_run.plan()
        return replace(
            plan,
            margin=None,
            tasks=[task for task in plan.tasks if task.name == self.planned.task],
            variants=[self.planned.variant.model_copy(update={"tasks": None})],
            settings=plan.settings.model_copy(
                update={"cluster": None, "baseline": None, "min_pass_rate": None}
            ),
            trials=1,
            first_trial=self.planned.number,
            left_out=(),
        )


def require_snapshot(backend: Backend, result: Result, folder: Path) -> None:
    """Raises BadInput if the trial in `folder` can be graded only from a snapshot that is not there."""
    if mode_class(result.grading).is_sealed:
        return
    if result.snapshot:
        if backend.has_image(result.snapshot):
            return
        why = "it is not on this engine, or `airlock clean --snapshots` removed it"
    elif result.stop == "disk":
        # Work that is over the disk limit has no snapshot, and fails without one.
        return
    elif result.not_stored:
        why = result.what_is_not_stored
    else:
        why = "none is kept of a trial that passed, unless its run has --keep-snapshots"
    raise BadInput(
        f"{folder}: {result.grading} grading needs the snapshot of the agent's container, and {why}. "
        "Run the agent again with `airlock repro --rerun`."
    )
