"""Measures what a container has written to the engine's disk: its layer, its volumes and its /etc/hosts.

The quickest way that gives the answer is taken: this host's `du`, if it can read the engine's folders; the
engine's own figure; and last a `du` in a container of its own. No program that the agent could change is run.
"""

import base64
import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from docker.errors import APIError

from runner.errors import Fault
from runner.sandbox.clock import Deadline
from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.container import Container, Mount
from runner.sandbox.docker.layer import WRITES, commits_slowly
from runner.sandbox.docker.process import Shell
from runner.text import one_line

_SECONDS = 300
_DU = ("du", "-skc")
# The engine keeps these outside the layer, and root can write to them.
_NETWORK_FILES = {
    "HostsPath": "/etc/hosts",
    "HostnamePath": "/etc/hostname",
    "ResolvConfPath": "/etc/resolv.conf",
}
# containerd names a container's folder only when it fails to measure it, as with a very long path.
_CONTAINERD_FOLDER = re.compile(r" (/[^:]*?/snapshots/\d+/fs)/")
# What the volumes of a new container hold, by its image's id.
_initial_bytes: dict[str, int] = {}


class DiskMeter:
    """`image` is one that no agent has changed. Its `du` may be run."""

    def __init__(self, container: Container, image: str) -> None:
        self._container, self._engine, self._image = container, container.engine, image
        self._described = container.describe()
        driver = (self._described.get("GraphDriver") or {}).get("Data") or {}
        # The folders of its layer. fuse-overlayfs moves a deleted file that is still open to the second.
        self._layer: list[str] = [driver[key] for key in ("UpperDir", "WorkDir") if key in driver]
        self._volumes = [
            each for each in self._described["Mounts"] if each["Type"] == "volume" and each["RW"]
        ]

    def bytes_written(self, limit: int, exact: bool = False) -> int:
        """Leaves out what Airlock copied in. Unless `exact`, a result within `limit` may be an estimate."""
        not_its_own = self._container.bytes_put
        written = self._bytes_held(-1 if exact else limit + not_its_own) - not_its_own
        if self._volumes and (exact or written > limit):
            written -= self._bytes_from_image()
        return written

    def _bytes_held(self, exact_above: int) -> int:
        folders = [volume["Source"] for volume in self._volumes] + self._layer
        files = [self._described[key] for key in _NETWORK_FILES if self._described.get(key)]
        if self._layer and (held := _du_on_host([*folders, *files])) is not None:
            return held
        return self._layer_and_volumes(exact_above) + self._network_files()

    def _layer_and_volumes(self, exact_above: int) -> int:
        # Where a commit is slow, so is the engine's figure: both walk the whole image.
        if not self._layer or not (self._volumes or commits_slowly(self._engine)):
            figure = self._layer_by_engine()
            # Drivers that name their folder add up the lengths of files, and not the room that they take.
            if figure is not None and (figure <= exact_above or not self._layer):
                return figure + self._volume_bytes()
        if not self._layer:
            raise Fault("engine", "the engine could not measure a container", transient=True)
        try:
            return self._du_in_container(self._layer)
        except Fault:
            # An engine may refuse to mount its own folder.
            if (figure := self._layer_by_engine()) is None:
                raise
            return figure + self._volume_bytes()

    def _layer_by_engine(self) -> int | None:
        with self._engine.calling("measure a container", slow=True) as api:
            url = f"{api.base_url}/v{api.api_version}/containers/{self._container.name}/json"
            try:
                described = api._result(api.get(url, params={"size": 1}, timeout=api.timeout), json=True)
            except APIError as error:
                if not (found := _CONTAINERD_FOLDER.search(str(error.explanation))):
                    raise
                self._layer = [found[1]]
                return None
        figure: int = described.get("SizeRw", -1)
        return figure if figure >= 0 else None

    def _volume_bytes(self) -> int:
        if not self._volumes:
            return 0
        held = _du_on_host([volume["Source"] for volume in self._volumes])
        return self._du_in_container([]) if held is None else held

    def _bytes_from_image(self) -> int:
        image = self._described["Image"]
        if image not in _initial_bytes:
            with Container(self._engine, image) as new:
                _initial_bytes[image] = DiskMeter(new, self._image)._volume_bytes()
        return _initial_bytes[image]

    def _network_files(self) -> int:
        if self._described["HostConfig"].get("CapDrop"):
            return 0
        with self._engine.calling("measure a container") as api:
            paths = [path for key, path in _NETWORK_FILES.items() if self._described.get(key)]
            return sum(_length(api, self._container.name, path) for path in paths)

    def _du_in_container(self, folders: Sequence[str]) -> int:
        """Measures the volumes, and these folders of the engine's."""
        mounts = [Mount(f"{WRITES}-{n}", folder, "bind", read_only=True) for n, folder in enumerate(folders)]
        paths = [volume["Destination"] for volume in self._volumes] + [mount["Target"] for mount in mounts]
        options: dict[str, Any] = {"mounts": mounts, "volumes_from": [f"{self._container.name}:ro"]}
        # A task's image may have no `du`.
        for image in (self._image, None):
            image = image or ensure_base(self._engine)
            with Container(self._engine, image, privileges=True, **options) as reader:
                reader.start()
                done = Shell(reader).run(shlex.join([*_DU, *paths]), Deadline(_SECONDS))
            if (total := _total(bytes(done.stdout))) is not None:
                return total
        raise Fault("engine", f"could not measure a container: {one_line(done.output)}", transient=True)


def _length(api: Any, container: str, path: str) -> int:
    url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
    stat = api.head(url, params={"path": path}, timeout=api.timeout).headers.get(
        "X-Docker-Container-Path-Stat"
    )
    return int(json.loads(base64.b64decode(stat))["size"]) if stat else 0


def _du_on_host(paths: Sequence[str]) -> int | None:
    """Returns None if this process cannot read all of them. Their names are unique to one engine."""
    if not all(os.access(path, os.R_OK) for path in paths):
        return None
    with suppress(OSError):
        # Its own session keeps Ctrl-C from reaching it. A file that goes away meanwhile is no failure.
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        done = subprocess.run([*_DU, *paths], capture_output=True, start_new_session=True, env=env)
        return None if b"Permission denied" in done.stderr else _total(done.stdout)
    return None


def _total(output: bytes) -> int | None:
    kibibytes, _, name = output.strip().rpartition(b"\n")[2].partition(b"\t")
    return int(kibibytes) << 10 if kibibytes.isdigit() and name == b"total" else None
