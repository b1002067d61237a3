"""Implements `Backend` on a Docker engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from docker.types import Mount

from runner.sandbox.docker import cgroup, cleanup, doctor, volumes
from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.build_container import run_alone
from runner.sandbox.docker.container import Container, read_only
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_store import is_snapshot, remove_image
from runner.sandbox.docker.images import ensure_image, ensure_service_image, missing_images
from runner.sandbox.docker.sandbox import DockerSandbox, SharedNetwork
from runner.sandbox.docker.services import RunningServices
from runner.sandbox.docker.snapshots import restore_volumes
from runner.sandbox.docker.space import warn_of_low_disk
from runner.sandbox.model import (
    BuiltImage,
    CleanOptions,
    Diagnosis,
    ExecResult,
    ImageSource,
    NetworkMode,
    Removed,
    SandboxSpec,
    Volume,
)
from runner.sandbox.protocols import Backend, FileSource, Sandbox
from runner.task.model import Task
from runner.task.services import MAIN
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

    def available_memory(self) -> int | None:
        return cgroup.available_memory() if cgroup.is_readable(self.engine) else None

    def build(self, task: Task) -> BuiltImage:
        return ensure_image(self.engine, task)

    def missing_images(self, task: Task) -> Sequence[str]:
        return missing_images(self.engine, task)

    def is_installed(self, script: str, path: str) -> bool:
        return volumes.is_installed(self.engine, script, path)

    def build_service(self, source: ImageSource) -> str:
        return ensure_service_image(self.engine, source)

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
        joined = network if isinstance(network, DockerSandbox) else None
        shared = joined.network if joined else None
        sandboxes = {}
        with ExitStack() as stack:
            services = shared.services if shared else self._prepare_services(specs, network, stack)
            for name, spec in specs.items():
                options = self._options(spec, joined)
                if shared:
                    options = replace(options, network=f"container:{shared.owner.name}")
                else:
                    own_mode = "none" if network == "none" else "open"
                    options = replace(options, network=own_mode, shares_network=len(specs) > 1)
                # A network, a volume or a snapshot can go only after its containers, and so can the
                # container that another has joined under Podman.
                is_awaited = (
                    services or joined or options.volumes_from or spec.snapshot or self.engine.is_podman
                )
                options = replace(options, is_removed_behind=not is_awaited)
                mounts = self._cached_volumes(spec)
                if services:
                    options = services.options_for_main(options)
                    mounts += services.volumes.mounts_of(MAIN) if spec.services else []
                container = stack.enter_context(
                    Container(self.engine, spec.snapshot or spec.image, options, mounts=mounts)
                )
                if shared is None:
                    container.join_further_networks()
                    shared = SharedNetwork(container, is_online=options.network == "open", services=services)
                    shared.set_online(network == "open")
                sandboxes[name] = stack.enter_context(closing(DockerSandbox(container, spec, shared)))
                start = partial(_start, container, spec, services, is_joining=joined is not None)
                if services and spec.services and not joined:
                    services.start_around(start)
                else:
                    start()
            yield sandboxes

    def install(self, name: str, script: str, path: str) -> Volume:
        return Volume(volumes.installed(self.engine, name, script, path), path)

    def run_build_step(self, script: str, files: Tree, volumes: Sequence[Volume] = ()) -> ExecResult:
        mounts = [read_only(volume.name, volume.path) for volume in volumes]
        return run_alone(self.engine, ensure_base(self.engine), script, files, mounts)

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
        cleanup.remove_abandoned(self.engine)
        warn_of_low_disk(self.engine)

    def is_reachable(self) -> bool:
        return self.engine.answers()

    def describe(self) -> Mapping[str, str | int | None]:
        return {key: self.engine.info.get(key) for key in _DESCRIBED_KEYS}

    def diagnose(self) -> Sequence[Diagnosis]:
        return list(doctor.diagnose(self.engine))

    def clean(self, options: CleanOptions) -> Sequence[Removed]:
        return cleanup.clean(self.engine, options)

    def _prepare_services(
        self, specs: Mapping[str, SandboxSpec], network: NetworkMode | Sandbox, stack: ExitStack
    ) -> RunningServices | None:
        """Creates the services of a new set of sandboxes, if it has any. They start with their sandbox."""
        for spec in specs.values():
            if spec.services and isinstance(network, str):
                return RunningServices(self.engine, spec.services, spec, network, stack)
        return None

    def _cached_volumes(self, spec: SandboxSpec) -> list[Mount]:
        cached = [volume for volume in spec.volumes if volume.name not in self._volume_holders]
        return [read_only(volume.name, volume.path) for volume in cached]

    def _options(self, spec: SandboxSpec, joined: DockerSandbox | None) -> ContainerOptions:
        held = [volume for volume in spec.volumes if volume.name in self._volume_holders]
        return ContainerOptions(
            lifetime=spec.lifetime + spec.may_wait,
            may_wait=spec.may_wait,
            limits=spec.limits,
            has_hosts_file=True,
            has_capabilities=spec.has_capabilities,
            allows_sudo=spec.allows_sudo,
            volumes_from=[f"{volume.name}:ro" for volume in held],
            sees_processes_of=joined.container_name if joined and spec.sees_processes else None,
            # The idle command runs as root where it can, so that an unprivileged agent cannot signal it.
            user=spec.user if spec.entrypoint else "0",
            entrypoint=spec.entrypoint,
            has_stdio=spec.has_stdio,
            files=spec.files,
        )


def _start(
    container: Container, spec: SandboxSpec, services: RunningServices | None, *, is_joining: bool
) -> None:
    """Copies in what a sandbox must have before its first program runs, and starts it."""
    restore_volumes(container, is_joining=is_joining)
    if services and spec.services and not is_snapshot(container.image):
        services.volumes.copy_single_files(MAIN, container)
    if spec.first_upload:
        container.upload(spec.first_upload)
    container.start()
