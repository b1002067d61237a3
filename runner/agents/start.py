"""Starts an agent's sandbox, with its programs, its variables and its connection to the gateway."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, model_variables
from runner.agents.given_files import GivenFiles
from runner.agents.install import AgentInstall
from runner.agents.logs import EventLog, OutputLog
from runner.agents.registry import load_agent
from runner.agents.service_logs import service_log_writer
from runner.agents.tools import GivenTools, give_tools
from runner.gateway.calls import HaltReason
from runner.gateway.gateway import PATIENCE_SECONDS, Access, Gateway
from runner.gateway.replay import Replay
from runner.gateway.routes import credentials_masker
from runner.results import Stop
from runner.sandbox.clock import Deadline
from runner.sandbox.model import Sink, network_mode
from runner.sandbox.task_image import PROMPT_FILE, TaskImage
from runner.store import TrialPaths
from runner.task.limits import Network
from runner.task.model import Task

# The gateway gives the reason `run` when the whole run stops. After a refused key, the agent counts as
# crashed. After --max-cost, the trial leaves no result at all.
_STOPS: dict[HaltReason, Stop] = {"budget": "budget", "disk": "disk", "run": "crashed"}


@contextmanager
def start_agent(
    task_image: TaskImage,
    install: AgentInstall,
    gateway: Gateway,
    paths: TrialPaths,
    trial_number: int,
    *,
    graded_in_place: bool = False,
    echo: Sink | None = None,
    replay: Replay | None = None,
    extra_seconds: float = 0,
    may_wait: float = 0,
) -> Iterator[AgentContext]:
    """Yields the context in which the agent can run, and removes its sandbox when the block ends.

    `echo` gets a live copy of the agent's output. `replay` answers its model calls in the providers' place.
    `may_wait` is as in SandboxSpec.
    """
    task, config, backend = task_image.task, install.config, task_image.backend
    agent = load_agent(config.kind)
    limits = config.limits_on(task)
    mask = config.masker_on(task)
    deadline = Deadline(limits.timeout)
    users_variables = config.variables()

    def halt(reason: HaltReason) -> None:
        if replay and reason == "replay":
            sandbox.kill(replay.stop or "timeout")
        else:
            sandbox.kill(_STOPS[reason])

    access = replace(
        _gateway_access(task, config, replay),
        afterwards=task.spec.grader_network if graded_in_place else None,
        recording=paths.model_calls if config.providers else None,
        mask=mask | credentials_masker(),
        halt=halt,
        pause_clock=deadline.paused,
        notify=backend.notify,
    )
    extra_seconds += agent.extra_seconds
    if access.providers:
        extra_seconds += PATIENCE_SECONDS
    spec = task_image.agent_sandbox_spec(
        extra_seconds=extra_seconds,
        graded_in_place=graded_in_place,
        volumes=install.volumes,
        service_log=service_log_writer(paths.service_logs, limits.output, mask),
    )
    spec = replace(spec, may_wait=may_wait)
    env = trial_variables(config, trial_number)
    if config.programs:
        # With these set, a person in `airlock shell` finds the program as a trial does.
        env |= config.programs[0].env

    with ExitStack() as stack:
        session = None
        if access.needs_relay:
            # This imports aiohttp, which is slow to load.
            from runner.gateway.relay_container import start_with_relay

            sandbox, session = stack.enter_context(start_with_relay(backend, spec, gateway, access))
            env |= session.env | {"AIRLOCK_PROVIDERS": " ".join(access.providers)}
            env |= model_variables(config.model or "", access.providers)
        else:
            network = network_mode(access.network, access.afterwards)
            sandbox = stack.enter_context(backend.start_one(spec, network))
        task_image.wait_until_healthy(sandbox)
        sandbox.env = install.sandbox_env(task_image, sandbox.env | env | users_variables)
        if agent.uses_tools:
            tools = give_tools(task_image, sandbox, agent.model_callers(config), install.files)
        else:
            tools = GivenTools(GivenFiles(task_image, sandbox))
        sandbox.set_disk_limit(limits.disk)
        output = stack.enter_context(closing(OutputLog(paths.output_log, limits.output, mask, echo)))
        events = stack.enter_context(closing(EventLog(agent.events_file(paths), mask)))
        yield AgentContext(
            task_image,
            config,
            trial_number,
            sandbox,
            deadline,
            paths,
            output,
            events,
            mask,
            tools,
            session,
        )


def trial_variables(config: AgentConfig, trial_number: int) -> dict[str, str]:
    """Returns the variables through which Airlock describes the trial to the agent."""
    return {
        "AIRLOCK_TRIAL": str(trial_number),
        "AIRLOCK_PROMPT_FILE": PROMPT_FILE,
        "AIRLOCK_MODEL": config.model or "",
        **model_variables(config.model or "", config.providers),
    }


def _gateway_access(task: Task, config: AgentConfig, replay: Replay | None) -> Access:
    """Returns which hosts and models the agent may reach, and who answers its model calls."""
    programs_with_a_model = [program for program in config.programs if program.providers]
    access = Access(
        model=config.model,
        route=config.route,
        several_agents=len(programs_with_a_model) > 1,
        limits=config.limits_on(task),
    )
    if replay:
        was_open = task.spec.network == "open"
        # A program that chooses among the providers must choose as it did.
        recorded = [name for name in config.providers if access.several_agents or name in replay.providers]
        return replace(
            access,
            providers=recorded or config.providers,
            local_model=replay,
            is_replay=True,
            was_open=was_open,
        )
    access = replace(access, network=_agent_network(task, config), providers=config.usable_providers())
    if config.script:
        # This imports aiohttp, which is slow to load.
        from runner.gateway.scripted import ScriptedModel

        return replace(access, local_model=ScriptedModel(config.script))
    return access


def _agent_network(task: Task, config: AgentConfig) -> Network:
    """Returns the task's network, with the hosts added that the agent's programs call by themselves."""
    network = task.spec.network
    if network == "open" or not config.hosts:
        return network
    return config.hosts if network == "none" else [*network, *config.hosts]
