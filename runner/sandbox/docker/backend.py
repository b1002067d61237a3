"""Implements `Backend` on a Docker engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

from runner.sandbox.docker import cleanup, doctor, volumes
from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.container import Container, ContainerOptions, read_only
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_store import remove_image
from runner.sandbox.docker.images import ensure_image
from runner.sandbox.docker.sandbox import DockerSandbox, SharedNetwork
from runner.sandbox.docker.snapshots import restore_volumes
from runner.sandbox.docker.space import warn_of_low_disk
from runner.sandbox.model import (
    BuiltImage,
    CleanOptions,
    Diagnosis,
    NetworkMode,
    Removed,
    SandboxSpec,
    Volume,
)
from runner.sandbox.protocols import Backend, FileSource, Sandbox
from runner.task.model import Task
from runner.task.tree import Tree

_DESCRIBED_KEYS = ("ServerVersion", "Architecture", "CgroupVersion", "NCPU")


class DockerBackend(Backend):
    """Runs each sandbox as a container on the engine of DOCKER_HOST or of the current Docker context."""

    def __init__(self, notify: Callable[[str], None], build_network: str | None) -> None:
        self.engine = Engine(build_network, notify)
        self.closing = self.engine.closing
        # A volume that is not cached has no name of its own, and goes by that of the container that holds it.
        self._volume_holders: set[str] = set()

    def notify(self, text: str) -> None:
        self.engine.notify(text)

    @property
    def cpus(self) -> int:
        return int(self.engine.info["NCPU"])

    @property
    def memory_bytes(self) -> int:
        return int(self.engine.info["MemTotal"])

    def build(self, task: Task) -> BuiltImage:
        return ensure_image(self.engine, task)

    def base_image(self) -> str:
        return ensure_base(self.engine)

    def has_image(self, name: str) -> bool:
        return self.engine.has_image(name)

    @contextmanager
    def open_image(self, name: str) -> Iterator[FileSource]:
        with Container(self.engine, name) as container:
            restore_volumes(container)
            yield container

    def remove_image(self, name: str) -> None:
        remove_image(self.engine, name)

    @contextmanager
    def start(
        self, specs: Mapping[str, SandboxSpec], network: NetworkMode | Sandbox = "none"
    ) -> Iterator[Mapping[str, Sandbox]]:
        # The first container owns the network, and each later one joins it.
        shared = network.network if isinstance(network, DockerSandbox) else None
        joined = network.container_name if isinstance(network, DockerSandbox) else None
        own_mode = "none" if network == "none" else "open"
        sandboxes = {}
        with ExitStack() as stack:
            for name, spec in specs.items():
                mode = f"container:{shared.owner.name}" if shared else own_mode
                container = stack.enter_context(
                    self._create(spec, mode, joined, shares_network=len(specs) > 1)
                )
                if shared is None:
                    shared = SharedNetwork(container, is_online=mode == "open")
                    shared.set_online(network == "open")
                restore_volumes(container)
                if spec.first_upload:
                    container.upload(spec.first_upload)
                sandboxes[name] = stack.enter_context(closing(DockerSandbox(container, spec, shared)))
                container.start()
            yield sandboxes

    def install(self, name: str, script: str, path: str) -> Volume:
        return Volume(volumes.installed(self.engine, name, script, path), path)

    def create_volume(self, files: Tree, path: str, image: str, *, is_cached: bool) -> Volume:
        if is_cached:
            return Volume(volumes.with_files(self.engine, files, image), path)
        holder = volumes.create_holder(self.engine, files, image, path)
        self._volume_holders.add(holder.name)
        return Volume(holder.name, path)

    def remove_volume(self, volume: Volume) -> None:
        if volume.name in self._volume_holders:
            self.engine.remove_container(volume.name)
            self._volume_holders.discard(volume.name)

    def close(self) -> None:
        self.engine.close()

    def prepare(self) -> None:
        doctor.require_limits(self.engine)
        cleanup.remove_abandoned_containers(self.engine)
        warn_of_low_disk(self.engine)

    def is_reachable(self) -> bool:
        return self.engine.answers()

    def describe(self) -> Mapping[str, str | int | None]:
        return {key: self.engine.info.get(key) for key in _DESCRIBED_KEYS}

    def diagnose(self) -> Sequence[Diagnosis]:
        return list(doctor.diagnose(self.engine))

    def clean(self, options: CleanOptions) -> Sequence[Removed]:
        return cleanup.clean(self.engine, options)

    def _create(
        self, spec: SandboxSpec, network: str, joined: str | None, *, shares_network: bool
    ) -> Container:
        mounts = []
        volumes_from = []
        for volume in spec.volumes:
            if volume.name in self._volume_holders:
                volumes_from.append(f"{volume.name}:ro")
            else:
                mounts.append(read_only(volume.name, volume.path))
        options = ContainerOptions(
            lifetime=spec.lifetime,
            limits=spec.limits,
            network=network,
            shares_network=shares_network,
            has_hosts_file=True,
            has_capabilities=spec.has_capabilities,
            allows_sudo=spec.allows_sudo,
            volumes_from=volumes_from,
            sees_processes_of=joined if spec.sees_processes else None,
            # The idle command runs as root where it can, so that an unprivileged agent cannot signal it.
            user=spec.user if spec.entrypoint else "0",
            entrypoint=spec.entrypoint,
            has_stdio=spec.has_stdio,
            files=spec.files,
        )
        return Container(self.engine, spec.snapshot or spec.image, options, mounts=mounts)
