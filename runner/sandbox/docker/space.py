"""Checks the free room on the engine's disk, and enforces the limit on what one container writes there."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from runner.errors import Fault, Interrupted
from runner.sandbox.clock import awake_time
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.measure import DiskMeter, deleted_open_bytes
from runner.units import parse_size

_TICK_SECONDS = 1.0
# The time between two measurements is a multiple of what the last one took. An exact one is more urgent.
_EXACT_INTERVAL_FACTOR = 3
_ROUTINE_INTERVAL_FACTOR = 20
_MAX_ROUTINE_INTERVAL_SECONDS = 20


def free_bytes(engine: Engine) -> int | None:
    """Returns the free room where the engine keeps its images, or None if this process cannot see that."""
    if engine.is_local:
        with suppress(OSError):
            return shutil.disk_usage(engine.info["DockerRootDir"]).free
    return None


def disk_warning(engine: Engine) -> str | None:
    """Returns a warning if the engine's disk has less free room than AIRLOCK_MIN_FREE."""
    free = free_bytes(engine)
    if free is None or free >= parse_size(os.environ.get("AIRLOCK_MIN_FREE") or "5G"):
        return None
    return f"The engine's disk has {free / 2**30:.1f} GiB left. `airlock clean` removes Airlock's images."


def warn_of_low_disk(engine: Engine) -> None:
    if warning := disk_warning(engine):
        engine.notify(warning)


@retry(retry=retry_if_exception_type(Fault), stop=stop_after_attempt(2), reraise=True)
def bytes_written(container: Container, trusted_image: str, limit: int) -> int:
    """Returns what a container has written, exactly enough to compare it with `limit`."""
    exact = _decrease(container.free_bytes_at_start, free_bytes(container.engine)) > limit
    return DiskMeter(container, trusted_image).bytes_written(limit, exact)


@contextmanager
def disk_limit(container: Container, trusted_image: str, limit: int) -> Iterator[None]:
    """Halts the container once it has written more than `limit`.

    Most storage drivers offer no quota, so a thread measures the container while the block runs.
    """
    done = threading.Event()
    container.free_bytes_at_start = free_bytes(container.engine)
    threading.Thread(target=_enforce_limit, args=(container, trusted_image, limit, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _enforce_limit(container: Container, trusted_image: str, limit: int, done: threading.Event) -> None:
    """Measures as often as is cheap, and exactly once the disk has lost as much as the container had left.

    The disk's free room alone cannot be relied on: other containers free some, and the layer may be on
    another disk.
    """
    free = container.free_bytes_at_start
    room_left = limit
    next_exact_at = next_routine_at = 0.0
    while not done.wait(_TICK_SECONDS):
        free_before = free
        free = free_bytes(container.engine)
        room_left -= _decrease(free_before, free)
        exact = room_left < 0
        due_at = next_exact_at if exact else next_routine_at
        began = awake_time()
        with suppress(Fault, Interrupted):
            if began >= due_at:
                written = DiskMeter(container, trusted_image).bytes_written(limit, exact)
                if exact and written <= limit:
                    written += deleted_open_bytes(container, trusted_image)
                    room_left = limit - written
                if written > limit and not done.is_set():
                    container.halt("disk")
                duration = awake_time() - began
                routine_interval = min(_ROUTINE_INTERVAL_FACTOR * duration, _MAX_ROUTINE_INTERVAL_SECONDS)
                next_exact_at = began + _EXACT_INTERVAL_FACTOR * duration
                next_routine_at = max(began + routine_interval, next_exact_at)
        # A command that gets killed cannot report its own use of memory and CPU.
        with suppress(Fault, Interrupted):
            container.usage.sample()


def _decrease(before: int | None, after: int | None) -> int:
    if before is None or after is None:
        return 0
    return max(before - after, 0)
