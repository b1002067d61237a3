"""Starts pytest in the grader's container, out of reach of the workspace's start-up hooks.

Run as `python3 -I -S pytest_driver.py OWN_MODULES PYTEST_ARGUMENT...`, in any Python from 3.7 on.
OWN_MODULES lists the top-level names that the template has.
"""

from __future__ import annotations

import importlib
import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class InstalledFirst:
    """Keeps a new file in the workspace from standing in for an installed module."""

    def __init__(self, own: list[str], installed: list[str]) -> None:
        self.own, self.installed = own, installed

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None or name in self.own:
            return None
        spec = PathFinder.find_spec(name, self.installed)
        return spec if spec and spec.loader else None


class LateWorkspace:
    """A plugin that opens the workspace to imports, once pytest has looked for its plugins."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders

    def pytest_load_initial_conftests(self) -> None:
        sys.path[:0] = self.folders


def main() -> int:
    workspace = os.getcwd()
    for hook in ("sitecustomize", "usercustomize"):
        sys.modules[hook] = ModuleType(hook)
    site.main()
    extra = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]

    def is_the_agents(path: str) -> bool:
        return (path + "/").startswith(workspace + "/") and "site-packages" not in path

    folders = [workspace, *filter(is_the_agents, extra + sys.path)]
    sys.path[:] = [path for path in extra + sys.path if not is_the_agents(path)]
    guard = InstalledFirst(sys.argv[1].split("/"), list(sys.path))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), guard)
    pytest = importlib.import_module("pytest")
    pytest.hookimpl(tryfirst=True)(LateWorkspace.pytest_load_initial_conftests)
    return int(pytest.main(sys.argv[2:], plugins=[LateWorkspace(folders)]))


if __name__ == "__main__":
    sys.exit(main())
