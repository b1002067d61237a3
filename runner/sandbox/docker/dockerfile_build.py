"""Builds an image from a Dockerfile, and tries again with the host's settings if that may help."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from runner.errors import Fault
from runner.sandbox.clock import Deadline
from runner.sandbox.docker import dockerfile, host_settings, registry
from runner.sandbox.docker.build_container import SHOWN_OUTPUT_LENGTH
from runner.sandbox.docker.builders import Build, run_build
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_store import draft_name, flatten, remove_image
from runner.sandbox.docker.process import Shell
from runner.task.tree import Tree
from runner.text import tail


def build_dockerfile(
    engine: Engine, context: Tree, name: str, seconds: float, platform: str | None = None
) -> None:
    """Builds the image `name`. If that fails for want of the host's settings, it is built again with them."""
    files, text = dockerfile.without_ignored(context), dockerfile.text_of(context)
    build = Build(name, files, text, host_settings.proxies(), seconds, platform)
    try:
        _build(engine, build)
    except Fault as fault:
        if fault.category != "build" or not host_settings.might_fix(str(fault)):
            raise
        engine.notify("Building again with this machine's certificates and mirrors.")
        _build_with_host_settings(engine, build)


def _build(engine: Engine, build: Build) -> None:
    failure = registry.with_retries(engine, lambda: run_build(engine, build))
    if failure is not None or not engine.has_image(build.name):
        log = failure or ""
        fix = registry.advice(engine, log)
        advice = f"\n{fix}" if fix else host_settings.network_advice(log, engine.build_network)
        output = tail(host_settings.masker().text(log), SHOWN_OUTPUT_LENGTH)
        raise Fault("build", f"the Dockerfile did not build:\n{output}{advice}")


def _build_with_host_settings(engine: Engine, build: Build) -> None:
    """Builds a draft with the host's settings in every stage, and then saves a copy without them."""
    folder_name = host_settings.FOLDER.removeprefix("/")
    settings_files = {f"{folder_name}/{path}": entry for path, entry in host_settings.files().items()}
    variables = host_settings.variables()
    # The classic builder makes a commit for each line, so all variables share one.
    lines = [f"COPY {folder_name} {host_settings.FOLDER}", f"ARG {' '.join(variables)}"]
    text = dockerfile.insert_after_from(build.dockerfile, lines)
    draft = draft_name(build.name)
    context = {**build.context, **settings_files}
    _build(engine, replace(build, name=draft, context=context, dockerfile=text, arguments=variables))
    try:
        config = (engine.inspect_image(draft) or {})["Config"]
        with Container(engine, draft, ContainerOptions(has_capabilities=True)) as container:
            container.start()
            # A `COPY .` in the Dockerfile makes further copies of the folder.
            remove_copies = f"find / -xdev -name {folder_name} -prune -exec rm -rf {{}} +"
            Shell(container).run(f"{host_settings.REMOVE_COMMAND}; {remove_copies}", Deadline(build.seconds))
            # The draft's layers and history still hold the settings.
            flatten(container, build.name, _instructions_for(config), build.platform)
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
