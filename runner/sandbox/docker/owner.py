"""Records which process made a container, and finds out whether that process still lives.

The facts are in the container's name as well as its label. A label alone would not do, because every image
that is committed from the container inherits it, and so do the user's own containers of such an image.
"""

import os
import re
import secrets
import socket
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from runner.files import digest
from runner.sandbox.model import scope

# The value of the first label names a process, and the value of the second is a scope.
OWNER_LABEL = "airlock.owner"
IMAGE_LABEL = "airlock.image"
_CONTAINER_NAME = re.compile(
    r"/?airlock-(?P<machine>[0-9a-f]{8})-(?P<pid>\d+)-(?P<start_time>\d+)-(?P<expiry>\d+)-[0-9a-f]{8}"
)
# Another machine may still copy or commit a container for this long after its lifetime has ended.
_GRACE_SECONDS = 3600
# These are positions in /proc/PID/stat, counted from the field after the program's name.
_STATE_FIELD = 0
_START_TIME_FIELD = 19


def labels() -> dict[str, str]:
    """Returns the labels of a container, a network or a volume that goes with this process."""
    return {IMAGE_LABEL: scope(), OWNER_LABEL: this_process()}


def this_process() -> str:
    """Identifies this process by its machine, its id and its start time, since ids are reused."""
    pid = os.getpid()
    return f"{_machine_id()}-{pid}-{_start_time(pid)}"


def container_name(lifetime: float) -> str:
    """Returns a new name, which says who made the container and when its lifetime ends."""
    expiry = int(time.time() + lifetime)
    return f"airlock-{this_process()}-{expiry}-{secrets.token_hex(4)}"


def is_airlock_container(name: str) -> bool:
    return _CONTAINER_NAME.fullmatch(name) is not None


def is_abandoned(name: str) -> bool:
    """Returns True for a container of Airlock's whose process is gone.

    The process of another machine cannot be seen, so the container's lifetime decides for those.
    """
    found = _CONTAINER_NAME.fullmatch(name)
    if not found:
        return False
    if found["machine"] == _machine_id():
        return _start_time(int(found["pid"])) != int(found["start_time"])
    return time.time() > int(found["expiry"]) + _GRACE_SECONDS


@cache
def _machine_id() -> str:
    """Identifies the host and the namespace within which process ids are unique."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return digest(socket.gethostname(), namespace)[:8]


def _start_time(pid: int) -> int | None:
    """Returns when a process began, or None if it is gone, or 0 on a system with no /proc."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return 0
    is_zombie = fields[_STATE_FIELD] == "Z"
    return None if is_zombie else int(fields[_START_TIME_FIELD])
