"""Keeps track of the CPU time and the memory that one container uses."""

from contextlib import suppress

from runner.results import Resources
from runner.sandbox.docker import cgroup
from runner.sandbox.docker.container_options import ContainerOptions, cpu_shares, usable_cpus
from runner.sandbox.docker.cpu_wait import CpuWait
from runner.sandbox.docker.engine import Engine
from runner.sandbox.model import Demand


class Usage:
    """Reads the container's cgroup where it can, and otherwise asks the engine."""

    def __init__(self, engine: Engine, container_id: str, options: ContainerOptions) -> None:
        # This is set while the container yields the CPUs to others, and gets that time back.
        self.cpu_wait: CpuWait | None = None
        self.was_killed_for_others = False
        self._engine = engine
        self._id = container_id
        self._cpus = usable_cpus(engine, options.limits) if options.limits else None
        self._may_wait = options.may_wait
        self._cgroup: cgroup.Cgroup | None = None
        self._peak_memory = 0
        self._cpu_seconds = 0.0

    @property
    def resources(self) -> Resources:
        return Resources(peak_memory_bytes=self._peak_memory, cpu_seconds=self._cpu_seconds)

    def begin(self) -> None:
        """Call this once the container has started. Only one with limits is measured."""
        if self._cpus is None:
            return
        self._cgroup = cgroup.find(self._engine, self._id)
        if self._may_wait and self._cgroup:
            self.cpu_wait = self.cpu_wait or CpuWait(self._cgroup, self._cpus, self._may_wait)
        else:
            self.stop_yielding()

    def stop_yielding(self) -> None:
        if self._may_wait and self._cpus:
            with self._engine.calling("change a container's share of the CPUs") as api:
                api.update_container(self._id, cpu_shares=cpu_shares(self._cpus, yields=False))
        self._may_wait = 0
        self.cpu_wait = None

    def demand(self) -> Demand | None:
        with suppress(OSError):
            if self._cgroup:
                times = self._cgroup.cpu_times()
                return Demand(times.used + times.stalled, self._cgroup.memory())
        return None

    def record(self, memory: int, cpu_seconds: float) -> None:
        self._peak_memory = max(self._peak_memory, memory)
        self._cpu_seconds = max(self._cpu_seconds, round(cpu_seconds, 3))

    def read_cgroup(self) -> bool:
        """Records the exact figures, which go when the container stops. Returns False if there are none."""
        with suppress(OSError):
            if self._cgroup:
                self.was_killed_for_others |= self._cgroup.was_killed_for_others()
                self.record(self._cgroup.peak_memory(), self._cgroup.cpu_times().used)
                return True
        return False

    def sample(self) -> None:
        """Records the present figures. The engine takes up to a second to give its own."""
        if self.read_cgroup():
            return
        with self._engine.calling("measure a container") as api:
            stats = api.stats(self._id, stream=False, one_shot=True)
        memory = stats.get("memory_stats") or {}
        cpu = (stats.get("cpu_stats") or {}).get("cpu_usage") or {}
        self.record(memory.get("max_usage") or memory.get("usage", 0), cpu.get("total_usage", 0) / 1e9)
