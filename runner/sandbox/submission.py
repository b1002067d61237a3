"""Defines what an agent hands in for grading."""

from collections.abc import Callable
from dataclasses import dataclass

from runner.sandbox.changes import Changes
from runner.sandbox.protocols import Backend, Sandbox


@dataclass(frozen=True)
class Submission:
    """Holds an agent's Changes, and whatever else of its sandbox the task's grading mode needs."""

    changes: Changes
    # This names an image of the agent's whole file system. Sealed grading has none.
    snapshot: str | None = None
    # The snapshot of a stored trial was made on top of this image, which may not be the task's image today.
    image: str | None = None
    # This is the agent's own sandbox, still running. Only live and hardened grading have it.
    live: Sandbox | None = None
    # The snapshot differs from the task's image at these absolute paths. It is empty if that is not known.
    written_paths: frozenset[str] = frozenset()
    exceeded_disk_limit: bool = False
    # This gets the name and the log of each fresh service that was started for the checks.
    service_log: Callable[[str, bytes], None] | None = None

    def remove_snapshot(self, backend: Backend) -> None:
        if self.snapshot:
            backend.remove_image(self.snapshot)
