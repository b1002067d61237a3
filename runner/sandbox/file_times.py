"""Keeps the old import path of `apply.file_times`."""

from runner.sandbox.apply import file_times

__all__ = ["file_times"]
