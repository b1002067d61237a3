"""Checks whether the engine can run trials and enforce their limits."""

from collections.abc import Iterator

from runner.errors import Fault
from runner.sandbox.docker.base_image import base_name
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.space import disk_warning, free_bytes
from runner.sandbox.model import Diagnosis

# The keys are those with which `docker info` says whether it can enforce each limit.
_LIMIT_NAMES = {"MemoryLimit": "memory", "SwapLimit": "swap", "CpuCfsQuota": "CPU", "PidsLimit": "pids"}
# Trials can run without this limit.
_OPTIONAL_LIMIT = "swap"
_CGROUP_ADVICE = "Enable that cgroup controller in the kernel; for rootless Docker, delegate it to your user."
_OLDEST_API_VERSION = (1, 41)


def require_limits(engine: Engine) -> None:
    """Raises a Fault if the engine cannot enforce a limit. It would drop it, with a warning no one sees."""
    lacking = ", ".join(name for name in _unenforced_limits(engine) if name != _OPTIONAL_LIMIT)
    if lacking:
        raise Fault("engine", f"This engine cannot enforce limits on {lacking}. {_CGROUP_ADVICE}")


def diagnose(engine: Engine) -> Iterator[Diagnosis]:
    """Yields the lines of `airlock doctor` that concern the engine."""
    yield _diagnose_version(engine)
    yield from _diagnose_limits(engine)
    yield _diagnose_disk(engine)
    is_built = engine.has_image(base_name())
    detail = "built" if is_built else "not yet built; the first run builds it"
    yield Diagnosis(name="base image", detail=detail)


def _unenforced_limits(engine: Engine) -> list[str]:
    return [name for key, name in _LIMIT_NAMES.items() if engine.info.get(key) is False]


def _diagnose_version(engine: Engine) -> Diagnosis:
    info = engine.info
    detail = (
        f"{info.get('ServerVersion')}, {info['NCPU']} CPUs, {info['MemTotal'] / 2**30:.1f} GiB of memory, "
        f"cgroup v{info.get('CgroupVersion', 1)}, {info.get('Driver')}"
    )
    api_version = tuple(map(int, engine.api.api_version.split(".")))
    if api_version < _OLDEST_API_VERSION or info.get("OSType") != "linux":
        advice = "Use Docker 20.10 or later, for Linux."
        return Diagnosis(name="engine", status="problem", detail=detail, advice=advice)
    return Diagnosis(name="engine", detail=detail)


def _diagnose_limits(engine: Engine) -> Iterator[Diagnosis]:
    unenforced = _unenforced_limits(engine)
    for name in _LIMIT_NAMES.values():
        if name in unenforced:
            yield Diagnosis(
                name=f"{name} limit",
                status="warning" if name == _OPTIONAL_LIMIT else "problem",
                detail="not enforced",
                advice=_CGROUP_ADVICE,
            )
        else:
            yield Diagnosis(name=f"{name} limit", detail="enforced")
    yield Diagnosis(name="disk limit", detail="watched by Airlock while a trial runs")


def _diagnose_disk(engine: Engine) -> Diagnosis:
    free = free_bytes(engine)
    warning = disk_warning(engine)
    detail = "not visible from here" if free is None else f"{free / 2**30:.1f} GiB free"
    return Diagnosis(
        name="engine's disk", status="warning" if warning else "ok", detail=detail, advice=warning
    )
