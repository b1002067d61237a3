"""Defines the plugin that a Harbor verifier's own pytest finds through an entry point.

It loads the plugin of `pytest` checks, and also records how the pytest process ends, since the verifier
trusts its exit code. Any Python 3 can import it. It does nothing under one that is too old for the other.

PYTEST_DONT_REWRITE
"""

import atexit
import importlib
import json
import os
import traceback

import pytest

with open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "settings.json")) as _file:
    _SETTINGS = json.load(_file)
_SKIPS = ("Skipped", "SkipTest", "XFailed")


class EndRecorder:
    """Appends the state of this process to a file. `PytestWatch` explains the states."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._is_finished = False
        # Handlers run in reverse order, so this one runs after any of the code under test.
        atexit.register(self._record_end)

    def _record_end(self) -> None:
        if self._is_finished:
            self._record("ended")

    def _record(self, state: str) -> None:
        # A child that a test has forked inherits this object.
        if os.getpid() == self._pid:
            with open(_SETTINGS["states"], "a") as file:
                file.write(json.dumps([self._pid, state]) + "\n")

    def pytest_sessionstart(self) -> None:
        self._record("started")

    def pytest_runtest_makereport(self, call: "pytest.CallInfo[None]") -> None:
        if call.excinfo and call.excinfo.typename in _SKIPS:
            files = {frame.filename for frame in traceback.extract_tb(call.excinfo.tb)}
            if not files.isdisjoint(_SETTINGS["edited"]):
                self._record("skipped")

    def pytest_sessionfinish(self, session: "pytest.Session") -> None:
        self._is_finished = True
        self._record("failing" if session.testsfailed else "ended")


try:
    _reporting = importlib.import_module(_SETTINGS["module"])
except (SyntaxError, ImportError, AttributeError):
    pass
else:

    def pytest_configure(config: "pytest.Config") -> None:
        _reporting.pytest_configure(config)
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(EndRecorder())
