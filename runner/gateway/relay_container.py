"""Starts the relay in a sandbox of its own, on the same network as the sandbox that it serves."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from runner.gateway import relay
from runner.gateway.gateway import Access, Gateway
from runner.gateway.session import PORTS, Session
from runner.sandbox.model import SandboxSpec, network_mode
from runner.sandbox.protocols import Backend, Sandbox

_NOBODY = "65534"
# The relay starts first, and must outlast the sandbox that it serves.
_SLACK_SECONDS = 900


@contextmanager
def start_with_relay(
    backend: Backend, spec: SandboxSpec, gateway: Gateway, access: Access
) -> Iterator[tuple[Sandbox, Session]]:
    """Starts a sandbox that reaches the gateway on localhost, and yields it with its gateway session."""
    seconds = spec.lifetime + spec.may_wait + (spec.services.start_timeout if spec.services else 0)
    specs = {"relay": _relay_spec(backend, seconds, PORTS), "main": spec}
    with (
        backend.start(specs, network_mode(access.network, access.afterwards)) as sandboxes,
        closing(Session(gateway, access, sandboxes["relay"].stdio, PORTS)) as session,
    ):
        session.set_online = sandboxes["main"].set_online
        session.local_hosts = sandboxes["main"].local_hosts
        yield sandboxes["main"], session


@contextmanager
def add_relay(
    backend: Backend,
    sandbox: Sandbox,
    gateway: Gateway,
    access: Access,
    seconds: float,
    ports: tuple[int, int],
) -> Iterator[Session]:
    """Lets a sandbox that is already running reach the gateway on two ports of its localhost."""
    with (
        backend.start_one(_relay_spec(backend, seconds, ports), sandbox) as relay_sandbox,
        closing(Session(gateway, access, relay_sandbox.stdio, ports)) as session,
    ):
        session.local_hosts = sandbox.local_hosts
        yield session


def _relay_spec(backend: Backend, seconds: float, ports: tuple[int, int]) -> SandboxSpec:
    """The relay ends by itself when its time is up, or as soon as this process closes its stdin."""
    lifetime = seconds + _SLACK_SECONDS
    source = Path(relay.__file__).read_text()
    return SandboxSpec(
        image=backend.base_image(),
        lifetime=lifetime,
        user=_NOBODY,
        entrypoint=["timeout", f"{lifetime:.0f}", "python3", "-IS", "-c", source, ",".join(map(str, ports))],
        has_stdio=True,
    )
