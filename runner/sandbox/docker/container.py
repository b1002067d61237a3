"""Creates, starts and kills one Docker container, and copies files in and out of it."""

import math
import shlex
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from http import HTTPStatus
from typing import Any, NamedTuple, Self

from docker.errors import APIError
from docker.types import Mount
from tenacity import retry, retry_if_exception_type, stop_after_attempt, stop_after_delay, wait_exponential

from runner.errors import Fault
from runner.results import Stop
from runner.sandbox.archive import Member, Upload
from runner.sandbox.docker.container_options import ContainerOptions, host_config
from runner.sandbox.docker.download import download
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import IMAGE_LABEL, OWNER_LABEL, container_name, this_process
from runner.sandbox.docker.stream import Stream
from runner.sandbox.docker.usage import Usage
from runner.sandbox.model import scope
from runner.sandbox.protocols import FileSource

_HOSTNAME = "airlock"
_HOSTS_FILE = f"127.0.0.1 localhost {_HOSTNAME}\n::1 localhost\n"
_POLL_SECONDS = 0.02


def read_only(volume: str, path: str) -> Mount:
    """Returns a read-only mount of a volume."""
    return Mount(path, volume, read_only=True, no_copy=True)


def writable(volume: str | None, path: str) -> Mount:
    """Returns a writable mount of a volume. With no name, the volume is new and goes with its container."""
    return Mount(path, volume, no_copy=True, labels={OWNER_LABEL: this_process()})


class _StartTime(NamedTuple):
    """Says when a container started. Only the wall clock runs on while this host sleeps."""

    monotonic: float
    wall: float


class Container(FileSource):
    """Represents one container, which is created with this object and removed at the end of a `with` block.

    After `start` it idles, and a `Shell` runs commands in it. Files can be copied without starting it.
    """

    def __init__(
        self,
        engine: Engine,
        image: str,
        options: ContainerOptions | None = None,
        *,
        mounts: Sequence[Mount] = (),
    ) -> None:
        self.engine = engine
        self.image = image
        self.options = options or ContainerOptions()
        self.name = container_name(self.options.lifetime)
        # This names the limit for which Airlock killed the container, if it did.
        self.halted: Stop | None = None
        # This is set if a stall may have harmed a command, so that a failure in the container proves nothing.
        self.disturbance: Fault | None = None
        self.has_run_command = False
        self.is_removed = False
        # The disk limit needs the free room on the engine's disk when it was set, and Airlock's own writes.
        self.free_bytes_at_start: int | None = None
        self.bytes_uploaded = 0
        # This is the kernel's line about the root file system, from before any command has run. Only
        # the containerd store needs it.
        self.root_mount = ""
        self._is_killed = False
        self._kill_lock = threading.Lock()
        self._started_at: _StartTime | None = None
        self._files = dict(self.options.files)
        if self.options.disables_networking and self.options.has_hosts_file:
            # The engine writes this file only for a container with networking.
            self._files["/etc/hosts"] = _HOSTS_FILE
        self.mounts = mounts
        container_id = engine.create_container(self.name, self._config(mounts))
        self.usage = Usage(engine, container_id, self.options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_removed = True
        if self.options.is_removed_behind:
            self.engine.remove_container_behind(self.name)
        else:
            self.engine.remove_container(self.name)

    @property
    def _main_process_writes_files(self) -> bool:
        """An upload takes over half as long as a start, so a shell in the main process writes the files.

        That is not possible if an entrypoint runs before the shell, or a text has a NUL, which shells drop.
        """
        has_nul = any("\0" in text for text in self._files.values())
        return bool(self._files) and not self.options.entrypoint and not has_nul

    def _config(self, mounts: Sequence[Mount]) -> dict[str, Any]:
        """Returns the arguments for the SDK's `create_container`."""
        options = self.options
        script = f"exec sleep {math.ceil(options.lifetime)}"
        if self._main_process_writes_files:
            # This shell runs what `start` sends to its stdin.
            script = f"sh; {script}"
        labels = {IMAGE_LABEL: scope()}
        if options.has_owner_label:
            labels[OWNER_LABEL] = this_process()
        private = options.private
        hostname = (private and private.hostname) or _HOSTNAME
        endpoints = {options.network: {"Aliases": list(private.aliases)}} if private else None
        has_own_hostname = not options.network.startswith(("container:", "host"))
        return {
            "image": self.image,
            "host_config": host_config(self.engine, options, mounts),
            "networking_config": {"EndpointsConfig": endpoints} if endpoints else None,
            "entrypoint": [*options.entrypoint, "sh", "-c", script],
            "command": [],
            "stdin_open": options.has_stdio or self._main_process_writes_files,
            "user": options.user,
            "hostname": hostname if has_own_hostname else None,
            "network_disabled": options.disables_networking,
            "healthcheck": {"test": ["NONE"]},
            "labels": labels,
        }

    def start(self) -> None:
        """Starts the container, or starts it again after it has stopped, and writes its `files`."""
        # A second start would hide that its processes were lost at the end of its lifetime.
        self._check_lifetime()
        if not self._main_process_writes_files:
            self._upload_files()
            self._start_main_process()
            return
        writes = " && ".join(f"printf %s {shlex.quote(text)} >{path}" for path, text in self._files.items())
        with closing(self.attach()) as stream:
            self._start_main_process()
            look = "read -r mount </proc/self/mountinfo" if self.engine.uses_containerd_store else "mount="
            script = f'{look}; {writes}; echo "$? $mount"; exit\n'
            answer = stream.ask(script.encode(), self.engine.api.timeout).decode(errors="replace")
            exit_code, _, mount = answer.partition(" ")
            if not self.has_run_command:
                self.root_mount = mount
            if exit_code != "0":
                self._upload_files()

    def _start_main_process(self) -> None:
        self._started_at = _StartTime(time.monotonic(), time.time())
        with self.engine.calling("start a container") as api:
            api.start(self.name)
        self._is_killed = False
        self.halted = None
        self.usage.begin()

    def _upload_files(self) -> None:
        if self._files:
            upload = Upload()
            for path, text in self._files.items():
                upload.file(path, text)
            self.upload(upload)

    def attach(self, *, has_output: bool = True) -> Stream:
        """Connects to the standard streams of the main process. Call this before `start`."""
        with self.engine.calling("attach to a container") as api:
            streams = {"stream": 1, "stdin": 1, "stdout": int(has_output), "stderr": int(has_output)}
            return Stream(api, f"/containers/{self.name}/attach", params=streams)

    @retry(
        retry=retry_if_exception_type(Fault),
        wait=wait_exponential(multiplier=0.1),
        stop=stop_after_attempt(6) | (stop_after_attempt(2) & stop_after_delay(10)),
        reraise=True,
    )
    def kill(self) -> None:
        """Ends all processes, and returns once they are gone. A kill that fails is tried again."""
        with self._kill_lock, self.engine.calling("kill a container") as api:
            if self._is_killed:
                return
            self.usage.read_cgroup()
            try:
                api.kill(self.name)
            except APIError as error:
                # A conflict means that the container has already stopped.
                if error.status_code != HTTPStatus.CONFLICT and self.state["Running"]:
                    raise
            api.wait(self.name, timeout=api.timeout)
            self._is_killed = True
            # Podman unmounts the files a moment later, which would cut a copy of them short.
            give_up_at = time.monotonic() + api.timeout
            while (
                self.engine.is_podman and self.state["Status"] != "exited" and time.monotonic() < give_up_at
            ):
                time.sleep(_POLL_SECONDS)

    def halt(self, reason: Stop) -> None:
        """Kills the container for passing a limit. Any thread may call this, and the first reason stays."""
        self.halted = self.halted or reason
        self.kill()

    def set_paused(self, paused: bool) -> None:
        with self.engine.calling("pause or resume a container") as api:
            if paused:
                api.pause(self.name)
            else:
                api.unpause(self.name)

    def set_online(self, online: bool) -> None:
        """Connects or disconnects a container that was created with the open network or a private one."""
        with self.engine.calling("change a container's network") as api:
            if online:
                api.connect_container_to_network(self.name, "bridge")
            else:
                api.disconnect_container_from_network(self.name, "bridge")

    def join_further_networks(self) -> None:
        """Connects the container to the rest of its private networks. Older engines create it with one."""
        if private := self.options.private:
            with self.engine.calling("connect a container to a network") as api:
                for network in private.names[1:]:
                    api.connect_container_to_network(self.name, network, aliases=list(private.aliases))

    def log(self) -> bytes:
        with self.engine.calling("read a container's log", timeout="short") as api:
            return bytes(api.logs(self.name))

    def inspect(self) -> dict[str, Any]:
        """Returns the engine's description of the container."""
        with self.engine.calling("inspect a container") as api:
            return dict(api.inspect_container(self.name))

    @property
    def state(self) -> dict[str, Any]:
        """This is the `State` part of `inspect`. Each use asks the engine."""
        return dict(self.inspect()["State"])

    def ran_out_of_memory(self) -> bool:
        # Until the container stops, older engines report this only in their events.
        return bool(self.state["OOMKilled"]) or bool(self.events("oom"))

    def check_not_ended_from_outside(self) -> None:
        """Raises a Fault if something other than its own processes or Airlock ended the container."""
        if self._is_killed or self.halted:
            return
        if self.events("kill"):
            raise Fault("engine", "a container was stopped or removed from outside Airlock", transient=True)
        self._check_lifetime()

    def _check_lifetime(self) -> None:
        """Raises a Fault if the container's lifetime is over, as happens when Airlock is stopped for long."""
        if self._started_at is None or self.halted:
            return
        lifetime = self.options.lifetime
        age = time.monotonic() - self._started_at.monotonic
        age_with_sleep = time.time() - self._started_at.wall
        # Only a remote engine runs on while this host sleeps.
        if age >= lifetime or (age_with_sleep >= lifetime and not self.state["Running"]):
            raise Fault("engine", "a container reached the end of its lifetime while in use", transient=True)

    def events(self, *actions: str, until: float | None = None) -> list[dict[str, Any]]:
        """Returns the container's events of these kinds, among the last 256 that the engine keeps."""
        with self.engine.calling("read the engine's events") as api:
            end = until or self.engine.time()
            filters = {"container": self.name, "event": list(actions)}
            return list(api.events(since=1, until=f"{end:.9f}", filters=filters, decode=True))

    def upload(self, upload: Upload, folder: str = "/") -> None:
        def counted_chunks() -> Iterator[bytes]:
            for chunk in upload.chunks():
                self.bytes_uploaded += len(chunk)
                yield chunk

        with self.engine.calling("copy files into a container", timeout="long") as api:
            api.put_archive(self.name, folder, counted_chunks())

    def download(self, path: str) -> Iterator[Member]:
        return download(self.engine, self.name, path)

    def commit(self, name: str, comment: str = "") -> str:
        """Saves the container's files as the image `name`, and returns that image's id."""
        repository, _, tag = name.rpartition(":")
        labels = {IMAGE_LABEL: scope()}
        # A commit cannot remove a label, so the owner's is emptied.
        if OWNER_LABEL in (self.inspect()["Config"].get("Labels") or {}):
            labels[OWNER_LABEL] = ""
        config = {"Entrypoint": [], "Cmd": ["sh"], "Labels": labels}
        with self.engine.calling("save an image", timeout="long") as api:
            return str(api.commit(self.name, repository, tag, message=comment, conf=config)["Id"])
