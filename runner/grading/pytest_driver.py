"""Starts pytest in the grader's container, out of reach of the workspace's start-up hooks.

Run as `python3 -I -S pytest_driver.py OWN_MODULES PYTEST_ARGUMENT...`, in any Python from 3.7 on.
OWN_MODULES lists the top-level names that the template has.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib
import itertools
import os
import site
import sys
import unittest
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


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


class Wildcards:
    """Notes the objects that equal everything, among those that the tests' assertions compare."""

    _HOOK = "@airlock_compared"
    _MOST_ITEMS = 100

    def __init__(self, workspace: str) -> None:
        self.workspace, self.tests_name_any = workspace + "/", False
        self.found: set[str] = set()

    def install(self) -> None:
        rewrite: Any = importlib.import_module("_pytest.assertion.rewrite")
        rewrite_asserts, assert_equal = rewrite.rewrite_asserts, unittest.TestCase.assertEqual

        def rewrite_and_watch(module: ast.Module, *rest: Any, **options: Any) -> None:
            rewrite_asserts(module, *rest, **options)
            self._watch(module)

        def watched_equal(case: Any, first: Any, second: Any, msg: Any = None) -> None:
            __tracebackhide__ = True
            assert_equal(case, self.compared(first), self.compared(second), msg)

        setattr(builtins, self._HOOK, self.compared)
        rewrite.rewrite_asserts = rewrite_and_watch
        unittest.TestCase.assertEqual = watched_equal  # type: ignore[method-assign,assignment]

    def compared(self, value: Any) -> Any:
        items = [value]
        for item in itertools.islice(items, self._MOST_ITEMS):
            kind = type(item)
            if kind in (list, tuple, dict):
                items += itertools.islice(item.values() if kind is dict else item, self._MOST_ITEMS)
            elif kind.__name__ == "_ANY" and not self.tests_name_any:
                self.found.add(kind.__module__ + ".ANY")
            elif hasattr(kind.__eq__, "__code__"):
                source = os.path.abspath(kind.__eq__.__code__.co_filename)
                with contextlib.suppress(Exception):
                    if source.startswith(self.workspace) and (item == object()) is True:
                        self.found.add(source)
        return value

    def _watch(self, module: ast.Module) -> None:
        """Pytest has by now moved each assertion's parts into variables, so its messages stay as they are."""

        def watched(operand: ast.expr) -> ast.expr:
            call = ast.copy_location(ast.Call(ast.Name(self._HOOK, ast.Load()), [operand], []), operand)
            return ast.fix_missing_locations(call)

        for node in list(ast.walk(module)):
            self.tests_name_any |= "ANY" in (getattr(node, "id", ""), getattr(node, "attr", ""))
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "").startswith("@py_assert"):
                for part in [part for part in ast.walk(node.value) if isinstance(part, ast.Compare)]:
                    if isinstance(part.ops[0], (ast.Eq, ast.In)):
                        part.left, part.comparators = watched(part.left), list(map(watched, part.comparators))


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
    wildcards = Wildcards(workspace)
    wildcards.install()
    code = int(pytest.main(sys.argv[2:], plugins=[LateWorkspace(folders)]))
    for source in sorted(wildcards.found):
        print(f"\nequals everything: {source}")
    return code


if __name__ == "__main__":
    sys.exit(main())
