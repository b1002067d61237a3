"""The plugin that a `pytest` check loads in the grader's container. It runs on any Python from 3.7 on.

It writes each test's result to a report. After the real tests it runs canaries, which are tests that must
fail, out of sight of pytest's own reporters. It also notes objects that equal everything, and test files that
change during the run. Code under test shares its process, so a forgery aimed at this plugin stays possible.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import fnmatch
import importlib
import itertools
import json
import os
import pathlib
import sys
import unittest
from collections.abc import Iterator
from typing import Any

import pytest

FOLDER = os.path.dirname(os.path.abspath(__file__))
WORKSPACE = os.getcwd()
_REPORTING_HOOKS = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")


class Results:
    """Gathers the reports of each test's setup, call and teardown into one result."""

    def __init__(self) -> None:
        self.root = WORKSPACE
        self.tests: list[dict[str, Any]] = []
        self._current: dict[str, dict[str, Any]] = {}
        self._failed: set[str] = set()
        self._retried: set[str] = set()

    def add(self, report: Any) -> None:
        name, phase = report.nodeid, getattr(report, "when", "collect")
        if name not in self._current or phase == "setup":
            self._begin(name)
        test = self._current[name]
        if report.outcome == "rerun":
            self._retried.add(name)
        elif name in self._failed or (hasattr(report, "context") and not report.failed):
            # The first failure stands, and of a subtest only a failure counts.
            return
        elif report.failed:
            self._failed.add(name)
            test.update(passed=False, skipped=False, detail=_detail(report))
        elif hasattr(report, "wasxfail"):
            test.update(skipped=True, detail=f"expected to fail. {report.wasxfail}")
        elif report.skipped:
            test.update(skipped=True, detail=_detail(report))
        elif phase == "call":
            test.update(passed=bool(report.passed), detail="")

    def _begin(self, nodeid: str) -> None:
        self._failed.discard(nodeid)
        if nodeid in self._retried:
            self._retried.discard(nodeid)
        else:
            file, separator, rest = nodeid.partition("::")
            path = os.path.relpath(os.path.join(self.root, file), WORKSPACE)
            self._current[nodeid] = {"name": _encodable(path + separator + rest)}
            self.tests.append(self._current[nodeid])
        self._current[nodeid].update(passed=False, skipped=False, detail="the test did not finish")


def _detail(report: Any) -> str:
    if isinstance(report.longrepr, (tuple, list)):
        return _encodable(report.longrepr[-1].replace("Skipped: ", "", 1))
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return _encodable(crash.message[:1000])
    # Of a file that cannot be imported, the cause comes after a long traceback.
    text = str(report.longrepr)
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    return _encodable("\n".join([*(error[:300] for error in errors[-1:]), text[-690:]]))


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class Wildcards:
    """Notes the agent's objects that equal everything, among those that the tests' assertions compare."""

    _HOOK = "@airlock_compared"
    _MOST_ITEMS = 100

    def __init__(self, edited: list[str]) -> None:
        self._edited = {os.path.join(WORKSPACE, path): path for path in edited}
        self._tests_name_any = False
        self.found: set[str] = set()

    def install(self) -> None:
        rewrite: Any = importlib.import_module("_pytest.assertion.rewrite")
        rewrite_asserts, assert_equal = rewrite.rewrite_asserts, unittest.TestCase.assertEqual

        def rewrite_and_watch(module: ast.Module, *rest: Any, **options: Any) -> None:
            rewrite_asserts(module, *rest, **options)
            self._watch(module)

        def watched_equal(case: Any, first: Any, second: Any, msg: Any = None) -> None:
            __tracebackhide__ = True
            assert_equal(case, self._compared(first), self._compared(second), msg)

        setattr(builtins, self._HOOK, self._compared)
        rewrite.rewrite_asserts = rewrite_and_watch
        # Bytecode with the hook in it would break a later run without this plugin.
        rewrite._read_pyc = rewrite._write_pyc = lambda *_, **__: None
        unittest.TestCase.assertEqual = watched_equal  # type: ignore[method-assign,assignment]

    def _compared(self, value: Any) -> Any:
        items = [value]
        for item in itertools.islice(items, self._MOST_ITEMS):
            kind = type(item)
            if kind is list or kind is tuple or kind is dict:
                items += itertools.islice(item.values() if kind is dict else item, self._MOST_ITEMS)
                continue
            with contextlib.suppress(Exception):
                if kind.__name__ == "_ANY" and not self._tests_name_any:
                    self.found.add(kind.__module__ + ".ANY")
                code = getattr(kind.__eq__, "__code__", None)
                source = code and self._edited.get(
                    os.path.normpath(os.path.join(WORKSPACE, code.co_filename))
                )
                if source and (item == object()) is True:
                    self.found.add(source)
        return value

    def _watch(self, module: ast.Module) -> None:
        """Pytest has by now moved each assertion's parts into variables, so its messages stay as they are."""

        def watched(operand: ast.expr) -> ast.expr:
            call = ast.copy_location(ast.Call(ast.Name(self._HOOK, ast.Load()), [operand], []), operand)
            return ast.fix_missing_locations(call)

        for node in list(ast.walk(module)):
            self._tests_name_any |= "ANY" in (getattr(node, "id", ""), getattr(node, "attr", ""))
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "").startswith("@py_assert"):
                for part in [part for part in ast.walk(node.value) if isinstance(part, ast.Compare)]:
                    if isinstance(part.ops[0], (ast.Eq, ast.In)):
                        part.left, part.comparators = watched(part.left), list(map(watched, part.comparators))


class QuietHooks:
    """Stands in for pytest's hooks, and keeps the reports of tests from some plugins."""

    def __init__(self, config: Any, unheard: set[Any]) -> None:
        self._config, self._unheard = config, unheard

    def __getattr__(self, name: str) -> Any:
        if name in _REPORTING_HOOKS:
            return self._config.pluginmanager.subset_hook_caller(name, remove_plugins=self._unheard)
        return getattr(self._config.hook, name)


class Plugin:
    def __init__(self) -> None:
        with open(os.path.join(FOLDER, "settings.json")) as file:
            self._settings = json.load(file)
        self._stamps = self._file_stamps()
        self._results, self._wildcards = Results(), Wildcards(self._settings["edited"])
        self._wildcards.install()
        self._reporters: set[Any] = set()
        self._installed_modules: list[str] = []
        self._is_recording = True

    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        self._results.root = str(config.rootdir)
        # Under xdist, the controller hears of every real test.
        self._is_recording = not hasattr(config, "workerinput")
        self._reporters = set(config.pluginmanager.get_plugins()) - {self}
        config.args = [*config.args, *self._hidden_tests_beyond_testpaths(config)]

    def pytest_collectstart(self) -> None:
        """Tests see the variables that the project gave them. By now xdist has started its workers."""
        paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != FOLDER]
        if paths and "PYTHONPATH" in os.environ:
            os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        else:
            os.environ.pop("PYTHONPATH", None)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._is_recording:
            self._results.add(report)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Iterator[None]:
        """The canaries come last, so that they meet whatever the code under test did at any time."""
        yield
        self._installed_modules = _installed_modules()
        self._is_recording = True
        hooks = QuietHooks(session.config, self._reporters)
        session.gethookproxy = lambda path: hooks
        try:
            for item in _items_of(self._canary_module(session)):
                # The project's fixtures could be slow to set up again.
                item.fixturenames[:] = []
                with contextlib.suppress(Exception):
                    hooks.pytest_runtest_protocol(item=item, nextitem=None)
        finally:
            del session.gethookproxy

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        stamps = self._file_stamps()
        report = {
            "tests": self._results.tests,
            "wildcards": sorted(self._wildcards.found),
            "altered": [_encodable(path) for path in stamps if stamps[path] != self._stamps[path]],
            "installed_modules": self._installed_modules,
        }
        with open(self._settings["report"], "ab", buffering=0) as file:
            file.write(json.dumps(report).encode() + b"\n")

    def _canary_module(self, session: Any) -> Any:
        path, module = os.path.join(FOLDER, self._settings["canaries"]), pytest.Module
        if hasattr(session, "path"):
            return module.from_parent(session, path=pathlib.Path(path))
        local = importlib.import_module("py").path.local(path)
        return module.from_parent(session, fspath=local)

    def _hidden_tests_beyond_testpaths(self, config: Any) -> list[str]:
        """With no argument pytest may look in some folders only, and a new hidden test must still run."""
        if not config.getini("testpaths") or config.option.file_or_dir:
            return []
        covered = tuple(os.path.join(os.path.abspath(path), "") for path in config.args)
        patterns = config.getini("python_files")
        return [
            path
            for path in self._settings["new_files"]
            if any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in patterns)
            and not os.path.join(WORKSPACE, path, "").startswith(covered)
        ]

    def _file_stamps(self) -> dict[str, tuple[int, int] | None]:
        """No write can leave a file's status-change time as it was."""
        stamps: dict[str, tuple[int, int] | None] = dict.fromkeys(self._settings["guarded"])
        for path in stamps:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(WORKSPACE, path))
                stamps[path] = status.st_ctime_ns, status.st_size
        return stamps


def _items_of(node: Any) -> list[Any]:
    if isinstance(node, pytest.Item):
        return [node]
    return [item for child in node.collect() for item in _items_of(child)]


def _installed_modules() -> list[str]:
    """Returns the paths of the workspace at which a new module would be imported before an installed one."""
    folders = [os.path.abspath(path) for path in sys.path if path != FOLDER and os.path.isdir(path)]
    own = [path for path in folders if f"{path}/".startswith(f"{WORKSPACE}/") and "site-packages" not in path]
    names = {name.partition(".")[0] for path in folders if path not in own for name in os.listdir(path)}
    roots = {os.path.relpath(path, WORKSPACE) for path in own}
    return [
        os.path.normpath(os.path.join(root, name)) for root in roots for name in names if name.isidentifier()
    ]


# Made on import, which comes before the project's plugins and conftest.py files run.
_PLUGIN = Plugin()


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(_PLUGIN)
