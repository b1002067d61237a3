"""Defines the commands `airlock list` and `build`."""

import sys

import click

from runner.cli.common import (
    TaskFilter,
    json_option,
    notice,
    print_json,
    say,
    tasks_argument,
)
from runner.cli.gather import gather
from runner.cli.options import build_network_option, filter_options
from runner.errors import Fault
from runner.report.terminal import print_table
from runner.results import Record
from runner.sandbox.backends import open_backend
from runner.task.model import Task
from runner.text import one_line

_LISTED_KEYS = {"tags", "grading", "network", "limits", "prompt"}
# A task's name and the start of its prompt share this many columns.
_NAME_AND_PROMPT_WIDTH = 86
_SHORTEST_PROMPT = 30
_SHORT_ID_LENGTH = 12


class _BuildResult(Record):
    task: str
    image: str | None = None
    error: str | None = None


@click.command()
@tasks_argument
@filter_options
@json_option
@gather("task_filter", TaskFilter)
def list_command(task_filter: TaskFilter, as_json: bool) -> None:
    """List tasks, by default those of the bundled smoke suite."""
    tasks = task_filter.load()
    if as_json:
        print_json([_as_json(task) for task in tasks])
        return
    name_width = max(len(task.name) for task in tasks)
    prompt_width = max(_NAME_AND_PROMPT_WIDTH - name_width, _SHORTEST_PROMPT)
    print_table(
        [], [[task.name, task.spec.grading, one_line(task.spec.prompt, prompt_width)] for task in tasks]
    )


@click.command()
@tasks_argument
@filter_options
@build_network_option
@json_option
@gather("task_filter", TaskFilter)
def build_command(task_filter: TaskFilter, build_network: str | None, as_json: bool) -> None:
    """Build tasks' images ahead of a run."""
    tasks = task_filter.load()
    results = []
    with open_backend(notice, build_network) as backend:
        for task in tasks:
            try:
                image = backend.build(task).id
            except Fault as fault:
                results.append(_BuildResult(task=task.name, error=str(fault)))
                notice(f"{task.name}: {fault}")
                continue
            results.append(_BuildResult(task=task.name, image=image))
            if not as_json:
                say(f"{image.rpartition(':')[2][:_SHORT_ID_LENGTH]}  {task.name}")
    if as_json:
        print_json([result.as_json() for result in results])
    sys.exit(125 if any(result.error for result in results) else 0)


def _as_json(task: Task) -> dict[str, object]:
    place = {"name": task.name, "path": str(task.folder), "format": task.origin, "probes": list(task.probes)}
    return place | task.spec.model_dump(mode="json", include=_LISTED_KEYS)
