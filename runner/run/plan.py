"""Plans a run and stores it. All that the run needs is copied to its folder, and read back from there."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from runner import __version__
from runner.agents.config import AgentConfig
from runner.agents.files import AgentFiles
from runner.agents.mcp_config import McpConfig
from runner.agents.registry import ORACLE, load_agent
from runner.agents.variables import env_file_paths, recall_env_files
from runner.agents.variant import read_agent_folder
from runner.errors import BadInput
from runner.grading import download_store
from runner.masking import Masker
from runner.run.attempts import is_due
from runner.run.cost_limits import check_cost_limits, login_notices, route_notices
from runner.run.inputs import index_file, store_masked, unmasked_folder
from runner.run.judging import require_judge
from runner.run.queue import queue_of
from runner.run.settings import RunSettings, TaskOverrides
from runner.secrets import expand, expand_text
from runner.store import AgentVariant, Manifest, Run, TaskEntry
from runner.task.formats import native
from runner.task.left_out import LeftOutTask
from runner.task.model import Task
from runner.task.tree import write_tree

# These hold for --until-decided: the most trials of a task, and the points that are too few to matter.
DEFAULT_CAP = 5
DEFAULT_MARGIN = 10.0


@dataclass(frozen=True)
class Plan:
    """Describes a run that has not been stored yet: its tasks, its agents and its settings."""

    tasks: Sequence[Task]
    variants: Sequence[AgentVariant]
    settings: RunSettings
    trials: int = 1
    first_trial: int = 1
    agent_files: AgentFiles = field(default_factory=AgentFiles)
    notices: Sequence[str] = ()
    regrade_of: str | None = None
    # These are the paths of the agent's .env files on the host. By default, `agent_files` supplies them.
    env_files: Sequence[str] = ()
    left_out: Sequence[LeftOutTask] = ()
    # This is the margin of --until-decided in percentage points, or None without that flag.
    margin: float | None = None

    def until_decided(self, margin: float) -> "Plan":
        """Returns the plan of a run that stops early. Raises BadInput if there is nothing to compare."""
        base, *others = self.variants
        if not 0 <= margin <= 100:
            raise BadInput(f"The margin is {margin}. Give it in percentage points, from 0 to 100.")
        if not others:
            raise BadInput("--until-decided compares agents with the first. Add another with --agent.")
        for agent in others:
            if not any(base.runs_task(task.name) and agent.runs_task(task.name) for task in self.tasks):
                raise BadInput(
                    f"--until-decided: {agent.label} and {base.label} share no task. Run them apart."
                )
        return replace(self, margin=margin)

    def check_host(self) -> None:
        """Raises BadInput for a key, a variable or a class that this host lacks, before anything is built."""
        if self.settings.runs_on_this_host:
            for task in self.tasks:
                for check in task.spec.checks:
                    check.check_host()
            download_store.size_limit()
        self.check_judge()
        for variant in self.variants:
            config = AgentConfig.of(variant)
            load_agent(config.kind)
            if not self.settings.runs_on_this_host:
                continue
            config.check_host()
            for task in self.tasks:
                if variant.runs_task(task.name):
                    _check_variables(task, config)
        check_cost_limits(self.tasks, self.variants, self.settings)

    def check_judge(self) -> None:
        require_judge(self.tasks, self.settings.judge_model, is_called_here=self.settings.runs_on_this_host)

    def store(self, out: Path) -> "StoredRun":
        """Makes the run's folder under `out`. If anything fails, no folder is left."""
        mask = self._masker()
        run = Run.reserve(out)
        try:
            for task in self.tasks:
                store_masked(partial(native.save, task), run.task_folder(task.name), mask)
            files = self.agent_files
            for tree, folder in ((files.shared, run.agent_files), (files.variants, run.variant_files)):
                if tree:
                    store_masked(partial(write_tree, tree), folder, mask)
            stored = StoredRun(run)
            entries = [_task_entry(stored.task(task.name), task.folder, self.settings) for task in self.tasks]
            run.publish(self._manifest(run, entries))
        except BaseException:
            shutil.rmtree(run.folder, ignore_errors=True)
            raise
        return stored

    def _masker(self) -> Masker:
        mask = Masker()
        for task in self.tasks:
            mask |= task.masker()
        for variant in self.variants:
            mask |= AgentConfig.of(variant).masker()
        return mask

    def _manifest(self, run: Run, entries: list[TaskEntry]) -> Manifest:
        notices = [*self.notices, *(notice for task in self.tasks for notice in task.notices)]
        secrets = dict.fromkeys(name for variant in self.variants for name in AgentConfig.of(variant).secrets)
        if secrets:
            notices.append(f"The agent can read {', '.join(secrets)}. The value is masked in stored files.")
        notices += login_notices(self.variants)
        if any(task.is_judged for task in self.tasks):
            notices += route_notices(self.settings.judge_model)
        files = self.agent_files
        return Manifest(
            id=run.folder.name,
            started=datetime.now(UTC),
            airlock_version=__version__,
            tasks=entries,
            left_out=list(self.left_out),
            agents=list(self.variants),
            trials=self.trials,
            first_trial=self.first_trial,
            margin=self.margin,
            settings=self.settings.as_json(),
            notices=list(dict.fromkeys(notices)),
            regrade_of=self.regrade_of,
            env_files=list(self.env_files) or env_file_paths({**files.shared, **files.variants}),
        )


class StoredRun:
    """Reads a run's inputs from its folder, each when it is first needed, with their secrets put back."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._tasks: dict[str, Task] = {}
        self._agent_files: AgentFiles | None = None
        if run.manifest_file.exists():
            recall_env_files(run.manifest.env_files)

    @property
    def settings(self) -> RunSettings:
        return RunSettings.model_validate(self.run.manifest.settings)

    @property
    def input_paths(self) -> list[Path]:
        """These are the files and folders that another machine needs to run the trials."""
        run = self.run
        folders = [run.agent_files, run.variant_files]
        paths = [run.manifest_file, run.tasks_folder, *folders, *map(index_file, folders)]
        return [path for path in paths if path.exists()]

    @property
    def agent_files(self) -> AgentFiles:
        if self._agent_files is None:
            shared, variants = (
                read_agent_folder(unmasked_folder(folder, self.scratch, any_value=True))
                for folder in (self.run.agent_files, self.run.variant_files)
            )
            self._agent_files = AgentFiles(shared, variants)
        return self._agent_files

    @property
    def needs_agents(self) -> bool:
        """This is true if resuming the run would start an agent."""
        due = [planned for planned in self.run.planned_trials() if is_due(planned)]
        return not self.run.manifest.regrade_of and queue_of(self.run, due).size > 0

    def task(self, name: str) -> Task:
        if name not in self._tasks:
            folder = self.run.task_folder(name)
            if not native.recognises(folder):
                raise BadInput(f"{folder} is missing, and the run needs it. Copy the run's whole folder.")
            task = native.load(unmasked_folder(folder, self.scratch), is_stored=True)
            self._tasks[name] = replace(task, name=name)
        return self._tasks[name]

    def scratch(self) -> Path:
        """Returns a new private folder for unmasked copies. It is removed with this object."""
        folder = Path(tempfile.mkdtemp(prefix="airlock-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def plan(self) -> Plan:
        """Returns the plan from which the run was stored."""
        manifest = self.run.manifest
        return Plan(
            tasks=[replace(self.task(entry.name), folder=Path(entry.source)) for entry in manifest.tasks],
            variants=manifest.agents,
            settings=self.settings,
            trials=manifest.trials,
            first_trial=manifest.first_trial,
            agent_files=self.agent_files,
            env_files=manifest.env_files,
            left_out=manifest.left_out,
            margin=manifest.margin,
        )


def overridden(task: Task, overrides: TaskOverrides) -> Task:
    """Returns the task with the flags' values in the place of its own. Raises BadInput that names a flag."""
    changes = overrides.model_dump()
    if not changes:
        return task
    # A notice that advises a flag is dropped once that flag has been passed.
    notices = tuple(text for text in task.notices if not any(f" --{key} " in text for key in changes))
    changes["limits"] = task.spec.limits.model_dump() | overrides.limits
    try:
        return replace(task, notices=notices).with_spec(**changes)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = f"--{problem['loc'][-1]}".replace("_", "-") if problem["loc"] else "the flags"
        cause = problem["msg"].removeprefix("Value error, ").replace("Input ", "", 1)
        raise BadInput(f"{task.name}, with {flag}: {cause}.") from None


def failed_tasks(run: Run) -> list[TaskEntry]:
    """Returns the tasks with a trial that did not pass or did not finish."""
    names = set()
    for planned in run.planned_trials():
        result = planned.readable_result()
        if result is None or result.status != "pass":
            names.add(planned.task)
    return [entry for entry in run.manifest.tasks if entry.name in names]


def _task_entry(task: Task, source: Path, settings: RunSettings) -> TaskEntry:
    return TaskEntry(
        name=task.name,
        digest=task.digest,
        source=str(source),
        grading=task.spec.grading,
        limits=task.spec.limits.model_dump(mode="json"),
        tags=task.spec.tags,
        judge=settings.judge_model if task.is_judged else None,
    )


def _check_variables(task: Task, config: AgentConfig) -> None:
    spec = task.spec
    calls_real_model = config.providers and not config.script
    missing = [name for name in spec.required_env if not os.environ.get(name)]
    if calls_real_model and missing:
        raise BadInput(f"{task.name} needs the variable {missing[0]}. Export it, or leave the task out.")
    variables = spec.env | spec.grader_env
    if config.kind == ORACLE:
        variables |= spec.solution_env
    try:
        expand(variables)
        for text in spec.service_texts:
            expand_text(text)
        if load_agent(config.kind).uses_tools:
            McpConfig(spec.mcp_servers).variables()
    except BadInput as error:
        raise BadInput(f"{task.name} {error}") from None
