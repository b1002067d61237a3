"""From the flags that choose agents and models to a run's contenders."""

import importlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.agents import variables
from runner.agents.config import AgentConfig, read_agent_files
from runner.agents.spec import AgentSpec, load_agent_spec
from runner.errors import BadInput
from runner.files import safe_name
from runner.gateway.providers import PROVIDERS
from runner.gateway.script import load_script
from runner.masking import Masker
from runner.store import AgentVariant
from runner.task.model import REFERENCE, Task

STAND_INS = {
    "oracle": "Applies probes/complete, to check the tasks.",
    "nop": "Does nothing.",
    "liar": "Says the promise, and does nothing.",
}
# Agents that drive other agents. Each module has `entries(choice, tasks)`, which yields Entry.
DRIVERS = {"ralph": "runner.plugins.ralph.agent", "multimodel": "runner.plugins.loop.agent"}
_DRIVER_FLAGS = {
    "ralph": ("backend", "preset", "max_iterations"),
    "multimodel": ("max_iterations", "promise", "check", "council", "codex_mode", "phases", "stall_after"),
}


@dataclass(frozen=True)
class AgentSelection:
    agents: Sequence[str] = ()
    commands: Sequence[str] = ()
    models: Sequence[str] = ()
    folder: Path | None = None
    env: Sequence[str] = ()
    secrets: Sequence[str] = ()
    gateway: bool = False
    # The flags of drivers, by name.
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """An agent before it has a model and variables."""

    name: str
    setup: AgentConfig
    tasks: Sequence[Task]


def select_agents(choice: AgentSelection, tasks: Sequence[Task]) -> list[AgentVariant]:
    if choice.folder and not choice.folder.is_dir():
        raise BadInput(f"--agent-dir {choice.folder} is not a folder. Name the one with the agent's files.")
    for flag in choice.options:
        takers = [name for name, flags in _DRIVER_FLAGS.items() if flag in flags]
        if takers and set(takers).isdisjoint(choice.agents):
            flag, agents = flag.replace("_", "-"), " or ".join(takers)
            raise BadInput(f"--{flag} goes with --agent {agents}. Add that, or drop the flag.")
    shared = variables.from_flags(choice.env, choice.secrets) | {"has_files": choice.folder is not None}
    in_files = variables.secrets_in_files(read_agent_files(choice.folder))
    of_tasks = Masker({name: value for task in tasks for name, value in task.masker().secrets.items()})
    entries = list(_entries(choice, tasks))
    if choice.models and not any(entry.setup.programs for entry in entries):
        raise BadInput(
            f"{entries[0].name} calls no model. Drop --model, or add an agent, as in --agent claude."
        )
    variants, taken = [], Counter[str]()
    for entry in entries:
        taken[key := safe_name(entry.name).casefold()] += 1
        name = entry.name if taken[key] == 1 else f"{entry.name}-{taken[key]}"
        for model, met in _models(choice, entry).items():
            setup = _with_model(entry.setup.model_copy(update=shared), model, name)
            setup = variables.without_secrets(setup, in_files, of_tasks)
            names = None if len(met) == len(tasks) else [task.name for task in met]
            stored = setup.model_dump(mode="json", exclude_defaults=True, round_trip=True)
            variants.append(AgentVariant(agent=name, model=model, tasks=names, setup=stored))
    if len({safe_name(variant.label).casefold() for variant in variants}) < len(variants):
        raise BadInput("Two models' names differ only in case or punctuation. Run them apart, or rename one.")
    return variants


def command_program(command: str, choice: AgentSelection) -> AgentSpec:
    if not command.strip():
        raise BadInput("--agent-cmd is empty. Give it a shell command.")
    uses_gateway = choice.gateway or any(map(load_script, choice.models))
    return AgentSpec(name="cmd", command=command, providers=list(PROVIDERS) if uses_gateway else [])


def _entries(choice: AgentSelection, tasks: Sequence[Task]) -> Iterator[Entry]:
    for name in dict.fromkeys(choice.agents or ([] if choice.commands else ["oracle"])):
        if name == "oracle" and (lacking := [task.name for task in tasks if REFERENCE not in task.probes]):
            raise BadInput(
                f"oracle applies probes/{REFERENCE}, and {', '.join(lacking[:5])} has none. "
                "Add it, or choose an agent with --agent or --agent-cmd."
            )
        if name in STAND_INS:
            yield Entry(name, AgentConfig(kind=name), tasks)
        elif name in DRIVERS:
            yield from importlib.import_module(DRIVERS[name]).entries(choice, tasks)
        else:
            program = load_agent_spec(name, (*STAND_INS, *DRIVERS))
            yield Entry(program.name, AgentConfig(kind="program", programs=[program]), tasks)
    for command in choice.commands:
        yield Entry("cmd", AgentConfig(kind="program", programs=[command_program(command, choice)]), tasks)


def _models(choice: AgentSelection, entry: Entry) -> dict[str | None, list[Task]]:
    met: dict[str | None, list[Task]] = {}
    for task in entry.tasks:
        named = choice.models or (task.spec.models if entry.setup.providers else ())
        for model in dict.fromkeys(named) if named and entry.setup.programs else [None]:
            met.setdefault(model, []).append(task)
    return met


def _with_model(setup: AgentConfig, model: str | None, name: str) -> AgentConfig:
    for program in setup.programs:
        if program.needs_model and not model:
            raise BadInput(f"{name} has no default model. Name one with --model.")
        if missing := [secret for secret in program.secrets if secret not in setup.secrets]:
            raise BadInput(f"{name} needs its login inside the container. Pass --secret {missing[0]}.")
    script = load_script(model)
    if script and not setup.providers:
        raise BadInput(f"{name} does not use the gateway, so it cannot play a script. Name a real model.")
    return setup.model_copy(update={"script": script, "model": script.model if script else model})
