"""Options and output that many commands share."""

import json
from pathlib import Path

import click

from runner.cli.completion import complete_task
from runner.cli.echo import Echo as Echo
from runner.cli.echo import wait_for_echo
from runner.text import printable

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
tasks_argument = click.argument("sources", metavar="[TASK]...", nargs=-1, shell_complete=complete_task)
tag_option = click.option("--tag", "tags", multiple=True, help="Only tasks with this tag. Repeats.")
name_option = click.option(
    "--name", "names", metavar="PATTERN", multiple=True, help="Only tasks whose name matches. Repeats."
)


def print_json(data: object) -> None:
    wait_for_echo()
    click.echo(json.dumps(data, indent=2))


def say(text: str) -> None:
    """To stdout, with no escape code of the text's own."""
    wait_for_echo()
    click.echo(printable(text))


def notice(text: str) -> None:
    """To stderr, so that it may stand beside --json."""
    click.echo(printable(text), err=True)
