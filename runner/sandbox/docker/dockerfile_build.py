"""Builds an image from a Dockerfile, through the engine's API or, if it needs BuildKit, `docker build`."""

import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import requests
from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker import dockerfile, host_settings
from runner.sandbox.docker.build_container import SHOWN_OUTPUT_LENGTH
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.engine import LONG_TIMEOUT_SECONDS, Engine, cause_of, connect
from runner.sandbox.docker.image_store import draft_name, flatten, remove_image
from runner.sandbox.docker.owner import IMAGE_LABEL, scope
from runner.sandbox.docker.process import Shell
from runner.sandbox.docker.stream import shut_down, socket_of
from runner.task.tree import Entry, Tree
from runner.text import tail
from runner.units import format_duration

# This much of the end of a build's log is kept, to find out why it failed.
_KEPT_LOG_LENGTH = 20_000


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


def build_dockerfile(engine: Engine, context: Tree, name: str, seconds: float) -> None:
    """Builds the image `name`. If that fails for want of the host's settings, it is built again with them."""
    text = dockerfile.text_of(context)
    context = dockerfile.without_ignored(context)
    try:
        _build(engine, context, text, name, seconds, host_settings.proxies())
    except Fault as fault:
        if fault.category != "build" or not host_settings.might_fix(str(fault)):
            raise
        engine.notify("Building again with this machine's certificates and mirrors.")
        _build_with_host_settings(engine, context, text, name, seconds)


def _build_with_host_settings(engine: Engine, context: Tree, text: str, name: str, seconds: float) -> None:
    """Builds a draft with the host's settings in every stage, and then saves a copy without them."""
    folder_name = host_settings.FOLDER.removeprefix("/")
    settings_files = {f"{folder_name}/{path}": entry for path, entry in host_settings.files().items()}
    variables = host_settings.variables()
    # The classic builder makes a commit for each line, so all variables share one.
    lines = [f"COPY {folder_name} {host_settings.FOLDER}", f"ARG {' '.join(variables)}"]
    text = dockerfile.insert_after_from(text, lines)
    draft = draft_name(name)
    _build(engine, {**context, **settings_files}, text, draft, seconds, variables)
    try:
        config = (engine.inspect_image(draft) or {})["Config"]
        with Container(engine, draft, ContainerOptions(has_capabilities=True)) as container:
            container.start()
            # A `COPY .` in the Dockerfile makes further copies of the folder.
            remove_copies = f"find / -xdev -name {folder_name} -prune -exec rm -rf {{}} +"
            Shell(container).run(f"{host_settings.REMOVE_COMMAND}; {remove_copies}", Deadline(seconds))
            # The draft's layers and history still hold the settings.
            flatten(container, name, _instructions_for(config))
    finally:
        remove_image(engine, draft)


def _instructions_for(config: Mapping[str, Any]) -> Iterator[str]:
    """Yields the Dockerfile instructions that give an image this `Config`."""
    for assignment in config.get("Env") or []:
        name, _, value = assignment.partition("=")
        escaped = re.sub(r'([\\"$])', r"\\\1", value)
        yield f'ENV {name}="{escaped}"'
    for instruction, key in (("WORKDIR", "WorkingDir"), ("USER", "User")):
        if config.get(key):
            yield f"{instruction} {config[key]}"
    for instruction, key in (("ENTRYPOINT", "Entrypoint"), ("CMD", "Cmd"), ("VOLUME", "Volumes")):
        if config.get(key):
            yield f"{instruction} {json.dumps(list(config[key]))}"
    if check := config.get("Healthcheck"):
        yield _healthcheck_instruction(check)


def _healthcheck_instruction(check: Mapping[str, Any]) -> str:
    kind, *words = check.get("Test") or ["NONE"]
    if kind == "NONE":
        return "HEALTHCHECK NONE"
    durations = {"interval": "Interval", "timeout": "Timeout", "start-period": "StartPeriod"}
    flags = [f"--{flag}={check[key]}ns" for flag, key in durations.items() if check.get(key)]
    if check.get("Retries"):
        flags.append(f"--retries={check['Retries']}")
    command = ["/bin/sh", "-c", *words] if kind == "CMD-SHELL" else words
    return " ".join(["HEALTHCHECK", *flags, "CMD", json.dumps(command)])


def _build(
    engine: Engine, context: Tree, text: str, name: str, seconds: float, build_args: dict[str, str]
) -> None:
    """Builds the context once, with `text` as its Dockerfile. Raises a Fault if that fails."""
    # The task's rules were applied already, but the engine must get the Dockerfile even if they ignore it.
    ignore_rules = ".dockerignore\n" if "Dockerfile" in context else "Dockerfile\n.dockerignore\n"
    files = {**context, "Dockerfile": Entry(text.encode()), ".dockerignore": Entry(ignore_rules.encode())}
    upload = Upload().tree("", files)
    builder = _build_with_buildkit if dockerfile.needs_buildkit(text) else _build_with_api
    with _time_limit(engine, seconds) as cancellation:
        failure = builder(engine, upload, name, build_args, cancellation)
    if failure is not None or not engine.has_image(name):
        log = failure or ""
        advice = host_settings.network_advice(log, engine.build_network)
        output = tail(host_settings.masker().text(log), SHOWN_OUTPUT_LENGTH)
        raise Fault("build", f"the Dockerfile did not build:\n{output}{advice}")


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


def _build_with_api(
    engine: Engine, upload: Upload, name: str, build_args: dict[str, str], cancellation: _Cancellation
) -> str | None:
    """Runs the engine's classic builder. Returns None if it succeeds, and otherwise the end of its log."""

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
                fileobj=upload.chunks(),
                custom_context=True,
                tag=name,
                buildargs=build_args,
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


def _build_with_buildkit(
    engine: Engine, upload: Upload, name: str, build_args: dict[str, str], cancellation: _Cancellation
) -> str | None:
    """Runs `docker build`. Returns None if it succeeds, and otherwise the end of its log."""
    command = [
        "docker",
        "build",
        "--progress=plain",
        f"--tag={name}",
        f"--network={engine.build_network}",
        f"--label={IMAGE_LABEL}={scope()}",
        # The values may hold passwords, so they go in the environment.
        *(f"--build-arg={variable}" for variable in build_args),
        "-",
    ]
    env = os.environ | build_args | {"DOCKER_BUILDKIT": "1", "DOCKER_CLI_HINTS": "false"}
    requirements = (
        "It uses a heredoc or a flag of BuildKit, which needs the docker command with its buildx plugin and, "
        f"for heredocs, Docker 23 or later (this engine is {engine.info.get('ServerVersion')})."
    )
    with tempfile.TemporaryFile() as context, tempfile.TemporaryFile() as log:
        context.writelines(upload.chunks())
        context.seek(0)
        try:
            process = subprocess.Popen(command, stdin=context, stdout=log, stderr=log, env=env)
        except FileNotFoundError:
            return requirements
        cancellation.add_callback(process.terminate)
        if process.wait() == 0:
            return None
        log.seek(max(log.tell() - _KEPT_LOG_LENGTH, 0))
        return f"{log.read().decode(errors='replace')}\n{requirements}"
