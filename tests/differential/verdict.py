"""Defines what both sides share: a verdict, and the two ways to have none."""

from typing import Literal, NamedTuple


class Verdict(NamedTuple):
    """What one side says of one workspace. `reason` says why it is not a pass."""

    status: Literal["pass", "fail", "error"]
    reason: str = ""


class Skipped(Exception):
    """The task is not of a kind that can be compared."""


class Broken(Exception):
    """A step of the comparison itself failed, so there is no verdict."""
