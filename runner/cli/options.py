"""Declares the flags that the commands which run agents share. flag_values.py gathers their values."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import click

from runner.cli import value_types as types
from runner.cli.common import PATH, exclude_option, name_option, skip_unsupported_option, tag_option
from runner.cli.completion import complete_agent
from runner.cli.sections import ParameterDecorator
from runner.gateway.gateway import Prices
from runner.run.prices import parse_price
from runner.task.model import grading_mode_names

Command = TypeVar("Command", bound=Callable[..., object])


def together(*decorators: ParameterDecorator) -> Callable[[Command], Command]:
    """Combines several of click's decorators into one. The flags keep their order in --help."""

    def decorate(command: Command) -> Command:
        # Click reverses the flags of a function, but not those that are added to a finished command.
        in_order = decorators if isinstance(command, click.Command) else reversed(decorators)
        for decorator in in_order:
            command = decorator(command)
        return command

    return decorate


def _prices_by_model(
    context: click.Context, _: click.Parameter, given: Iterable[tuple[str, tuple[float, float]]]
) -> Prices | None:
    """A flag replaces airlock.yaml's price of that model alone."""
    of_project = (context.default_map or {}).get("prices", ())
    return dict([*map(parse_price, of_project), *given]) or None


filter_options = together(tag_option, name_option, exclude_option, skip_unsupported_option)
out_option = click.option(
    "--out", type=PATH, default=".eval", show_default=True, help="Store runs in this folder."
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show the agent's and the grader's output as it arrives."
)
build_network_option = click.option(
    "--build-network", metavar="NETWORK", help="Build images on this Docker network, such as `host`."
)

judge_option = click.option(
    "--judge-model",
    metavar="MODEL",
    help="Have this model decide `judge` checks, or a script given as scripted:FILE.",
)

variable_options = together(
    click.option(
        "--agent-dir",
        "folder",
        type=PATH,
        help="Mount this folder of your agent's files at /opt/agent, and put it first on the PATH.",
    ),
    click.option(
        "--env",
        metavar="NAME[=VALUE]",
        multiple=True,
        help="Give the agent a variable. A value of 8 or more characters that is taken from the host is "
        "masked in stored files. Repeatable.",
    ),
    click.option(
        "--secret",
        "secrets",
        metavar="NAME",
        multiple=True,
        help="Give the agent a login from the host, which is masked from 4 characters on. Repeatable.",
    ),
    click.option("--gateway", is_flag=True, help="Let an --agent-cmd call models through the gateway."),
)
agent_options = together(
    click.option(
        "--agent",
        "agents",
        metavar="NAME|FILE|CLASS",
        multiple=True,
        shell_complete=complete_agent,
        help="Run a built-in agent, an agent file, or a Python class given as module:Class. "
        "NAME@VERSION chooses another version. "
        "BASE+FILE runs a variant on another base. "
        "The default is oracle, which applies the reference solution. Repeat it to compare agents.",
    ),
    click.option(
        "--agent-cmd",
        "commands",
        metavar="SHELL",
        multiple=True,
        help="Run this shell command as an agent, with the prompt on its stdin. Repeatable.",
    ),
    click.option(
        "--model",
        "models",
        metavar="MODEL",
        multiple=True,
        help="Run each agent on this model, or on a script given as scripted:FILE. The prefixes azure/, "
        "bedrock/, litellm/, openrouter/ and vertex/ choose a route to the model. Repeatable.",
    ),
    variable_options,
)
limit_options = together(
    click.option("--timeout", type=types.DURATION, help="Stop the agent after this long, as in 90s or 10m."),
    click.option("--grader-timeout", type=types.DURATION, help="Stop the checks after this long."),
    click.option("--memory", type=types.SIZE, help="Give a trial this much memory, as in 512M or 2G."),
    click.option("--cpus", type=types.POSITIVE_NUMBER, help="Give a trial this many CPUs."),
    click.option("--pids", type=types.COUNT, metavar="N", help="Allow a trial N processes and threads."),
    click.option("--disk", type=types.SIZE, help="Stop an agent that writes more than this to the disk."),
    click.option("--output", type=types.SIZE, help="Keep this much of the agent's output."),
    click.option("--cost", type=types.COST_LIMIT, help="Stop a trial once it has spent this many dollars."),
    click.option(
        "--network", type=types.NETWORK, help="Let the agent reach nothing, anything or these hosts."
    ),
)
grading_options = together(
    click.option(
        "--grading",
        type=click.Choice(grading_mode_names()),
        help="Run the checks on the changed files alone (sealed), on a copy of the agent's container "
        "(snapshot), on such a copy without its changes to what the verifier runs (hardened), or in that "
        "container itself (live).",
    ),
    click.option(
        "--grader-network", type=types.NETWORK, help="Let the checks reach nothing, anything or these hosts."
    ),
)
scheduling_options = together(
    click.option(
        "-j",
        "--jobs",
        type=types.COUNT,
        metavar="N",
        help="Run at most N trials at once. By default, the engine's free CPUs and memory decide.",
    ),
    click.option(
        "--overcommit", is_flag=True, default=None, help="Run --jobs trials at once even if they do not fit."
    ),
    click.option(
        "--retries",
        type=click.IntRange(0),
        metavar="N",
        help="Retry a trial up to N times after a transient error. The default is 2.",
    ),
    click.option(
        "--engine-wait",
        type=types.DURATION,
        help="Wait this long for an engine that has stopped answering. The default is 2m.",
    ),
    build_network_option,
)
cluster_option = click.option(
    "--cluster",
    type=types.CLUSTER,
    metavar="ADDRESS|local|none",
    help="Run the trials on the workers of this Dask scheduler.",
)
price_option = click.option(
    "--price",
    "prices",
    type=types.PRICE,
    metavar="MODEL=INPUT,OUTPUT",
    multiple=True,
    callback=_prices_by_model,
    help="Set a model's price, in dollars for a million input and output tokens. Repeatable.",
)
spending_options = together(
    click.option(
        "--max-cost",
        type=types.COST_LIMIT,
        help="Stop the run once it has spent this many dollars. It can then be resumed.",
    ),
    price_option,
)
