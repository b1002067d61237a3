"""Who made a container, and whether that process still lives.

The facts ride in the container's name as well as its label, because a label is inherited by every image
committed from it, and from there by the user's own containers.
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

OWNER_LABEL = "airlock.owner"
IMAGE_LABEL = "airlock.image"
_NAME = re.compile(r"/?airlock-(?P<machine>[0-9a-f]{8})-(?P<pid>\d+)-(?P<birth>\d+)-(?P<end>\d+)-[0-9a-f]{8}")
# How long past its end another machine's container may still be in use, being copied or committed.
_GRACE_SECONDS = 3600


def scope() -> str:
    """Keeps the images, volumes and `clean` of teams that share an engine apart."""
    return os.environ.get("AIRLOCK_SCOPE") or "default"


def this_process() -> str:
    return f"{_machine()}-{os.getpid()}-{_birth(os.getpid())}"


def container_name(lifetime: float) -> str:
    return f"airlock-{this_process()}-{int(time.time() + lifetime)}-{secrets.token_hex(4)}"


def is_airlocks(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def is_abandoned(name: str) -> bool:
    """False for a container that is not Airlock's."""
    found = _NAME.fullmatch(name)
    if not found:
        return False
    if found["machine"] == _machine():
        return _birth(int(found["pid"])) != int(found["birth"])
    return time.time() > int(found["end"]) + _GRACE_SECONDS


@cache
def _machine() -> str:
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return digest(socket.gethostname(), namespace)[:8]


def _birth(pid: int) -> int | None:
    """When the process began, since pids are reused. None if it is gone; 0 where there is no /proc to ask."""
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
    return None if fields[0] == "Z" else int(fields[19])
