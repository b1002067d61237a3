"""Adds the multi-model loop as the agent `multimodel`, with its flags and the command `airlock loop`."""

from pathlib import Path

import click

from runner.extensions import CommandEntry, Plugin
from runner.plugins.options import MAX_ITERATIONS

PLUGIN = Plugin(
    agents={"multimodel": "runner.plugins.loop.agent:LoopAgent"},
    agent_flags=[
        MAX_ITERATIONS,
        click.Option(
            ["--promise"],
            metavar="TEXT",
            help="End the loop when an agent says this. The default is the goal's <promise>, or else DONE.",
        ),
        click.Option(["--check"], metavar="SHELL", help="End the loop only if this command passes too."),
        click.Option(
            ["--council/--no-council"], default=None, help="Let several agents vote on the loop's decisions."
        ),
        click.Option(
            ["--codex-mode"],
            type=click.Choice(["yolo", "full-auto", "sandbox"]),
            help="Run Codex in this mode in the loop. The default is full-auto.",
        ),
        click.Option(
            ["--phases"],
            type=click.Path(path_type=Path),
            metavar="FILE",
            help="Read from this file which agent takes which kind of step in the loop.",
        ),
        click.Option(
            ["--stall-after"],
            type=click.IntRange(1),
            metavar="N",
            help="Stop the loop after this many iterations in a row that change nothing. The default is 3.",
        ),
    ],
    commands={
        "loop": CommandEntry(
            "runner.plugins.loop.cli:loop_command",
            "Run the multi-model loop on a copy of your repository.",
            project_defaults=("prices", "cost", "max_cost"),
        )
    },
)
