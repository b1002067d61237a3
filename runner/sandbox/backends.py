"""Chooses the sandbox back end: Docker, unless the variable AIRLOCK_SANDBOX names another class."""

import os
from collections.abc import Callable

from runner.errors import BadInput
from runner.extensions import load_subclass
from runner.sandbox.protocols import Backend

_DOCKER = "runner.sandbox.docker.backend:DockerBackend"


def open_backend(notify: Callable[[str], None] = lambda _: None, build_network: str | None = None) -> Backend:
    """Connects to the engine. Raises a Fault if none answers."""
    import_path = os.environ.get("AIRLOCK_SANDBOX") or _DOCKER
    try:
        backend_class = load_subclass(import_path, Backend)  # type: ignore[type-abstract]
    except BadInput as error:
        raise BadInput(f"AIRLOCK_SANDBOX names no back end. {error} Unset it to use Docker.") from None
    return backend_class(notify, build_network)
