"""`airlock new`"""

from pathlib import Path

import click

from runner.authoring.scaffold import scaffold
from runner.cli.common import PATH, say


@click.command()
@click.argument("folder", metavar="NAME", type=PATH)
def new_command(folder: Path) -> None:
    """Scaffold a task in the folder NAME."""
    scaffold(folder)
    say(f"Made {folder}. Edit it, then try it with: airlock check {folder}")
