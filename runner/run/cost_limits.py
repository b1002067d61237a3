"""Finds the cost limits that cannot be enforced, and says what an agent outside the gateway gives up."""

import shlex
from collections.abc import Iterator, Sequence

from runner.agents.config import AgentConfig
from runner.agents.registry import load_agent
from runner.agents.spec import AgentSpec
from runner.errors import BadInput
from runner.gateway.prices import lacks_price
from runner.gateway.providers import PROVIDERS
from runner.gateway.routes import overriding_variable
from runner.gateway.routes.keyed import DIRECT
from runner.results import Result
from runner.run.settings import RunSettings
from runner.store import AgentVariant
from runner.task.model import Task


def check_cost_limits(tasks: Sequence[Task], variants: Sequence[AgentVariant], settings: RunSettings) -> None:
    """Refuses a cost limit that is known to be unenforceable. The gateway catches other cases later."""
    for variant in variants:
        config = AgentConfig.of(variant)
        own = [task for task in tasks if variant.runs_task(task.name)]
        limited = [task for task in own if _has_limit(task, config, settings)]
        for task in limited:
            if cause := _bypass(variant.agent, config, task):
                raise _refusal(cause, task, config, settings)
        # A cluster's workers have providers of their own, so each of them checks the price.
        # A route may state the cost itself, or have names of its own for the models.
        is_known_here = settings.runs_on_this_host and not config.route
        providers = [name for name in config.providers if config.script or DIRECT[name].is_ready]
        if limited and is_known_here and providers and lacks_price(config.model, providers, settings.prices):
            flag = shlex.quote(f"{config.model}=INPUT,OUTPUT")
            cause = f"{config.model} has no known price. Pass --price {flag}, in USD for a million tokens"
            raise _refusal(cause, limited[0], config, settings)


def unmetered_work(task: Task, config: AgentConfig, settings: RunSettings, result: Result) -> BadInput | None:
    """Returns a refusal if an agent with a network changed files without any call through the gateway."""
    could_bypass = config.providers and not config.script and task.spec.network != "none"
    has_worked = result.grade and result.stop == "exited" and "no_changes" not in result.flags
    has_called = result.usage.calls or (result.traffic and result.traffic.last_status)
    if not (_has_limit(task, config, settings) and could_bypass and has_worked) or has_called:
        return None
    cause = (
        f"{result.agent} did its work with no model call through the gateway. "
        "Make it call the providers' base URLs that it finds in its environment"
    )
    return _refusal(cause, task, config, settings)


def route_notices(model: str | None) -> Iterator[str]:
    """Yields a warning if a model's name starts with a route that will not be taken."""
    if variable := overriding_variable(model or ""):
        yield f"{variable} is set, so that server is asked for {model}. Unset it to use the route."


def login_notices(variants: Sequence[AgentVariant]) -> Iterator[str]:
    """Yields a warning wherever model calls will not go the way that the user may expect."""
    for variant in variants:
        config = AgentConfig.of(variant)
        if config.providers and not config.route:
            yield from route_notices(config.model)
        for program in config.programs:
            if login := _login(program, config):
                yield (
                    f"{program.name} uses {login}, so its model calls bypass the gateway. Their tokens, "
                    "cost and model are unknown, and they cannot be replayed. A provider's fault counts "
                    "against the agent. The provider's web tools work even under `network: none`."
                )


def _has_limit(task: Task, config: AgentConfig, settings: RunSettings) -> bool:
    return settings.max_cost is not None or config.limits_on(task).cost is not None


def _login(program: AgentSpec, config: AgentConfig) -> str | None:
    """Returns the secret with which the program calls its provider by itself, if it does."""
    own = program.secrets if program.hosts and not program.providers else []
    return next((name for name in (*program.logins, *own) if name in config.secrets), None)


def _bypass(agent: str, config: AgentConfig, task: Task) -> str | None:
    """Says how the agent calls models that the gateway does not see. With no network, it calls none."""
    has_network = task.spec.network != "none" or bool(config.hosts)
    for program in load_agent(config.kind).model_callers(config):
        if login := _login(program, config):
            fix = "Use an API key instead" if program.providers else "Choose another agent"
            return f"{program.name} uses {login}, so its model calls bypass the gateway. {fix}"
        if not program.providers and (task.spec.network != "none" or program.hosts):
            fix = "Pass --gateway" if program.name == "cmd" else "List `providers` in its agent file"
            return f"{program.name} has a network on {task.name}, and does not use the gateway. {fix}"
        addresses = {PROVIDERS[name].url_variable for name in program.providers}
        if has_network and (replaced := sorted(addresses.intersection([*config.env, *config.secrets]))):
            return (
                f"{agent} is given a {replaced[0]} of its own, so its model calls bypass the gateway. "
                "Export that variable for Airlock instead of passing it to the agent"
            )
    return None


def _refusal(cause: str, task: Task, config: AgentConfig, settings: RunSettings) -> BadInput:
    flags = []
    if settings.max_cost is not None:
        flags.append("--max-cost none")
    if task.spec.limits.cost is not None:
        flags.append("--cost none")
    ways = [" ".join(flags)] if flags else []
    if config.cost_limits:
        ways.append("a preset that has no max_cost_usd")
    return BadInput(f"The cost limit cannot be enforced: {cause}, or run with {' and '.join(ways)}.")
