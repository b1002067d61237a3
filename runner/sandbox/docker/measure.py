"""Measures what a container has written to the engine's disk: its layer, its volumes and its /etc/hosts.

The quickest way that gives the answer is taken: this host's `du`, if it can read the engine's folders; the
engine's own figure; and last a `du` in a separate container. No program that the agent could change is run.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from docker.errors import APIError
from docker.types import Mount

from runner.errors import Fault
from runner.sandbox.clock import Deadline
from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.download import path_status
from runner.sandbox.docker.engine import api_url
from runner.sandbox.docker.layer import commits_slowly
from runner.sandbox.docker.layer_folder import LAYER_MOUNT_PATH, driver_folders
from runner.sandbox.docker.process import Shell
from runner.text import one_line

_DU = ("du", "-skc")
_DU_SECONDS = 300
# The engine keeps these files outside the layer, and root can write to them.
_NETWORK_FILES = {
    "HostsPath": "/etc/hosts",
    "HostnamePath": "/etc/hostname",
    "ResolvConfPath": "/etc/resolv.conf",
}
# containerd names a container's folder only when it fails to measure it, as with a very long path.
_CONTAINERD_FOLDER = re.compile(r" (/[^:]*?/snapshots/\d+/fs)/")

# For each open descriptor, this prints one line with its file's number of links, identity and blocks, and
# another with its kind of file system.
_LIST_OPEN_FILES = """for fd in /proc/[0-9]*/fd; do
    stat -Lc '%n %h %d:%i %b' "$fd"/*; stat -fc '%n %T' "$fd"/*
done 2>/dev/null"""
_DELETED_FILE = re.compile(r"^(\S+) 0 (\S+) (\d+)$", re.MULTILINE)
_FILE_IN_MEMORY = re.compile(r"^(\S+) tmpfs$", re.MULTILINE)
_LISTING_SECONDS = 60
_STAT_BLOCK_BYTES = 512

# This remembers how much the volumes of a new container hold, by its image's id.
_initial_volume_bytes: dict[str, int] = {}


class DiskMeter:
    """Measures one container. It may run `du` from `trusted_image`, which no agent has changed."""

    def __init__(self, container: Container, trusted_image: str) -> None:
        self._container = container
        self._engine = container.engine
        self._trusted_image = trusted_image
        self._description = container.inspect()
        folders = driver_folders(container, self._description)
        # fuse-overlayfs moves a deleted file that is still open to the WorkDir.
        self._layer_folders = [folders[key] for key in ("UpperDir", "WorkDir") if key in folders]
        mounts = self._description["Mounts"]
        self._volumes = [mount for mount in mounts if mount["Type"] == "volume" and mount["RW"]]

    def bytes_written(self, limit: int, exact: bool = False) -> int:
        """Returns what the container's processes have written, which leaves out what Airlock uploaded.

        Without `exact`, a result within `limit` may be an estimate.
        """
        uploaded = self._container.bytes_uploaded
        exact_above = -1 if exact else limit + uploaded
        written = self._total_bytes(exact_above) - uploaded
        if self._volumes and (exact or written > limit):
            written -= self._volume_bytes_from_image()
        return written

    def _total_bytes(self, exact_above: int) -> int:
        if self._layer_folders:
            volume_folders = [volume["Source"] for volume in self._volumes]
            network_files = [self._description[key] for key in _NETWORK_FILES if self._description.get(key)]
            total = _du_on_host([*volume_folders, *self._layer_folders, *network_files])
            if total is not None:
                return total
        return self._layer_and_volume_bytes(exact_above) + self._network_file_bytes()

    def _layer_and_volume_bytes(self, exact_above: int) -> int:
        # Where a commit is slow, so is the engine's figure: both walk the whole image.
        prefers_du = self._layer_folders and (self._volumes or commits_slowly(self._engine))
        if not prefers_du:
            figure = self._layer_bytes_by_engine()
            # Drivers that name their folder add up the lengths of files, and not the room that they take.
            if figure is not None and (figure <= exact_above or not self._layer_folders):
                return figure + self._volume_bytes()
        if not self._layer_folders:
            raise Fault("engine", "the engine could not measure a container", transient=True)
        try:
            return self._du_in_container(self._layer_folders)
        except Fault:
            # An engine may refuse to mount its own folder.
            figure = self._layer_bytes_by_engine()
            if figure is None:
                raise
            return figure + self._volume_bytes()

    def _layer_bytes_by_engine(self) -> int | None:
        """Returns the engine's figure, or None if it has none. A failure may reveal the layer's folder."""
        with self._engine.calling("measure a container", timeout="long") as api:
            url = api_url(api, f"/containers/{self._container.name}/json")
            try:
                description = api._result(api.get(url, params={"size": 1}, timeout=api.timeout), json=True)
            except APIError as error:
                found = _CONTAINERD_FOLDER.search(str(error.explanation))
                if not found:
                    raise
                self._layer_folders = [found[1]]
                return None
        figure: int = description.get("SizeRw", -1)
        return figure if figure >= 0 else None

    def _volume_bytes(self) -> int:
        if not self._volumes:
            return 0
        total = _du_on_host([volume["Source"] for volume in self._volumes])
        return self._du_in_container([]) if total is None else total

    def _volume_bytes_from_image(self) -> int:
        """Returns how much the engine copied from the image into the volumes, as a new container shows."""
        image = self._description["Image"]
        if image not in _initial_volume_bytes:
            with Container(self._engine, image) as fresh:
                _initial_volume_bytes[image] = DiskMeter(fresh, self._trusted_image)._volume_bytes()
        return _initial_volume_bytes[image]

    def _network_file_bytes(self) -> int:
        # Only root can write to these files, and an agent that can become root keeps its capabilities.
        if "ALL" in (self._description["HostConfig"].get("CapDrop") or ()):
            return 0
        with self._engine.calling("measure a container") as api:
            paths = [path for key, path in _NETWORK_FILES.items() if self._description.get(key)]
            return sum(_file_length(api, self._container.name, path) for path in paths)

    def _du_in_container(self, engine_folders: Sequence[str]) -> int:
        """Measures the volumes, and these folders of the engine's machine."""
        mounts = [
            Mount(f"{LAYER_MOUNT_PATH}-{number}", folder, "bind", read_only=True)
            for number, folder in enumerate(engine_folders)
        ]
        paths = [volume["Destination"] for volume in self._volumes] + [mount["Target"] for mount in mounts]
        options = ContainerOptions(has_capabilities=True, volumes_from=[f"{self._container.name}:ro"])
        for image in self._images_to_try():
            with Container(self._engine, image, options, mounts=mounts) as reader:
                reader.start()
                done = Shell(reader).run(shlex.join([*_DU, *paths]), Deadline(_DU_SECONDS))
            total = _parse_du_total(bytes(done.stdout))
            if total is not None:
                return total
        raise Fault("engine", f"could not measure a container: {one_line(done.output)}", transient=True)

    def _images_to_try(self) -> Iterator[str]:
        yield self._trusted_image
        # A task's image may have no `du`.
        yield ensure_base(self._engine)


def deleted_open_bytes(container: Container, trusted_image: str) -> int:
    """Returns the size of the files that a running container has deleted but still holds open.

    They take room, and no `du` finds them. They are listed from a second container, of `trusted_image`.
    """
    options = ContainerOptions(has_capabilities=True, sees_processes_of=container.name)
    with Container(container.engine, trusted_image, options) as reader:
        reader.start()
        done = Shell(reader).run(_LIST_OPEN_FILES, Deadline(_LISTING_SECONDS))
    listing = done.stdout.decode(errors="replace")
    # Memory has a limit of its own.
    in_memory = set(_FILE_IN_MEMORY.findall(listing))
    blocks_by_file = {}
    for descriptor, file, blocks in _DELETED_FILE.findall(listing):
        if descriptor not in in_memory:
            blocks_by_file[file] = int(blocks)
    return _STAT_BLOCK_BYTES * sum(blocks_by_file.values())


def _file_length(api: Any, container_name: str, path: str) -> int:
    url = api_url(api, f"/containers/{container_name}/archive")
    response = api.head(url, params={"path": path}, timeout=api.timeout)
    return int(path_status(response.headers).get("size", 0))


def _du_on_host(paths: Sequence[str]) -> int | None:
    """Returns the size of these paths of the engine's, or None if this process cannot read all of them.

    Their names are unique to one engine, so a remote engine's paths are never found here by mistake.
    """
    if not all(os.access(path, os.R_OK) for path in paths):
        return None
    with suppress(OSError):
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        # A session of its own keeps Ctrl-C from reaching `du`.
        done = subprocess.run([*_DU, *paths], capture_output=True, start_new_session=True, env=env)
        # The exit code is not checked, because a file that goes away meanwhile is no failure.
        if b"Permission denied" not in done.stderr:
            return _parse_du_total(done.stdout)
    return None


def _parse_du_total(output: bytes) -> int | None:
    last_line = output.strip().rpartition(b"\n")[2]
    kibibytes, _, name = last_line.partition(b"\t")
    if name == b"total" and kibibytes.isdigit():
        return int(kibibytes) * 1024
    return None
