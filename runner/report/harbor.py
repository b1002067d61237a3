"""Opens a Harbor job by copying its results into a run's folder. The job itself is never written to."""

import json
import shutil
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from runner import __version__
from runner.errors import BadInput
from runner.files import digest, read_text, safe_name, write_text
from runner.report.build import IMPORTED_FROM
from runner.report.evidence import read_ends
from runner.report.harbor_trial import DIGEST_PREFIX, HarborTrial, configured_agent, copy_logs
from runner.store import AgentVariant, Manifest, Run, TaskEntry
from runner.task.tree import OUTPUT_MARKER

_IMPORTS = Path(".eval/imported")
# Harbor keeps these two files in each trial's folder, which it calls TASK__ID.
_HARBOR_CONFIG = "config.json"
_HARBOR_RESULT = "result.json"
_MAX_CONFIG_BYTES = 1 << 20
_MAX_RESULT_BYTES = 256 << 20


def open_run(path: Path) -> Run:
    """Opens an Airlock run, or imports a Harbor job and opens the copy."""
    harbor_files = [*path.glob(f"*__*/{_HARBOR_CONFIG}"), *path.glob(f"*__*/{_HARBOR_RESULT}")]
    if not harbor_files or Run(path).manifest_file.exists():
        return Run.open(path)
    trial_folders = sorted({file.parent for file in harbor_files})
    return _HarborJob(path.resolve(), trial_folders).write_run()


class _HarborJob:
    """Sorts the trials of a Harbor job by task and agent, as a run has them."""

    def __init__(self, folder: Path, trial_folders: list[Path]) -> None:
        self._folder = folder
        self._finished: dict[Path, HarborTrial] = {}
        self._unfinished: list[Path] = []
        for trial_folder in trial_folders:
            try:
                text = read_text(trial_folder / _HARBOR_RESULT, _MAX_RESULT_BYTES)
                self._finished[trial_folder] = HarborTrial.model_validate_json(text)
            except (BadInput, ValidationError):
                self._unfinished.append(trial_folder)
        if not self._finished:
            raise BadInput(
                f"{folder} has no Harbor trial with a readable {_HARBOR_RESULT}. "
                "Name one job's folder, like jobs/NAME, that has finished a trial."
            )
        self._tasks: dict[str, TaskEntry] = {}
        self._variants: dict[str, AgentVariant] = {}
        # The keys of these two are a task's name and an agent's label.
        self._finished_folders: dict[tuple[str, str], list[Path]] = defaultdict(list)
        self._trial_counts: Counter[tuple[str, str]] = Counter()
        for trial_folder in sorted(self._finished, key=lambda path: str(self._finished[path].started_at)):
            self._add_finished(trial_folder)
        for trial_folder in self._unfinished:
            self._add_unfinished(trial_folder)

    def write_run(self) -> Run:
        """Writes the job as a run under .eval/imported, replacing any earlier import of the same job."""
        name = f"{safe_name(self._folder.name)}-{digest(str(self._folder))[:6]}"
        run = Run((_IMPORTS / name).resolve())
        shutil.rmtree(run.folder, ignore_errors=True)
        write_text(_IMPORTS / ".gitignore", "*\n")
        write_text(_IMPORTS / OUTPUT_MARKER, "")
        self._manifest().write(run.manifest_file)
        for planned in run.planned_trials():
            folders = self._finished_folders[planned.task, planned.variant.label]
            if planned.number <= len(folders):
                source = folders[planned.number - 1]
                result = self._finished[source].to_result(self._tasks[planned.task], planned.number)
                result.write(planned.paths.result)
                copy_logs(source, planned.paths)
        return run

    def _add_finished(self, folder: Path) -> None:
        trial = self._finished[folder]
        task = trial.task_entry()
        if task.name in self._tasks and self._tasks[task.name].digest != task.digest:
            # Two different tasks have the same name.
            task.name += f"-{trial.task_checksum[:8]}"
        self._tasks[task.name] = task
        variant = trial.variant()
        self._variants.setdefault(variant.label, variant)
        self._finished_folders[task.name, variant.label].append(folder)
        self._trial_counts[task.name, variant.label] += 1

    def _add_unfinished(self, folder: Path) -> None:
        name = self._guess_task(folder)
        self._tasks.setdefault(name, TaskEntry(name=name, digest=DIGEST_PREFIX, source=name, grading="live"))
        if label := self._guess_agent(folder):
            self._trial_counts[name, label] += 1

    def _guess_task(self, folder: Path) -> str:
        """Names an unfinished trial's task after a finished trial whose folder has the same prefix."""
        prefix = _folder_prefix(folder)
        for (task, _), folders in self._finished_folders.items():
            if _folder_prefix(folders[0]) == prefix:
                return task
        return prefix

    def _guess_agent(self, folder: Path) -> str | None:
        """Returns the label of an unfinished trial's agent, if only one agent of the job fits its config."""
        candidates = list(self._finished.values())
        with suppress(ValueError, AttributeError, RecursionError):
            agent = configured_agent(json.loads(read_ends(folder / _HARBOR_CONFIG, head=_MAX_CONFIG_BYTES)))
            candidates = [trial for trial in candidates if configured_agent(trial.config) == agent]
        labels = {trial.variant().label for trial in candidates}
        return labels.pop() if len(labels) == 1 else None

    def _manifest(self) -> Manifest:
        notices = [
            f"Imported from the Harbor job {self._folder}. "
            "Harbor stores no Changes, so no trial can be reproduced."
        ]
        if self._unfinished:
            names = ", ".join(folder.name for folder in self._unfinished)
            notices.append(f"Unfinished or damaged in that job: {names}.")
        for variant in self._variants.values():
            variant.tasks = [task for task, label in self._trial_counts if label == variant.label]
        starts = [trial.started_at.astimezone(UTC) for trial in self._finished.values() if trial.started_at]
        return Manifest(
            id=self._folder.name,
            started=min(starts, default=datetime.now(UTC)),
            airlock_version=__version__,
            tasks=sorted(self._tasks.values(), key=lambda task: task.name),
            agents=list(self._variants.values()),
            trials=max(self._trial_counts.values()),
            settings={IMPORTED_FROM: str(self._folder)},
            notices=notices,
        )


def _folder_prefix(trial_folder: Path) -> str:
    return trial_folder.name.rpartition("__")[0]
