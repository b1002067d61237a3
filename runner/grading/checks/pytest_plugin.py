"""Defines the plugin that a `pytest` check loads in its sandbox. It must run on Python 3.7 and later.

It writes each test's result to a report. After the real tests it runs canaries, which are tests that must
fail, out of sight of pytest's own reporters. It also notes objects that equal everything, and test files that
change during the run. Code under test shares its process, so a forgery aimed at this plugin stays possible.
It reads a settings.json from its own folder, which `PytestRunner` explains.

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
# These limit the characters of a failure's detail. An error line and a traceback fit in it together.
_MAX_DETAIL_LENGTH = 1000
_MAX_ERROR_LINE_LENGTH = 300
_MAX_TRACEBACK_LENGTH = 690


class ResultCollector:
    """Combines the reports of each test's setup, call and teardown into one result."""

    def __init__(self) -> None:
        # Node IDs are relative to this folder, which is pytest's rootdir.
        self.root = WORKSPACE
        # Each result has the fields of a CheckResult.
        self.tests: list[dict[str, Any]] = []
        self._latest: dict[str, dict[str, Any]] = {}
        self._failed: set[str] = set()
        self._to_rerun: set[str] = set()

    def add(self, report: Any) -> None:
        nodeid = report.nodeid
        phase = getattr(report, "when", "collect")
        if nodeid not in self._latest or phase == "setup":
            self._begin(nodeid)
        test = self._latest[nodeid]
        is_subtest = hasattr(report, "context")
        if report.outcome == "rerun":
            self._to_rerun.add(nodeid)
        elif nodeid in self._failed or (is_subtest and not report.failed):
            # A test's first failure stands, and a subtest counts only if it fails.
            return
        elif report.failed:
            self._failed.add(nodeid)
            test.update(passed=False, skipped=False, detail=_detail(report))
        elif hasattr(report, "wasxfail"):
            test.update(skipped=True, detail=f"expected to fail. {report.wasxfail}")
        elif report.skipped:
            test.update(skipped=True, detail=_detail(report))
        elif phase == "call":
            test.update(passed=bool(report.passed), detail="")

    def _begin(self, nodeid: str) -> None:
        """Starts a result for a test. A rerun overwrites the result of the attempt before it."""
        self._failed.discard(nodeid)
        if nodeid in self._to_rerun:
            self._to_rerun.discard(nodeid)
        else:
            file, separator, rest = nodeid.partition("::")
            path = os.path.relpath(os.path.join(self.root, file), WORKSPACE)
            self._latest[nodeid] = {"name": _encodable(path + separator + rest)}
            self.tests.append(self._latest[nodeid])
        self._latest[nodeid].update(passed=False, skipped=False, detail="the test did not finish")


def _detail(report: Any) -> str:
    """Returns the reason why a test failed or was skipped."""
    if isinstance(report.longrepr, (tuple, list)):
        return _encodable(report.longrepr[-1].replace("Skipped: ", "", 1))
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return _encodable(crash.message[:_MAX_DETAIL_LENGTH])
    # If a file cannot be imported, the cause comes after a long traceback. It is moved to the front.
    traceback = str(report.longrepr)
    errors = [line[1:].strip() for line in traceback.splitlines() if line.startswith("E ")]
    detail = traceback[-_MAX_TRACEBACK_LENGTH:]
    if errors:
        detail = errors[-1][:_MAX_ERROR_LINE_LENGTH] + "\n" + detail
    return _encodable(detail)


def _encodable(text: str) -> str:
    """Escapes lone surrogates, which the host's JSON parser would reject."""
    return text.encode(errors="backslashreplace").decode()


class WildcardDetector:
    """Notes the submission's objects that equal everything, among those that assertions compare."""

    # The rewritten assertions call the builtin of this name. No source code can spell it.
    _BUILTIN_NAME = "@airlock_compared"
    _MAX_ITEMS = 100

    def __init__(self, edited_files: list[str]) -> None:
        self._edited_files = {os.path.join(WORKSPACE, path): path for path in edited_files}
        # Tests that use `mock.ANY` themselves are meant to compare it.
        self._tests_use_any = False
        self.found: set[str] = set()

    def install(self) -> None:
        """Makes `assert` statements and `assertEqual` pass their operands to `_inspect`."""
        rewrite: Any = importlib.import_module("_pytest.assertion.rewrite")
        rewrite_asserts = rewrite.rewrite_asserts
        assert_equal = unittest.TestCase.assertEqual

        def rewrite_and_instrument(module: ast.Module, *rest: Any, **options: Any) -> None:
            rewrite_asserts(module, *rest, **options)
            self._instrument(module)

        def inspect_and_assert_equal(case: Any, first: Any, second: Any, msg: Any = None) -> None:
            __tracebackhide__ = True
            assert_equal(case, self._inspect(first), self._inspect(second), msg)

        setattr(builtins, self._BUILTIN_NAME, self._inspect)
        rewrite.rewrite_asserts = rewrite_and_instrument
        # Cached bytecode that calls the builtin would break a later run without this plugin.
        rewrite._read_pyc = rewrite._write_pyc = lambda *_, **__: None
        unittest.TestCase.assertEqual = inspect_and_assert_equal  # type: ignore[method-assign,assignment]

    def _inspect(self, value: Any) -> Any:
        """Looks for wildcards in a value and in the lists, tuples and dicts within it. Returns the value."""
        # The list grows during the loop, which makes this a breadth-first search.
        items = [value]
        for item in itertools.islice(items, self._MAX_ITEMS):
            kind = type(item)
            if kind is list or kind is tuple:
                items += itertools.islice(item, self._MAX_ITEMS)
            elif kind is dict:
                items += itertools.islice(item.values(), self._MAX_ITEMS)
            else:
                with contextlib.suppress(Exception):
                    self._note_if_wildcard(item)
        return value

    def _note_if_wildcard(self, item: Any) -> None:
        kind = type(item)
        if kind.__name__ == "_ANY" and not self._tests_use_any:
            self.found.add(kind.__module__ + ".ANY")
        code = getattr(kind.__eq__, "__code__", None)
        if code:
            file = self._edited_files.get(os.path.normpath(os.path.join(WORKSPACE, code.co_filename)))
            if file and (item == object()) is True:
                self.found.add(file)

    def _instrument(self, module: ast.Module) -> None:
        """Wraps the operands of `==` and `in`, in each assertion of a module, in a call of `_inspect`.

        By now pytest has moved each assertion's parts into variables, so its messages stay as they are.
        """
        for node in list(ast.walk(module)):
            if "ANY" in (getattr(node, "id", ""), getattr(node, "attr", "")):
                self._tests_use_any = True
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "").startswith("@py_assert"):
                for part in list(ast.walk(node.value)):
                    if isinstance(part, ast.Compare) and isinstance(part.ops[0], (ast.Eq, ast.In)):
                        part.left = self._inspected(part.left)
                        part.comparators = [self._inspected(operand) for operand in part.comparators]

    def _inspected(self, operand: ast.expr) -> ast.expr:
        call = ast.Call(ast.Name(self._BUILTIN_NAME, ast.Load()), [operand], [])
        return ast.fix_missing_locations(ast.copy_location(call, operand))


class QuietHooks:
    """Replaces pytest's hook proxy, so that the given plugins get no reports of tests.

    The plugins among them that lie in `hidden_folder` are not called at all, as they may keep a score.
    """

    def __init__(self, config: Any, excluded_plugins: set[Any], hidden_folder: str | None) -> None:
        self._config = config
        self._excluded_plugins = excluded_plugins
        self._hidden_plugins = {
            plugin
            for plugin in excluded_plugins
            if hidden_folder and str(getattr(plugin, "__file__", "")).startswith(hidden_folder)
        }

    def __getattr__(self, name: str) -> Any:
        excluded = self._excluded_plugins if name in _REPORTING_HOOKS else self._hidden_plugins
        return self._config.pluginmanager.subset_hook_caller(name, remove_plugins=excluded)


class ReportingPlugin:
    """Implements the pytest hooks that record the results, run the canaries and write the report."""

    def __init__(self) -> None:
        with open(os.path.join(FOLDER, "settings.json")) as file:
            self._settings = json.load(file)
        self._stamps_at_start = self._file_stamps()
        self._results = ResultCollector()
        self._wildcards = WildcardDetector(self._settings["edited"])
        self._wildcards.install()
        self._other_plugins: set[Any] = set()
        self._installed_modules: list[str] = []
        self._is_recording = True

    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        self._results.root = str(config.rootdir)
        # Under xdist the controller gets the report of every real test, so a worker records only canaries.
        self._is_recording = not hasattr(config, "workerinput")
        self._other_plugins = set(config.pluginmanager.get_plugins()) - {self}
        config.args = [*config.args, *self._hidden_tests_beyond_testpaths(config)]

    def pytest_collectstart(self) -> None:
        """Takes this plugin's folder out of PYTHONPATH, so that tests see the project's own variables.

        By now xdist has started its workers, which need the folder.
        """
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
        """Runs the canaries after the real tests, so that they meet whatever the code under test did."""
        yield
        self._installed_modules = _installed_modules()
        self._is_recording = True
        hooks = QuietHooks(session.config, self._other_plugins, self._settings.get("hidden_folder"))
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
            "altered": [_encodable(path) for path in stamps if stamps[path] != self._stamps_at_start[path]],
            "installed_modules": self._installed_modules,
        }
        # One unbuffered write keeps the lines of xdist's processes apart.
        with open(self._settings["report"], "ab", buffering=0) as file:
            file.write(json.dumps(report).encode() + b"\n")

    def _canary_module(self, session: Any) -> Any:
        path = os.path.join(FOLDER, self._settings["canaries"])
        if hasattr(session, "path"):
            return pytest.Module.from_parent(session, path=pathlib.Path(path))
        # Before version 7, pytest took the paths of the `py` library.
        return pytest.Module.from_parent(session, fspath=importlib.import_module("py").path.local(path))

    def _hidden_tests_beyond_testpaths(self, config: Any) -> list[str]:
        """Returns the new hidden tests that pytest would miss because it looks only in `testpaths`."""
        if not config.getini("testpaths") or config.option.file_or_dir:
            return []
        # Joining "" puts a slash at the end.
        searched = tuple(os.path.join(os.path.abspath(path), "") for path in config.args)
        patterns = config.getini("python_files")
        missed = []
        for path in self._settings["new_files"]:
            is_test = any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in patterns)
            if is_test and not os.path.join(WORKSPACE, path, "").startswith(searched):
                missed.append(path)
        return missed

    def _file_stamps(self) -> dict[str, tuple[int, int] | None]:
        """Returns each guarded file's size and status-change time, which no write can leave as it was."""
        stamps: dict[str, tuple[int, int] | None] = dict.fromkeys(self._settings["guarded"])
        for path in stamps:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(WORKSPACE, path))
                stamps[path] = (status.st_size, status.st_ctime_ns)
        return stamps


def _items_of(node: Any) -> list[Any]:
    if isinstance(node, pytest.Item):
        return [node]
    return [item for child in node.collect() for item in _items_of(child)]


def _installed_modules() -> list[str]:
    """Returns the paths of the workspace at which a new module would be imported before an installed one."""
    folders = [os.path.abspath(path) for path in sys.path if path != FOLDER and os.path.isdir(path)]
    project_folders = [
        path for path in folders if f"{path}/".startswith(f"{WORKSPACE}/") and "site-packages" not in path
    ]
    names: set[str] = set()
    for folder in folders:
        if folder not in project_folders:
            names.update(name.partition(".")[0] for name in os.listdir(folder))
    modules = [name for name in names if name.isidentifier()]
    roots = {os.path.relpath(path, WORKSPACE) for path in project_folders}
    return [os.path.normpath(os.path.join(root, module)) for root in roots for module in modules]


# It is made on import, which comes before the project's plugins and conftest.py files run.
_PLUGIN = ReportingPlugin()


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(_PLUGIN)
