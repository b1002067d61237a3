"""Connects to the Docker engine, and keeps track of the containers that this process has on it."""

import http.client
import os
import platform
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Self

import docker
import requests
import urllib3
from docker.credentials import StoreError
from docker.errors import APIError, DockerException, NotFound
from docker.transport import UnixHTTPAdapter
from docker.utils import version_lt
from filelock import FileLock

from runner.errors import Fault, Interrupted
from runner.files import cache_dir, digest
from runner.text import one_line

ENGINE_ERRORS = (
    DockerException,
    StoreError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    ConnectionError,
    TimeoutError,
)
# Committing or copying gigabytes is one request, during which the engine sends nothing.
LONG_TIMEOUT_SECONDS = 900
_NORMAL_TIMEOUT_SECONDS = 120
_SHORT_TIMEOUT_SECONDS = 20
# `Engine.close` waits this long for its containers to go, and longer only if the engine still answers.
_CLOSING_SECONDS = 2.3
_CLOSING_PING_SECONDS = 0.5
_REMOVAL_RETRY_SECONDS = 0.02
_NOTICE_SECONDS = 0.1
_MAX_CONNECTIONS = 256
_MAX_REMOVALS_BEHIND = 8

AttachmentKind = Literal["network", "volume"]


def connect(timeout: int = _NORMAL_TIMEOUT_SECONDS, version: str = "auto") -> Any:
    """Returns the SDK's low-level client, for DOCKER_HOST or else the current Docker context."""
    api = docker.from_env(timeout=timeout, version=version, max_pool_size=_MAX_CONNECTIONS).api
    # Otherwise each request reads the host's proxy settings and .netrc again.
    api.trust_env = False
    _drop_missing_credential_helpers(api._auth_configs)  # type: ignore[attr-defined]
    adapter = api.get_adapter(api.base_url)
    if isinstance(adapter, UnixHTTPAdapter):
        # All requests share one pool. The SDK would make a new pool and connection for each URL.
        pool_for_url = adapter.get_connection
        adapter.get_connection = lambda *_, **__: pool_for_url(api.base_url)  # type: ignore[method-assign]
    return api


def _drop_missing_credential_helpers(config: dict[str, Any]) -> None:
    """A helper often stays in config.json after its program has gone. Public images need none."""

    def is_installed(helper: str | None) -> bool:
        return shutil.which(f"docker-credential-{helper}") is not None

    if "credsStore" in config and not is_installed(config["credsStore"]):
        del config["credsStore"]
    helpers = config.get("credHelpers") or {}
    config["credHelpers"] = {host: helper for host, helper in helpers.items() if is_installed(helper)}
    # The SDK reads the file again if it finds these settings empty.
    config["auths"] = config.get("auths") or {"registry.invalid": {}}


def api_url(api: Any, path: str) -> str:
    """Returns the URL of an endpoint, for a request that the SDK's own methods cannot make."""
    return f"{api.base_url}/v{api.api_version}{path}"


def cause_of(error: BaseException) -> str:
    """Returns the engine's explanation of an error, on one line."""
    explanation = error.explanation if isinstance(error, APIError) else error
    return one_line(str(explanation), 500)


class Engine:
    """Holds this process's connection to the Docker engine. Many threads use it at once.

    Closing it removes every container that it still has, and makes all later calls raise Interrupted.
    """

    def __init__(
        self, build_network: str | None = None, notify: Callable[[str], None] = lambda _: None
    ) -> None:
        self.build_network = build_network or os.environ.get("AIRLOCK_BUILD_NETWORK") or "default"
        self.closing = threading.Event()
        # `close` calls these to cancel work in progress, such as a build.
        self.on_close: set[Callable[[], None]] = set()
        self._show_notice = notify
        self._notice_thread = ThreadPoolExecutor(1, "notices")
        self._containers: set[str] = set()
        self._being_created: set[str] = set()
        self._removal_slots = threading.Semaphore(_MAX_REMOVALS_BEHIND)
        # These networks and volumes go with this process. Each is a kind and a name.
        self._attachments: set[tuple[AttachmentKind, str]] = set()
        try:
            # A client has one timeout for all its requests, so there are three.
            self._short_api = connect(_SHORT_TIMEOUT_SECONDS)
            self.info: dict[str, Any] = self._short_api.info()
            self.api = connect(version=self._short_api.api_version)
            self._long_api = connect(LONG_TIMEOUT_SECONDS, self.api.api_version)
        except (*ENGINE_ERRORS, OSError, ImportError) as error:
            raise Fault("engine", _no_engine_message(error), transient=True) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_local(self) -> bool:
        """This is true if the engine is reached through a socket file, and runs on this host's kernel."""
        has_socket = self.api.base_url.startswith("http+docker://localhost")
        return bool(has_socket and self.info.get("KernelVersion") == platform.release())

    @cached_property
    def is_podman(self) -> bool:
        with self.calling("read the engine's version") as api:
            return any("Podman" in part["Name"] for part in api.version().get("Components") or ())

    @property
    def uses_containerd_store(self) -> bool:
        return any("io.containerd.snapshotter" in value for _, value in self.info.get("DriverStatus") or ())

    def has_api(self, version: str) -> bool:
        return not version_lt(self.api.api_version, version)

    @contextmanager
    def calling(self, purpose: str, timeout: Literal["short", "normal", "long"] = "normal") -> Iterator[Any]:
        """Yields the API client, and turns its errors into a Fault that says "could not <purpose>"."""
        self.check_open()
        clients = {"short": self._short_api, "normal": self.api, "long": self._long_api}
        try:
            yield clients[timeout]
        except ENGINE_ERRORS as error:
            self.check_open()
            raise Fault("engine", f"could not {purpose}: {cause_of(error)}", transient=True) from error

    def notify(self, text: str) -> None:
        """Shows a notice. A blocked terminal does not hold up the caller, which may be serving agents."""
        with suppress(TimeoutError):
            self._notice_thread.submit(self._show_notice, text).result(_NOTICE_SECONDS)

    def check_open(self) -> None:
        """Raises Interrupted once `close` has been called."""
        if self.closing.is_set():
            raise Interrupted

    def answers(self) -> bool:
        with suppress(*ENGINE_ERRORS):
            return bool(self._short_api.ping())
        return False

    def time(self) -> float:
        """Returns the time of day by the engine's own clock, which also dates its events."""
        with self.calling("read the engine's clock") as api:
            return datetime.fromisoformat(api.info()["SystemTime"]).timestamp()

    def oldest_event_time(self, now: float) -> float:
        """Returns the time of the oldest event that the engine still has. It keeps only the latest 256."""
        with self.calling("read the engine's events") as api:
            events = api.events(since=1, until=f"{now:.9f}", decode=True)
            return float(min((event["timeNano"] / 1e9 for event in events), default=now))

    def inspect_image(self, name: str) -> dict[str, Any] | None:
        """Returns the engine's description of an image, or None if it has no such image."""
        with self.calling(f"look for the image {name}") as api, suppress(NotFound):
            return dict(api.inspect_image(name))
        return None

    def has_image(self, name: str) -> bool:
        return self.inspect_image(name) is not None

    def lock(self, name: str) -> FileLock:
        """Returns a lock for all threads and processes of this machine, so that only one builds `name`."""
        # Podman makes up a new id for itself in every answer, so that cannot name the engine.
        return FileLock(cache_dir("locks") / digest(self.info["Name"], self.info["DockerRootDir"], name))

    def create_container(self, name: str, config: Mapping[str, object]) -> str:
        """Creates a container that `close` will remove, from the SDK's arguments, and returns its id."""
        self._containers.add(name)
        self._being_created.add(name)
        try:
            with self.calling("create a container") as api:
                return str(api.create_container(name=name, use_config_proxy=False, **config)["Id"])
        finally:
            self._being_created.discard(name)

    def remove_container(self, name: str) -> None:
        """Removes a container and its anonymous volumes. If that fails, `close` tries again."""
        with suppress(*ENGINE_ERRORS):
            with suppress(NotFound):
                self._short_api.remove_container(name, force=True, v=True)
            self._containers.discard(name)

    def remove_container_behind(self, name: str) -> None:
        """Removes a container on another thread. If the engine falls behind with those, the caller waits."""

        def remove() -> None:
            self.remove_container(name)
            self._removal_slots.release()

        self._removal_slots.acquire()
        threading.Thread(target=remove, daemon=True).start()

    @contextmanager
    def owning(self, kind: AttachmentKind, name: str) -> Iterator[None]:
        """Removes a network or a volume when the block ends, or else in `close`. Create it in the block."""
        self._attachments.add((kind, name))
        try:
            yield
        finally:
            self._remove_attachment(kind, name)

    def _remove_attachment(self, kind: AttachmentKind, name: str) -> None:
        remove = self._short_api.remove_network if kind == "network" else self._short_api.remove_volume
        with suppress(*ENGINE_ERRORS):
            with suppress(NotFound):
                remove(name)
            self._attachments.discard((kind, name))

    def close(self) -> None:
        self.closing.set()
        wait_until = time.monotonic() + _CLOSING_SECONDS
        for cancel in list(self.on_close):
            cancel()
        retry_until = wait_until + _SHORT_TIMEOUT_SECONDS
        threads = [
            threading.Thread(target=self._remove_with_retries, args=(name, retry_until), daemon=True)
            for name in list(self._containers)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(wait_until - time.monotonic(), 0))
        self.api.close()
        self._long_api.close()
        # A busy engine gets the time that it needs. A dead one is not waited for.
        if any(thread.is_alive() for thread in threads) and self._answers_at_once():
            for thread in threads:
                thread.join()
        if self._attachments and self._answers_at_once():
            for kind, name in list(self._attachments):
                self._remove_attachment(kind, name)

    def _remove_with_retries(self, name: str, retry_until: float) -> None:
        while name in self._containers and time.monotonic() < retry_until:
            # A removal before the creation has finished would find nothing, and leave the container behind.
            if name not in self._being_created:
                self.remove_container(name)
            if name in self._containers:
                time.sleep(_REMOVAL_RETRY_SECONDS)

    def _answers_at_once(self) -> bool:
        with suppress(*ENGINE_ERRORS):
            return bool(self.api.get(f"{self.api.base_url}/_ping", timeout=_CLOSING_PING_SECONDS).ok)
        return False


def _no_engine_message(error: BaseException) -> str:
    if "Permission denied" in str(error):
        fix = "Add your user to the docker group, and log in again."
    else:
        fix = "Start one (`sudo systemctl start docker`, or Docker Desktop), or set DOCKER_HOST."
    where = os.environ.get("DOCKER_HOST") or "the current Docker context"
    return f"No Docker engine answers at {where}. {fix} ({cause_of(error)})"
