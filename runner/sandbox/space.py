"""Room on the disks that a run fills."""

import os
import shutil
from contextlib import suppress

from runner.sandbox.engine import Engine
from runner.units import parse_size


def free_bytes(engine: Engine) -> int | None:
    """Where the engine keeps its images. None if that is on another machine, or cannot be seen."""
    if engine.api.base_url.startswith("http+docker://localhost"):
        with suppress(OSError):
            return shutil.disk_usage(engine.info["DockerRootDir"]).free
    return None


def disk_warning(engine: Engine) -> str | None:
    free = free_bytes(engine)
    if free is None or free >= parse_size(os.environ.get("AIRLOCK_MIN_FREE") or "5G"):
        return None
    return f"The engine's disk has {free / 2**30:.1f} GiB left. `airlock clean` removes Airlock's images."


def warn_of_low_disk(engine: Engine) -> None:
    if warning := disk_warning(engine):
        engine.tell(warning)
