"""Holds the flags and the output functions that many commands share."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runner.cli.completion import complete_task
from runner.cli.echo import wait_for_echo
from runner.text import printable

if TYPE_CHECKING:
    from runner.task.discovery import TaskList

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
tasks_argument = click.argument("sources", metavar="[TASK]...", nargs=-1, shell_complete=complete_task)
tag_option = click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="Take only the tasks with this tag. Repeatable."
)
name_option = click.option(
    "--name",
    "names",
    metavar="PATTERN",
    multiple=True,
    help="Take only the tasks whose name matches this pattern, as in 'fix-*'. Repeatable.",
)
exclude_option = click.option(
    "--exclude",
    metavar="PATTERN",
    multiple=True,
    help="Leave out the tasks whose name matches this pattern. Reports name them. Repeatable.",
)
skip_unsupported_option = click.option(
    "--skip-unsupported",
    is_flag=True,
    help="Leave out the tasks that need a feature which Airlock lacks, such as a GPU. Reports name them.",
)


@dataclass(frozen=True)
class TaskFilter:
    """Holds the TASK arguments of a command, with the values of the flags that choose among them."""

    sources: Sequence[str] = ()
    tags: Sequence[str] = ()
    names: Sequence[str] = ()
    exclude: Sequence[str] = ()
    skip_unsupported: bool = False

    def load(self, only: Collection[str] | None = None) -> "TaskList":
        """Loads the tasks, and says on stderr which ones are left out. `only` is as in `load_tasks`."""
        # Commands that load no task start sooner without the task formats.
        from runner.task.discovery import load_tasks

        tasks = load_tasks(
            self.sources,
            self.tags,
            self.names,
            exclude=self.exclude,
            skip_unsupported=self.skip_unsupported,
            only=only,
        )
        for line in tasks.describe_choice():
            notice(line)
        return tasks


def print_json(data: object) -> None:
    wait_for_echo()
    click.echo(json.dumps(data, indent=2))


def say(text: str) -> None:
    """Prints a line to stdout, without any escape codes that the text holds."""
    wait_for_echo()
    click.echo(printable(text))


def notice(text: str) -> None:
    """Prints a line to stderr, where it does not disturb the output of --json."""
    click.echo(printable(text), err=True)
