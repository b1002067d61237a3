"""A pytest check: hidden tests, run from a read-only tree of their own, beside tests that must fail.

The tree holds the grader's files and the template's pytest config and conftest.py files. Where hidden tests
lie in a folder that the template has too, links to the workspace fill in the rest, so that they find their
neighbours. Code under test shares the process, so a forgery that spots the canaries stays possible.
"""

import posixpath
import re
import secrets
import shlex
from pathlib import Path

from junitparser import TestCase

from runner.grading.harness import PYTEST_CONFIGS, PYTHON_TEST, own_modules, top_names
from runner.grading.held import Admitted
from runner.results import CheckResult
from runner.sandbox.archive import ancestors
from runner.task.tree import Entry, Tree

FORGED = "a test that must fail did not, so the results are forged"
_MAX_CONFIG_BYTES = 1 << 20
_MAX_NEIGHBOURS = 5_000
# One for each way of asserting that code under test could disarm.
_CANARIES = """\
import unittest

import pytest


def test_{0}():
    assert {4} == {4} + 1


def test_{1}():
    with pytest.raises(KeyError):
        pass


def test_{2}():
    assert {4} == pytest.approx({4} * 2)


class Test{3}(unittest.TestCase):
    def test_{3}(self):
        self.assertEqual({4}, {4} + 1)
"""


class PytestRun:
    def __init__(self, admitted: Admitted, target: str, folder: str) -> None:
        """`folder` is where `files` will lie in the container."""
        self._admitted, self._folder = admitted, folder
        grader = admitted.environment.task.grader
        inside = (path for path in grader if target == "." or path.startswith(target + "/"))
        self._tests = [target] if target in grader else sorted(filter(PYTHON_TEST.search, inside))
        self._words = [secrets.token_hex(5) for _ in range(5)]
        self._canary_file = f"test_{self._words[4]}.py"
        self.report = f"/tmp/{secrets.token_hex(8)}.xml"
        self.files = self._tree()

    @property
    def command(self) -> str:
        environment, root = self._admitted.environment, f"{self._folder}/tree"
        tops = top_names(list(environment.manifest)) | own_modules(environment.task)
        arguments = [f"{self._folder}/driver.py", "/".join(sorted(filter(str.isidentifier, tops)))]
        arguments += [
            f"--rootdir={root}",
            f"--confcutdir={root}",
            f"--junitxml={self.report}",
            "-q",
            "-k",
            "",
        ]
        arguments += ["--maxfail=0", "--continue-on-collection-errors", "-o", "cache_dir=/tmp/.pytest_cache"]
        # The canaries come last, so that they meet whatever the code under test did at any time.
        arguments += ["--tb=short", *(f"{root}/{path}" for path in (*self._tests, self._canary_file))]
        return f'exec "$(command -v python3 || echo python)" -I -S -B {shlex.join(arguments)}'

    def name_of(self, case: TestCase) -> str:
        """The test's name, after its class, and after its file where the check has several."""
        where = case.classname or ""
        for path in self._tests:
            module = path.removesuffix(".py").replace("/", ".")
            if where == module or where.startswith(module + "."):
                parts = (path if len(self._tests) > 1 else "", where[len(module) + 1 :], case.name)
                return "::".join(filter(None, parts))
        return str(case.name)

    def without_canaries(self, results: list[CheckResult]) -> tuple[list[CheckResult], str | None]:
        """The real tests' results, and what the canaries show to be wrong with them."""
        names = {f"test_{word}" for word in self._words[:4]}
        canaries = [result for result in results if result.name in names]
        real = [result for result in results if result.name not in names]
        if any(canary.passed or canary.skipped for canary in canaries):
            return real, FORGED
        return real, None if len(canaries) == len(names) else "the tests did not all run"

    def wildcards(self, output: bytes) -> list[str]:
        """The files, of the agent's or of a library's, whose objects met the tests and equal everything."""
        found = {
            path.decode(errors="replace") for path in re.findall(rb"(?m)^equals everything: (.+)$", output)
        }
        inside = self._admitted.environment.layout.workdir + "/"
        edited = {inside + member.name for member, _ in self._admitted.changes.members()} if found else set()
        return sorted(path.removeprefix(inside) for path in found if path in edited or path[0] != "/")

    def _tree(self) -> Tree:
        environment = self._admitted.environment
        manifest, grader = environment.manifest, environment.task.grader
        folders = {"", *(parent for path in self._tests for parent in ancestors(path))}
        tree = self._neighbours(folders) if any(folder in manifest for folder in folders) else {}
        for folder in folders:
            for name in ("conftest.py", "__init__.py", *PYTEST_CONFIGS):
                path = posixpath.join(folder, name)
                is_code = name == "__init__.py" and (path in manifest or not folder)
                if not is_code:
                    tree.pop(path, None)
                    if (content := environment.original(path, _MAX_CONFIG_BYTES)) is not None:
                        tree[path] = Entry(content)
        taken = {parent for path in grader for parent in ancestors(path)}
        tree = {path: entry for path, entry in tree.items() if path not in taken and path != "__init__.py"}
        canaries = _CANARIES.format(*self._words[:4], secrets.randbelow(1000) + 1)
        tree |= {**grader, self._canary_file: Entry(canaries.encode())}
        driver = Entry(Path(__file__).with_name("pytest_driver.py"))
        return {"driver.py": driver} | {f"tree/{path}": entry for path, entry in tree.items()}

    def _neighbours(self, folders: set[str]) -> dict[str, Entry]:
        environment = self._admitted.environment
        # Deeper folders that the grader shares with the template, such as those of test data, are merged too.
        shared = {p for path in environment.task.grader for p in ancestors(path) if p in environment.manifest}
        folders = folders | shared
        paths = {path for path in environment.manifest if posixpath.dirname(path) in folders}
        paths -= set(self._admitted.deleted)
        for member, _ in self._admitted.members():
            if posixpath.dirname(member.name) in folders and len(paths) < _MAX_NEIGHBOURS:
                paths.add(member.name)
        workdir = environment.layout.workdir

        def is_wanted(path: str) -> bool:
            # Pytest puts the tests' folders on sys.path, and looks for conftest.py in those named test*.
            is_new_top = "/" not in path and path not in environment.manifest
            return not is_new_top and posixpath.basename(path) not in ("__pycache__", "conftest.py")

        encoded = {
            path: f"{workdir}/{path}".encode(errors="surrogateescape") for path in filter(is_wanted, paths)
        }
        return {path: Entry(target, "link") for path, target in encoded.items()}
