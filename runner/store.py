"""Describes a run's folder on disk: its manifest, its planned trials, and the name of each stored file."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from runner.errors import BadInput
from runner.files import link, safe_name, write_text
from runner.results import Record, Result
from runner.task.left_out import LeftOutTask
from runner.task.tree import OUTPUT_MARKER

_MANIFEST = "run.json"
CALLS_FILE = "calls.jsonl"
# A task of one of these names would have its summary overwrite a file of the run.
_RESERVED_NAMES = {"run", "report"}


class TaskEntry(Record):
    """Describes one task in run.json."""

    name: str
    digest: str
    # `regrade` and `--only-failed` load the task again from this folder.
    source: str
    grading: str = "sealed"
    # These are the limits that held in this run, after flags replaced the task's own.
    limits: dict[str, Any] = {}
    tags: list[str] = []
    # This is the model of its `judge` checks, if it has any.
    judge: str | None = None


class AgentVariant(Record):
    """Describes one agent with one model in run.json. Reports compare variants with each other."""

    agent: str
    model: str | None = None
    # None means every task of the run.
    tasks: list[str] | None = None
    # This is an `AgentConfig` as JSON. Reports do not need it, so it is parsed only to run the agent.
    setup: dict[str, Any] = {}
    # This describes the same in a few words for each setting, so that a report can show how agents differ.
    settings: dict[str, str] = {}

    @property
    def label(self) -> str:
        return f"{self.agent}@{self.model}" if self.model else self.agent

    def runs_task(self, name: str) -> bool:
        return self.tasks is None or name in self.tasks


class Manifest(Record):
    """Holds the content of run.json, which says what a run consists of."""

    format: Literal[1] = 1
    id: str
    started: datetime
    airlock_version: str
    tasks: list[TaskEntry]
    # These tasks of the suite are not in the run, because of --exclude or --skip-unsupported.
    left_out: list[LeftOutTask] = []
    agents: list[AgentVariant]
    trials: int
    first_trial: int = 1
    # With --until-decided, this is its margin in percentage points, and `trials` is only the cap.
    margin: float | None = None
    # This is a `RunSettings` as JSON.
    settings: dict[str, Any] = {}
    # Reports show these to whoever reads the results.
    notices: list[str] = []
    regrade_of: str | None = None
    # The values in the .env files of --agent-dir are not stored, so they are read from these paths again.
    env_files: list[str] = []

    @property
    def max_trials(self) -> int:
        return self.trials * sum(agent.runs_task(task.name) for agent in self.agents for task in self.tasks)

    @property
    def seed(self) -> str:
        """This orders the tasks under --until-decided. A regrade has the same."""
        return " ".join(task.name for task in self.tasks)


@dataclass(frozen=True)
class TrialPaths:
    """Names the files in the folder of one trial, or of one of its earlier attempts or checkpoints."""

    folder: Path

    @property
    def result(self) -> Path:
        return self.folder / "result.json"

    @property
    def ungraded_result(self) -> Path:
        """This file exists from the moment that the agent's work is stored until it is graded."""
        return self.folder / "ungraded.json"

    @property
    def changes(self) -> Path:
        return self.folder / "changes.tar.gz"

    @property
    def diff(self) -> Path:
        return self.folder / "changes.diff"

    @property
    def notes(self) -> Path:
        """This folder holds what the agent wrote to .agent/ in its workspace."""
        return self.folder / "agent"

    @property
    def output_log(self) -> Path:
        return self.folder / "output.log"

    @property
    def grader_log(self) -> Path:
        return self.folder / "grader.log"

    @property
    def error_log(self) -> Path:
        return self.folder / "error.log"

    @property
    def service_logs(self) -> Path:
        """This folder holds the output of each service that ran beside the agent."""
        return self.folder / "services"

    @property
    def grader_service_logs(self) -> Path:
        """This folder holds the output of each fresh service that ran beside the checks."""
        return self.folder / "grader-services"

    @property
    def events(self) -> Path:
        return self.folder / "session.jsonl"

    @property
    def trajectory(self) -> Path:
        return self.folder / "trajectory.json"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def environment(self) -> Path:
        return self.folder / "environment.json"

    @property
    def merged_config(self) -> Path:
        return self.folder / "merged-config.yml"

    @property
    def model_calls(self) -> Path:
        """This folder holds the gateway's recording of the trial's model calls."""
        return self.folder / "model"

    @property
    def model_call_log(self) -> Path:
        """This file of the recording has one line for each call, with its usage."""
        return self.model_calls / CALLS_FILE

    @property
    def judge_answers(self) -> Path:
        """This file has one line for each call that a `judge` check made, with its question and answer."""
        return self.folder / "judge.jsonl"

    @property
    def attempts(self) -> Path:
        """This folder holds a numbered folder for each earlier attempt at the trial."""
        return self.folder / "attempts"

    @property
    def iterations(self) -> Path:
        """This folder holds a numbered checkpoint for each iteration, if the agent keeps any."""
        return self.folder / "iterations"

    def recorded_image(self) -> str | None:
        """Returns the id of the image on which the agent ran, if environment.json gives one."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads(self.environment.read_bytes())["image"])
        return None

    def earlier_attempts(self) -> list["TrialPaths"]:
        return [TrialPaths(folder) for folder in sorted(self.attempts.glob("*/"))]

    def iteration(self, number: int) -> "TrialPaths":
        return TrialPaths(self.iterations / str(number))


@dataclass(frozen=True)
class PlannedTrial:
    """Identifies one trial of a run, whether or not it has been run yet."""

    task: str
    variant: AgentVariant
    number: int
    folder: Path

    @property
    def key(self) -> tuple[str, str, int]:
        return self.task, self.variant.label, self.number

    @property
    def paths(self) -> TrialPaths:
        return TrialPaths(self.folder)

    def result(self) -> Result | None:
        """Returns None if the trial did not finish. Raises BadInput if its result is damaged."""
        return Result.read(self.paths.result) if self.paths.result.exists() else None

    def readable_result(self) -> Result | None:
        """Returns None if the trial did not finish, or if its result is damaged."""
        with suppress(BadInput):
            return self.result()
        return None


@dataclass(frozen=True)
class Run:
    """Stands for a run's folder, and names the files in it."""

    folder: Path

    @classmethod
    def open(cls, path: Path) -> "Run":
        """Opens a run's folder. Given an output folder, it opens the latest run there."""
        for folder in (path, path / "latest", path / "results" / "latest"):
            if (folder / _MANIFEST).is_file():
                return cls(folder.resolve())
        raise BadInput(
            f"{path} is not a run: it has no {_MANIFEST}. Name a folder like .eval/results/latest."
        )

    @classmethod
    def all_in(cls, out: Path) -> list["Run"]:
        """Returns the runs of an output folder, oldest first. A link, such as `latest`, is none."""
        files = [
            file for file in out.resolve().glob(f"results/*/{_MANIFEST}") if not file.parent.is_symlink()
        ]
        # The names begin with the time, but only to the second.
        files.sort(key=lambda file: (file.parent.name.rpartition("-")[0], file.stat().st_mtime))
        return [cls(file.parent.resolve()) for file in files]

    @classmethod
    def reserve(cls, out: Path) -> "Run":
        """Makes a new, empty folder. It becomes a run when `publish` writes its manifest."""
        run_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        folder = out.resolve() / "results" / run_id
        try:
            folder.mkdir(parents=True)
            for output_folder in (out / "results", out / "logs", folder):
                write_text(output_folder / ".gitignore", "*\n")
                write_text(output_folder / OUTPUT_MARKER, "")
        except OSError as error:
            raise BadInput(f"{out}: cannot be written ({error.strerror}). Name another with --out.") from None
        return cls(folder)

    def publish(self, manifest: Manifest) -> None:
        """Writes the manifest, and makes this the latest run of its output folder."""
        manifest.write(self.manifest_file)
        link(self.folder.parent / "latest", self.folder)

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.read(self.manifest_file)

    @property
    def out(self) -> Path | None:
        """This is the output folder that holds the run, or None if the run was copied out of it."""
        return self.folder.parent.parent if self.folder.parent.name == "results" else None

    def planned_trials(self) -> Iterator[PlannedTrial]:
        """Yields the trials round by round, so that a run cut short has tried everything about as often.

        With --until-decided, a trial after the first round is a part of the run only once it has begun.
        """
        manifest = self.manifest
        for number in range(manifest.first_trial, manifest.first_trial + manifest.trials):
            is_certain = manifest.margin is None or number == manifest.first_trial
            for task in manifest.tasks:
                for variant in manifest.agents:
                    if variant.runs_task(task.name):
                        planned = self.trial(task.name, variant, number)
                        if is_certain or planned.folder.exists():
                            yield planned

    def trial(self, task: str, variant: AgentVariant, number: int) -> PlannedTrial:
        return PlannedTrial(task, variant, number, self.folder / self.trial_path(task, variant, number))

    @staticmethod
    def trial_path(task: str, variant: AgentVariant, number: int) -> str:
        """Returns the path of a trial's folder, relative to its run's."""
        return f"trials/{safe_name(task)}/{safe_name(variant.label)}/{number}"

    def link_logs(self, planned: PlannedTrial, aliases: Sequence[str] = ()) -> None:
        """Links logs/<name>/<timestamp> and logs/<name>/latest to a trial, for its task and each alias."""
        if self.out is None:
            return
        for name in {planned.task, *aliases}:
            folder = self.out / "logs" / safe_name(name)
            link(folder / f"{datetime.now(UTC):%Y%m%d_%H%M%S_%f}", planned.folder)
            link(folder / "latest", planned.folder)

    @property
    def manifest_file(self) -> Path:
        return self.folder / _MANIFEST

    @property
    def log(self) -> Path:
        return self.folder / "run.log"

    @property
    def lock_file(self) -> Path:
        return self.folder / ".lock"

    @property
    def running_file(self) -> Path:
        """This file says what the running trials are doing, while a process carries out the run."""
        return self.folder / ".running.json"

    @property
    def spending_file(self) -> Path:
        """This file holds what a cluster has spent, since a lost worker leaves no recording of its calls."""
        return self.folder / ".spent"

    @property
    def agent_files(self) -> Path:
        """This folder holds the run's copy of --agent-dir."""
        return self.folder / "agent-files"

    @property
    def variant_files(self) -> Path:
        """This folder holds the instructions, skills and files of each variant."""
        return self.folder / "variants"

    @property
    def tasks_folder(self) -> Path:
        return self.folder / "tasks"

    @property
    def report_json(self) -> Path:
        return self.folder / "report.json"

    @property
    def report_page(self) -> Path:
        return self.folder / "report.html"

    @property
    def summary(self) -> Path:
        return self.folder / "SUMMARY.md"

    @property
    def junit(self) -> Path:
        return self.folder / "junit.xml"

    def comparison_folder(self, name: str) -> Path:
        return self.folder / "comparisons" / safe_name(name)

    def task_folder(self, task: str) -> Path:
        return self.tasks_folder / safe_name(task)

    def task_summary(self, task: str) -> Path:
        name = safe_name(task)
        if name.casefold() in _RESERVED_NAMES:
            # No safe name has a ~, so this cannot be another task's name.
            name += "~task"
        return self.folder / f"{name}.json"


def open_trial(path: Path) -> tuple[Run, PlannedTrial]:
    """Opens a trial's folder. Given a run, it opens the first trial that did not pass."""
    folder = (path.parent if path.is_file() else path).resolve()
    if len(folder.parents) > 3 and folder.parents[2].name == "trials":
        run = Run.open(folder.parents[3])
        for planned in run.planned_trials():
            if planned.folder == folder:
                return run, planned
    try:
        run = Run.open(path)
    except BadInput:
        raise BadInput(
            f"{path} is neither a trial nor a run. Name a folder like RUN/trials/TASK/AGENT/1."
        ) from None
    failures, errors = [], []
    for planned in run.planned_trials():
        result = planned.readable_result()
        if result and result.status == "error":
            errors.append(planned)
        elif result and result.status != "pass":
            failures.append(planned)
    if not failures and not errors:
        raise BadInput(f"No trial of {path} failed. Name one of its trials to reproduce that.")
    return run, (failures or errors)[0]
