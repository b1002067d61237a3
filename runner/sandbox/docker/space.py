"""Room on the engine's disk, and the limit on what one container writes there."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from runner.errors import Fault, Interrupted
from runner.sandbox.clock import awake_time
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.deleted_files import deleted_bytes
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.measure import DiskMeter
from runner.units import parse_size

_TICK_SECONDS = 1.0
_LONGEST_SECONDS = 20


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
        engine.notify(warning)


@retry(retry=retry_if_exception_type(Fault), stop=stop_after_attempt(2), reraise=True)
def bytes_used(container: Container, image: str, limit: int) -> int:
    """Returns what a container has written, exactly enough to compare it with `limit`."""
    exact = _lost(container.free_at_start, free_bytes(container.engine)) > limit
    return DiskMeter(container, image).bytes_written(limit, exact)


@contextmanager
def disk_limit(container: Container, image: str, limit: int) -> Iterator[None]:
    """Halts the container once it has written more than `limit`. Most storage drivers offer no quota."""
    done = threading.Event()
    container.free_at_start = free_bytes(container.engine)
    threading.Thread(target=_watch, args=(container, image, limit, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(container: Container, image: str, limit: int, done: threading.Event) -> None:
    """Measures as often as is cheap, and exactly once the disk has lost all the room that was left.

    The disk's room alone cannot be relied on: neighbours free some, and the layer may be on another disk.
    """
    free, room_left = container.free_at_start, limit
    earliest = latest = 0.0
    while not done.wait(_TICK_SECONDS):
        before, free = free, free_bytes(container.engine)
        room_left -= _lost(before, free)
        began, exact = awake_time(), room_left < 0
        with suppress(Fault, Interrupted):
            if began >= (earliest if exact else latest):
                used = DiskMeter(container, image).bytes_written(limit, exact)
                if exact and used <= limit:
                    used += deleted_bytes(container, image)
                    room_left = limit - used
                if used > limit and not done.is_set():
                    container.halt("disk")
                cost = awake_time() - began
                earliest, latest = began + 3 * cost, began + max(min(20 * cost, _LONGEST_SECONDS), 3 * cost)
        # A command that gets killed cannot report its own use.
        with suppress(Fault, Interrupted):
            container.sample_use()


def _lost(before: int | None, after: int | None) -> int:
    return 0 if before is None or after is None else max(before - after, 0)
