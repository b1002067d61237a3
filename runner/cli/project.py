"""airlock.yaml: a project's defaults for the flags of `airlock run`."""

from pathlib import Path
from typing import Any

import click

from runner.errors import BadInput, suggest

_FILE_NAMES = ("airlock.yaml", "airlock.yml")
# A flag that names an agent replaces all that the file says of its own.
_OF_THE_AGENT = (
    *("agent", "agent_cmd", "model", "agent_dir", "gateway", "backend", "preset", "max_iterations"),
    *("promise", "check", "council", "codex_mode", "phases", "stall_after"),
)
_TAKE_A_RUN = ("resume", "regrade", "repro", "report", "triage")


def defaults_for(command: str, arguments: list[str]) -> dict[str, Any]:
    """By the names of the command's parameters."""
    file = next((Path(name) for name in _FILE_NAMES if Path(name).is_file()), None)
    if file is None:
        return {}
    defaults = _read(file)
    if command == "run":
        if any(word.partition("=")[0] in ("--agent", "--agent-cmd") for word in arguments):
            defaults = {name: value for name, value in defaults.items() if name not in _OF_THE_AGENT}
        return defaults
    shared: dict[str, Any] = {name: defaults[name] for name in ("out", "build_network") if name in defaults}
    if command == "loop":
        shared |= {name: defaults[name] for name in ("prices", "cost", "max_cost") if name in defaults}
    if command in _TAKE_A_RUN and "out" in shared:
        shared["path"] = f"{shared['out']}/results/latest"
    return shared


def with_project_env(given: tuple[str, ...]) -> tuple[str, ...]:
    """A flag replaces the file's value of that variable alone."""
    defaults = click.get_current_context().default_map or {}
    return (*defaults.get("env", ()), *given)


def _read(file: Path) -> dict[str, Any]:
    from runner.cli.run import run_command
    from runner.documents import read_yaml

    document = read_yaml(file)
    if not isinstance(document.data or {}, dict):
        raise BadInput(f"{document.place()}: should be a mapping. Write it as `flag: value` lines.")
    known = {"tasks" if p.name == "sources" else p.opts[-1].lstrip("-"): p for p in run_command.params}
    defaults = {}
    for key, value in (document.data or {}).items():
        if (parameter := known.get(key.replace("_", "-"))) is None:
            raise BadInput(f"{document.place(key)}: unknown key '{key}'. {suggest(key, known)}")
        repeats = parameter.multiple or parameter.nargs == -1
        if parameter.name == "env" and isinstance(value, dict):
            value = [name if text is None else f"{name}={text}" for name, text in value.items()]
        if parameter.name == "prices" and isinstance(value, dict):
            value = [f"{model}={_joined(amounts)}" for model, amounts in value.items()]
        values = value if repeats and isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in values):
            wanted = "a list, like [one, two]" if repeats else "one value"
            raise BadInput(f"{document.place(key)}: {key}: write {wanted}.")
        try:
            for each in values:
                parameter.type.convert(each, parameter, None)
        except click.BadParameter as error:
            raise BadInput(f"{document.place(key)}: {key}: {error.message}") from None
        defaults[str(parameter.name)] = values if repeats else value
    return defaults


def _joined(amounts: object) -> str:
    """A price may be written as `[3, 15]`, `{input: 3, output: 15}` or `3,15`."""
    if isinstance(amounts, dict):
        amounts = [amounts["input"], amounts["output"]] if amounts.keys() == {"input", "output"} else None
    return ",".join(map(str, amounts)) if isinstance(amounts, list) else str(amounts or "")
