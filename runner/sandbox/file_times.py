"""Chooses the times that an agent's files get in a fresh container, so that build tools see what is stale."""

import time
from collections.abc import Container

from runner.sandbox.changes import Changes
from runner.sandbox.task_image import TaskImage

# 2000-01-01: older than any source, and still a time that zip files can hold.
LONG_AGO = 946_684_800.0


def file_times(task_image: TaskImage, changes: Changes, stale: Container[str] = ()) -> dict[str, float]:
    """Returns times within the last second, in the order in which the agent wrote its files.

    All are then newer than what the image has built. The paths in `stale` become older than every source.
    """
    listing, template = changes.listing, task_image.task.template
    written = {path: listed.mtime for path, listed in listing.items()} | changes.touched

    def order(path: str) -> tuple[int, bool, bool]:
        # The engine gives whole seconds. Within one, what is likelier to be a source comes last.
        return written[path], path in template, not (path in listing and listing[path].is_binary)

    now, step = time.time(), min(0.001, 1 / (len(written) + 1))
    newest_first = sorted(written, key=order, reverse=True)
    return {path: LONG_AGO if path in stale else now - age * step for age, path in enumerate(newest_first)}
