"""Follows the links of an agent's workspace on the host, without a container."""

import posixpath
from collections.abc import Container

from runner.sandbox.changes import Changes
from runner.sandbox.task_image import TaskImage

# Through these, a link could reach the grader's files without knowing their random path.
_FORBIDDEN_ROOTS = ("proc", "dev", "sys", "airlock", "tests", "logs", "tmp")
_MAX_HOPS = 40


class Links:
    """The links of the image's workspace, once all of the Changes but `withheld` are applied."""

    def __init__(self, task_image: TaskImage, changes: Changes, withheld: Container[str]) -> None:
        self._workdir = task_image.layout.workdir
        self._targets = {p: node.content for p, node in task_image.manifest.items() if node.kind == "link"}
        for path in (*changes.deleted, *changes.listing):
            if path not in withheld:
                self._targets.pop(path, None)
                if (listed := changes.listing.get(path)) and listed.kind == "link":
                    self._targets[path] = listed.target

    def resolve(self, path: str) -> str | None:
        """Returns the absolute path after all links. None if they loop, or could reach the grader."""
        workdir = self._workdir
        where, ahead, hops = workdir, path.split("/")[::-1], 0
        while ahead:
            step = ahead.pop()
            # Outside, the image's own links make `..` unpredictable.
            if step == ".." and not f"{where}/".startswith(f"{workdir}/") and not workdir.startswith(where):
                return None
            where = posixpath.normpath(posixpath.join(where, step))
            if not f"{where}/".startswith(f"{workdir}/"):
                if where.split("/")[1] in _FORBIDDEN_ROOTS and not workdir.startswith(where):
                    return None
            elif (target := self._targets.get(where[len(workdir) + 1 :])) is not None:
                if (hops := hops + 1) > _MAX_HOPS:
                    return None
                where = "/" if target.startswith("/") else posixpath.dirname(where)
                ahead += target.split("/")[::-1]
        return where
