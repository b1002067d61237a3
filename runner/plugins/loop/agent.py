"""Defines the agent `multimodel`, which gives each iteration to the backend that suits its step."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.agents.agent_file import load_agent_spec
from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.protocol import Agent, AgentEntry, AgentSelection
from runner.agents.selection import spec_of_command
from runner.agents.spec import AgentSpec
from runner.documents import load_yaml
from runner.errors import BadInput
from runner.gateway.routes import NAMED, split_route
from runner.gateway.routes.keyed import DIRECT
from runner.gateway.script import Script, load_script
from runner.plugins.loop.iterations import Loop
from runner.plugins.loop.phases import BUILT_IN_PHASES, PhaseRules
from runner.plugins.loop.settings import LoopSettings, read_settings
from runner.results import Record
from runner.task.model import Task

NAME = "multimodel"


class BackendFlags(Record):
    """Holds the values of the flags that choose the loop's backends."""

    phases: Path = BUILT_IN_PHASES
    # This is the --agent-cmd of `airlock loop`, which replaces every backend.
    command: str | None = None


class LoopAgent(Agent):
    """Runs the multi-model loop. The programs of its config are the backends that it may start."""

    description = "Loops over several agents: see `airlock loop`."
    needs = ("its backends' keys",)
    # The time that checkpoints take does not count against the time limit.
    extra_seconds = 600

    def configure(self, kind: str, selection: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
        flags = BackendFlags.model_validate(selection.options)
        settings = read_settings(selection.options)
        settings.table = load_yaml(flags.phases, PhaseRules)
        if settings.codex_mode == "sandbox":
            _require_no_network(tasks)

        backends = settings.table.backends(with_council=settings.council)
        if flags.command is not None:
            program_by_backend = dict.fromkeys(backends, spec_of_command(flags.command, selection))
        else:
            program_by_backend = _load_usable_backends(backends, flags.phases, selection.models)
        program_by_backend = {
            name: selection.extended(program) for name, program in program_by_backend.items()
        }
        settings.programs = {backend: program.name for backend, program in program_by_backend.items()}
        programs = _distinct_programs(program_by_backend.values(), flags.phases)
        yield AgentEntry(NAME, AgentConfig(kind=NAME, programs=programs, options=settings.as_json()), tasks)

    def run(self, context: AgentContext) -> AgentOutcome:
        settings = LoopSettings.model_validate(context.config.options)
        return Loop(context, settings).run()


def _require_no_network(tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.spec.network != "none":
            raise BadInput(
                f"The codex mode `sandbox` allows no network, and {task.name} has one. "
                "Pass --network none, or choose another mode."
            )


def _load_usable_backends(
    backends: Sequence[str], phases_file: Path, models: Sequence[str]
) -> dict[str, AgentSpec]:
    """Returns the program of each backend that can reach a model, so that no other is installed in vain.

    If none can, it returns them all, and the run then asks for a key.
    """
    programs = {backend: _load_backend(backend, phases_file) for backend in backends}
    scripts = [script for script in map(load_script, models) if script]
    routes = [NAMED[route] for route, _ in map(split_route, models) if route]
    routed = {provider for route in routes for provider in route.providers}
    usable = {
        backend: program
        for backend, program in programs.items()
        if routed.intersection(program.providers) or _has_model(program, scripts)
    }
    return usable or programs


def _load_backend(backend: str, phases_file: Path) -> AgentSpec:
    """Loads a built-in agent, or an agent file whose path is relative to the phases file."""
    is_path = "/" in backend or backend.endswith((".yaml", ".yml"))
    source = str(phases_file.parent / Path(backend).expanduser()) if is_path else backend
    try:
        return load_agent_spec(source)
    except BadInput as error:
        raise BadInput(f"{phases_file}: {error}") from None


def _has_model(program: AgentSpec, scripts: Sequence[Script]) -> bool:
    """Says whether a key or a script can answer the program's model calls, or it makes none."""
    if not program.providers:
        return True
    if not scripts:
        return any(DIRECT[provider].is_ready for provider in program.providers)
    # A program that has never been run plays a script only if the script names its provider.
    scripted_providers = {
        conversation.provider for script in scripts for conversation in script.conversations
    }
    return program.tried or not scripted_providers.isdisjoint(program.providers)


def _distinct_programs(programs: Iterable[AgentSpec], phases_file: Path) -> list[AgentSpec]:
    """Returns each program once. Raises BadInput if two different programs have the same name."""
    by_name: dict[str, AgentSpec] = {}
    for program in programs:
        if by_name.setdefault(program.name, program) != program:
            raise BadInput(
                f"{phases_file}: two backends are called '{program.name}', or extend it. "
                "Give each its own `name`, and use only one variant of an agent."
            )
    return list(by_name.values())
