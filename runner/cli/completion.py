"""Offers paths and built-in names to the shell's tab completion."""

import glob
from collections.abc import Iterable

from click import Context, Parameter
from click.shell_completion import CompletionItem


def complete_task(_context: Context, _parameter: Parameter, start: str) -> list[CompletionItem]:
    from runner.task.discovery import bundled_tasks

    return _paths_or(bundled_tasks(), start)


def complete_agent(_context: Context, _parameter: Parameter, start: str) -> list[CompletionItem]:
    from runner.agents.agent_file import built_in_agent_files
    from runner.agents.registry import agent_classes

    return _paths_or(dict.fromkeys([*agent_classes(), *built_in_agent_files()]), start)


def _paths_or(names: Iterable[str], start: str) -> list[CompletionItem]:
    """Offers the matching names, or else paths. Click's scripts cannot offer both at once."""
    found = [CompletionItem(name) for name in names if name.startswith(start)]
    is_path = start and glob.glob(f"{glob.escape(start)}*")
    return found if found and not is_path else [CompletionItem(start, type="file")]
