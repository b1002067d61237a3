"""Reads what a task's prompt and tests say, and makes stand-ins for the tests."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from runner.files import decode
from runner.task.model import Task
from runner.task.tree import Tree

TEST_SCRIPT = "test.sh"
_MAX_SOURCE_BYTES = 1 << 20
_WORD = re.compile(r"[\w.+@/-]+")
_HOME_VARIABLE = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/)")
# A script's comments and the files that it loads as code say nothing about the agent's work.
_COMMENT_OR_SOURCE = re.compile(r"(?m)(?:^|\s)#.*|(?:^|[\s;&|])(?:source|\.)\s+\S+")
_STARTS_PROGRAM = re.compile(r"subprocess|pexpect|\bos\.(system|popen)")

# Each Python file of the tests is replaced by this. It loads the libraries that the real tests load, but none
# of the workspace's code, and it fails both as a test and as a script.
_FAILING_TEST = """\
import importlib.util

for name in {imports!r}:
    try:
        found = importlib.util.find_spec(name.partition(".")[0])
        origin = found.origin or list(found.submodule_search_locations)[0]
        if "-packages/" in origin or not origin.startswith({workspace!r}):
            __import__(name)
    except BaseException:
        pass


{test}


if __name__ == "__main__":
    raise SystemExit(1)
"""
# The test is of the same kind as the real ones, so that a trick which disarms them disarms it too.
_FAILING_FUNCTION = "def test_outputs():\n    assert 1 == 2"
_FAILING_CASE = """\
class TestOutputs(__import__("unittest").TestCase):
    def test_outputs(self):
        self.assertEqual(1, 2)"""
_KEYWORDS = re.compile(r"^\s*(?:(?:if|elif|then|else|while|until|do|exec|!)\s+)*|;\s*(?:then|do)\s*$")
_ENDS_SCRIPT = re.compile(r"\b(?:exit|return|sleep|wait)\b|\bset\s+-")


class TaskText:
    """Holds the words and imports of one task's prompt and tests. A word may be a path."""

    def __init__(self, task: Task, workdir: str, home: str) -> None:
        self._grader = task.grader
        self._workdir = workdir
        self._home = home
        self._sources = {
            path: decode(entry.read())
            for path, entry in task.grader.items()
            if path.endswith((".py", ".sh")) and entry.kind == "file" and entry.size <= _MAX_SOURCE_BYTES
        }
        self.python_files = {path for path in self._sources if path.endswith(".py")}
        # These are the modules that the Python files import, with their full names.
        self.imports: set[str] = set()
        self.prompt_words = self._words(task.spec.prompt)
        self.test_words: set[str] = set()
        for path, source in self._sources.items():
            if path in self.python_files:
                self._read_python(source)
            else:
                self.test_words |= self._words(_COMMENT_OR_SOURCE.sub(" ", source))

    @cached_property
    def words(self) -> set[str]:
        return self.prompt_words | self.test_words | self.imports

    @cached_property
    def paths_in_prompt(self) -> set[str]:
        """These are the prompt's words, each taken as a path and made absolute."""
        return self._as_paths(self.prompt_words)

    @cached_property
    def paths_in_tests(self) -> set[str]:
        return self._as_paths(self.test_words)

    @property
    def has_data_files(self) -> bool:
        """This is true if the tests come with other files than scripts, such as expected outputs."""
        return any(
            entry.kind != "folder" and path not in self._sources for path, entry in self._grader.items()
        )

    @property
    def starts_programs(self) -> bool:
        return any(_STARTS_PROGRAM.search(self._sources[path]) for path in self.python_files)

    def failing_tests(self) -> Tree:
        """Returns the task's tests with each Python file replaced by one that checks nothing and fails."""
        has_cases = any("TestCase" in self._sources[path] for path in self.python_files)
        test = _FAILING_CASE if has_cases else _FAILING_FUNCTION
        source = _FAILING_TEST.format(test=test, imports=sorted(self.imports), workspace=f"{self._workdir}/")
        tests = dict(self._grader)
        for path in self.python_files:
            first_line = self._sources[path].partition("\n")[0]
            shebang = first_line if first_line.startswith("#!") else ""
            tests[path] = replace(tests[path], content=f"{shebang}\n{source}".encode())
        return tests

    def commands(self) -> Iterator[str]:
        """Yields each line of test.sh as a command, without what would skip it or end the script."""
        for line in self._sources.get(TEST_SCRIPT, "").replace("\\\n", " ").splitlines():
            for command in re.split(r"&&|\|\|", _KEYWORDS.sub("", line)):
                if command.strip() and not _ENDS_SCRIPT.search(command):
                    yield command

    def _read_python(self, source: str) -> None:
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError, RecursionError):
            nodes = list(ast.walk(ast.parse(source)))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            for node in nodes:
                if isinstance(node, ast.Import):
                    self.imports.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    self.imports.update(
                        [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
                    )
                elif (
                    isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
                ):
                    self.test_words |= self._words(node.value)

    def _as_paths(self, words: set[str]) -> set[str]:
        return {"/" + posixpath.normpath(posixpath.join(self._workdir, word)).lstrip("/") for word in words}

    def _words(self, text: str) -> set[str]:
        words = _WORD.findall(_HOME_VARIABLE.sub(lambda _: self._home, text))
        return {posixpath.normpath(word.rstrip(".") or ".") for word in words}
