"""Describes how a container runs: its network, its privileges and its limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from docker.types import LogConfig, Mount

from runner.sandbox.docker.engine import Engine
from runner.task.limits import Limits
from runner.task.services import ServiceLimits

# On cgroup v2, older runtimes turn this into the weight that a container has by default.
_SHARES_PER_CPU = 2560
_MIN_SHARES = 2
_MAX_SHARES = 1 << 18
# A container that yields gets this many times less of a busy CPU than another.
_YIELDING_FACTOR = 32
# If the engine's machine runs out of memory, the kernel then kills a trial's process, and not the engine.
_OOM_SCORE = 500
_LOG_ROTATION = {"max-size": "2m", "max-file": "2"}


@dataclass(frozen=True)
class PrivateNetworks:
    """Says how a container takes part in the networks of a trial's services."""

    names: Sequence[str]
    # The other containers reach this one by these names.
    aliases: Sequence[str]
    # The engine passes a question about any other name on to these addresses.
    name_servers: Sequence[str]
    extra_hosts: Mapping[str, str]
    hostname: str | None = None


@dataclass(frozen=True)
class ContainerOptions:
    """Says how a container runs. By default it has no network, no capabilities and no limits."""

    # The container ends by itself this many seconds after its start.
    lifetime: float = 3600
    # Only Airlock's own work runs without limits.
    limits: Limits | ServiceLimits | None = None
    # This is as in SandboxSpec, but is a part of `lifetime` already.
    may_wait: float = 0
    # This is `none`, `open`, or one of Docker's own network modes.
    network: str = "none"
    # With this set, `network` is the first of these, and only `set_online` leads to the outside.
    private: PrivateNetworks | None = None
    # Set this if other containers will join the network of this one.
    shares_network: bool = False
    # With this set, localhost and the host name resolve even without a network.
    has_hosts_file: bool = False
    # This keeps Docker's default capabilities.
    has_capabilities: bool = False
    # Without this, root cannot write packets by hand, and so cannot address the host on a private network.
    allows_raw_sockets: bool = True
    # This lets set-uid programs work.
    allows_sudo: bool = False
    # The container mounts the volumes of these others. Each is NAME or NAME:ro.
    volumes_from: Sequence[str] = ()
    # The container can inspect the processes of the container with this name. It gets a capability for that
    # which the other lacks, and so the kernel keeps the other out of its root processes.
    sees_processes_of: str | None = None
    # The main process runs as this user. If there is an entrypoint, it gets the idle command as arguments.
    user: str = "0"
    entrypoint: Sequence[str] = ()
    # With this set, the main process has a stdin that `Container.attach` can write to.
    has_stdio: bool = False
    # These text files exist once the container has started. The keys are absolute paths.
    files: Mapping[str, str] = field(default_factory=dict)
    has_owner_label: bool = True
    # With this set, the end of its `with` block only begins its removal, which takes as long as an exec.
    is_removed_behind: bool = False
    # With this set, `Container.log` returns the end of what the main process printed.
    keeps_log: bool = False

    @property
    def disables_networking(self) -> bool:
        """This saves time at the start, but leaves no network for another container to join."""
        return self.network == "none" and not self.shares_network

    @property
    def joins_network(self) -> bool:
        return self.network.startswith("container:")


def host_config(engine: Engine, options: ContainerOptions, mounts: Sequence[Mount]) -> object:
    """Returns the options in the form that the SDK takes."""
    inspected = options.sees_processes_of
    private = options.private
    dropped = None if options.allows_raw_sockets else ["NET_RAW"]
    resource_limits = _resource_limits(engine, options.limits, options.may_wait > 0) if options.limits else {}
    return engine.api.create_host_config(
        # Only the first container of a process namespace can have an init.
        init=not inspected,
        network_mode="default" if options.network == "open" else options.network,
        dns=list(private.name_servers) if private else None,
        extra_hosts=dict(private.extra_hosts) if private else None,
        cap_drop=dropped if options.has_capabilities else ["ALL"],
        cap_add=["SYS_PTRACE"] if inspected else None,
        pid_mode=f"container:{inspected}" if inspected else None,
        security_opt=None if options.allows_sudo else ["no-new-privileges"],
        log_config=LogConfig(type="json-file", config=_LOG_ROTATION)
        if options.keeps_log
        else LogConfig(type="none"),
        mounts=list(mounts),
        volumes_from=list(options.volumes_from),
        **resource_limits,
    )


def usable_cpus(engine: Engine, limits: Limits | ServiceLimits) -> float:
    """The engine refuses a CPU limit above what it has."""
    return min(limits.cpus, float(engine.info["NCPU"]))


def cpu_shares(cpus: float, *, yields: bool) -> int:
    """Without these, a trial of four CPUs would get no more of a busy engine than a trial of one."""
    shares = min(int(cpus * _SHARES_PER_CPU), _MAX_SHARES)
    return max(shares // _YIELDING_FACTOR, _MIN_SHARES) if yields else shares


def _resource_limits(engine: Engine, limits: Limits | ServiceLimits, yields: bool) -> dict[str, int | None]:
    cpus = usable_cpus(engine, limits)
    return {
        "mem_limit": limits.memory,
        "memswap_limit": limits.memory,
        "nano_cpus": int(cpus * 1e9),
        "cpu_shares": cpu_shares(cpus, yields=yields),
        "oom_score_adj": _OOM_SCORE,
        "pids_limit": limits.pids,
        "shm_size": limits.shm,
    }
