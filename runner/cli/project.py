"""Reads airlock.yaml, which holds a project's defaults for the flags of `airlock run`."""

from collections.abc import Sequence
from pathlib import Path

import click

from runner.cli.commands import all_commands
from runner.errors import BadInput, suggest
from runner.extensions import plugins

# The keys are the names of click's parameters.
Defaults = dict[str, str | list[str]]

_FILE_NAMES = ("airlock.yaml", "airlock.yml")
_AGENT_PARAMETERS = ("agents", "commands", "models", "folder", "gateway")
_PARAMETERS_OF_EVERY_COMMAND = ("out", "build_network")
_COMMANDS_THAT_TAKE_A_RUN = ("resume", "regrade", "repro", "report", "triage")


def defaults_for(command: str, arguments: Sequence[str]) -> Defaults:
    """Returns what the airlock.yaml of the current folder sets for this command."""
    file = next((Path(name) for name in _FILE_NAMES if Path(name).is_file()), None)
    if file is None:
        return {}
    defaults = _read(file)
    if command == "run":
        return _without_agent(defaults) if _names_an_agent(arguments) else defaults
    names = (*_PARAMETERS_OF_EVERY_COMMAND, *all_commands()[command].project_defaults)
    shared = {name: defaults[name] for name in names if name in defaults}
    if command in _COMMANDS_THAT_TAKE_A_RUN and "out" in shared:
        shared["path"] = f"{shared['out']}/results/latest"
    return shared


def with_project_env(given: Sequence[str]) -> tuple[str, ...]:
    """Puts the file's variables before those of --env, so that a flag replaces only the one that it names."""
    defaults = click.get_current_context().default_map or {}
    return (*defaults.get("env", ()), *given)


def _names_an_agent(arguments: Sequence[str]) -> bool:
    spellings = {"--agent", "--agent-cmd"}
    for plugin in plugins():
        spellings.update(flag.opts[0] for flag in plugin.agent_flags if flag.name in plugin.implied_agents)
    return any(word.partition("=")[0] in spellings for word in arguments)


def _without_agent(defaults: Defaults) -> Defaults:
    """Drops all that the file says about its own agent, since that may not fit another."""
    of_agent = {*_AGENT_PARAMETERS, *(flag.name for plugin in plugins() for flag in plugin.agent_flags)}
    return {name: value for name, value in defaults.items() if name not in of_agent}


def _read(file: Path) -> Defaults:
    # These are slow to import, and most commands run without the file.
    from runner.cli.run import run_command
    from runner.documents import read_yaml

    document = read_yaml(file)
    content = document.data or {}
    if not isinstance(content, dict):
        raise BadInput(f"{document.place()}: should be a mapping. Write it as `flag: value` lines.")
    parameters = {_key_of(parameter): parameter for parameter in run_command.params}
    defaults = {}
    for key, value in content.items():
        parameter = parameters.get(key.replace("_", "-"))
        if parameter is None:
            raise BadInput(f"{document.place(key)}: unknown key '{key}'. {suggest(key, parameters)}")
        try:
            defaults[str(parameter.name)] = _as_flag_value(parameter, value)
        except click.BadParameter as error:
            raise BadInput(f"{document.place(key)}: {key}: {error.message}") from None
    return defaults


def _key_of(parameter: click.Parameter) -> str:
    return "tasks" if parameter.name == "sources" else parameter.opts[-1].lstrip("-")


def _as_flag_value(parameter: click.Parameter, value: object) -> str | list[str]:
    """Returns a value of the file as it would be typed after its flag, once the flag has accepted it."""
    if parameter.name == "env" and isinstance(value, dict):
        value = [name if text is None else f"{name}={text}" for name, text in value.items()]
    if parameter.name == "prices" and isinstance(value, dict):
        value = [f"{model}={_price_text(amounts)}" for model, amounts in value.items()]
    is_repeatable = parameter.multiple or parameter.nargs == -1
    texts = []
    for text in value if is_repeatable and isinstance(value, list) else [value]:
        if not isinstance(text, str):
            raise click.BadParameter(
                "write a list, like [one, two]." if is_repeatable else "write one value."
            )
        parameter.type.convert(text, parameter, None)
        texts.append(text)
    return texts if is_repeatable else texts[0]


def _price_text(amounts: object) -> str:
    """Returns INPUT,OUTPUT for a price that is written as `[3, 15]`, `{input: 3, output: 15}` or `3,15`."""
    if isinstance(amounts, dict):
        return f"{amounts['input']},{amounts['output']}" if amounts.keys() == {"input", "output"} else ""
    if isinstance(amounts, list):
        return ",".join(map(str, amounts))
    return str(amounts or "")
