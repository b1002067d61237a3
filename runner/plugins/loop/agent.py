"""The multi-model loop: each iteration goes to the backend that suits the step at hand."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.protocol import Agent, AgentEntry, AgentSelection
from runner.agents.selection import spec_of_command
from runner.agents.spec import AgentSpec, load_agent_spec
from runner.documents import load_yaml
from runner.errors import BadInput
from runner.gateway.providers import PROVIDERS
from runner.gateway.script import load_script
from runner.plugins.loop.iterations import Loop
from runner.plugins.loop.phases import BUILT_IN, Table
from runner.plugins.loop.settings import LoopSettings
from runner.results import Record
from runner.task.model import Task

NAME = "multimodel"
_VARIABLES = {
    "max_iterations": "MAX_ITERATIONS",
    "promise": "COMPLETION_PROMISE",
    "council": "USE_COUNCIL",
    "codex_mode": "CODEX_MODE",
}
_EXPECTED = {
    "max_iterations": "a whole number above zero",
    "promise": "one line, with no space around it",
    "council": "true or false",
    "codex_mode": "yolo, full-auto or sandbox",
    "check": "a shell command",
}


class LoopFlags(Record):
    """Holds the values of the flags that choose the loop's agents."""

    phases: Path = BUILT_IN
    command: str | None = None


class LoopAgent(Agent):
    """Gives each iteration to the agent that suits the step at hand."""

    description = "Loops over several agents: see `airlock loop`."
    needs = ("its backends' keys",)
    # Checkpoints are taken off the clock.
    extra_seconds = 600

    def configure(self, kind: str, selection: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
        return _entries(selection, tasks)

    def run(self, context: AgentContext) -> AgentOutcome:
        return Loop(context).run()


def _entries(choice: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
    flags = LoopFlags.model_validate(choice.options)
    file = flags.phases
    settings = read_settings(choice.options)
    table = load_yaml(file, Table)
    if settings.codex_mode == "sandbox" and (online := [t.name for t in tasks if t.spec.network != "none"]):
        raise BadInput(
            f"The codex mode `sandbox` allows no network, and {online[0]} has one. "
            "Pass --network none, or choose another mode."
        )
    backends = table.backends(settings.council)
    if (command := flags.command) is not None:
        programs = dict.fromkeys(backends, spec_of_command(command, choice))
    else:
        programs = _those_with_a_model({name: _load(name, file) for name in backends}, choice)
    by_name = {program.name: program for program in programs.values()}
    if clash := [name for name, program in programs.items() if by_name[program.name] != program]:
        raise BadInput(
            f"{file}: two backends are called '{programs[clash[0]].name}'. Give each its own `name`."
        )
    names = {backend: program.name for backend, program in programs.items()}
    options = settings.model_copy(update={"table": table, "programs": names}).as_json()
    yield AgentEntry(NAME, AgentConfig(kind=NAME, programs=list(by_name.values()), options=options), tasks)


def read_settings(flags: Mapping[str, object]) -> LoopSettings:
    """A flag wins over its variable."""
    given = {key: os.environ[name] for key, name in _VARIABLES.items() if os.environ.get(name)} | dict(flags)
    try:
        return LoopSettings.model_validate(given)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        source = f"--{key.replace('_', '-')}" if key in flags else _VARIABLES[key]
        raise BadInput(f"{source} is {given[key]!r}. Make it {_EXPECTED[key]}.") from None


def _load(backend: str, table: Path) -> AgentSpec:
    is_path = "/" in backend or backend.endswith((".yaml", ".yml"))
    try:
        return load_agent_spec(str(table.parent / Path(backend).expanduser()) if is_path else backend)
    except BadInput as error:
        raise BadInput(f"{table}: {error}") from None


def _those_with_a_model(programs: dict[str, AgentSpec], choice: AgentSelection) -> dict[str, AgentSpec]:
    """So that nothing is installed in vain. If none has one, all stay, and the run asks for a key."""
    scripts = [script for script in map(load_script, choice.models) if script]
    scripted = {each.provider for script in scripts for each in script.conversations}

    def has_model(program: AgentSpec) -> bool:
        if not program.providers or any(PROVIDERS[name].ready for name in program.providers if not scripts):
            return True
        return bool(scripts) and (program.tried or not scripted.isdisjoint(program.providers))

    return {name: program for name, program in programs.items() if has_model(program)} or programs
