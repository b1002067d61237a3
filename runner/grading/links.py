"""Follows the symbolic links of an agent's workspace on the host, without a sandbox."""

import posixpath
from collections.abc import Container

from runner.sandbox.changes import Changes
from runner.sandbox.task_image import TaskImage

# Through these, a link could reach the grader's files without knowing their random path.
_FORBIDDEN_ROOTS = ("proc", "dev", "sys", "airlock", "tests", "logs", "tmp")
# Linux gives up after as many.
_MAX_LINKS_FOLLOWED = 40


class LinkResolver:
    """Resolves paths in the image's workspace as it is once all Changes but `withheld` are applied."""

    def __init__(self, task_image: TaskImage, changes: Changes, withheld: Container[str]) -> None:
        self._workdir = task_image.layout.workdir
        self._targets = {
            path: node.content for path, node in task_image.manifest.items() if node.kind == "link"
        }
        for path in (*changes.deleted, *changes.listing):
            if path not in withheld:
                self._targets.pop(path, None)
                listed = changes.listing.get(path)
                if listed and listed.kind == "link":
                    self._targets[path] = listed.target

    def resolve(self, path: str) -> str | None:
        """Returns the absolute path after all links, or None if they loop or could reach the grader."""
        current = self._workdir
        # The next component is the last of this list.
        remaining = path.split("/")[::-1]
        links_followed = 0
        while remaining:
            component = remaining.pop()
            # Outside the workspace, the image's own links make `..` unpredictable.
            if component == ".." and not self._is_inside(current) and not self._leads_inside(current):
                return None
            current = posixpath.normpath(posixpath.join(current, component))
            if not self._is_inside(current):
                if current.split("/")[1] in _FORBIDDEN_ROOTS and not self._leads_inside(current):
                    return None
                continue
            target = self._targets.get(current[len(self._workdir) + 1 :])
            if target is not None:
                links_followed += 1
                if links_followed > _MAX_LINKS_FOLLOWED:
                    return None
                current = "/" if target.startswith("/") else posixpath.dirname(current)
                remaining += target.split("/")[::-1]
        return current

    def _is_inside(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._workdir}/")

    def _leads_inside(self, path: str) -> bool:
        """Tells whether the workspace's path begins with this one, as it does with a folder above it."""
        return self._workdir.startswith(path)
