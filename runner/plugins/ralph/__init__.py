"""Adds Ralph as an agent, with its flags, a linter for its presets and the command `airlock routing`.

Ralph is a program that runs another agent, its backend, in a loop. A preset defines roles, called hats, which
pass work to each other by publishing events. The loop ends when the backend says the preset's promise.

    agent.py      runs Ralph in a trial
    preset.py     finds and parses presets
    lint.py       finds the mistakes in a preset that would waste iterations
    config.py     merges a preset with the chosen backend into Ralph's config file
    logs.py       reads the iterations and events of a run from its logs, with the help of lines.py
    routing.py    diagnoses how those events moved between the hats
    cli.py        defines `airlock routing`
"""

import click

from runner.extensions import CommandEntry, Plugin
from runner.plugins.options import MAX_ITERATIONS

PLUGIN = Plugin(
    agents={"ralph": "runner.plugins.ralph.agent:RalphAgent"},
    agent_flags=[
        click.Option(
            ["--backend"],
            metavar="NAME|FILE",
            help="Choose the agent that Ralph drives: claude (the default), kiro, codex, gemini or an agent "
            "file.",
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
    preset_linters=["runner.plugins.ralph.lint:lint_preset"],
)
