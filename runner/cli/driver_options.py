"""The flags of the agents that drive other agents. Each is null unless it was given."""

import click

from runner.cli.common import PATH
from runner.cli.options import COUNT, together

ralph_options = together(
    click.option(
        "--backend",
        metavar="NAME|FILE",
        help="What Ralph drives: claude (the default), kiro, codex or gemini.",
    ),
    click.option(
        "--preset", metavar="NAME|FILE", multiple=True, help="Ralph's hats. By default the task's. Repeats."
    ),
)
loop_options = together(
    click.option(
        "--max-iterations", type=COUNT, metavar="N", help="Of a loop. By default 30, or a preset's."
    ),
    click.option(
        "--promise", metavar="TEXT", help="What ends a loop. By default DONE, or the goal's <promise>."
    ),
    click.option("--check", metavar="SHELL", help="A loop's promise counts only if this passes."),
    click.option("--council/--no-council", default=None, help="Put a loop's decisions to several backends."),
    click.option(
        "--codex-mode", type=click.Choice(["yolo", "full-auto", "sandbox"]), help="By default full-auto."
    ),
    click.option("--phases", type=PATH, metavar="FILE", help="Your own table of phases and backends."),
    click.option(
        "--stall-after", type=COUNT, metavar="N", help="Iterations that may change nothing. By default 3."
    ),
)
