"""Runs one build: with BuildKit, through `docker build`, or with the engine's classic builder."""

import gzip
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

import requests
from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox.archive import Upload
from runner.sandbox.docker import dockerfile, platforms
from runner.sandbox.docker.engine import LONG_TIMEOUT_SECONDS, Engine, cause_of, connect
from runner.sandbox.docker.owner import IMAGE_LABEL
from runner.sandbox.docker.stream import shut_down, socket_of
from runner.sandbox.model import scope
from runner.task.tree import Entry, Tree
from runner.units import format_duration

BUILDX_ADVICE = "Install the docker command with its buildx plugin (docker-buildx or docker-buildx-plugin)."
# This much of the end of a build's log is kept, to find out why it failed.
_KEPT_LOG_LENGTH = 20_000
_NETWORKS_OF_BUILDKIT = ("default", "host", "none")
# This is the API of Docker 23, whose BuildKit is the first to read heredocs by itself.
_API_WITH_HEREDOCS = "1.42"
_CLIENT_SETTINGS = {
    "DOCKER_BUILDKIT": "1",
    "DOCKER_CLI_HINTS": "false",
    # Another builder would neither see the engine's images nor leave its result there.
    "BUILDX_BUILDER": "",
    "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",
}


@dataclass(frozen=True)
class Build:
    """Describes one build of the image `name`."""

    name: str
    # The ignore rules have been applied to these files, and `dockerfile` replaces the one among them.
    context: Tree
    dockerfile: str
    arguments: dict[str, str]
    seconds: float
    platform: str | None

    def upload(self) -> Upload:
        # The engine must get the Dockerfile even if the task's rules ignore it.
        rules = ".dockerignore\n" if "Dockerfile" in self.context else "Dockerfile\n.dockerignore\n"
        own = {"Dockerfile": Entry(self.dockerfile.encode()), ".dockerignore": Entry(rules.encode())}
        return Upload().tree("", {**self.context, **own})


class _Cancellation:
    """Lets another thread cancel a build, with the callbacks that the builder has registered."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._callbacks: list[Callable[[], None]] = []

    def add_callback(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    def cancel(self) -> None:
        self.is_cancelled = True
        for callback in self._callbacks:
            callback()


def run_build(engine: Engine, build: Build) -> str | None:
    """Returns None if the build succeeds, and otherwise the end of its log."""
    needs_buildkit = dockerfile.needs_buildkit(build.dockerfile) and not engine.is_podman
    with _time_limit(engine, build.seconds) as cancellation:
        if not (needs_buildkit or prefers_buildkit(engine)):
            return _build_with_api(engine, _with_platform_arguments(engine, build), cancellation)
        failure = _build_with_buildkit(engine, build, cancellation)
    if failure is None or not needs_buildkit:
        return failure
    if not _has_buildx():
        return f"It uses a heredoc or a flag that only BuildKit has. {BUILDX_ADVICE}\nDocker said: {failure}"
    if not engine.has_api(_API_WITH_HEREDOCS):
        return f"{failure}\nHeredocs need Docker 23 or later, and this is {engine.info['ServerVersion']}."
    return failure


def prefers_buildkit(engine: Engine) -> bool:
    """Podman has no BuildKit, but its own builder reads the same syntax."""
    return engine.build_network in _NETWORKS_OF_BUILDKIT and not engine.is_podman and _has_buildx()


@cache
def _has_buildx() -> bool:
    with suppress(OSError):
        return subprocess.run(["docker", "buildx", "version"], capture_output=True).returncode == 0
    return False


def _with_platform_arguments(engine: Engine, build: Build) -> Build:
    known = platforms.build_arguments(engine, build.platform)
    used = {name: value for name, value in known.items() if name in build.dockerfile}
    text = dockerfile.with_global_arguments(build.dockerfile, used)
    return replace(build, dockerfile=text, arguments=build.arguments | used)


@contextmanager
def _time_limit(engine: Engine, seconds: float) -> Iterator[_Cancellation]:
    """Cancels a build after `seconds` with a Fault, or with Interrupted when the engine is closed."""
    cancellation = _Cancellation()
    timer = threading.Timer(seconds, cancellation.cancel)
    timer.daemon = True
    timer.start()
    engine.on_close.add(cancellation.cancel)
    try:
        yield cancellation
    finally:
        timer.cancel()
        engine.on_close.discard(cancellation.cancel)
        engine.check_open()
        if cancellation.is_cancelled:
            limit = format_duration(seconds)
            message = f"the build took over {limit}. If it needs more, raise limits.build_timeout."
            raise Fault("build", message)


def _build_with_api(engine: Engine, build: Build, cancellation: _Cancellation) -> str | None:
    def cancel_by_disconnecting(response: requests.Response, **_: object) -> None:
        # The engine drops a build when its connection closes.
        with suppress(AttributeError):
            connection = socket_of(response)
            cancellation.add_callback(lambda: shut_down(connection))

    log = ""
    with engine.calling("build an image"), connect(LONG_TIMEOUT_SECONDS, engine.api.api_version) as api:
        api.hooks["response"].append(cancel_by_disconnecting)
        try:
            events = api.build(
                fileobj=build.upload().chunks(),
                custom_context=True,
                tag=build.name,
                buildargs=build.arguments,
                platform=build.platform,
                network_mode=engine.build_network,
                labels={IMAGE_LABEL: scope()},
                rm=True,
                forcerm=True,
                decode=True,
            )
            for event in events:
                log = (log + event.get("stream", ""))[-_KEPT_LOG_LENGTH:]
                if "error" in event:
                    return f"{log}\n{event['error']}"
        except APIError as error:
            return cause_of(error)
    return None


def _build_with_buildkit(engine: Engine, build: Build, cancellation: _Cancellation) -> str | None:
    command = [
        "docker",
        "build",
        "--progress=plain",
        f"--tag={build.name}",
        f"--network={engine.build_network}",
        f"--label={IMAGE_LABEL}={scope()}",
        *([f"--platform={build.platform}"] if build.platform else []),
        # The values may hold passwords, so they go in the environment.
        *(f"--build-arg={variable}" for variable in build.arguments),
        "-",
    ]
    env = os.environ | build.arguments | _CLIENT_SETTINGS
    with tempfile.TemporaryFile() as context, tempfile.TemporaryFile() as log:
        # buildx takes a plain tar archive for a Dockerfile if it starts with an extended header.
        with gzip.GzipFile(fileobj=context, mode="wb", compresslevel=0) as archive:
            archive.writelines(build.upload().chunks())
        context.seek(0)
        try:
            process = subprocess.Popen(command, stdin=context, stdout=log, stderr=log, env=env)
        except FileNotFoundError:
            return "There is no docker command."
        cancellation.add_callback(process.terminate)
        if process.wait() == 0:
            return None
        log.seek(max(log.tell() - _KEPT_LOG_LENGTH, 0))
        return log.read().decode(errors="replace")
