"""Lets the checks reach the hosts that `grader_network` lists, through a relay and a proxy."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.gateway.gateway import Access, Gateway
from runner.gateway.providers import PROXY_PORT
from runner.gateway.relay_container import add_relay, start_with_relay
from runner.gateway.session import PORTS
from runner.sandbox.model import SandboxSpec
from runner.sandbox.protocols import Backend, Sandbox

# In a live sandbox, the agent's relay may hold the usual two ports.
_LIVE_MODEL_PORT = max(PORTS) + 1
_LIVE_PROXY_PORT = max(PORTS) + 2


@contextmanager
def start_with_proxy(backend: Backend, spec: SandboxSpec, hosts: list[str]) -> Iterator[Sandbox]:
    """Starts a sandbox whose variables name a proxy to these hosts."""
    with Gateway() as gateway, start_with_relay(backend, spec, gateway, Access(hosts)) as (sandbox, session):
        sandbox.env |= session.env
        yield sandbox


@contextmanager
def add_proxy(backend: Backend, sandbox: Sandbox, hosts: list[str], seconds: float) -> Iterator[None]:
    """Gives a running sandbox a proxy to these hosts, and names it in the sandbox's variables."""
    ports = (_LIVE_MODEL_PORT, _LIVE_PROXY_PORT)
    with (
        Gateway() as gateway,
        add_relay(backend, sandbox, gateway, Access(hosts), seconds, ports) as session,
    ):
        for name, value in session.env.items():
            sandbox.env[name] = value.replace(f":{PROXY_PORT}", f":{_LIVE_PROXY_PORT}")
        yield
