"""Makes volumes that are filled once, and then mounted read-only into any task's container."""

from collections.abc import Callable
from contextlib import suppress

from docker.errors import NotFound

from runner.files import digest
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker.base_image import base_name, ensure_base
from runner.sandbox.docker.build_container import run_step, start_build_container
from runner.sandbox.docker.container import Container, writable
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import OWNER_LABEL
from runner.sandbox.docker.process import Shell
from runner.sandbox.model import scope
from runner.task.tree import Tree, tree_digest

# A volume cannot get a label later. So a second, empty volume with this suffix marks the first as complete.
COMPLETE_SUFFIX = "-whole"
_COPY_PATH = "/airlock-files"
_INSTALL_SECONDS = 7200
_LONGEST_RUN_SECONDS = 30 * 24 * 3600


def volume_owner() -> str:
    """Returns the owner label of cached volumes, which outlive the process that made them."""
    return f"cache-{scope()}"


def installed(engine: Engine, program: str, script: str, path: str) -> str:
    """Returns the name of a volume that `script` has filled.

    The script runs once, as root in the base image, with the volume at `path` and that path in $PREFIX.
    """

    def install(volume: str) -> None:
        base = ensure_base(engine)
        engine.notify(f"Installing {program}. This happens once.")
        with start_build_container(engine, base, _INSTALL_SECONDS, mounts=[writable(volume, path)]) as root:
            shell = Shell(root.container, workdir="/tmp", env={**root.env, "PREFIX": path, "HOME": "/root"})
            steps = f'set -e\n{script}\nchmod -R a+rX "$PREFIX"'
            run_step(shell, steps, Deadline(_INSTALL_SECONDS), f"the install of {program}")

    return _ensure_volume(engine, digest(script, path, base_name()), install)


def is_installed(engine: Engine, script: str, path: str) -> bool:
    name = _volume_name(digest(script, path, base_name()))
    return _volumes_named(engine, name) >= {name, name + COMPLETE_SUFFIX}


def with_files(engine: Engine, files: Tree, image: str) -> str:
    """Returns the name of a cached volume that holds these files. Any `image` will do for the copy."""

    def copy(volume: str) -> None:
        with Container(engine, image, mounts=[writable(volume, _COPY_PATH)]) as container:
            container.upload(Upload().tree("", files), _COPY_PATH)

    return _ensure_volume(engine, tree_digest(files), copy)


def create_holder(engine: Engine, files: Tree, image: str, path: str) -> Container:
    """Returns a container that never starts, and has these files in a volume at `path`.

    Other containers mount the volume with `volumes_from`. It goes when its holder does, so it suits secrets.
    """
    options = ContainerOptions(lifetime=_LONGEST_RUN_SECONDS)
    holder = Container(engine, image, options, mounts=[writable(None, path)])
    holder.upload(Upload().tree("", files), path)
    return holder


def _ensure_volume(engine: Engine, inputs_digest: str, fill: Callable[[str], None]) -> str:
    """Returns the name of the volume for these inputs. Unless it is complete, it is made and filled first."""
    name = _volume_name(inputs_digest)
    marker = name + COMPLETE_SUFFIX
    labels = {OWNER_LABEL: volume_owner()}
    with engine.lock(name), engine.calling("prepare a volume") as api:
        present = _volumes_named(engine, name)
        if name not in present or marker not in present:
            for incomplete in present:
                with suppress(NotFound):
                    api.remove_volume(incomplete)
            api.create_volume(name, labels=labels)
            fill(name)
            api.create_volume(marker, labels=labels)
    return name


def _volume_name(inputs_digest: str) -> str:
    return f"airlock-{digest(scope(), inputs_digest)}"


def _volumes_named(engine: Engine, start: str) -> set[str]:
    with engine.calling("list volumes") as api:
        return {volume["Name"] for volume in api.volumes(filters={"name": start})["Volumes"] or []}
