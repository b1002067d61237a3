"""Reads the files that a task's services need: their build contexts, and what their `volumes` copy.

The files get fixed paths, and the services' settings are rewritten to name those. So a stored task has one
layout, and the same digest, whichever format it came from.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from runner.documents import Document
from runner.errors import BadInput
from runner.task.mounts import Mount, parse_volume
from runner.task.services import Service
from runner.task.tree import Entry, Tree, read_tree

_BUILDS = "services"
_COPIES = "mounts"


def read_service_files(
    services: Mapping[str, Service], folder: Path, document: Document, read_context: Callable[[str], Tree]
) -> tuple[dict[str, Service], Tree]:
    """Returns the rewritten services and their files.

    The sources of `volumes` are relative to `folder`. `read_context` returns a service's build context.
    """
    files: dict[str, Entry] = {}
    copies: dict[str, str] = {}
    rewritten = {}
    for name, service in services.items():
        build = None
        if service.build:
            build = f"{_BUILDS}/{name}"
            files |= {f"{build}/{path}": entry for path, entry in read_context(name).items()}
        volumes = []
        for entry in service.volumes:
            mount = parse_volume(entry)
            if mount.kind == "copy":
                if mount.source not in copies:
                    copies[mount.source] = f"{_COPIES}/{len(copies) + 1}"
                    place = document.place("services", name, "volumes")
                    files |= _read_copy(folder, mount.source, copies[mount.source], place)
                entry = f"./{copies[mount.source]}:{entry.partition(':')[2]}"
            volumes.append(entry)
        rewritten[name] = service.model_copy(update={"build": build, "volumes": volumes})
    for name, path in _files_in_shared_volumes(rewritten, files):
        raise BadInput(
            f"{document.place('services', name, 'volumes')}: the file {path} would lie in a volume that is "
            "shared or read-only. Mount it at another path."
        )
    return rewritten, files


def files_under(files: Tree, folder: str) -> Tree:
    """Returns the entries under a folder of a tree, by their paths relative to that folder."""
    prefix = f"{folder}/"
    return {path.removeprefix(prefix): entry for path, entry in files.items() if path.startswith(prefix)}


def single_file(files: Tree, mount: Mount) -> Entry | None:
    """Returns the file that a mount copies, or None if the mount is a folder."""
    entry = files.get(mount.source) if mount.kind == "copy" else None
    return entry if entry and entry.kind == "file" else None


def _read_copy(folder: Path, source: str, stored_as: str, place: str) -> Tree:
    path = (folder / source).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise BadInput(f"{place}: ./{source} is a link to a host path. Replace it with a copy.")
    if path.is_file():
        return {stored_as: read_tree(path.parent, lambda name: name != path.name, modes=True)[path.name]}
    if not path.is_dir():
        raise BadInput(f"{place}: volumes names ./{source}, which is missing. Add it, or use a named volume.")
    tree = {f"{stored_as}/{name}": entry for name, entry in read_tree(path, modes=True).items()}
    return tree or {stored_as: Entry(kind="folder")}


def _files_in_shared_volumes(services: Mapping[str, Service], files: Tree) -> Iterator[tuple[str, str]]:
    """Yields each service and path at which a single file cannot be copied for that service alone."""
    sources = [mount.source for service in services.values() for mount in service.mounts if mount.source]
    for name, service in services.items():
        for file in (mount for mount in service.mounts if single_file(files, mount)):
            for mount in service.mounts:
                is_closed = mount.is_read_only or mount.kind == "tmpfs" or sources.count(mount.source) > 1
                if is_closed and file.path.startswith(f"{mount.path}/"):
                    yield name, file.path
