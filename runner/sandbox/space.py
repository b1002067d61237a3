"""Room on the engine's disk, and the limit on what one container writes there."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.errors import Fault, Interrupted
from runner.sandbox.container import Container
from runner.sandbox.engine import Engine
from runner.sandbox.layer import WRITES, mount_of_writes
from runner.sandbox.process import Clock, Shell
from runner.units import parse_size

_TICK_SECONDS = 1.0
_LONGEST_UNMEASURED_SECONDS = 300
_MEASURING_SECONDS = 300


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


def bytes_used(container: Container, image: str, limit: int) -> int:
    """Returns what a container has written. Above `limit`, the `du` of a trusted image leaves out holes."""
    written = container.bytes_written()
    if written <= limit or (mount := mount_of_writes(container)) is None:
        return written
    with (
        suppress(Fault, ValueError, IndexError),
        Container(container.engine, image, mounts=[mount], privileges=True) as reader,
    ):
        reader.start()
        kibibytes = Shell(reader).run(f"du -sk {WRITES}", Clock(_MEASURING_SECONDS)).stdout.split()[0]
        return int(kibibytes) << 10
    return written


def passed_limit(container: Container, image: str, limit: int) -> bool:
    """Says whether a container whose agent has ended holds more than `limit` of its own."""
    return bytes_used(container, image, limit) > limit


@contextmanager
def disk_limit(container: Container, image: str, limit: int) -> Iterator[None]:
    """Halts the container once it has written more than `limit`. Most storage drivers offer no quota."""
    done = threading.Event()
    threading.Thread(target=_watch, args=(container, image, limit, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(container: Container, image: str, limit: int, done: threading.Event) -> None:
    """Measuring can mean a walk of the whole file system, so it waits until the disk has lost room."""
    free, at_most, measured = free_bytes(container.engine), 0, time.monotonic()
    pause = _TICK_SECONDS
    while not done.wait(pause):
        before, free, pause = free, free_bytes(container.engine), _TICK_SECONDS
        at_most += limit + 1 if free is None or before is None else max(before - free, 0)
        with suppress(Fault, Interrupted):
            if at_most > limit or time.monotonic() - measured > _LONGEST_UNMEASURED_SECONDS:
                began = time.monotonic()
                at_most, measured = bytes_used(container, image, limit), time.monotonic()
                pause = max(pause, 3 * (measured - began))
                if at_most > limit and not done.is_set():
                    container.halt("disk")
            # A command that gets killed cannot report its own use.
            container.sample_use()
