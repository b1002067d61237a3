"""Provides the files of Airlock's pytest plugin for one run, and reads the reports that it writes."""

import json
import secrets
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from runner.results import CheckResult, Record
from runner.sandbox.protocols import FileSource
from runner.task.tree import Entry, Tree

_MAX_REPORT_BYTES = 64 << 20
_RANDOM_NAME_BYTES = 5
_MAX_CANARY_NUMBER = 1000
# A canary is a test that must fail. There is one for each way of asserting that code under test could disarm.
_CANARY_COUNT = 4
_CANARIES = """\
import unittest

import pytest


def test_{0}():
    assert {number} == {number} + 1


def test_{1}():
    with pytest.raises(KeyError):
        pass


def test_{2}():
    assert {number} == pytest.approx({number} * 2)


class Test{3}(unittest.TestCase):
    def test_{3}(self):
        self.assertEqual({number}, {number} + 1)


# The project may collect other names than these.
test_{0}.__test__ = test_{1}.__test__ = test_{2}.__test__ = True
"""


class PluginReport(Record):
    """Represents one line of the plugin's report file. Each process of a pytest run writes one."""

    tests: list[CheckResult]
    # These three mean the same as in CheckOutcome.
    wildcards: list[str]
    altered: list[str]
    installed_modules: set[str]


class PluginFiles:
    """Names the plugin's files at random, so that a submission can neither replace nor recognise them."""

    def __init__(self) -> None:
        self.folder_name = _random_name()
        self.module = f"airlock_{self.folder_name}"
        self.report_path = f"/tmp/{self.folder_name}.jsonl"
        self._canary_names = [_random_name() for _ in range(_CANARY_COUNT)]

    def files(self, settings: Mapping[str, object]) -> Tree:
        """Returns the content of the plugin's folder. `settings` goes into its settings.json."""
        canary_file = f"test_{self.folder_name}.py"
        canaries = _CANARIES.format(*self._canary_names, number=secrets.randbelow(_MAX_CANARY_NUMBER) + 1)
        all_settings = {"report": self.report_path, "canaries": canary_file, **settings}
        return {
            f"{self.module}.py": Entry(Path(__file__).with_name("pytest_plugin.py")),
            "settings.json": Entry(json.dumps(all_settings).encode()),
            canary_file: Entry(canaries.encode()),
        }

    def read_reports(self, sandbox: FileSource) -> list[PluginReport]:
        """Returns the plugin's reports, or none if any line of their file is invalid."""
        data = sandbox.read(self.report_path, _MAX_REPORT_BYTES) or b""
        try:
            return [PluginReport.model_validate_json(line) for line in data.splitlines()]
        except ValidationError:
            return []

    def is_canary(self, test: CheckResult) -> bool:
        return test.name.rpartition("::test_")[2] in self._canary_names


def _random_name() -> str:
    return secrets.token_hex(_RANDOM_NAME_BYTES)
