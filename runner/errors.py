"""Defines the errors that stop Airlock: bad input (exit code 2) and a fault of its own (exit code 125)."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

FaultCategory = Literal["engine", "build", "agent_start", "task", "provider", "auth", "internal"]


class BadInput(Exception):
    """The user gave something that Airlock cannot use. The message names the cause and the fix."""


class Fault(Exception):
    """Something failed that no agent could have caused, so the trial's status is `error`.

    A `transient` fault may clear by itself, and the trial is worth trying again.
    """

    def __init__(self, category: FaultCategory, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.category = category
        self.transient = transient


class Interrupted(Exception):
    """The run has been asked to stop. Worker threads raise this to abandon their trials."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the known name closest to `word`, or lists them all."""
    names = sorted(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Use one of: {', '.join(names)}." if names else "There is none to choose from."
