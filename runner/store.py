"""A run on disk: its manifest, and where each of its files lies."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from runner.errors import BadInput
from runner.files import link, safe_name, write_text
from runner.results import Record, Result
from runner.task.tree import OUTPUT_MARKER

MANIFEST = "run.json"
RESULT = "result.json"
# The result so far, from the moment that the Changes are stored until they are graded.
UNGRADED = "ungraded.json"
ERROR_LOG = "error.log"
_RESERVED = {"run", "report"}


class TaskEntry(Record):
    name: str
    digest: str
    # Where it was loaded from, for `regrade` and `--only-failed`.
    source: str
    grading: str = "sealed"
    # As they held in this run, flags included.
    limits: dict[str, Any] = {}
    tags: list[str] = []


class Contender(Record):
    """One agent with one model, and the tasks that it meets."""

    agent: str
    model: str | None = None
    # Null is every task of the run.
    tasks: list[str] | None = None
    # What it takes to run it again. Only runner.agent reads this.
    setup: dict[str, Any] = {}

    @property
    def label(self) -> str:
        return f"{self.agent}@{self.model}" if self.model else self.agent


class Manifest(Record):
    """run.json"""

    format: Literal[1] = 1
    id: str
    started: datetime
    airlock_version: str
    tasks: list[TaskEntry]
    agents: list[Contender]
    trials: int
    first_trial: int = 1
    # The flags of `airlock run`, other than those that chose tasks and agents.
    settings: dict[str, Any] = {}
    # Things that a reader of the results must know.
    notices: list[str] = []
    regrade_of: str | None = None
    # Where the .env files of --agent-dir were. Their values are not stored, and are read from there again.
    env_files: list[str] = []


@dataclass(frozen=True)
class Slot:
    """A planned trial."""

    task: str
    contender: Contender
    number: int
    folder: Path

    def result(self) -> Result | None:
        """None if the trial did not finish. A damaged file raises BadInput."""
        return Result.read(self.folder / RESULT) if (self.folder / RESULT).exists() else None

    def readable_result(self) -> Result | None:
        """A damaged file counts as no result."""
        with suppress(BadInput):
            return self.result()
        return None


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def open(cls, path: Path) -> "Run":
        """Takes a run folder, or an output folder for its latest run."""
        for folder in (path, path / "latest", path / "results" / "latest"):
            if (folder / MANIFEST).is_file():
                return cls(folder.resolve())
        raise BadInput(f"{path} is not a run: it has no {MANIFEST}. Name a folder like .eval/results/latest.")

    @classmethod
    def reserve(cls, out: Path) -> "Run":
        """A new, empty run folder. It becomes a run when `publish` writes its manifest."""
        run_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        folder = out.resolve() / "results" / run_id
        try:
            folder.mkdir(parents=True)
            for own in (out / "results", out / "logs", folder):
                write_text(own / ".gitignore", "*\n")
                write_text(own / OUTPUT_MARKER, "")
        except OSError as error:
            raise BadInput(f"{out}: cannot be written ({error.strerror}). Name another with --out.") from None
        return cls(folder)

    def publish(self, manifest: Manifest) -> None:
        manifest.write(self.folder / MANIFEST)
        link(self.folder.parent / "latest", self.folder)

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.read(self.folder / MANIFEST)

    @property
    def out(self) -> Path | None:
        """The output folder that holds it, unless it was copied out of one."""
        return self.folder.parent.parent if self.folder.parent.name == "results" else None

    def link_logs(self, slot: Slot) -> None:
        """logs/<task>/<timestamp>, and `latest` beside it. A preset gets such links too."""
        if self.out is None:
            return
        names = {slot.task, slot.contender.setup.get("options", {}).get("preset_name") or slot.task}
        for folder in (self.out / "logs" / safe_name(name) for name in names):
            link(folder / f"{datetime.now(UTC):%Y%m%d_%H%M%S_%f}", slot.folder)
            link(folder / "latest", slot.folder)

    def slots(self) -> Iterator[Slot]:
        """Round by round, so that a run cut short has tried each task and agent about as often."""
        for number in range(self.manifest.first_trial, self.manifest.first_trial + self.manifest.trials):
            for task in self.manifest.tasks:
                for contender in self.manifest.agents:
                    if contender.tasks is None or task.name in contender.tasks:
                        names = (safe_name(task.name), safe_name(contender.label), str(number))
                        yield Slot(task.name, contender, number, self.folder.joinpath("trials", *names))

    def task_folder(self, task: str) -> Path:
        return self.folder / "tasks" / safe_name(task)

    def task_summary(self, task: str) -> Path:
        """`<task>.json`. The ~ is in no safe name, so the new name is no other task's."""
        name = safe_name(task)
        return self.folder / f"{name}{'~task' if name.casefold() in _RESERVED else ''}.json"


def open_trial(path: Path) -> tuple[Run, Slot]:
    """Takes a trial's folder, or a run for its first trial that did not pass."""
    folder = (path.parent if path.is_file() else path).resolve()
    if len(folder.parents) > 3 and folder.parents[2].name == "trials":
        run = Run.open(folder.parents[3])
        if slot := next((slot for slot in run.slots() if slot.folder == folder), None):
            return run, slot
    try:
        run = Run.open(path)
    except BadInput:
        raise BadInput(
            f"{path} is neither a trial nor a run. Name a folder like RUN/trials/TASK/AGENT/1."
        ) from None
    failures = [
        (r.status == "error", s) for s in run.slots() if (r := s.readable_result()) and r.status != "pass"
    ]
    if not failures:
        raise BadInput(f"No trial of {path} failed. Name one of its trials to reproduce that.")
    return run, min(failures, key=lambda failure: failure[0])[1]
