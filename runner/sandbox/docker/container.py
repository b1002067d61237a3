"""One container: its limits, its files and its state."""

import math
import shlex
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, Self

from docker.errors import APIError, NotFound
from docker.types import LogConfig
from docker.types import Mount as Mount
from tenacity import retry, retry_if_exception_type, stop_after_attempt, stop_after_delay, wait_exponential

from runner.errors import Fault
from runner.results import Stop
from runner.sandbox.archive import Member, Upload
from runner.sandbox.docker.download import download
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import IMAGE_LABEL, OWNER_LABEL, container_name, scope, this_process
from runner.sandbox.docker.stream import Stream
from runner.sandbox.protocols import FileSource
from runner.task.limits import Limits

HOSTNAME = "airlock"
_HOSTS = f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"
_CONFLICT = 409
# On cgroup v2, older runtimes turn this into the weight that a container has by default.
_SHARES_PER_CPU = 2560
_MAX_SHARES = 1 << 18


def read_only(volume: str, path: str) -> Mount:
    return Mount(path, volume, read_only=True, no_copy=True)


def writable(volume: str | None, path: str) -> Mount:
    """With no name, a volume that goes when its container does."""
    return Mount(path, volume, no_copy=True, labels={OWNER_LABEL: this_process()})


class Container(FileSource):
    """Created, not yet started. Once started it idles, and ends by itself after `lifetime` seconds.

    `network` is none, open, or one of Docker's own modes. `limits=None` is for Airlock's own work.
    `privileges` keeps Docker's default capabilities, and `allows_sudo` lets set-uid programs work.
    `texts` are files, by path, that it has once started. It sees the processes of the one that it `inspects`.
    """

    def __init__(
        self,
        engine: Engine,
        image: str,
        *,
        lifetime: float = 3600,
        limits: Limits | None = None,
        network: str = "none",
        privileges: bool = False,
        allows_sudo: bool = False,
        mounts: Sequence[Mount] = (),
        volumes_from: Sequence[str] = (),
        entrypoint: Sequence[str] = (),
        inspects: "Container | None" = None,
        labelled: bool = True,
        texts: Mapping[str, str] | None = None,
        user: str = "0",
        has_stdio: bool = False,
        shares_network: bool = False,
        has_hosts_file: bool = False,
    ) -> None:
        self.engine = engine
        self.image = image
        self.name = container_name(lifetime)
        # Why Airlock killed it, if that is the reason for its end.
        self.halted: Stop | None = None
        # Why a failure in it proves nothing, if a stall may have harmed its commands.
        self.disturbance: Fault | None = None
        self.has_network, self.has_relay = network != "none", network.startswith("container:")
        self.has_run = False
        # The disk limit needs the room on the engine's disk when it was set, and Airlock's own writes.
        self.free_at_start: int | None = None
        self.bytes_put = 0
        self.peak_memory, self.cpu_seconds = 0, 0.0
        self._killed, self._killing = False, threading.Lock()
        self._lifetime = lifetime
        self._started: tuple[float, float] | None = None
        self._texts = dict(texts or {})
        # Disabling the network saves time, but leaves nothing for another container to join.
        is_network_disabled = network == "none" and not shares_network
        if is_network_disabled and has_hosts_file:
            # The engine writes this file only for a container with networking.
            self._texts["/etc/hosts"] = _HOSTS
        # A copy through the engine costs over half a start, so a shell in the main process writes them.
        self._writes_itself = (
            bool(self._texts) and not entrypoint and "\0" not in "".join(self._texts.values())
        )
        script = ("sh; " if self._writes_itself else "") + f"exec sleep {math.ceil(lifetime)}"
        host = engine.api.create_host_config(
            init=True,
            network_mode={"open": "default"}.get(network, network),
            cap_drop=None if privileges else ["ALL"],
            cap_add=["SYS_PTRACE"] if inspects else None,
            pid_mode=f"container:{inspects.name}" if inspects else None,
            security_opt=None if allows_sudo else ["no-new-privileges"],
            log_config=LogConfig(type="none"),
            mounts=list(mounts),
            volumes_from=list(volumes_from),
            **(_resources(limits, engine) if limits else {}),
        )
        options = {
            "entrypoint": [*entrypoint, "sh", "-c", script],
            "command": [],
            "stdin_open": has_stdio or self._writes_itself,
            "user": user,
            "hostname": None if network.startswith(("container:", "host")) else HOSTNAME,
            "network_disabled": is_network_disabled,
            "healthcheck": {"test": ["NONE"]},
            "labels": {IMAGE_LABEL: scope()} | ({OWNER_LABEL: this_process()} if labelled else {}),
        }
        engine.create(self.name, image=image, host_config=host, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.remove(self.name)

    def start(self) -> None:
        # A second start would hide that its processes were lost.
        self.check_lifetime()
        if not self._writes_itself:
            self._put_texts()
            self._start()
            return
        writes = " && ".join(f"printf %s {shlex.quote(text)} >{path}" for path, text in self._texts.items())
        with closing(self.attach()) as stream:
            self._start()
            if stream.ask(f"{writes}; echo $?; exit\n".encode(), self.engine.api.timeout) != b"0\n":
                self._put_texts()

    def _start(self) -> None:
        self._started = time.monotonic(), time.time()
        with self.engine.calling("start a container") as api:
            api.start(self.name)
        self._killed, self.halted = False, None

    def _put_texts(self) -> None:
        if self._texts:
            upload = Upload()
            for path, text in self._texts.items():
                upload.file(path, text)
            self.put(upload)

    def attach(self) -> Stream:
        """The main process's stdio. Call it before `start`. Its stdin needs `stdin_open=True`."""
        with self.engine.calling("attach to a container") as api:
            streams = {"stream": 1, "stdin": 1, "stdout": 1, "stderr": 1}
            return Stream(api, f"/containers/{self.name}/attach", params=streams)

    @retry(
        retry=retry_if_exception_type(Fault),
        wait=wait_exponential(multiplier=0.1),
        stop=stop_after_attempt(6) | (stop_after_attempt(2) & stop_after_delay(10)),
        reraise=True,
    )
    def kill(self) -> None:
        """Returns once nothing in it runs. A kill that fails is tried again."""
        with self._killing, self.engine.calling("kill a container") as api:
            if self._killed:
                return
            try:
                api.kill(self.name)
            except APIError as error:
                if error.status_code != _CONFLICT and self.state["Running"]:
                    raise
            api.wait(self.name, timeout=api.timeout)
            self._killed = True

    def halt(self, reason: Stop) -> None:
        """Kills it for passing a limit. Safe from any thread; the first reason stays."""
        self.halted = self.halted or reason
        self.kill()

    def set_paused(self, paused: bool) -> None:
        with self.engine.calling("pause or resume a container") as api:
            (api.pause if paused else api.unpause)(self.name)

    def set_online(self, online: bool) -> None:
        """For a container that was made with the open network."""
        with self.engine.calling("change a container's network") as api:
            change = api.connect_container_to_network if online else api.disconnect_container_from_network
            change(self.name, "bridge")

    def describe(self) -> dict[str, Any]:
        with self.engine.calling("inspect a container") as api:
            return dict(api.inspect_container(self.name))

    @property
    def state(self) -> dict[str, Any]:
        return dict(self.describe()["State"])

    def note_use(self, memory: int, cpu_nanoseconds: int) -> None:
        self.peak_memory = max(self.peak_memory, memory)
        self.cpu_seconds = max(self.cpu_seconds, round(cpu_nanoseconds / 1e9, 3))

    def sample_use(self) -> None:
        """The engine takes up to a second to answer."""
        with self.engine.calling("measure a container") as api:
            stats = api.stats(self.name, stream=False, one_shot=True)
        memory, cpu = stats.get("memory_stats") or {}, (stats.get("cpu_stats") or {}).get("cpu_usage") or {}
        self.note_use(memory.get("max_usage") or memory.get("usage", 0), cpu.get("total_usage", 0))

    def ran_out_of_memory(self) -> bool:
        # Before it stops, older engines tell of this in their events alone.
        return bool(self.state["OOMKilled"]) or bool(self.events("oom"))

    def check_undisturbed(self) -> None:
        """Raises a Fault if something other than its own processes or Airlock ended it."""
        if self._killed or self.halted:
            return
        if self.events("kill"):
            raise Fault("engine", "a container was stopped or removed from outside Airlock", transient=True)
        self.check_lifetime()

    def check_lifetime(self) -> None:
        """Raises a Fault if it has ended by itself, as it does during a long stop of Airlock."""
        if self._started is None or self.halted:
            return
        age, age_with_sleep = time.monotonic() - self._started[0], time.time() - self._started[1]
        # Only a remote engine runs on while this host sleeps.
        if age >= self._lifetime or (age_with_sleep >= self._lifetime and not self.state["Running"]):
            raise Fault("engine", "a container reached the end of its lifetime while in use", transient=True)

    def events(self, *actions: str, until: float | None = None) -> list[dict[str, Any]]:
        """Returns its events of these kinds, among the last 256 that the engine keeps."""
        with self.engine.calling("read the engine's events") as api:
            end = f"{until or self.engine.time():.9f}"
            wanted = {"container": self.name, "event": list(actions)}
            return list(api.events(since=1, until=end, filters=wanted, decode=True))

    def put(self, upload: Upload, folder: str = "/") -> None:
        def counted() -> Iterator[bytes]:
            for chunk in upload.chunks():
                self.bytes_put += len(chunk)
                yield chunk

        with self.engine.calling("copy files into a container", slow=True) as api:
            api.put_archive(self.name, folder, counted())

    def download(self, path: str) -> Iterator[Member]:
        return download(self.engine, self.name, path, lambda: self.state["Status"] in ("removing", "dead"))

    def commit(self, name: str, details: str = "") -> str:
        """Returns the image's id. `details` is kept in its comment."""
        repository, _, tag = name.rpartition(":")
        labels = {IMAGE_LABEL: scope()}
        if OWNER_LABEL in (self.describe()["Config"].get("Labels") or {}):
            labels[OWNER_LABEL] = ""
        config = {"Entrypoint": [], "Cmd": ["sh"], "Labels": labels}
        with self.engine.calling("save an image", slow=True) as api:
            return str(api.commit(self.name, repository, tag, message=details, conf=config)["Id"])


def remove_image(engine: Engine, name: str) -> None:
    with engine.calling("remove an image") as api, suppress(NotFound):
        api.remove_image(name, force=True)


def _resources(limits: Limits, engine: Engine) -> dict[str, int]:
    # The engine refuses a CPU limit above what it has.
    cpus = engine.usable_cpus(limits.cpus)
    memory = limits.memory
    return {
        "mem_limit": memory,
        "memswap_limit": memory,
        "nano_cpus": int(cpus * 1e9),
        # Otherwise a trial of four CPUs would get no more of a busy engine than a trial of one.
        "cpu_shares": min(int(cpus * _SHARES_PER_CPU), _MAX_SHARES),
        "pids_limit": limits.pids,
    }
