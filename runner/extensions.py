"""Finds the plug-ins, which add agents, checks, grading modes and commands without a change to the core.

A plug-in is a module with a variable `PLUGIN`. Those in `runner.plugins` are always loaded, and the variable
AIRLOCK_PLUGINS names further ones. A plug-in gives each class and function as an import path, `module:name`,
so that it is imported only by a command that uses it. Where two plug-ins use one name, the later one wins.
"""

import importlib
import os
import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from runner.errors import BadInput

if TYPE_CHECKING:
    import click

Base = TypeVar("Base")


class CommandEntry(NamedTuple):
    """Describes a subcommand of `airlock` without importing it."""

    import_path: str
    # `airlock --help` shows this sentence beside the command's name.
    summary: str
    # airlock.yaml gives defaults for these parameters of the command, beside `out` and `build_network`.
    project_defaults: Sequence[str] = ()


@dataclass(frozen=True)
class Plugin:
    """Lists what one plug-in adds to Airlock."""

    # Each is a subclass of `Agent`, under the name that --agent takes.
    agents: Mapping[str, str] = field(default_factory=dict)
    # These are flags of `airlock run`. Its agents find their values in `AgentSelection.options`.
    agent_flags: Sequence["click.Option"] = ()
    # This maps the name of such a flag to an agent that joins the run whenever the flag is given.
    implied_agents: Mapping[str, str] = field(default_factory=dict)
    # Each is a subclass of `CheckRunner`, under the key that marks its kind of check in task.yaml.
    checks: Mapping[str, str] = field(default_factory=dict)
    # Each is a subclass of `Mode`, under the name that `grading` takes in task.yaml.
    grading_modes: Mapping[str, str] = field(default_factory=dict)
    commands: Mapping[str, CommandEntry] = field(default_factory=dict)
    # Each is a function that takes the path of a preset file and returns a list of its problems.
    preset_linters: Sequence[str] = ()


def plugins() -> Sequence[Plugin]:
    """Returns the built-in plug-ins, followed by those that AIRLOCK_PLUGINS names."""
    return _load_plugins(os.environ.get("AIRLOCK_PLUGINS", ""))


def load_subclass(import_path: str, base: type[Base]) -> type[Base]:
    """Imports the class at `module:name`. Raises BadInput unless it derives from `base`."""
    module_name, _, name = import_path.partition(":")
    found = getattr(_import(module_name), name, None)
    if not isinstance(found, type):
        raise BadInput(f"The module {module_name} has no class '{name}'. Write it as module:ClassName.")
    if base not in found.__mro__:
        raise BadInput(f"{import_path} must be a subclass of {base.__module__}.{base.__name__}. Make it one.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise BadInput(f"{import_path} is incomplete. Give it these methods: {', '.join(missing)}.")
    return found


@cache
def _load_plugins(users_modules: str) -> Sequence[Plugin]:
    built_in = pkgutil.iter_modules([str(Path(__file__).with_name("plugins"))], "runner.plugins.")
    names = [module.name for module in built_in if module.ispkg]
    names += users_modules.replace(",", " ").split()
    found = []
    for name in dict.fromkeys(names):
        plugin = getattr(_import(name), "PLUGIN", None)
        if not isinstance(plugin, Plugin):
            raise BadInput(
                f"The module {name} is not a plug-in. Give it a line `PLUGIN = Plugin(...)`, "
                "or remove it from AIRLOCK_PLUGINS."
            )
        found.append(plugin)
    return tuple(found)


def _import(module_name: str) -> object:
    try:
        return importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            fix = "Install it, or add its folder to PYTHONPATH."
        else:
            fix = f"Run `python -c 'import {module_name}'` to see where it fails."
        raise BadInput(
            f"The module {module_name} cannot be imported ({type(error).__name__}: {error}). {fix}"
        ) from None


def is_import_path(text: str) -> bool:
    """Tells whether a text has the form package.module:Name."""
    return re.fullmatch(r"\w+(\.\w+)*:\w+", text) is not None
