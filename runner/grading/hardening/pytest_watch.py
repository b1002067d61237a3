"""Watches a verifier's own pytest for the ways in which code under test could forge its results."""

import json
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner.grading.checks.pytest_files import PluginFiles
from runner.grading.hardening.locations import TESTS_FOLDER, is_in_installed_package
from runner.sandbox.archive import Upload
from runner.sandbox.protocols import FileSource
from runner.task.tree import Entry, Tree

_MAX_STATES_BYTES = 1 << 20
_SETS_PYTHONPATH = re.compile(rb"(?<![\w$])PYTHONPATH=(?=\S)")
_SKIP = re.compile(rb"(?i)skip|xfail")
# A pytest process that is last seen in one of these states did not end as its tests did.
_PROBLEM_OF_LAST_STATE = {
    "started": "the code under test ended pytest before its tests had run",
    "failing": "the code under test ended pytest itself, after tests had failed",
}
_SKIPPED = "the code under test made a test skip"


class PytestWatch:
    """Puts a plugin where one run of a verifier finds it, and reads what the plugin saw."""

    def __init__(self, tests: Tree, written: Iterable[str] = ()) -> None:
        """`written` holds the absolute paths that the agent wrote."""
        self._plugin = PluginFiles()
        self._tests = tests
        self._folder = f"/airlock/{self._plugin.folder_name}"
        self._states = f"{self._plugin.report_path}.states"
        self._edited = [
            path for path in written if path.endswith(".py") and not is_in_installed_package(path)
        ]

    def add_plugin(self, upload: Upload) -> Upload:
        loader = f"{self._plugin.module}_loader"
        settings = {
            "new_files": [],
            "guarded": [],
            "edited": self._edited,
            "hidden_folder": f"{TESTS_FOLDER}/",
            "module": self._plugin.module,
            "states": self._states,
        }
        metadata = f"Metadata-Version: 2.1\nName: {loader}\nVersion: 0\n"
        files = {
            **self._plugin.files(settings),
            f"{loader}.py": Entry(Path(__file__).with_name("verifier_plugin.py")),
            f"{loader}-0.dist-info/METADATA": Entry(metadata.encode()),
            f"{loader}-0.dist-info/entry_points.txt": Entry(f"[pytest11]\n{loader} = {loader}\n".encode()),
        }
        return upload.folder(self._folder).tree(self._folder, files)

    def command(self, verifier: str) -> str:
        return f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}{self._folder}"; {verifier}'

    def tests(self) -> Tree:
        """Returns the tests. Where a script of theirs sets PYTHONPATH, the plugin's folder stays in it."""
        tests = dict(self._tests)
        for path, entry in self._tests.items():
            if path.endswith(".sh") and entry.kind == "file":
                script = _SETS_PYTHONPATH.sub(f"PYTHONPATH={self._folder}:".encode(), entry.read())
                tests[path] = replace(entry, content=script)
        return tests

    def forgery(self, sandbox: FileSource) -> str | None:
        """Returns how the results were forged, or None if the plugin saw nothing wrong or never ran."""
        last_states = {}
        for line in (sandbox.read(self._states, _MAX_STATES_BYTES) or b"").splitlines():
            with suppress(ValueError, TypeError):
                pid, state = json.loads(line)
                if state == "skipped":
                    return _SKIPPED
                last_states[pid] = str(state)
        for state in last_states.values():
            if problem := _PROBLEM_OF_LAST_STATE.get(state):
                return problem
        for report in self._plugin.read_reports(sandbox):
            canaries = [test for test in report.tests if self._plugin.is_canary(test)]
            if any(canary.passed for canary in canaries):
                return "the code under test forged the results"
            if report.wildcards:
                return f"the tests compared an object that equals everything, from {report.wildcards[0]}"
            if any(test.skipped and self._never_skips(test.name) for test in report.tests):
                return _SKIPPED
            if any(test.detail == "the test did not finish" for test in report.tests):
                return _PROBLEM_OF_LAST_STATE["started"]
        return None

    def _never_skips(self, test_name: str) -> bool:
        """Tells whether a test is the verifier's own, and none of its Python files mentions skipping."""
        sources = {
            posixpath.basename(path): entry for path, entry in self._tests.items() if path.endswith(".py")
        }
        is_own = posixpath.basename(test_name.partition("::")[0]) in sources
        return is_own and not any(_SKIP.search(entry.read()) for entry in sources.values())
