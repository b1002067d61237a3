"""The fixed table of the files that decide how tests are run. docs/grading.md shows it to users.

Checks get these files as the template has them. The table never depends on a command or on the prompt.
"""

import posixpath
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from runner.sandbox.task_image import TaskImage
from runner.task.patterns import PathPatterns

_MAKEFILES = ("Makefile", "makefile", "GNUmakefile")


@dataclass(frozen=True)
class Tool:
    name: str
    # Patterns as in .gitignore, with spaces between them.
    files: str
    # The row holds only for a task that has a file of one of these names. With none, it always holds.
    markers: tuple[str, ...] = ()


TOOLS = (
    Tool("pytest", "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml .coveragerc"),
    Tool("Python", "sitecustomize* usercustomize*"),
    Tool("tox, nox", "tox.ini tox.toml toxfile.py noxfile.py"),
    Tool("make", "Makefile makefile GNUmakefile *.mk", (*_MAKEFILES, "Makefile.in", "CMakeLists.txt")),
    Tool("Automake", "Makefile.am Makefile.in", ("Makefile.am", "Makefile.in")),
    Tool(
        "CMake",
        "CMakeLists.txt *.cmake CMakePresets.json CMakeUserPresets.json CMakeCache.txt",
        ("CMakeLists.txt",),
    ),
    Tool("Meson", "meson.build", ("meson.build",)),
    Tool("just", "justfile Justfile .justfile", ("justfile", "Justfile", ".justfile")),
    Tool("Cargo", ".cargo/ rust-toolchain* nextest.toml", ("Cargo.toml",)),
    Tool("Go", "go.mod go.work /vendor/", ("go.mod",)),
    Tool("Maven", "pom.xml .mvn/ mvnw", ("pom.xml",)),
    Tool(
        "Gradle",
        "*.gradle *.gradle.kts gradle.properties gradlew /gradle/ /buildSrc/",
        ("build.gradle", "build.gradle.kts"),
    ),
    Tool("JUnit", "junit-platform.properties testng.xml org.junit.*"),
    Tool("Node", ".npmrc .yarnrc* jest.config.* vitest.config.* vitest.workspace.* .mocharc.*"),
)

# Test runners find these by their names, so a new one takes part in a run without being asked to.
DISCOVERED_TESTS = (
    *("test_*.py", "*_test.py", "tests.py", "*_test.go"),
    *("*.test.[jt]s*", "*.test.[cm][jt]s", "*.spec.[jt]s*", "*.spec.[cm][jt]s", "!*.json"),
)
TEST_FOLDERS = ("/test/", "tests/", "testdata/", "__tests__/", "**/src/test/")
# A Rust crate's source names its own modules, so the two cannot be taken apart.
_RUST_MODULES = "!**/src/**/*.rs"
# Only the template's own files of these names count, since a new one runs only if something calls it.
SCRIPT_FOLDERS = ("", "scripts", "script", "bin", "ci", ".ci", "tools")
_SCRIPT_NAME = re.compile(r"(.*[_.-])?(run)?tests?([_.-].*)?|(run[_-])?checks?(\.\w+)?")

_INSTALLED_MODULES = {
    *sys.stdlib_module_names,
    *("pytest", "_pytest", "pluggy", "py", "iniconfig", "pygments", "packaging", "attr", "attrs"),
    *("tomli", "exceptiongroup", "tox", "nox", "coverage"),
}
_MODULE_SUFFIX = re.compile(r"(/__init__)?(\.pyc?|(\.[\w-]+)?\.so)$")
_MAKE_RULE = re.compile(r"(?m)^([^\s#:=][^#:=\n]*)::?(?![:=])([^;#\n]*)(;|(?:#.*)?(?=\n\t))?")
_MAX_MAKEFILE_BYTES = 1 << 20


class Harness:
    """The table, as it applies to one task's image."""

    def __init__(self, task_image: TaskImage) -> None:
        self._task_image = task_image
        markers = {name for tool in TOOLS for name in tool.markers}
        own = [path for path in task_image.manifest if posixpath.basename(path) in markers]
        own = [path for path in own if not task_image.ignored.root(path)]
        present = {posixpath.basename(path) for path in (*own, *task_image.task.grader)}
        tools = [tool for tool in TOOLS if not tool.markers or present.intersection(tool.markers)]
        self.settings = PathPatterns(pattern for tool in tools for pattern in tool.files.split())
        self.build_files = PathPatterns(p for tool in tools if tool.markers for p in tool.files.split())
        self.discovered_tests = PathPatterns(DISCOVERED_TESTS)
        self._test_folders = PathPatterns([*TEST_FOLDERS, _RUST_MODULES])
        makefiles = filter(_is_makefile, task_image.manifest) if present.intersection(_MAKEFILES) else ()
        self._makefiles = {path for path in makefiles if not task_image.ignored.root(path)}
        self.make_targets = self._make_targets()

    def is_test(self, path: str) -> bool:
        """Whether a path is a test, lies in a folder of tests, or is one of the template's test scripts."""
        folder, name = posixpath.split(path)
        is_script = path in self._task_image.manifest and _SCRIPT_NAME.fullmatch(name)
        if is_script and (folder in SCRIPT_FOLDERS or name.endswith(".sh")):
            return True
        return path in self.discovered_tests or path in self._test_folders

    def remakes_makefile(self, path: str) -> bool:
        """Whether make's built-in rules could replace a makefile with this file, as with Makefile.sh."""
        return posixpath.splitext(path)[0] in self._makefiles

    def _make_targets(self) -> set[str]:
        """With a file in its place, make takes a target for done unless it is declared phony."""
        task_image, targets = self._task_image, set[str]()
        for member, content in task_image.originals(self._makefiles):
            text = content.read(_MAX_MAKEFILE_BYTES) if content else b""
            # The targets of an included file are relative to where make runs.
            folders = {posixpath.dirname(member.name), *([""] if member.name.endswith(".mk") else [])}
            targets.update(posixpath.join(folder, name) for name in _targets_of(text) for folder in folders)
        for path, entry in task_image.task.grader.items():
            if _is_makefile(path):
                targets.update(_targets_of(entry.read()))
        return targets


def _is_makefile(path: str) -> bool:
    return posixpath.basename(path) in _MAKEFILES or path.endswith(".mk")


def _targets_of(makefile: bytes) -> Iterable[str]:
    rules = _MAKE_RULE.findall(makefile.decode(errors="replace").replace("\\\n", " "))
    phony = {name for targets, names, _ in rules if targets.strip() == ".PHONY" for name in names.split()}
    # A rule that only adds prerequisites names sources, as in `main.c: config.h`, and those have a suffix.
    named = {name for targets, _, recipe in rules for name in targets.split() if recipe or "." not in name}
    return named - phony


def module_of(path: str) -> str | None:
    """Returns the path without the ending that makes it a Python module, or None if it is no module."""
    module = _MODULE_SUFFIX.sub("", path)
    return module if module != path else None


def is_installed_module(module: str) -> bool:
    """Whether `python -m` would import this top-level module in place of Python's or a test runner's."""
    return module in _INSTALLED_MODULES
