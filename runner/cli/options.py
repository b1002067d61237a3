"""The flags of the commands that run agents."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from runner.cli.common import PATH
from runner.cli.completion import complete_agent
from runner.gateway.gateway import Prices
from runner.run.prices import parse_price
from runner.units import parse_duration, parse_size

Command = TypeVar("Command", bound=Callable[..., Any])
LIMITS = ("timeout", "grader_timeout", "memory", "cpus", "pids", "disk", "output", "cost")
# Lifts a cost limit that a task, airlock.yaml or a stored run sets.
_NONE = "none"


@dataclass
class Parsed(click.ParamType):  # type: ignore[type-arg]
    name: str
    parse: Callable[[str], Any]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < (number := float(text)) < math.inf:
            return number
    raise ValueError(f"'{text}' is not a number above zero. Write it like 5 or 0.5")


def _rate(text: str) -> float:
    text = str(text)
    if not 0 <= (rate := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
        raise ValueError(f"'{text}' is not a rate. Write it like 0.8 or 80%")
    return rate


def _network(text: str) -> str | list[str]:
    return text if text in ("none", "open") else [host.strip() for host in text.split(",")]


def _by_model(context: click.Context, given: Iterable[tuple[str, tuple[float, float]]]) -> Prices:
    """A flag replaces airlock.yaml's price of that model alone."""
    of_project = (context.default_map or {}).get("prices", ())
    return dict([*map(parse_price, of_project), *given])


DURATION = Parsed("duration", parse_duration)
SIZE = Parsed("size", lambda text: parse_size(text) and text)
USD = Parsed("usd|none", lambda text: _NONE if text == _NONE else _positive(text))
COUNT = click.IntRange(1)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


out_option = click.option(
    "--out", type=PATH, default=".eval", show_default=True, help="Where runs are stored."
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show the agent's and the grader's output."
)
build_network_option = click.option(
    "--build-network", metavar="NETWORK", help="The Docker network of builds, such as `host`."
)

variable_options = together(
    click.option("--agent-dir", type=PATH, help="Your agent's files: at /opt/agent, first on the PATH."),
    click.option(
        "--env",
        metavar="NAME[=VALUE]",
        multiple=True,
        help="Give the agent a variable. A value from the host is masked in stored files. Repeats.",
    ),
    click.option(
        "--secret",
        metavar="NAME",
        multiple=True,
        help="Give the agent a login, which is masked even if it is short.",
    ),
    click.option("--gateway", is_flag=True, help="Let --agent-cmd call models through the gateway."),
)
agent_options = together(
    click.option(
        "--agent",
        metavar="NAME|FILE",
        multiple=True,
        shell_complete=complete_agent,
        help="By default oracle. Repeats.",
    ),
    click.option(
        "--agent-cmd", metavar="SHELL", multiple=True, help="A shell command as the agent. Repeats."
    ),
    click.option("--model", multiple=True, help="A model, or scripted:FILE. Repeats."),
    variable_options,
)
limit_options = together(
    click.option("--timeout", type=DURATION, help="The agent's time, as in 90s or 10m."),
    click.option("--grader-timeout", type=DURATION, help="The checks' time."),
    click.option("--memory", type=SIZE, help="As in 512M or 2G."),
    click.option("--cpus", type=Parsed("number", _positive), help="CPUs of a trial."),
    click.option("--pids", type=COUNT, metavar="N", help="Processes and threads of a trial."),
    click.option("--disk", type=SIZE, help="What a trial may write."),
    click.option("--output", type=SIZE, help="How much of the agent's output is kept."),
    click.option("--cost", type=USD, help="What one trial may spend."),
    click.option("--network", type=Parsed("none|open|HOST,...", _network), help="What the agent may reach."),
)
grading_options = together(
    click.option("--grading", type=click.Choice(["sealed", "snapshot", "live"]), help="Where checks run."),
    click.option(
        "--grader-network", type=Parsed("none|open|HOST,...", _network), help="What checks may reach."
    ),
)
pace_options = together(
    click.option("-j", "--jobs", type=COUNT, metavar="N", help="Trials at once. By default, as many as fit."),
    click.option(
        "--overcommit", is_flag=True, default=None, help="Run --jobs at once, even if they do not fit."
    ),
    click.option(
        "--retries", type=click.IntRange(0), metavar="N", help="After a transient error. By default 2."
    ),
    click.option("--engine-wait", type=DURATION, help="How long to wait for a lost engine. By default 2m."),
    build_network_option,
)
price_option = click.option(
    "--price",
    "prices",
    type=Parsed("price", parse_price),
    metavar="MODEL=INPUT,OUTPUT",
    multiple=True,
    callback=lambda context, _, given: _by_model(context, given) or None,
    help="Price a model, in USD for a million input and output tokens. Repeats.",
)
max_cost_option = click.option(
    "--max-cost", type=USD, help="Stop the run, resumably, once it has spent this."
)
spending_options = together(
    max_cost_option,
    price_option,
    click.option(
        "--cluster",
        type=Parsed("ADDRESS|local|none", lambda text: "" if text == "none" else text),
        metavar="ADDRESS|local|none",
        help="Send trials to a Dask scheduler's workers.",
    ),
)
min_pass_rate_option = click.option(
    "--min-pass-rate", type=Parsed("rate", _rate), help="Exit 0 if every agent reaches this, as in 0.8."
)


def take(flags: dict[str, Any], *names: str) -> dict[str, Any]:
    """Removes these flags, and returns those of them that were given."""
    given = {name: value for name in names if (value := flags.pop(name, None)) not in (None, ())}
    return given | {name: None for name in ("cost", "max_cost") if given.get(name) == _NONE}


def take_overrides(flags: dict[str, Any]) -> dict[str, Any]:
    limits = take(flags, *LIMITS)
    return take(flags, "network", "grader_network", "grading") | ({"limits": limits} if limits else {})
