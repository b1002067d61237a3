"""Checks whether the engine can run trials and enforce their limits."""

from collections.abc import Iterator

from runner.errors import Fault
from runner.sandbox.docker import cgroup
from runner.sandbox.docker.base_image import base_name
from runner.sandbox.docker.builders import BUILDX_ADVICE, prefers_buildkit
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.space import disk_warning, free_bytes
from runner.sandbox.model import Diagnosis

# The keys are those with which `docker info` says whether it can enforce each limit.
_LIMIT_NAMES = {"MemoryLimit": "memory", "SwapLimit": "swap", "CpuCfsQuota": "CPU", "PidsLimit": "pids"}
# Trials can run without this limit.
_OPTIONAL_LIMIT = "swap"
_CGROUP_ADVICE = "Enable that cgroup controller in the kernel; for rootless Docker, delegate it to your user."
_OLDEST_API_VERSION = "1.41"
_VERSION_ADVICE = "Use Docker 20.10 or later, for Linux."


def require_limits(engine: Engine) -> None:
    """Raises a Fault if the engine cannot enforce a limit. It would drop it, with a warning no one sees."""
    if not _is_supported(engine):
        raise Fault("engine", f"This engine is {_summary(engine)}. {_VERSION_ADVICE}")
    lacking = ", ".join(name for name in _unenforced_limits(engine) if name != _OPTIONAL_LIMIT)
    if lacking:
        raise Fault("engine", f"This engine cannot enforce limits on {lacking}. {_CGROUP_ADVICE}")


def diagnose(engine: Engine) -> Iterator[Diagnosis]:
    """Yields the lines of `airlock doctor` that concern the engine."""
    yield _diagnose_version(engine)
    yield from _diagnose_limits(engine)
    yield _diagnose_disk(engine)
    yield _diagnose_builder(engine)
    yield _diagnose_scheduling(engine)
    is_built = engine.has_image(base_name())
    detail = "built" if is_built else "not yet built; the first run builds it"
    yield Diagnosis(name="base image", detail=detail)


def _unenforced_limits(engine: Engine) -> list[str]:
    return [name for key, name in _LIMIT_NAMES.items() if engine.info.get(key) is False]


def _is_supported(engine: Engine) -> bool:
    return engine.has_api(_OLDEST_API_VERSION) and engine.info.get("OSType") == "linux"


def _summary(engine: Engine) -> str:
    info = engine.info
    return (
        f"{info.get('ServerVersion')} for {info.get('OSType')}, {info['NCPU']} CPUs, "
        f"{info['MemTotal'] / 2**30:.1f} GiB of memory, "
        f"cgroup v{info.get('CgroupVersion', 1)}, {info.get('Driver')}"
    )


def _diagnose_version(engine: Engine) -> Diagnosis:
    if _is_supported(engine):
        return Diagnosis(name="engine", detail=_summary(engine))
    return Diagnosis(name="engine", status="problem", detail=_summary(engine), advice=_VERSION_ADVICE)


def _diagnose_builder(engine: Engine) -> Diagnosis:
    if engine.is_podman or prefers_buildkit(engine):
        return Diagnosis(name="builder", detail="Podman's own" if engine.is_podman else "BuildKit")
    detail = "the classic one, which cannot build heredocs, `RUN --mount` or `COPY --chmod`"
    return Diagnosis(name="builder", status="warning", detail=detail, advice=BUILDX_ADVICE)


def _diagnose_scheduling(engine: Engine) -> Diagnosis:
    if cgroup.is_readable(engine):
        return Diagnosis(name="scheduling", detail="by the CPU time and memory that agents use")
    advice = "To run more at once, run Airlock on the engine's own Linux host, with cgroup v2 and psi=1."
    detail = "by the trials' limits, since their use cannot be measured from here"
    return Diagnosis(name="scheduling", status="warning", detail=detail, advice=advice)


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
