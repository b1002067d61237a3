"""Starts the container in which a session's relay runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from runner.gateway import relay
from runner.gateway.gateway import Access, Gateway
from runner.gateway.session import PORTS, Session
from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine


@contextmanager
def open_session(
    gateway: Gateway,
    access: Access,
    engine: Engine,
    lifetime: float,
    join: str | None = None,
    ports: tuple[int, int] = PORTS,
) -> Iterator[Session]:
    """Starts a relay, which ends by itself after `lifetime`, or as soon as this process does.

    With `join`, it listens on that running container's loopback.
    """
    command = ["python3", "-IS", "-c", Path(relay.__file__).read_text(), ",".join(map(str, ports))]
    with (
        Container(
            engine,
            ensure_base(engine),
            lifetime=lifetime,
            network=f"container:{join}" if join else "open" if access.network == "open" else "none",
            network_disabled=False,
            entrypoint=["timeout", f"{lifetime:.0f}", *command],
            user="65534",
            stdin_open=True,
        ) as container,
        closing(container.attach()) as stream,
    ):
        container.start()
        with closing(Session(gateway, access, stream, ports)) as session:
            session.network = f"container:{container.name}"
            session.set_online = container.set_online
            yield session
