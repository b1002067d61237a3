"""Reads a Harbor task's Compose file, and refuses by name whatever in it Airlock cannot run safely."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.documents import Document, Location, read_yaml
from runner.errors import BadInput
from runner.files import read_text
from runner.task.formats.compose_config import ComposeBuild, ComposeFile, ComposeService, ComposeVolume
from runner.task.formats.compose_variables import fill_variables, read_env_file
from runner.task.formats.foreign import LenientModel, unsupported
from runner.task.mounts import is_host_path
from runner.task.services import MAIN
from runner.task.tree import Entry, Tree, read_tree

# Harbor reads no other name, so a docker-compose.yml is only data for the agent.
FILE_NAME = "docker-compose.yaml"
# These keys make no difference to a trial. No port is published on the host.
_HARMLESS_KEYS = {
    "attachable",
    "expose",
    "init",
    "labels",
    "logging",
    "ports",
    "pull_policy",
    "stdin_open",
    "stop_grace_period",
    "stop_signal",
    "tty",
}
_IDLE_COMMAND = re.compile(r"""((/bin/)?(ba)?sh -c )?["']?(sleep infinity|tail -f /dev/null)["']?""")
_LOG_VOLUME = re.compile(r"\$\{HOST_(\w+_LOGS|ARTIFACTS)_PATH\}")

# This is the location of a key in the file, and a description of the feature that it asks for.
_Feature = tuple[Location, str]


@dataclass(frozen=True)
class Compose:
    """Holds a Compose file whose variables are filled in. A task without one has only an empty `main`."""

    document: Document
    content: ComposeFile
    # These are the variables that task.toml and the .env file define.
    variables: Mapping[str, str]

    @property
    def folder(self) -> Path:
        return self.document.path.parent

    @property
    def main(self) -> ComposeService:
        return self.services[MAIN]

    @property
    def services(self) -> dict[str, ComposeService]:
        """These are the services that Harbor starts, which leaves out those of a profile."""
        started = {name: service for name, service in self.content.services.items() if not service.profiles}
        return {MAIN: ComposeService()} | started

    def environment_of(self, service: ComposeService) -> dict[str, str]:
        """Returns a service's variables, as task.yaml writes them."""
        env: dict[str, str] = {}
        for file in service.env_file:
            path = self.folder / file.path
            if not path.resolve().is_relative_to(self.folder.resolve()):
                raise unsupported(self.document.path, "host paths in env_file")
            if file.required or path.exists():
                env |= read_env_file(path, self.variables)
        for name, value in service.environment.items():
            env[name] = self.variables.get(name, f"${{{name}:-}}") if value is None else value
        return env

    def build_context(self, build: ComposeBuild) -> Tree:
        """Returns the files to build an image from, with the build arguments written into the Dockerfile."""
        folder = self.folder / build.context
        dockerfile = folder / build.dockerfile
        task_folder = self.folder.parent.resolve()
        if not all(path.resolve().is_relative_to(task_folder) for path in (folder, dockerfile)):
            raise unsupported(self.folder, "a Dockerfile outside the task's folder")
        if not dockerfile.is_file():
            raise BadInput(f"{folder}: has no {build.dockerfile}. Add one, or name an image that is built.")
        text = read_text(dockerfile)
        for name, value in build.args.items():
            text = _with_argument_default(text, name, value or "")

        # The settings hold what the Compose file means, so how it was saved must not change the digest.
        def is_unused_compose_file(path: str) -> bool:
            return path == FILE_NAME and path not in text

        return read_tree(folder, is_unused_compose_file, modes=True) | {"Dockerfile": Entry(text.encode())}


def read(folder: Path, task_variables: Mapping[str, str]) -> Compose:
    """Reads the folder's Compose file, in which Harbor lets the variables of task.toml be used."""
    path = folder / FILE_NAME
    if not path.is_file():
        return Compose(Document(path), ComposeFile(), {})
    defaults = read_env_file(folder / ".env", task_variables) if (folder / ".env").is_file() else {}
    # An empty value in a .env file is a place for the user's own, which then comes from the host.
    variables = {name: value for name, value in defaults.items() if value} | dict(task_variables)
    document = read_yaml(path)
    document.data = fill_variables(document.data, variables)
    compose = Compose(document, document.parse(ComposeFile), variables)
    if features := list(_unsupported_features(compose)):
        descriptions = dict.fromkeys(description for _, description in features)
        raise unsupported(document.place(*features[0][0]), " or ".join(descriptions))
    return compose


def volumes_of(service: ComposeService) -> list[str]:
    """Returns a service's volumes in the short spelling, without those of the type tmpfs."""
    entries = []
    for volume in service.volumes:
        if isinstance(volume, str):
            entries.append(volume)
        elif volume.type != "tmpfs":
            entries.append(_short_spelling(volume))
    return entries


def _short_spelling(volume: ComposeVolume) -> str:
    if not volume.source:
        return volume.target
    is_relative = volume.type == "bind" and not is_host_path(volume.source)
    source = f"./{PurePosixPath(volume.source)}" if is_relative else volume.source
    options = [name for name, is_set in {"ro": volume.read_only, **volume.volume}.items() if is_set]
    return ":".join([source, volume.target, ",".join(options)]).removesuffix(":")


def is_log_volume(entry: str) -> bool:
    """Returns True for a volume of Harbor's own log folders, which `main` has without asking."""
    return _LOG_VOLUME.match(entry) is not None


def _unsupported_features(compose: Compose) -> Iterator[_Feature]:
    content = compose.content
    yield from _unknown_keys(content, ())
    for name, service in compose.services.items():
        location = ("services", name)
        yield from _unknown_keys(service, location)
        for key, description in _unsupported_values(name, service):
            yield (*location, key), description
    for name, volume in content.volumes.items():
        yield from _unknown_keys(volume, ("volumes", name))
        if volume.driver != "local":
            yield ("volumes", name), f"the volume driver {volume.driver}"
    for name, network in content.networks.items():
        yield from _unknown_keys(network, ("networks", name))
        if network.driver != "bridge":
            yield ("networks", name), f"the network driver {network.driver}"


def _unknown_keys(part: object, location: Location) -> Iterator[_Feature]:
    """Yields the keys that Airlock does not know, at any depth of one part of the file."""
    if isinstance(part, list | dict):
        for key, item in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _unknown_keys(item, (*location, key))
    if not isinstance(part, LenientModel):
        return
    for key in part.model_extra or {}:
        if key not in _HARMLESS_KEYS and not key.startswith("x-"):
            yield (*location, key), f"the Compose key '{key}'"
    # The parts of the file itself are walked one by one, since a service may never start.
    if not isinstance(part, ComposeFile):
        for key in sorted(part.model_fields_set & type(part).model_fields.keys()):
            yield from _unknown_keys(getattr(part, key), (*location, key))


def _unsupported_values(name: str, service: ComposeService) -> Iterator[tuple[str, str]]:
    """Yields each key of a service whose value is refused, with a description of that."""
    if service.privileged:
        yield "privileged", "the Compose key 'privileged'"
    if not service.platform.startswith("linux"):
        yield "platform", f"the platform {service.platform}"
    if service.network_mode not in (None, "none", "bridge"):
        yield "network_mode", f"network_mode: {service.network_mode}"
    if "host-gateway" in service.extra_hosts.values():
        yield "extra_hosts", "the host's network (host-gateway)"
    if "$" in (service.image or ""):
        yield "image", "an image that a variable of the host names"
    if any(value is None or "$" in value for value in service.build.args.values()):
        yield "build", "build arguments taken from the host"
    for volume in service.volumes:
        if isinstance(volume, ComposeVolume) and volume.type not in ("volume", "bind", "tmpfs"):
            yield "volumes", f"volumes of the type {volume.type}"
    for entry in volumes_of(service):
        source, colon, _ = entry.partition(":")
        if colon and is_host_path(source) and not (name == MAIN and is_log_volume(entry)):
            yield "volumes", f"host paths in volumes ({source})"
    if name == MAIN:
        yield from _unsupported_in_main(service)
    elif service.depends_on.get(MAIN, "service_started") != "service_started":
        yield "depends_on", "a service that waits for more than the start of 'main'"


def _unsupported_in_main(main: ComposeService) -> Iterator[tuple[str, str]]:
    command = " ".join(main.command) if isinstance(main.command, list) else main.command
    if command is not None and not _IDLE_COMMAND.fullmatch(command):
        yield "command", "a command of 'main' that does more than idle"
    for key in ("entrypoint", "hostname"):
        if getattr(main, key) is not None:
            yield key, f"the Compose key '{key}' for 'main'"


def _with_argument_default(dockerfile: str, name: str, value: str) -> str:
    """Makes `value` the default in each `ARG name` line of a Dockerfile's text."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    declaration = re.compile(rf"^(\s*(?i:ARG)\s+{re.escape(name)})(=.*)?$", re.MULTILINE)
    return declaration.sub(lambda found: f'{found[1]}="{escaped}"', dockerfile)
