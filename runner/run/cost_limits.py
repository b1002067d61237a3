"""Finds the cost limits that cannot be enforced, and says what an agent outside the gateway gives up."""

import shlex
from collections.abc import Iterator, Sequence

from runner.agents.config import AgentConfig
from runner.agents.registry import load_agent
from runner.agents.spec import AgentSpec
from runner.errors import BadInput
from runner.gateway.prices import lacks_price
from runner.gateway.providers import PROVIDERS
from runner.results import Result
from runner.run.settings import RunSettings
from runner.store import AgentVariant
from runner.task.model import Task


def check_cost_limits(tasks: Sequence[Task], variants: Sequence[AgentVariant], settings: RunSettings) -> None:
    """Raises BadInput for a limit that is sure not to hold. The gateway stops a run at any other."""
    for variant in variants:
        setup = AgentConfig.model_validate(variant.setup)
        own = [task for task in tasks if variant.tasks is None or task.name in variant.tasks]
        limited = [task for task in own if _has_limit(task, setup, settings)]
        for task in limited:
            if cause := _bypass(variant.agent, setup, task):
                raise _refusal(cause, task, setup, settings)
        # A cluster's workers have providers of their own, so each of them checks the price.
        is_here = not settings.cluster or settings.cluster == "local"
        providers = [name for name in setup.providers if setup.script or PROVIDERS[name].ready]
        if limited and is_here and providers and lacks_price(setup.model, providers, settings.prices):
            flag = shlex.quote(f"{setup.model}=INPUT,OUTPUT")
            cause = f"{setup.model} has no known price. Pass --price {flag}, in USD for a million tokens"
            raise _refusal(cause, limited[0], setup, settings)


def unmetered_work(task: Task, setup: AgentConfig, settings: RunSettings, result: Result) -> BadInput | None:
    """An agent that had a network, and changed files with no call through the gateway, went around it."""
    could_bypass = setup.providers and not setup.script and task.spec.network != "none"
    has_worked = result.grade and result.stop == "exited" and "no_changes" not in result.flags
    has_called = result.usage.calls or (result.traffic and result.traffic.last_status)
    if not (_has_limit(task, setup, settings) and could_bypass and has_worked) or has_called:
        return None
    cause = (
        f"{result.agent} did its work with no model call through the gateway. "
        "Make it call the providers' base URLs that it finds in its environment"
    )
    return _refusal(cause, task, setup, settings)


def login_notices(variants: Sequence[AgentVariant]) -> Iterator[str]:
    for variant in variants:
        setup = AgentConfig.model_validate(variant.setup)
        for program in setup.programs:
            if login := _login(program, setup):
                yield (
                    f"{program.name} uses {login}, so its model calls bypass the gateway. Their tokens, "
                    "cost and model are unknown, and they cannot be replayed. A provider's fault counts "
                    "against the agent. The provider's web tools work even under `network: none`."
                )


def _has_limit(task: Task, setup: AgentConfig, settings: RunSettings) -> bool:
    return settings.max_cost is not None or setup.limits_on(task).cost is not None


def _login(program: AgentSpec, setup: AgentConfig) -> str | None:
    """Returns the secret with which the program calls its provider by itself, if it does."""
    own = program.secrets if program.hosts and not program.providers else []
    return next((name for name in (*program.logins, *own) if name in setup.secrets), None)


def _bypass(agent: str, setup: AgentConfig, task: Task) -> str | None:
    """Says how the agent calls models that the gateway does not see. With no network, it calls none."""
    has_network = task.spec.network != "none" or bool(setup.hosts)
    for program in load_agent(setup.kind).model_callers(setup):
        if login := _login(program, setup):
            fix = "Use an API key instead" if program.providers else "Choose another agent"
            return f"{program.name} uses {login}, so its model calls bypass the gateway. {fix}"
        if not program.providers and (task.spec.network != "none" or program.hosts):
            fix = "Pass --gateway" if program.name == "cmd" else "List `providers` in its agent file"
            return f"{program.name} has a network on {task.name}, and does not use the gateway. {fix}"
        addresses = {PROVIDERS[name].url_variable for name in program.providers}
        if has_network and (replaced := sorted(addresses.intersection([*setup.env, *setup.secrets]))):
            return (
                f"{agent} is given a {replaced[0]} of its own, so its model calls bypass the gateway. "
                "Export that variable for Airlock instead of passing it to the agent"
            )
    return None


def _refusal(cause: str, task: Task, setup: AgentConfig, settings: RunSettings) -> BadInput:
    flags = ["--max-cost none"] if settings.max_cost is not None else []
    flags += ["--cost none"] if task.spec.limits.cost is not None else []
    ways = [" ".join(flags)] if flags else []
    ways += ["a preset that has no max_cost_usd"] if setup.cost_limits else []
    return BadInput(f"The cost limit cannot be enforced: {cause}, or run with {' and '.join(ways)}.")
