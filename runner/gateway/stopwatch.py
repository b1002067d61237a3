"""Measures how long a trial waits for its model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Runs while anyone is inside `running`, so overlapping calls count once. Any thread may read it."""

    def __init__(self) -> None:
        self.inside = 0
        self.state: tuple[float, float | None] = 0.0, None

    @property
    def seconds(self) -> float:
        total, since = self.state
        return total if since is None else total + time.monotonic() - since

    @contextmanager
    def running(self) -> Iterator[None]:
        self.inside += 1
        self.state = self.seconds, time.monotonic()
        try:
            yield
        finally:
            self.inside -= 1
            self.state = self.seconds, time.monotonic() if self.inside else None
