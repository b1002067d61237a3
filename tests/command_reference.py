"""Writes docs/commands.md from the commands' own --help. Run it with `make docs`."""

import click

from runner.cli import main
from runner.cli.commands import commands_by_section
from tests.support import ROOT

PAGE = ROOT / "docs/commands.md"
_INTRODUCTION = """\
# Commands

This page holds the `--help` of every command. `make docs` generates it from the code, so do not edit it.
"""


def reference():
    root = click.Context(main, info_name="airlock", terminal_width=110, **main.context_settings)
    parts = [_INTRODUCTION]
    for heading, commands in commands_by_section().items():
        parts.append(f"## {heading}\n")
        for name in commands:
            parts += _help_pages(root, name)
    return "\n".join(parts)


def _help_pages(parent, name):
    command = parent.command.get_command(parent, name)
    context = click.Context(command, parent, name)
    # Every command has -h and --help, so the page leaves them out.
    context.help_option_names = []
    yield f"### {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for subcommand in getattr(command, "commands", ()):
        yield from _help_pages(context, subcommand)


if __name__ == "__main__":
    PAGE.write_text(reference())
