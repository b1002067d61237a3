"""The real Ralph, looping a backend through a preset's hats."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, AgentOutcome, claims_done
from runner.agents.protocol import Agent, AgentEntry, AgentSelection
from runner.agents.spec import AgentSpec, load_agent_spec
from runner.errors import BadInput, suggest
from runner.files import write_text
from runner.plugins.ralph.config import BACKENDS, NO_HATS, PresetFile, merged_config
from runner.plugins.ralph.recording import BANNER, Recording, read_recording
from runner.plugins.ralph.routing import diagnose
from runner.results import Metrics, Record, Result, Stop
from runner.sandbox.archive import Upload
from runner.store import TrialPaths
from runner.task.model import Task

NAME = "ralph"
# Named by the command in images/agents/ralph/agent.yaml.
_FOLDER = "/airlock/ralph"
# In a trial's folder. The trial's own session.jsonl is Ralph's recording, and nothing else.
BACKEND_FOLDER = "backend"
_RECORDING = f"{_FOLDER}/session.jsonl"
_MAX_BYTES = 16 << 20
_STOPS: dict[str | None, Stop] = {
    "max_iterations": "iterations",
    "max_runtime": "timeout",
    "max_cost": "budget",
}
_FOOTER = re.compile(r"(?m)^(?:\[iter \d+/\d+ done\]|\+-{20,}\+)")
_OWN_LINES = re.compile(r"(?m)^(?:={20,}|\d{4}-\d\d-\d\dT\S+ +[A-Z]+ ralph.*)$")


class Config(Record):
    preset: str
    text: str
    promise: str
    has_hats: bool


class RalphSettings(Record):
    backend: str
    # Of --preset. The run links logs/<name> to its trials.
    preset_name: str | None = None
    # By task. The key "" serves all.
    configs: dict[str, Config]

    def config_for(self, task: Task) -> Config:
        return self.configs.get("") or self.configs[task.name]


class RalphFlags(Record):
    """Holds the values of Ralph's flags."""

    backend: str = "claude"
    preset: list[str] = []
    max_iterations: int | None = None


class RalphAgent(Agent):
    """Runs the real Ralph, which loops another agent through the hats of a preset."""

    needs = ("its backends' keys",)
    # Ralph ends in the same way whatever kept its backend from working.
    hides_start_errors = True

    def configure(self, kind: str, selection: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
        return _entries(RalphFlags.model_validate(selection.options), tasks)

    def run(self, context: AgentContext) -> AgentOutcome:
        return _run(context)

    def events_file(self, paths: TrialPaths) -> Path:
        return TrialPaths(paths.folder / BACKEND_FOLDER).events

    def read_output(self, paths: TrialPaths, task: Task, config: AgentConfig, result: Result) -> None:
        metrics = read_outcome(paths.folder, task, config, result)
        Metrics.model_validate(Metrics.read(paths.metrics).as_json() | metrics).write(paths.metrics)

    def model_callers(self, config: AgentConfig) -> Sequence[AgentSpec]:
        # The first program is Ralph itself, which calls no model.
        return config.programs[1:]

    def log_aliases(self, config: AgentConfig) -> Sequence[str]:
        preset_name = RalphSettings.model_validate(config.options).preset_name
        return [preset_name] if preset_name else []


def _entries(flags: RalphFlags, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
    backend = _backend(flags.backend)
    chosen = [PresetFile.find(source) for source in dict.fromkeys(flags.preset)]
    lineups = [(f"{NAME}-{preset.name}", {"": preset}) for preset in chosen]
    for name, presets in lineups or [(NAME, {task.name: _own_preset(task) for task in tasks})]:
        backends = {backend.name: backend}
        for preset in presets.values():
            backends |= {
                other: _hat_backend(other, preset)
                for other in preset.parsed.backends
                if other not in backends
            }
        configs = {
            key: Config(
                preset=preset.name,
                text=merged_config(preset, backend, flags.max_iterations),
                promise=preset.parsed.promise,
                has_hats=bool(preset.parsed.hats),
            )
            for key, preset in presets.items()
        }
        named = presets[""].name if chosen else None
        options = RalphSettings(backend=backend.name, preset_name=named, configs=configs).as_json()
        programs = [_ralph_over(list(backends.values())), *backends.values()]
        # Ralph sees no costs when it runs headless, so the gateway holds a preset's limit.
        costs = {
            key: usd for key, preset in presets.items() if (usd := preset.parsed.event_loop.max_cost_usd)
        }
        yield AgentEntry(
            name, AgentConfig(kind=NAME, programs=programs, options=options, cost_limits=costs), tasks
        )


def _run(context: AgentContext) -> AgentOutcome:
    settings = RalphSettings.model_validate(context.config.options)
    config = settings.config_for(context.task)
    _write_surroundings(context, settings, config)
    upload = (
        Upload().folder(_FOLDER, context.task_image.layout.owner).file(f"{_FOLDER}/config.yml", config.text)
    )
    context.sandbox.upload(upload)
    outcome = context.run(context.config.programs[0])
    recording = context.sandbox.read(_RECORDING, _MAX_BYTES) or b""
    context.paths.events.write_bytes(context.mask(recording))
    outcome.stop = context.sandbox.halted or ("exited" if outcome.exit_code == 0 else "crashed")
    outcome.final_message = _final_message(context)
    outcome.claims_done = claims_done(outcome.final_message, context.task.spec.prompt, config.promise)
    return outcome


def read_outcome(folder: Path, task: Task, setup: AgentConfig, result: Result) -> dict[str, Any]:
    """Corrects the result by what Ralph's stored recording says, and returns Ralph's own metrics."""
    settings = RalphSettings.model_validate(setup.options)
    config, recording = settings.config_for(task), read_recording(folder, _current_events(folder))
    if result.stop in ("exited", "crashed", "oom") and recording.reason in _STOPS:
        result.stop, result.complaint = _STOPS[recording.reason], ""
    # Ralph counts the iterations before it looks for the promise, so one made in the last goes unheard.
    result.claims_done |= recording.reason == "completed" or config.promise in recording.last_emitted
    return _metrics(recording, config, result) | {"backend": settings.backend}


def _backend(source: str) -> AgentSpec:
    if source not in BACKENDS and not Path(source).expanduser().exists():
        raise BadInput(
            f"--backend {source} is neither one of Ralph's nor an agent file. {suggest(source, BACKENDS)}"
        )
    program = load_agent_spec(source)
    if program.name not in BACKENDS and program.output != "text":
        raise BadInput(f"{source}: Ralph reads a backend of your own as plain text. Write `output: text`.")
    if program.name == NAME:
        raise BadInput(f"{source}: a backend cannot be called {NAME}. Give it another `name`.")
    return program


def _hat_backend(name: str, preset: PresetFile) -> AgentSpec:
    if name not in BACKENDS:
        raise BadInput(
            f"A hat of {preset.name} runs on '{name}', which Airlock lacks. {suggest(name, BACKENDS)}"
        )
    return load_agent_spec(name)


def _own_preset(task: Task) -> PresetFile:
    source = task.spec.preset
    if source and task.preset is not None:
        return PresetFile.read(task.folder / source, task.name if Path(source).stem == "preset" else None)
    try:
        return PresetFile.find(source) if source else NO_HATS
    except BadInput as error:
        raise BadInput(f"{task.name}: {error}") from None


def _ralph_over(backends: list[AgentSpec]) -> AgentSpec:
    """Ralph starts the backends, so it needs their variables. It passes Claude Code's stream on as it is."""
    ralph = load_agent_spec(NAME)
    env = {name: value for program in (*backends, ralph) for name, value in program.env.items()}
    output = "claude" if [program.name for program in backends] == ["claude"] else "text"
    return ralph.model_copy(update={"env": env, "output": output})


def _write_surroundings(context: AgentContext, settings: RalphSettings, config: Config) -> None:
    write_text(context.paths.folder / "merged-config.yml", context.mask.text(config.text))
    with suppress(FileNotFoundError):
        facts = json.loads((context.paths.folder / "environment.json").read_text())
        facts |= {"preset": config.preset or None, "backend": settings.backend}
        facts |= {
            "ralph_version": facts["agent_version"],
            "backend_version": context.config.programs[1].version,
        }
        write_text(context.paths.folder / "environment.json", json.dumps(facts, indent=2) + "\n")


def _current_events(folder: Path) -> Path | None:
    """Returns the trial's copy of the events file that Ralph named as its own."""
    with suppress(OSError):
        named = (TrialPaths(folder).notes / ".ralph/current-events").read_text(errors="replace")
        if found := re.search(r"\.ralph/events[\w-]{0,60}\.jsonl", named):
            return TrialPaths(folder).notes / found[0]
    return None


def _final_message(context: AgentContext) -> str:
    """What the backend said last, without Ralph's banners, log lines and closing box."""
    said = context.events.last_message
    if context.config.programs[0].output != "text":
        return said
    last_iteration = BANNER.split(said)[-1]
    return _OWN_LINES.sub("", _FOOTER.split(last_iteration)[0]).strip()


def _metrics(recording: Recording, config: Config, result: Result) -> dict[str, Any]:
    metrics = {
        "preset": config.preset or None,
        "iterations": len(recording.turns),
        "hats_activated": ",".join(recording.hats),
        "events_published": len(recording.events),
        "bookkeeping_events": len(recording.published) - len(recording.events),
        "completed": recording.reason == "completed",
        "termination_reason": recording.reason,
        "completion_promise": config.promise,
        "completion_promise_reached": result.claims_done,
        "raw_exit_code": result.exit_code,
    }
    return metrics | ({"routing": diagnose(recording, config.promise)} if config.has_hats else {})
