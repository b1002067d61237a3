"""`airlock list` and `build`."""

import sys

import click

from runner.cli.common import json_option, name_option, notice, print_json, say, tag_option, tasks_argument
from runner.cli.options import build_network_option
from runner.errors import Fault
from runner.task.discovery import load_tasks
from runner.text import one_line


@click.command()
@tasks_argument
@tag_option
@name_option
@json_option
def list_command(sources: list[str], tags: list[str], names: list[str], as_json: bool) -> None:
    """List tasks, by default those of the smoke suite."""
    tasks = load_tasks(sources, tags, names)
    if as_json:
        shown = {"tags", "grading", "network", "limits", "prompt"}
        print_json(
            [
                {
                    "name": task.name,
                    "path": str(task.folder),
                    "format": task.origin,
                    "probes": list(task.probes),
                }
                | task.spec.model_dump(mode="json", include=shown)
                for task in tasks
            ]
        )
        return
    width = max(len(task.name) for task in tasks)
    for task in tasks:
        say(f"{task.name:{width}}  {task.spec.grading:8}  {one_line(task.spec.prompt, max(86 - width, 30))}")


@click.command()
@tasks_argument
@tag_option
@name_option
@build_network_option
@json_option
def build_command(
    sources: list[str], tags: list[str], names: list[str], build_network: str | None, as_json: bool
) -> None:
    """Build tasks' images ahead of a run."""
    from runner.sandbox.docker.engine import Engine
    from runner.sandbox.docker.images import ensure_image

    tasks, built = load_tasks(sources, tags, names), []
    with Engine(build_network, notice) as engine:
        for task in tasks:
            try:
                built.append({"task": task.name, "image": ensure_image(engine, task)[0], "error": None})
            except Fault as fault:
                built.append({"task": task.name, "image": None, "error": str(fault)})
                notice(f"{task.name}: {fault}")
            if not as_json and (image := built[-1]["image"]):
                say(f"{image.rpartition(':')[2][:12]}  {task.name}")
    if as_json:
        print_json(built)
    sys.exit(125 if any(entry["error"] for entry in built) else 0)
