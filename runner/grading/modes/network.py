"""The grader's way to the hosts on its list: a relay and a proxy of its own, as an agent has."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.gateway.gateway import Access, Gateway
from runner.gateway.providers import PROXY_PORT
from runner.gateway.relay_container import open_session
from runner.gateway.session import PORTS
from runner.sandbox.task_image import TaskImage

# In a live container, the agent's relay may hold the usual two.
_LIVE_PORTS = max(PORTS) + 1, max(PORTS) + 2
_SLACK_SECONDS = 900


@contextmanager
def listed_hosts(environment: TaskImage, live: str | None = None) -> Iterator[tuple[str, dict[str, str]]]:
    """The network for a new container to join, and the variables that name the proxy.

    `live` names a running container, whose network cannot change. The relay then joins that.
    """
    spec, ports = environment.task.spec, _LIVE_PORTS if live else PORTS
    access, lifetime = Access(spec.grader_network), spec.limits.grader_timeout + _SLACK_SECONDS
    with (
        Gateway() as gateway,
        open_session(gateway, access, environment.engine, lifetime, live, ports) as session,
    ):
        env = {name: value.replace(f":{PROXY_PORT}", f":{ports[1]}") for name, value in session.env.items()}
        yield session.network, env
