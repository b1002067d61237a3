"""Defines the agent `ralph`, which runs the real Ralph in a trial's sandbox."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from runner.agents.agent_file import load_agent_spec
from runner.agents.config import ALL_TASKS, AgentConfig
from runner.agents.context import AgentContext, AgentOutcome, claims_done
from runner.agents.protocol import Agent, AgentEntry, AgentSelection
from runner.agents.spec import AgentSpec
from runner.errors import BadInput, suggest
from runner.files import decode, write_text
from runner.plugins.ralph.config import BUILT_IN_BACKENDS, merge_config
from runner.plugins.ralph.logs import BANNER, read_ralph_run
from runner.plugins.ralph.preset import EMPTY_PRESET, PresetFile
from runner.plugins.ralph.routing import diagnose
from runner.report.model import Routing
from runner.results import Metrics, Record, Result, Stop
from runner.sandbox.archive import Upload
from runner.store import TrialPaths
from runner.task.model import Task

NAME = "ralph"
# The command in images/agents/ralph/agent.yaml names these paths in the sandbox.
_SANDBOX_FOLDER = "/airlock/ralph"
_SANDBOX_CONFIG = f"{_SANDBOX_FOLDER}/config.yml"
_SANDBOX_RECORDING = f"{_SANDBOX_FOLDER}/session.jsonl"
_MAX_RECORDING_BYTES = 16 << 20
# The backend's events go to this folder of the trial, because the trial's session.jsonl is Ralph's recording.
_BACKEND_FOLDER = "backend"
_STOP_BY_TERMINATION_REASON: dict[str | None, Stop] = {
    "max_iterations": "iterations",
    "max_runtime": "timeout",
    "max_cost": "budget",
}
# These match what Ralph prints after an iteration, and the separators and log lines that it prints in one.
_ITERATION_FOOTER = re.compile(r"(?m)^(?:\[iter \d+/\d+ done\]|\+-{20,}\+)")
_RALPHS_OWN_LINE = re.compile(r"(?m)^(?:={20,}|\d{4}-\d\d-\d\dT\S+ +[A-Z]+ ralph.*)$")


class RalphFlags(Record):
    """Holds the values of Ralph's flags."""

    backend: str = "claude"
    preset: list[str] = []
    max_iterations: int | None = None


class RalphConfigFile(Record):
    """Holds the config file that Ralph is given, with the facts about its preset that a trial needs."""

    # This is the preset's name. It is empty if Ralph runs without one.
    preset: str
    text: str
    promise: str
    has_hats: bool


class RalphSettings(Record):
    """Holds Ralph's settings, which run.json stores as `AgentConfig.options`."""

    backend: str
    # This is set if --preset chose the preset. The run then links logs/<preset_name> to its trials.
    preset_name: str | None = None
    # The key is a task's name, or ALL_TASKS.
    configs: dict[str, RalphConfigFile]

    def config_file_for(self, task: Task) -> RalphConfigFile:
        return self.configs.get(ALL_TASKS) or self.configs[task.name]


class RalphMetrics(Record):
    """Holds the keys that Ralph adds to a trial's metrics.json."""

    preset: str | None
    iterations: int
    hats_activated: str
    events_published: int
    bookkeeping_events: int
    completed: bool
    termination_reason: str | None
    completion_promise: str
    completion_promise_reached: bool
    raw_exit_code: int | None
    # A preset with no hats has no routing, and metrics.json then lacks the key.
    routing: Routing | None
    backend: str

    def add_to(self, metrics_file: Path) -> None:
        added = self.as_json()
        if self.routing is None:
            del added["routing"]
        Metrics.model_validate(Metrics.read(metrics_file).as_json() | added).write(metrics_file)


class RalphAgent(Agent):
    """Runs the real Ralph, which loops another agent through the hats of a preset.

    The programs of its config are Ralph, the main backend, and then any backends that hats name.
    """

    needs = ("its backends' keys",)
    # Ralph ends in the same way whatever kept its backend from working.
    hides_start_errors = True

    def configure(self, kind: str, selection: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
        """Yields an entry for each --preset. Without that flag, one entry runs each task's own preset."""
        flags = RalphFlags.model_validate(selection.options)
        backend = _load_main_backend(flags.backend, selection)
        if not flags.preset:
            presets = {task.name: _preset_of_task(task) for task in tasks}
            yield AgentEntry(NAME, _agent_config(presets, backend, selection, flags.max_iterations), tasks)
        for source in dict.fromkeys(flags.preset):
            preset = PresetFile.find(source)
            config = _agent_config({ALL_TASKS: preset}, backend, selection, flags.max_iterations)
            yield AgentEntry(f"{NAME}-{preset.name}", config, tasks)

    def run(self, context: AgentContext) -> AgentOutcome:
        settings = RalphSettings.model_validate(context.config.options)
        config_file = settings.config_file_for(context.task)
        write_text(context.paths.merged_config, context.mask.text(config_file.text))
        _add_to_environment_file(context, settings, config_file)
        upload = Upload().folder(_SANDBOX_FOLDER, context.task_image.layout.owner)
        context.sandbox.upload(upload.file(_SANDBOX_CONFIG, config_file.text))

        outcome = context.run(context.config.programs[0])

        recording = context.sandbox.read(_SANDBOX_RECORDING, _MAX_RECORDING_BYTES) or b""
        context.paths.events.write_bytes(context.mask(recording))
        # The output was parsed as the backend's, so it says only how the last iteration ended.
        stop_by_exit_code: Stop = "exited" if outcome.exit_code == 0 else "crashed"
        outcome.stop = context.sandbox.halted or stop_by_exit_code
        outcome.final_message = _final_message(context)
        prompt = context.task.spec.prompt
        outcome.claims_done = claims_done(outcome.final_message, prompt, config_file.promise)
        return outcome

    def read_output(self, paths: TrialPaths, task: Task, config: AgentConfig, result: Result) -> None:
        """Corrects the result by what Ralph's stored logs say, and adds Ralph's own metrics."""
        settings = RalphSettings.model_validate(config.options)
        config_file = settings.config_file_for(task)
        run = read_ralph_run(paths.folder, _current_events_file(paths))
        limit_reached = _STOP_BY_TERMINATION_REASON.get(run.termination_reason)
        if limit_reached and result.stop in ("exited", "crashed", "oom"):
            result.stop = limit_reached
            result.complaint = ""
        if run.reached(config_file.promise):
            result.claims_done = True
        metrics = RalphMetrics(
            preset=config_file.preset or None,
            iterations=len(run.iterations),
            hats_activated=",".join(run.hats),
            events_published=len(run.hat_events),
            bookkeeping_events=run.bookkeeping_count,
            completed=run.completed,
            termination_reason=run.termination_reason,
            completion_promise=config_file.promise,
            completion_promise_reached=result.claims_done,
            raw_exit_code=result.exit_code,
            routing=diagnose(run, config_file.promise) if config_file.has_hats else None,
            backend=settings.backend,
        )
        metrics.add_to(paths.metrics)

    def events_file(self, paths: TrialPaths) -> Path:
        return TrialPaths(paths.folder / _BACKEND_FOLDER).events

    def model_callers(self, config: AgentConfig) -> Sequence[AgentSpec]:
        # The first program is Ralph itself, which calls no model.
        return config.programs[1:]

    def log_aliases(self, config: AgentConfig) -> Sequence[str]:
        preset_name = RalphSettings.model_validate(config.options).preset_name
        return [preset_name] if preset_name else []


def _agent_config(
    presets: Mapping[str, PresetFile],
    main_backend: AgentSpec,
    selection: AgentSelection,
    max_iterations: int | None,
) -> AgentConfig:
    """Returns the config of one entry. A key of `presets` is a task's name, or ALL_TASKS."""
    backends = {main_backend.name: main_backend}
    config_files = {}
    cost_limits = {}
    for task_name, preset in presets.items():
        for name in preset.parsed.hat_backends:
            if name not in backends:
                backends[name] = selection.extended(_load_hat_backend(name, preset))
            if (variant := backends[name].variant) and variant.args:
                raise BadInput(
                    f"{variant.name}: a hat of {preset.name} names its own backend, and so cannot take "
                    "`args`. Put them in the preset."
                )
        config_files[task_name] = RalphConfigFile(
            preset=preset.name,
            text=merge_config(preset, main_backend, max_iterations),
            promise=preset.parsed.promise,
            has_hats=bool(preset.parsed.hats),
        )
        # Ralph sees no costs when it runs headless, so the gateway enforces a preset's limit.
        if max_cost := preset.parsed.event_loop.max_cost_usd:
            cost_limits[task_name] = max_cost
    settings = RalphSettings(
        backend=main_backend.name,
        preset_name=presets[ALL_TASKS].name if ALL_TASKS in presets else None,
        configs=config_files,
    )
    programs = [_ralph_program(list(backends.values())), *backends.values()]
    return AgentConfig(kind=NAME, programs=programs, options=settings.as_json(), cost_limits=cost_limits)


def _load_main_backend(source: str, selection: AgentSelection) -> AgentSpec:
    """Loads the agent that --backend names, with the additions of a variant that extends Ralph."""
    if source not in BUILT_IN_BACKENDS and "+" not in source and not Path(source).expanduser().exists():
        fix = suggest(source, BUILT_IN_BACKENDS)
        raise BadInput(f"--backend {source} is neither one of Ralph's nor an agent file. {fix}")
    program = selection.extended(load_agent_spec(source))
    if program.protocol:
        raise BadInput(f"{source}: Ralph cannot drive an agent that speaks ACP. Choose another backend.")
    if program.name not in BUILT_IN_BACKENDS and program.output != "text":
        raise BadInput(f"{source}: Ralph reads a backend of your own as plain text. Write `output: text`.")
    if (
        program.variant
        and program.name in BUILT_IN_BACKENDS
        and load_agent_spec(program.name).command not in program.command
    ):
        raise BadInput(
            f"{program.title}: Ralph starts {program.name} itself, and cannot take `command`. Use `args`."
        )
    if program.name == NAME:
        raise BadInput(f"{source}: a backend cannot be called {NAME}. Give it another `name`.")
    return program


def _load_hat_backend(name: str, preset: PresetFile) -> AgentSpec:
    if name not in BUILT_IN_BACKENDS:
        fix = suggest(name, BUILT_IN_BACKENDS)
        raise BadInput(f"A hat of {preset.name} runs on '{name}', which Airlock lacks. {fix}")
    return load_agent_spec(name)


def _preset_of_task(task: Task) -> PresetFile:
    """Returns the preset that task.yaml names, which is a file of the task or a bundled preset."""
    source = task.spec.preset
    if not source:
        return EMPTY_PRESET
    if task.preset is not None:
        name = task.name if Path(source).stem == "preset" else None
        return PresetFile.read(task.folder / source, name)
    try:
        return PresetFile.find(source)
    except BadInput as error:
        raise BadInput(f"{task.name}: {error}") from None


def _ralph_program(backends: Sequence[AgentSpec]) -> AgentSpec:
    """Returns Ralph's own agent file, adapted to the backends that it will start."""
    ralph = load_agent_spec(NAME)
    # The backends inherit their variables from Ralph.
    env: dict[str, str] = {}
    for program in (*backends, ralph):
        env |= program.env
    # Ralph passes Claude Code's stream on as it is, so that can be parsed if no other backend prints.
    has_only_claude = [program.name for program in backends] == ["claude"]
    return ralph.model_copy(update={"env": env, "output": "claude" if has_only_claude else "text"})


def _add_to_environment_file(
    context: AgentContext, settings: RalphSettings, config_file: RalphConfigFile
) -> None:
    """Adds the preset, the backend and their versions to environment.json, if the trial has that file."""
    file = context.paths.environment
    if not file.exists():
        return
    facts = json.loads(file.read_bytes())
    facts["preset"] = config_file.preset or None
    facts["backend"] = settings.backend
    facts["ralph_version"] = facts["agent_version"]
    facts["backend_version"] = context.config.programs[1].version
    write_text(file, json.dumps(facts, indent=2) + "\n")


def _current_events_file(paths: TrialPaths) -> Path | None:
    """Returns the trial's copy of the events file that Ralph named as this run's."""
    try:
        pointer = decode((paths.notes / ".ralph/current-events").read_bytes())
    except OSError:
        return None
    # The agent could have written any path there, so only a name of Ralph's own form is taken.
    match = re.search(r"\.ralph/events[\w-]{0,60}\.jsonl", pointer)
    return paths.notes / match[0] if match else None


def _final_message(context: AgentContext) -> str:
    """Returns what the backend said last, without Ralph's banners, log lines and closing box."""
    message = context.events.last_message
    if context.config.programs[0].output != "text":
        return message
    last_iteration = BANNER.split(message)[-1]
    before_footer = _ITERATION_FOOTER.split(last_iteration)[0]
    return _RALPHS_OWN_LINE.sub("", before_footer).strip()
