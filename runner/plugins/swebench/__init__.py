"""Adds `airlock run --predictions` and `airlock export`, which read and write SWE-bench's predictions files.

agent.py    applies the patches of a predictions file, in place of an agent
export.py   turns the Changes of a run into predictions
cli.py      defines `airlock export`
"""

from pathlib import Path

import click

from runner.extensions import CommandEntry, Plugin

PLUGIN = Plugin(
    agents={"predictions": "runner.plugins.swebench.agent:PredictionsAgent"},
    agent_flags=[
        click.Option(
            ["--predictions"],
            type=click.Path(path_type=Path),
            metavar="FILE",
            multiple=True,
            help="Grade the patches of this SWE-bench predictions file, as the work of an agent. "
            "Repeat it to compare files.",
        )
    ],
    implied_agents={"predictions": "predictions"},
    commands={
        "export": CommandEntry(
            "runner.plugins.swebench.cli:export_command", "Write a run's patches as SWE-bench predictions."
        )
    },
)
