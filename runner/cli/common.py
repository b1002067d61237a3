"""Options and output that many commands share."""

import codecs
import json
from pathlib import Path

import click

from runner.cli.completion import complete_task
from runner.text import printable

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
tasks_argument = click.argument("sources", metavar="[TASK]...", nargs=-1, shell_complete=complete_task)
tag_option = click.option("--tag", "tags", multiple=True, help="Only tasks with this tag. Repeats.")
name_option = click.option(
    "--name", "names", metavar="PATTERN", multiple=True, help="Only tasks whose name matches. Repeats."
)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def say(text: str) -> None:
    """To stdout, with no escape code of the text's own."""
    click.echo(printable(text))


def notice(text: str) -> None:
    """To stderr, so that it may stand beside --json."""
    click.echo(printable(text), err=True)


class Echo:
    """Shows a container's output on stderr as it comes."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def __call__(self, channel: int, data: bytes) -> None:
        click.echo(printable(self._decoder.decode(data)), err=True, nl=False)
