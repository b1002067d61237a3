"""Whether this machine can run trials, and enforce their limits."""

from collections.abc import Iterator
from typing import Literal

from runner.errors import Fault
from runner.sandbox.docker.base_image import base_name
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.space import disk_warning, free_bytes
from runner.sandbox.model import Diagnosis

# The engine's name for each ability, and ours.
_LIMITS = {"MemoryLimit": "memory", "SwapLimit": "swap", "CpuCfsQuota": "CPU", "PidsLimit": "pids"}
_CGROUP_MEND = "Enable that cgroup controller in the kernel; for rootless Docker, delegate it to your user."
_OLDEST_API = (1, 41)


def require_limits(engine: Engine) -> None:
    """The engine drops a limit that it cannot enforce, with a warning that no one would see."""
    if lacking := [name for key, name in _LIMITS.items() if engine.info.get(key) is False and name != "swap"]:
        raise Fault("engine", f"This engine cannot enforce limits on {', '.join(lacking)}. {_CGROUP_MEND}")


def diagnose(engine: Engine) -> Iterator[Diagnosis]:
    info = engine.info
    described = (
        f"{info.get('ServerVersion')}, {info['NCPU']} CPUs, {info['MemTotal'] / 2**30:.1f} GiB of memory"
    )
    described += f", cgroup v{info.get('CgroupVersion', 1)}, {info.get('Driver')}"
    if tuple(map(int, engine.api.api_version.split("."))) < _OLDEST_API or info.get("OSType") != "linux":
        yield Diagnosis(
            name="engine", status="problem", detail=described, mend="Use Docker 20.10 or later, for Linux."
        )
    else:
        yield Diagnosis(name="engine", detail=described)
    for key, name in _LIMITS.items():
        if info.get(key) is False:
            status: Literal["warning", "problem"] = "warning" if name == "swap" else "problem"
            yield Diagnosis(name=f"{name} limit", status=status, detail="not enforced", mend=_CGROUP_MEND)
        else:
            yield Diagnosis(name=f"{name} limit", detail="enforced")
    yield Diagnosis(name="disk limit", detail="watched by Airlock while a trial runs")
    free, warning = free_bytes(engine), disk_warning(engine)
    detail = "not visible from here" if free is None else f"{free / 2**30:.1f} GiB free"
    yield Diagnosis(name="engine's disk", status="warning" if warning else "ok", detail=detail, mend=warning)
    is_built = engine.image(base_name()) is not None
    yield Diagnosis(
        name="base image", detail="built" if is_built else "not yet built; the first run builds it"
    )
