"""Finds links in a task whose targets would not come along into a container."""

import os
import posixpath
from collections.abc import Iterator

from runner.task.model import Task

# An absolute link into one of these means the container's own file.
_SYSTEM_FOLDERS = ("usr", "bin", "sbin", "lib", "lib64", "etc", "dev", "proc", "sys", "run")


def link_problems(task: Task) -> Iterator[str]:
    """Yields a message for each link of template/ or grader/ that leads to a file elsewhere on the host."""
    base = task.spec.template and task.spec.template.base
    parts = [("template", task.template), ("grader", task.grader), *([(base, task.template)] if base else [])]
    for name, tree in parts:
        for path, entry in tree.items():
            if entry.kind != "link":
                continue
            link, target = task.folder / name / path, os.fsdecode(entry.read())
            if link.is_symlink() and os.path.exists(link) and _leads_out(task, path, target):
                yield (
                    f"{link}: is a link to {target}, outside {name}/, so it would lead nowhere in a "
                    "container. Replace it with a copy, or with a relative link that stays inside."
                )


def _leads_out(task: Task, path: str, target: str) -> bool:
    place = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    if not target.startswith("/"):
        return place.split("/")[0] == ".."
    return place.split("/")[1] not in _SYSTEM_FOLDERS and not f"{place}/".startswith(f"{task.spec.workdir}/")
