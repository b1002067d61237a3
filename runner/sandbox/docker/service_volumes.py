"""Makes the volumes of a sandbox and its services. They are new for each start, and hold no host path."""

from contextlib import ExitStack

from docker.types import Mount as DockerMount

from runner.sandbox.archive import Upload
from runner.sandbox.docker.container import Container, writable
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import container_name, labels
from runner.sandbox.model import ServiceGroup
from runner.task.mounts import Mount
from runner.task.service_files import files_under, single_file

_COPY_PATH = "/airlock-files"


class ServiceVolumes:
    """Creates each volume when it is first mounted. They are removed when `stack` closes."""

    def __init__(
        self, engine: Engine, group: ServiceGroup, image: str, lifetime: float, stack: ExitStack
    ) -> None:
        """Any `image` will do. It is used to copy files into a volume, and never runs."""
        self._engine = engine
        self._group = group
        self._image = image
        self._lifetime = lifetime
        self._stack = stack
        self._names: dict[tuple[str, str], str] = {}

    def mounts_of(self, name: str) -> list[DockerMount]:
        """Returns the mounts of a service, or of `main`. A second call gives the same volumes."""
        mounts = []
        for mount in self._declared_by(name):
            if single_file(self._group.files, mount):
                continue
            key = (mount.kind, mount.source or f"{name}:{mount.path}")
            if key not in self._names:
                self._names[key] = self._create(mount)
            no_copy = mount.kind != "volume" or "nocopy" in mount.options
            mounts.append(
                DockerMount(mount.path, self._names[key], read_only=mount.is_read_only, no_copy=no_copy)
            )
        return mounts

    def copy_single_files(self, name: str, container: Container) -> None:
        """Copies in each file that a service mounts by itself, since a volume can only be a folder."""
        upload = Upload()
        for mount in self._declared_by(name):
            if file := single_file(self._group.files, mount):
                upload.entry(mount.path, file)
        if not upload.is_empty:
            container.upload(upload)

    def _declared_by(self, name: str) -> list[Mount]:
        service = self._group.services.get(name)
        return service.mounts if service else []

    def _create(self, mount: Mount) -> str:
        name = container_name(self._lifetime)
        driver_options = None
        if mount.kind == "tmpfs":
            # Unlike the engine's own tmpfs mount, a volume can be read from outside, and shared.
            options = [option for option in mount.options if option != "ro"]
            driver_options = {
                "type": "tmpfs",
                "device": "tmpfs",
                "o": ",".join(["nosuid", "nodev", *options]),
            }
        self._stack.enter_context(self._engine.owning("volume", name))
        with self._engine.calling("create a volume") as api:
            api.create_volume(name, driver_opts=driver_options, labels=labels())
        if mount.kind == "copy":
            with Container(self._engine, self._image, mounts=[writable(name, _COPY_PATH)]) as container:
                container.upload(Upload().tree("", files_under(self._group.files, mount.source)), _COPY_PATH)
        return name
