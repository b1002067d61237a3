"""The connection to the Docker engine, and the containers that this process has on it."""

import http.client
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, Self

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.transport import UnixHTTPAdapter
from filelock import FileLock

from runner.errors import Fault, Interrupted
from runner.files import cache_dir, digest
from runner.text import one_line

ENGINE_ERRORS = (
    DockerException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    ConnectionError,
    TimeoutError,
)
# Committing or copying gigabytes is one silent request.
SLOW_SECONDS = 900
_REQUEST_SECONDS = 120
_ANSWER_SECONDS = 20
_CLOSING_SECONDS = 2.3
_NOTICE_SECONDS = 0.1


def connect(timeout: int = _REQUEST_SECONDS, version: str = "auto") -> Any:
    """The SDK's low-level client, for DOCKER_HOST or else the current Docker context."""
    api = docker.from_env(timeout=timeout, version=version, max_pool_size=256).api
    # Otherwise each request reads the host's proxy settings and .netrc anew.
    api.trust_env = False
    # The SDK would fill a new pool, and open a new connection, for each URL.
    if isinstance(adapter := api.get_adapter(api.base_url), UnixHTTPAdapter):
        pool_of = adapter.get_connection
        adapter.get_connection = lambda *_, **__: pool_of(api.base_url)  # type: ignore[method-assign]
    return api


def cause_of(error: BaseException) -> str:
    return one_line(str(error.explanation if isinstance(error, APIError) else error), 500)


class Engine:
    """Closing it removes every container that it still has, and makes all later work raise Interrupted."""

    def __init__(
        self, build_network: str | None = None, notify: Callable[[str], None] = lambda _: None
    ) -> None:
        self.build_network = build_network or os.environ.get("AIRLOCK_BUILD_NETWORK") or "default"
        self._notify, self._notices = notify, ThreadPoolExecutor(1, "notices")
        self.stopping = threading.Event()
        # Calls that end work in progress, such as a build.
        self.on_close: set[Callable[[], None]] = set()
        self._containers: set[str] = set()
        self._creating: set[str] = set()
        try:
            self._prompt_api = connect(_ANSWER_SECONDS)
            self.info: dict[str, Any] = self._prompt_api.info()
            self.api = connect(version=self._prompt_api.api_version)
            self._slow_api = connect(SLOW_SECONDS, self.api.api_version)
        except (*ENGINE_ERRORS, OSError, ImportError) as error:
            fix = (
                "Add your user to the docker group, and log in again."
                if "Permission denied" in str(error)
                else "Start one (`sudo systemctl start docker`, or Docker Desktop), or set DOCKER_HOST."
            )
            where = os.environ.get("DOCKER_HOST") or "the current Docker context"
            message = f"No Docker engine answers at {where}. {fix} ({cause_of(error)})"
            raise Fault("engine", message, transient=True) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def calling(self, purpose: str, slow: bool = False, prompt: bool = False) -> Iterator[Any]:
        """Yields the API client, and turns its errors into a Fault. The flags choose how long it waits."""
        self.check_running()
        try:
            yield self._slow_api if slow else self._prompt_api if prompt else self.api
        except ENGINE_ERRORS as error:
            self.check_running()
            raise Fault("engine", f"could not {purpose}: {cause_of(error)}", transient=True) from error

    def notify(self, text: str) -> None:
        """Shows a notice. A blocked terminal does not hold up the caller, which may be serving agents."""
        with suppress(TimeoutError):
            self._notices.submit(self._notify, text).result(_NOTICE_SECONDS)

    def check_running(self) -> None:
        if self.stopping.is_set():
            raise Interrupted

    def answers(self) -> bool:
        with suppress(*ENGINE_ERRORS):
            return bool(self._prompt_api.ping())
        return False

    def time(self) -> float:
        """Returns the time of day by the engine's own clock, which its events go by."""
        with self.calling("read the engine's clock") as api:
            return datetime.fromisoformat(api.info()["SystemTime"]).timestamp()

    def image(self, name: str) -> dict[str, Any] | None:
        with self.calling(f"look for the image {name}") as api, suppress(NotFound):
            return dict(api.inspect_image(name))
        return None

    def usable_cpus(self, wanted: float) -> float:
        return min(wanted, float(self.info["NCPU"]))

    def lock(self, name: str) -> FileLock:
        """Held across threads and processes of this machine, so that a thing is made once."""
        return FileLock(cache_dir("locks") / digest(self.info.get("ID"), name))

    def create(self, name: str, **options: Any) -> None:
        self._containers.add(name)
        self._creating.add(name)
        try:
            with self.calling("create a container") as api:
                api.create_container(name=name, use_config_proxy=False, **options)
        finally:
            self._creating.discard(name)

    def remove(self, name: str) -> None:
        """One that cannot be removed now is tried again on closing."""
        with suppress(*ENGINE_ERRORS):
            with suppress(NotFound):
                self._prompt_api.remove_container(name, force=True, v=True)
            self._containers.discard(name)

    def close(self) -> None:
        self.stopping.set()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for stop in list(self.on_close):
            stop()

        def remove_surely(name: str) -> None:
            while name in self._containers and time.monotonic() < deadline + _ANSWER_SECONDS:
                if name not in self._creating:
                    self.remove(name)
                time.sleep(0.02 if name in self._containers else 0)

        names = list(self._containers)
        threads = [threading.Thread(target=remove_surely, args=(name,), daemon=True) for name in names]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        for api in (self.api, self._slow_api):
            api.close()
        # A busy engine gets the time that it needs. A dead one is not waited for.
        if any(thread.is_alive() for thread in threads) and self._answers_at_once():
            for thread in threads:
                thread.join()

    def _answers_at_once(self) -> bool:
        with suppress(*ENGINE_ERRORS):
            return bool(self.api.get(f"{self.api.base_url}/_ping", timeout=0.5).ok)
        return False
