"""Turns the flags that choose agents and models into the variants of a run, one for each agent and model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from runner.agents import variables
from runner.agents.agent_file import LoadedAgent, load_agent_source
from runner.agents.config import AgentConfig
from runner.agents.protocol import AgentEntry, AgentSelection
from runner.agents.registry import COMMAND_LINE, ORACLE, agent_classes, load_agent
from runner.agents.spec import AgentSpec
from runner.agents.variant import read_agent_folder
from runner.errors import BadInput
from runner.extensions import plugins
from runner.files import safe_name
from runner.gateway.providers import PROVIDERS
from runner.gateway.routes import split_route
from runner.gateway.script import load_script
from runner.masking import Masker
from runner.store import AgentVariant
from runner.task.model import Task


def select_agents(selection: AgentSelection, tasks: Sequence[Task]) -> list[AgentVariant]:
    """Returns the variants as run.json stores them, with a placeholder wherever a secret was written out."""
    if selection.folder and not selection.folder.is_dir():
        raise BadInput(
            f"--agent-dir {selection.folder} is not a folder. Name the one with the agent's files."
        )
    names = selection.agents if selection.agents or selection.commands else [ORACLE]
    agents = [load_agent_source(name, agent_classes()) for name in dict.fromkeys(names)]
    _check_plugin_flags(selection, [agent.base for agent in agents if isinstance(agent.base, str)])
    given = variables.from_flags(selection.env, selection.secrets)
    shared = {"env": given.env, "secrets": given.secrets, "has_files": selection.folder is not None}
    secrets_of_files = variables.secrets_in_files(
        read_agent_folder(selection.folder) if selection.folder else {}
    )
    task_masker = Masker({name: value for task in tasks for name, value in task.masker().secrets.items()})
    entries = list(_entries(agents, selection, tasks))
    if selection.models and not any(entry.config.programs for entry in entries):
        raise BadInput(
            f"{entries[0].name} calls no model. Drop --model, or add an agent, as in --agent claude."
        )

    variants = []
    for name, entry in _with_unique_names(entries):
        own_secrets = [
            name
            for variant in entry.config.variants
            for name in variables.secrets_in_files(variant.read_files())
        ]
        for model, own_tasks in _tasks_by_model(selection, entry).items():
            config = _with_model(entry.config.model_copy(update=shared), model, name)
            config = variables.without_secrets(config, [*secrets_of_files, *own_secrets], task_masker)
            task_names = None if len(own_tasks) == len(tasks) else [task.name for task in own_tasks]
            variants.append(
                AgentVariant(
                    agent=name,
                    model=model,
                    tasks=task_names,
                    setup=config.as_stored(),
                    settings=config.settings(),
                )
            )
    folder_names = {safe_name(variant.label).casefold() for variant in variants}
    if len(folder_names) < len(variants):
        raise BadInput("Two models' names differ only in case or punctuation. Run them apart, or rename one.")
    return variants


def spec_of_command(command: str, selection: AgentSelection) -> AgentSpec:
    """Returns the agent file that an --agent-cmd stands for."""
    if not command.strip():
        raise BadInput("--agent-cmd is empty. Give it a shell command.")
    uses_gateway = selection.gateway or any(map(load_script, selection.models))
    return AgentSpec(name="cmd", command=command, providers=list(PROVIDERS) if uses_gateway else [])


def _check_plugin_flags(selection: AgentSelection, classes: Sequence[str]) -> None:
    """Refuses a plug-in's flag unless one of that plug-in's agents is in the run."""
    for name in selection.options:
        flags = [(flag, plugin) for plugin in plugins() for flag in plugin.agent_flags if flag.name == name]
        takers = [agent for _, plugin in flags for agent in plugin.agents]
        if takers and set(takers).isdisjoint(classes):
            spelling = flags[0][0].opts[0]
            raise BadInput(f"{spelling} goes with --agent {' or '.join(takers)}. Add that, or drop the flag.")


def _entries(
    agents: Sequence[LoadedAgent], selection: AgentSelection, tasks: Sequence[Task]
) -> Iterator[AgentEntry]:
    for agent in agents:
        own_selection = replace(selection, extension=agent.extension)
        if isinstance(agent.base, str):
            for entry in _class_entries(agent.base, own_selection, tasks):
                yield _at_version(entry, agent.base, agent.version) if agent.version else entry
        else:
            yield _command_line_entry(own_selection.extended(agent.base), tasks)
    for command in selection.commands:
        yield _command_line_entry(spec_of_command(command, selection), tasks)


def _class_entries(kind: str, selection: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
    entries = list(load_agent(kind).configure(kind, selection, tasks))
    for entry in entries:
        if selection.extension is None:
            yield entry
            continue
        name = selection.extension.variant.name
        if selection.extension.variant not in entry.config.variants:
            raise BadInput(
                f"{name}: {kind} runs no program that a variant could add to. Extend another agent."
            )
        yield replace(entry, name=name if len(entries) == 1 else f"{entry.name}+{name}")


def _at_version(entry: AgentEntry, kind: str, version: str) -> AgentEntry:
    """An agent class has a version if it drives a program of its own name, as Ralph does."""
    programs = entry.config.programs
    if all(program.name != kind for program in programs):
        raise BadInput(f"{kind} is no program, and has no version to choose. Drop {version}.")
    programs = [program.at_version(version) if program.name == kind else program for program in programs]
    return replace(entry, config=entry.config.model_copy(update={"programs": programs}))


def _command_line_entry(program: AgentSpec, tasks: Sequence[Task]) -> AgentEntry:
    return AgentEntry(program.title, AgentConfig(kind=COMMAND_LINE, programs=[program]), tasks)


def _with_unique_names(entries: Sequence[AgentEntry]) -> Iterator[tuple[str, AgentEntry]]:
    """Numbers the later ones of the entries whose folders would have the same name, as in cmd and cmd-2."""
    uses = Counter[str]()
    for entry in entries:
        folder_name = safe_name(entry.name).casefold()
        uses[folder_name] += 1
        number = uses[folder_name]
        yield entry.name if number == 1 else f"{entry.name}-{number}", entry


def _tasks_by_model(selection: AgentSelection, entry: AgentEntry) -> dict[str | None, list[Task]]:
    """Without --model, an agent that uses the gateway runs each task on the models that the task names."""
    by_model: dict[str | None, list[Task]] = {}
    for task in entry.tasks:
        models: Sequence[str | None] = [None]
        if entry.config.programs and selection.models:
            models = selection.models
        elif entry.config.providers and task.spec.models:
            models = task.spec.models
        for model in dict.fromkeys(models):
            by_model.setdefault(model, []).append(task)
    return by_model


def _with_model(config: AgentConfig, model: str | None, name: str) -> AgentConfig:
    for program in config.programs:
        if program.needs_model and not model:
            raise BadInput(f"{name} has no default model. Name one with --model.")
        if missing := [secret for secret in program.secrets if secret not in config.secrets]:
            raise BadInput(f"{name} needs its login inside the container. Pass --secret {missing[0]}.")
    script = load_script(model)
    if script and not config.providers:
        raise BadInput(f"{name} does not use the gateway, so it cannot play a script. Name a real model.")
    if script:
        return config.model_copy(update={"script": script, "model": script.model})
    # An agent that calls its provider by itself gets the whole name.
    route, model = split_route(model) if model and config.providers else (None, model)
    return config.model_copy(update={"model": model, "route": route})
