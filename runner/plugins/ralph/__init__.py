"""Adds Ralph as an agent, with its flags, a linter for its presets and the command `airlock routing`."""

import click

from runner.extensions import CommandEntry, Plugin
from runner.plugins.options import MAX_ITERATIONS

PLUGIN = Plugin(
    agents={"ralph": "runner.plugins.ralph.agent:RalphAgent"},
    agent_flags=[
        click.Option(
            ["--backend"],
            metavar="NAME|FILE",
            help="Choose the agent that Ralph drives: claude (the default), kiro, codex, gemini or a file.",
        ),
        click.Option(
            ["--preset"],
            metavar="NAME|FILE",
            multiple=True,
            help="Give Ralph this preset instead of the task's own. Repeat it to compare presets.",
        ),
        MAX_ITERATIONS,
    ],
    commands={
        "routing": CommandEntry(
            "runner.plugins.ralph.cli:routing_command", "Show how events moved between a Ralph run's hats."
        )
    },
    preset_linters=["runner.plugins.ralph.preset:lint_preset"],
)
