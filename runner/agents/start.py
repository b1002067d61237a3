"""Seats an agent: starts its container, with its programs, its variables and its way to a model."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from runner.agents.context import AgentContext
from runner.agents.install import AgentInstall
from runner.agents.logs import EventLog, OutputLog
from runner.gateway.calls import HaltReason, Model
from runner.gateway.gateway import PATIENCE_SECONDS, Access, Gateway
from runner.gateway.providers import PROVIDERS
from runner.gateway.replay import Replay
from runner.masking import Masker
from runner.results import Stop
from runner.sandbox.docker.process import Deadline, Sink
from runner.sandbox.docker.space import disk_limit
from runner.sandbox.task_image import PROMPT_FILE, TaskImage
from runner.secrets import masker_for
from runner.task.limits import Network

RECORDING_FOLDER = "model"
# `run` is stored only for a refused key: at the cost limit, a trial leaves no result.
_STOPS: dict[HaltReason, Stop] = {"budget": "budget", "disk": "disk", "run": "crashed"}
# The relay is started first, and must outlast the agent's container.
_RELAY_SLACK_SECONDS = 600


@contextmanager
def seat(
    environment: TaskImage,
    kit: AgentInstall,
    gateway: Gateway,
    folder: Path,
    number: int,
    *,
    echo: Sink | None = None,
    replay: Replay | None = None,
    extra_seconds: float = 0,
) -> Iterator[AgentContext]:
    """The desk's clock runs from the moment that it is yielded."""
    spec = environment.task.spec
    setup, limits = kit.setup, kit.setup.limits_on(environment.task)
    mask = setup.masker_on(environment.task)
    env = {
        "AIRLOCK_TRIAL": str(number),
        "AIRLOCK_PROMPT_FILE": PROMPT_FILE,
        "AIRLOCK_MODEL": setup.model or "",
    }
    # So that `airlock shell` finds the program as a trial does.
    env |= setup.programs[0].env if setup.programs else {}
    own = setup.variables()

    def halt(reason: HaltReason) -> None:
        desk.shell.container.halt(
            replay.stop or "timeout" if replay and reason == "replay" else _STOPS[reason]
        )

    def pause_clock() -> AbstractContextManager[None]:
        return desk.clock.paused()

    access = Access(
        network="none" if replay else _network(environment, kit),
        afterwards=spec.grader_network if spec.grading == "live" else None,
        providers=setup.providers if replay else setup.usable_providers(),
        model=setup.model,
        several_agents=sum(bool(program.providers) for program in setup.programs) > 1,
        stand_in=replay or _scripted(kit),
        is_replay=replay is not None,
        was_open=replay is not None and spec.network == "open",
        limits=limits,
        recording=folder / RECORDING_FOLDER if setup.providers else None,
        mask=mask | provider_keys(),
        halt=halt,
        pause_clock=pause_clock,
        tell=environment.engine.tell,
    )
    with ExitStack() as stack:
        session, network = None, None
        if access.needs_relay:
            from runner.gateway.relay_container import open_session

            extra_seconds += PATIENCE_SECONDS if access.providers else 0
            lifetime = limits.timeout + limits.grader_timeout + extra_seconds + _RELAY_SLACK_SECONDS
            session = stack.enter_context(open_session(gateway, access, environment.engine, lifetime))
            network = session.network
            env |= session.env | {"AIRLOCK_PROVIDERS": " ".join(access.providers)}
        shell = stack.enter_context(
            environment.start_for_work(
                network=network, mounts=kit.mounts, volumes_from=kit.volumes_from, extra_seconds=extra_seconds
            )
        )
        output = stack.enter_context(closing(OutputLog(folder / "output.log", limits.output, mask, echo)))
        events = stack.enter_context(closing(EventLog(folder, mask)))
        stack.enter_context(disk_limit(shell.container, environment.image, limits.disk))
        shell = kit.equip(environment, shell, env | own)
        desk = AgentContext(
            environment, setup, shell, Deadline(limits.timeout), folder, output, events, mask, session
        )
        yield desk


def _network(environment: TaskImage, kit: AgentInstall) -> Network:
    network = environment.task.spec.network
    hosts = kit.setup.hosts
    if network == "open" or not hosts:
        return network
    return hosts if network == "none" else [*network, *hosts]


def _scripted(kit: AgentInstall) -> Model | None:
    if kit.setup.script is None:
        return None
    from runner.gateway.scripted import ScriptedModel

    return ScriptedModel(kit.setup.script)


def provider_keys() -> Masker:
    return masker_for(provider.key_variable for provider in PROVIDERS.values())
