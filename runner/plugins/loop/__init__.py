"""Adds the multi-model loop as the agent `multimodel`, with its flags and the command `airlock loop`.

The loop works towards a goal in iterations. Each iteration takes one step, and runs a fresh process of the
agent, or "backend", that suits that kind of step. The loop is complete when a backend says the promise.

    agent.py          chooses the backends for a run, and starts the loop in a trial
    settings.py       reads the loop's flags and variables
    iterations.py     runs the loop itself
    goal.py           finds the steps and the promise in a goal
    phases.py         gives each step a phase, and so a backend
    prompts.py        writes an iteration's prompt
    backends.py       runs a backend
    replies.py        reads a backend's final message
    council.py        lets several backends decide a step together
    state.py          defines the records that the loop stores
    checkpoints.py    stores each iteration, and resumes from the last
    cli.py, run.py    define `airlock loop`, which works on the copy that repo.py takes of a repository
"""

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
            help="End the loop when an agent says TEXT. "
            "The default is the text of a <promise> tag in the goal, or else DONE.",
        ),
        click.Option(
            ["--check"], metavar="SHELL", help="Let the loop complete only if this shell command succeeds."
        ),
        click.Option(
            ["--council/--no-council"],
            default=None,
            help="Let a council of several agents take the loop's decisions.",
        ),
        click.Option(
            ["--codex-mode"],
            type=click.Choice(["yolo", "full-auto", "sandbox"]),
            help="Choose the mode in which the loop runs Codex. The default is full-auto.",
        ),
        click.Option(
            ["--phases"],
            type=click.Path(path_type=Path),
            metavar="FILE",
            help="Assign the loop's steps to agents by this YAML file, instead of by the built-in rules.",
        ),
        click.Option(
            ["--stall-after"],
            type=click.IntRange(1),
            metavar="N",
            help="Stop the loop after N iterations in a row that change nothing. The default is 3.",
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
