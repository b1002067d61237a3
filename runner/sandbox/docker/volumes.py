"""Volumes that are filled once, and mounted read-only into any task's container."""

from collections.abc import Callable
from contextlib import suppress

from docker.errors import NotFound

from runner.files import digest
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker.base_image import base_name, ensure_base
from runner.sandbox.docker.container import Container, writable
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.images import run_step, workshop
from runner.sandbox.docker.owner import OWNER_LABEL, scope
from runner.sandbox.docker.process import Shell
from runner.task.tree import Tree, tree_digest

_INSTALL_SECONDS = 7200
_LONGEST_RUN_SECONDS = 30 * 24 * 3600


def volume_owner() -> str:
    """These volumes outlive the process that made them."""
    return f"cache-{scope()}"


def installed(engine: Engine, what: str, script: str, path: str) -> str:
    """`script` fills it, as root in the base image, with the volume at `path` and that in $PREFIX."""

    def install(volume: str) -> None:
        base = ensure_base(engine)
        engine.notify(f"Installing {what}. This happens once.")
        with workshop(engine, base, _INSTALL_SECONDS, mounts=[writable(volume, path)]) as root:
            shell = Shell(root.container, workdir="/tmp", env={**root.env, "PREFIX": path, "HOME": "/root"})
            steps = f'set -e\n{script}\nchmod -R a+rX "$PREFIX"'
            run_step(shell, steps, Deadline(_INSTALL_SECONDS), f"the install of {what}")

    return _filled(engine, digest(script, path, base_name()), install)


def cached(engine: Engine, tree: Tree, image: str) -> str:
    """A volume with these files. Any image will do for the copy."""

    def copy(volume: str) -> None:
        with Container(engine, image, mounts=[writable(volume, "/airlock-files")]) as container:
            container.put(Upload().tree("", tree), "/airlock-files")

    return _filled(engine, tree_digest(tree), copy)


def create_holder(engine: Engine, tree: Tree, image: str, path: str) -> Container:
    """Returns a container that never starts, and has these files in a volume at `path`.

    Other containers mount the volume with `volumes_from`. It goes when its holder does, so it suits secrets.
    """
    holder = Container(engine, image, lifetime=_LONGEST_RUN_SECONDS, mounts=[writable(None, path)])
    holder.put(Upload().tree("", tree), path)
    return holder


def _filled(engine: Engine, inputs: str, fill: Callable[[str], None]) -> str:
    name = f"airlock-{digest(scope(), inputs)}"
    # Labels cannot be added later, so a second, empty volume says that the first is whole.
    mark = f"{name}-whole"
    labels = {OWNER_LABEL: volume_owner()}
    with engine.lock(name), engine.calling("prepare a volume") as api:
        present = {volume["Name"] for volume in api.volumes(filters={"name": name})["Volumes"] or []}
        if not {name, mark} <= present:
            for stale in present:
                with suppress(NotFound):
                    api.remove_volume(stale)
            api.create_volume(name, labels=labels)
            fill(name)
            api.create_volume(mark, labels=labels)
    return name
