"""Finds links in a task whose targets would not come along into a container."""

import os
import posixpath
from collections.abc import Iterator

from runner.task.model import Task

# An absolute link into one of these means the container's own file.
_SYSTEM_FOLDERS = ("usr", "bin", "sbin", "lib", "lib64", "etc", "dev", "proc", "sys", "run")


def link_problems(task: Task) -> Iterator[str]:
    """Yields a message for each link of template/ or grader/ that leads to a file elsewhere on the host."""
    trees = [("template", task.template), ("grader", task.grader)]
    if task.spec.template and task.spec.template.base:
        trees.append((task.spec.template.base, task.template))
    for folder, tree in trees:
        for path, entry in tree.items():
            if entry.kind != "link":
                continue
            link = task.folder / folder / path
            target = os.fsdecode(entry.read())
            if link.is_symlink() and os.path.exists(link) and _leads_out(task, path, target):
                yield (
                    f"{link}: is a link to {target}, outside {folder}/, so it would lead nowhere in a "
                    "container. Replace it with a copy, or with a relative link that stays inside."
                )


def _leads_out(task: Task, path: str, target: str) -> bool:
    """Returns whether the link at `path` points outside its tree, the workspace and the system's folders."""
    destination = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    if not target.startswith("/"):
        return destination.split("/")[0] == ".."
    is_system_file = destination.split("/")[1] in _SYSTEM_FOLDERS
    is_in_workspace = f"{destination}/".startswith(f"{task.spec.workdir}/")
    return not (is_system_file or is_in_workspace)
