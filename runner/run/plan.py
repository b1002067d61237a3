"""Makes a run's folder. Everything that the run needs is copied there, and read back from there."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runner import __version__
from runner.agents.config import FILES_FOLDER, AgentConfig, read_agent_files
from runner.agents.variables import env_file_paths, recall_env_files
from runner.errors import BadInput
from runner.masking import Masker
from runner.run.attempts import is_due
from runner.run.cost_limits import check_cost_limits, login_notices
from runner.run.inputs import INDEX_SUFFIX, store_masked, unmasked_folder
from runner.run.settings import RunSettings
from runner.secrets import expand
from runner.store import MANIFEST, AgentVariant, Manifest, Run, TaskEntry
from runner.task.formats import native
from runner.task.model import Task
from runner.task.tree import Tree, write_tree


@dataclass(frozen=True)
class Plan:
    tasks: Sequence[Task]
    variants: Sequence[AgentVariant]
    settings: RunSettings
    trials: int = 1
    first_trial: int = 1
    agent_files: Tree = field(default_factory=dict)
    notices: Sequence[str] = ()
    regrade_of: str | None = None
    # By default, those among `agent_files`.
    env_files: Sequence[str] = ()

    def check_host(self) -> None:
        """What this host lacks is told before anything is built."""
        for variant in self.variants:
            setup = AgentConfig.model_validate(variant.setup)
            # A cluster's workers have keys and variables of their own.
            if not self.settings.cluster or self.settings.cluster == "local":
                setup.check_host()
                for task in self.tasks:
                    if variant.tasks is None or task.name in variant.tasks:
                        _check_variables(task, setup)
        check_cost_limits(self.tasks, self.variants, self.settings)

    def store(self, out: Path) -> "StoredRun":
        run, mask = Run.reserve(out), self._masker()
        try:
            for task in self.tasks:
                store_masked(partial(native.save, task), run.task_folder(task.name), mask)
            if self.agent_files:
                store_masked(partial(write_tree, self.agent_files), run.folder / FILES_FOLDER, mask)
            stored = StoredRun(run)
            entries = [_entry(stored.task(task.name), task.folder) for task in self.tasks]
            run.publish(self._manifest(run, entries))
        except BaseException:
            shutil.rmtree(run.folder, ignore_errors=True)
            raise
        return stored

    def _masker(self) -> Masker:
        setups = (AgentConfig.model_validate(variant.setup) for variant in self.variants)
        maskers = [*(task.masker() for task in self.tasks), *(setup.masker() for setup in setups)]
        return reduce(or_, maskers, Masker())

    def _manifest(self, run: Run, entries: list[TaskEntry]) -> Manifest:
        notices = [*self.notices, *(notice for task in self.tasks for notice in task.notices)]
        secrets = {name: None for variant in self.variants for name in variant.setup.get("secrets", [])}
        if secrets:
            notices.append(f"The agent can read {', '.join(secrets)}. The value is masked in stored files.")
        notices += login_notices(self.variants)
        return Manifest(
            id=run.folder.name,
            started=datetime.now(UTC),
            airlock_version=__version__,
            tasks=entries,
            agents=list(self.variants),
            trials=self.trials,
            first_trial=self.first_trial,
            settings=self.settings.as_json(),
            notices=list(dict.fromkeys(notices)),
            regrade_of=self.regrade_of,
            env_files=list(self.env_files) or env_file_paths(self.agent_files),
        )


class StoredRun:
    """A run with its inputs, each read when first needed."""

    INPUTS = frozenset({MANIFEST, "tasks", FILES_FOLDER, FILES_FOLDER + INDEX_SUFFIX})

    def __init__(self, run: Run) -> None:
        self.run = run
        self._tasks: dict[str, Task] = {}
        self._agent_files: Tree | None = None
        if (run.folder / MANIFEST).exists():
            recall_env_files(run.manifest.env_files)

    @property
    def settings(self) -> RunSettings:
        return RunSettings.model_validate(self.run.manifest.settings)

    @property
    def agent_files(self) -> Tree:
        if self._agent_files is None:
            self._agent_files = read_agent_files(
                unmasked_folder(self.run.folder / FILES_FOLDER, self.scratch, any_value=True)
            )
        return self._agent_files

    @property
    def needs_agents(self) -> bool:
        return not self.run.manifest.regrade_of and any(map(is_due, self.run.planned_trials()))

    def task(self, name: str) -> Task:
        if name not in self._tasks:
            folder = self.run.task_folder(name)
            if not native.recognises(folder):
                raise BadInput(f"{folder} is missing, and the run needs it. Copy the run's whole folder.")
            self._tasks[name] = replace(
                native.load(unmasked_folder(folder, self.scratch), is_stored=True), name=name
            )
        return self._tasks[name]

    def scratch(self) -> Path:
        """Returns a new private folder for unmasked copies. It is removed with this object."""
        folder = Path(tempfile.mkdtemp(prefix="airlock-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def plan(self) -> Plan:
        manifest = self.run.manifest
        tasks = [replace(self.task(entry.name), folder=Path(entry.source)) for entry in manifest.tasks]
        return Plan(
            tasks,
            manifest.agents,
            self.settings,
            manifest.trials,
            manifest.first_trial,
            self.agent_files,
            env_files=manifest.env_files,
        )


def overridden(task: Task, overrides: Mapping[str, Any]) -> Task:
    if not overrides:
        return task
    limits = task.spec.limits.model_dump() | overrides.get("limits", {})
    # Advice to pass a flag is spent once it has been passed.
    notices = (text for text in task.notices if not any(f" --{key} " in text for key in overrides))
    try:
        return replace(task, notices=tuple(notices)).with_spec(**{**overrides, "limits": limits})
    except ValidationError as error:
        problem = error.errors()[0]
        flag = f"--{problem['loc'][-1]}".replace("_", "-") if problem["loc"] else "the flags"
        cause = problem["msg"].removeprefix("Value error, ").replace("Input ", "", 1)
        raise BadInput(f"{task.name}, with {flag}: {cause}.") from None


def failed_tasks(run: Run) -> list[TaskEntry]:
    """Those with a trial that did not pass, or did not finish."""
    names = {
        planned.task
        for planned in run.planned_trials()
        if not (result := planned.readable_result()) or result.status != "pass"
    }
    return [entry for entry in run.manifest.tasks if entry.name in names]


def _entry(task: Task, source: Path) -> TaskEntry:
    spec = task.spec
    limits = spec.limits.model_dump(mode="json")
    return TaskEntry(
        name=task.name,
        digest=task.digest,
        source=str(source),
        grading=spec.grading,
        limits=limits,
        tags=spec.tags,
    )


def _check_variables(task: Task, setup: AgentConfig) -> None:
    spec = task.spec
    required = [name for name in spec.required_env if setup.providers and not setup.script]
    try:
        if missing := [name for name in required if not os.environ.get(name)]:
            raise BadInput(f"needs the variable {missing[0]}. Export it, or leave the task out.")
        expand(spec.env | spec.grader_env | (spec.solution_env if setup.kind == "oracle" else {}))
    except BadInput as error:
        raise BadInput(f"{task.name} {error}") from None
