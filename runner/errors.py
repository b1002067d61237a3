"""The two ways in which Airlock itself stops: bad input (exit 2) and a fault of its own (exit 125)."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

FaultCategory = Literal["engine", "build", "agent_start", "task", "provider", "auth", "internal"]


class BadInput(Exception):
    """The message names the cause and the fix."""


class Fault(Exception):
    """Something that no agent could have caused. A trial that meets one is an `error`."""

    def __init__(self, category: FaultCategory, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.category = category
        self.transient = transient


class Interrupted(Exception):
    """Raised in worker threads once the run has been told to stop."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def suggest(word: str, known: Iterable[str]) -> str:
    """The likely fix for a name that is not among the known ones."""
    names = sorted(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Use one of: {', '.join(names)}." if names else "There is none to choose from."
