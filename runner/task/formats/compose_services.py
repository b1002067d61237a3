"""Translates the services of a Compose file into those of a task.yaml."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeGuard

from runner.documents import Strict
from runner.task.formats.compose import Compose, is_log_volume, volumes_of
from runner.task.formats.compose_config import ComposeBuild, ComposeHealthCheck, ComposeService, ComposeVolume
from runner.task.service_files import read_service_files
from runner.task.services import MAIN, Service, Services
from runner.task.tree import Tree
from runner.units import format_size

# Compose sets no limit where a service names none. Every Airlock container has limits, so these apply.
_DEFAULT_LIMITS = {"memory": "2G", "pids": 8192, "disk": "20G"}
_DOCKER_INTERVAL_SECONDS = 30
_DOCKER_RETRIES = 3


class _Translated(Strict):
    """Has the shape of a Compose file, so that an error in a service points at the right line."""

    services: Services


def translate(
    compose: Compose, main_image: str | None, additions: Mapping[str, Mapping[str, object]]
) -> tuple[dict[str, Service], Tree]:
    """Returns the task's services and their files.

    `main_image` is None if the agent's image is built. `additions` has further settings for some services.
    """
    others = {name: service for name, service in compose.services.items() if name != MAIN}
    if not others and not compose.document.data:
        return {}, {}
    sources = {name: _source_of(service, compose, main_image) for name, service in others.items()}
    settings = {MAIN: _attachments(MAIN, compose)}
    for name, service in others.items():
        source = sources[name]
        image = {"image": source} if isinstance(source, str) else {"build": source.context}
        settings[name] = image | _program(service, compose) | _attachments(name, compose)
        settings[name] |= additions.get(name, {})
    if not others:
        # Without another container, nothing asks for the names and networks of `main`.
        settings[MAIN] |= {"aliases": [], "networks": ["default"]}
    services = replace(compose.document, data={"services": settings}).parse(_Translated).services
    if services[MAIN] == Service():
        del services[MAIN]
    builds = {name: source for name, source in sources.items() if isinstance(source, ComposeBuild)}
    return read_service_files(
        services, compose.folder, compose.document, lambda name: compose.build_context(builds[name])
    )


def limits_of(service: ComposeService) -> dict[str, Any]:
    """Returns the limits that a service states, as task.yaml writes them."""
    deployed = service.deploy.resources.limits
    memory = service.mem_limit or deployed.memory
    limits = {
        "cpus": service.cpus or deployed.cpus,
        "memory": memory and format_size(memory),
        # Compose writes -1 for no limit.
        "pids": max(service.pids_limit or deployed.pids or 0, 0),
        "shm": service.shm_size and format_size(service.shm_size),
    }
    return {key: value for key, value in limits.items() if value}


def healthcheck_of_main(main: ComposeService) -> dict[str, Any] | None:
    """Returns the health check of `main` as the task's own, if it has a command."""
    check = _healthcheck(main.healthcheck) if main.healthcheck else {}
    command = check.get("command")
    if not command:
        return None
    return check | {"command": command if isinstance(command, str) else shlex.join(command)}


def _source_of(service: ComposeService, compose: Compose, main_image: str | None) -> str | ComposeBuild:
    """Returns the image that a service names, or else how its image is built."""
    if service.is_built:
        return service.build
    if service.image is None:
        # The file names Harbor's variable for the image of `main` here.
        return main_image or compose.main.build
    for other in compose.services.values():
        if other.is_built and other.image == service.image:
            return other.build
    return service.image


def _program(service: ComposeService, compose: Compose) -> dict[str, object]:
    """Returns the settings that say what a service runs, and under which limits."""
    restart = service.restart.partition(":")[0]
    return {
        "platform": service.named_platform,
        "entrypoint": service.entrypoint,
        "command": service.command,
        "env": compose.environment_of(service),
        "user": service.user,
        "workdir": service.working_dir,
        "healthcheck": _healthcheck(service.healthcheck) if service.healthcheck else None,
        "restart": {"unless-stopped": "always", "false": "no"}.get(restart, restart),
        "hostname": service.hostname,
        "limits": _DEFAULT_LIMITS | limits_of(service),
    }


def _healthcheck(check: ComposeHealthCheck) -> dict[str, Any]:
    command = check.test
    if check.disable or command in (["NONE"], "NONE"):
        return {"disable": True}
    if isinstance(command, list) and command[:1] == ["CMD-SHELL"]:
        command = " ".join(command[1:])
    elif isinstance(command, list) and command[:1] == ["CMD"]:
        command = command[1:]
    settings = {"command": command, "timeout": check.timeout, "start_period": check.start_period}
    # With neither of these, Airlock's defaults wait as long as Docker's do, but look more often.
    if check.interval or check.retries:
        settings["interval"] = check.interval or _DOCKER_INTERVAL_SECONDS
        settings["retries"] = check.retries or _DOCKER_RETRIES
    return {key: value for key, value in settings.items() if value}


def _attachments(name: str, compose: Compose) -> dict[str, object]:
    """Returns the settings that tie a service to the others, which `main` has too."""
    service = compose.services[name]
    linked = {link.partition(":")[0]: "service_started" for link in service.links}
    tmpfs = [_tmpfs_entry(volume) for volume in service.volumes if _is_tmpfs(volume)]
    return {
        "depends_on": linked | service.depends_on,
        "volumes": [entry for entry in volumes_of(service) if not is_log_volume(entry)],
        "tmpfs": [*service.tmpfs, *tmpfs],
        "aliases": _aliases(name, compose),
        "networks": [f"only-{name}"]
        if service.network_mode == "none"
        else [*service.networks] or ["default"],
        "extra_hosts": service.extra_hosts,
        "offline": name != MAIN and is_offline(service, compose),
    }


def is_offline(service: ComposeService, compose: Compose) -> bool:
    """Returns True if the file keeps a service from the outside network."""
    internal = {name for name, network in compose.content.networks.items() if network.internal}
    return service.network_mode == "none" or set(service.networks or ["default"]) <= internal


def _aliases(name: str, compose: Compose) -> list[str]:
    service = compose.services[name]
    aliases = [
        service.container_name,
        *(alias for each in service.networks.values() for alias in each.aliases),
    ]
    for other in compose.services.values():
        aliases += [link.removeprefix(f"{name}:") for link in other.links if link.startswith(f"{name}:")]
    # A name that is made from a variable of Harbor's differs in each trial, so nothing can rely on it.
    return list(dict.fromkeys(alias for alias in aliases if alias and "$" not in alias))


def _is_tmpfs(volume: str | ComposeVolume) -> TypeGuard[ComposeVolume]:
    return isinstance(volume, ComposeVolume) and volume.type == "tmpfs"


def _tmpfs_entry(volume: ComposeVolume) -> str:
    options = ",".join(f"{key}={value.removeprefix('0o')}" for key, value in volume.tmpfs.items())
    return f"{volume.target}:{options}".removesuffix(":")
