"""Lists the files that decide how tests are run, which make up the test harness. See docs/grading.md.

Checks get these files as the template has them. The table never depends on a command or on the prompt.
"""

import posixpath
import re
import sys
from dataclasses import dataclass

from runner.sandbox.task_image import TaskImage
from runner.task.patterns import PathPatterns

_MAKEFILES = ("Makefile", "makefile", "GNUmakefile")


@dataclass(frozen=True)
class HarnessTool:
    """Represents one row of the table: a test runner or a build tool, with the files that configure it."""

    name: str
    # These are patterns as in .gitignore, with spaces between them.
    files: str
    # The row applies only to a task that has a file of one of these names. With none, it always applies.
    markers: tuple[str, ...] = ()


TOOLS = (
    HarnessTool("pytest", "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml .coveragerc"),
    HarnessTool("Python", "sitecustomize* usercustomize*"),
    HarnessTool("tox, nox", "tox.ini tox.toml toxfile.py noxfile.py"),
    HarnessTool("make", "Makefile makefile GNUmakefile *.mk", (*_MAKEFILES, "Makefile.in", "CMakeLists.txt")),
    HarnessTool("Automake", "Makefile.am Makefile.in", ("Makefile.am", "Makefile.in")),
    HarnessTool(
        "CMake",
        "CMakeLists.txt *.cmake CMakePresets.json CMakeUserPresets.json CMakeCache.txt",
        ("CMakeLists.txt",),
    ),
    HarnessTool("Meson", "meson.build", ("meson.build",)),
    HarnessTool("just", "justfile Justfile .justfile", ("justfile", "Justfile", ".justfile")),
    HarnessTool("Cargo", ".cargo/ rust-toolchain* nextest.toml", ("Cargo.toml",)),
    HarnessTool("Go", "go.mod go.work /vendor/", ("go.mod",)),
    HarnessTool("Maven", "pom.xml .mvn/ mvnw", ("pom.xml",)),
    HarnessTool(
        "Gradle",
        "*.gradle *.gradle.kts gradle.properties gradlew /gradle/ /buildSrc/",
        ("build.gradle", "build.gradle.kts"),
    ),
    HarnessTool("JUnit", "junit-platform.properties testng.xml org.junit.*"),
    HarnessTool("Node", ".npmrc .yarnrc* jest.config.* vitest.config.* vitest.workspace.* .mocharc.*"),
)

# Test runners find these by their names, so a new one takes part in a run without being asked to.
DISCOVERED_TESTS = (
    "test_*.py",
    "*_test.py",
    "tests.py",
    "*_test.go",
    "*.test.[jt]s*",
    "*.test.[cm][jt]s",
    "*.spec.[jt]s*",
    "*.spec.[cm][jt]s",
    "!*.json",
)
TEST_FOLDERS = ("/test/", "tests/", "testdata/", "__tests__/", "**/src/test/")
# A Rust crate's source declares its test modules, so it would not compile if they were withheld.
_RUST_MODULES = "!**/src/**/*.rs"
# A file of these folders is a test script if its name says so. Only the template's own scripts count, since
# a new one runs only if something calls it.
SCRIPT_FOLDERS = ("", "scripts", "script", "bin", "ci", ".ci", "tools")
_SCRIPT_NAME = re.compile(r"(.*[_.-])?(run)?tests?([_.-].*)?|(run[_-])?checks?(\.\w+)?")

_TEST_RUNNER_MODULES = {"pytest", "_pytest", "tox", "nox", "coverage"}
_PYTEST_DEPENDENCIES = {
    "pluggy",
    "py",
    "iniconfig",
    "pygments",
    "packaging",
    "attr",
    "attrs",
    "tomli",
    "exceptiongroup",
}
_INSTALLED_MODULES = sys.stdlib_module_names | _TEST_RUNNER_MODULES | _PYTEST_DEPENDENCIES
_MODULE_SUFFIX = re.compile(r"(/__init__)?(\.pyc?|(\.[\w-]+)?\.so)$")
# The groups are the rule's targets, its prerequisites, and the `;` or the comment before its recipe.
_MAKE_RULE = re.compile(r"(?m)^([^\s#:=][^#:=\n]*)::?(?![:=])([^;#\n]*)(;|(?:#.*)?(?=\n\t))?")
_MAX_MAKEFILE_BYTES = 1 << 20


class Harness:
    """Applies the table to one task's image."""

    def __init__(self, task_image: TaskImage) -> None:
        self._task_image = task_image
        markers = _markers_in(task_image)
        tools = [tool for tool in TOOLS if not tool.markers or markers.intersection(tool.markers)]
        # These files configure a tool that the task may use.
        self.settings = _files_of(tools)
        # These are the settings of its build tools, such as a Makefile.
        self.build_files = _files_of([tool for tool in tools if tool.markers])
        self.discovered_tests = PathPatterns(DISCOVERED_TESTS)
        self._test_folders = PathPatterns([*TEST_FOLDERS, _RUST_MODULES])
        self._makefiles: set[str] = set()
        if markers.intersection(_MAKEFILES):
            self._makefiles = {
                path
                for path in task_image.manifest
                if _is_makefile(path) and not task_image.ignored.root(path)
            }
        # If a file has one of these paths, make takes that target for finished.
        self.make_targets = self._find_make_targets()

    def is_test(self, path: str) -> bool:
        """Tells whether a path is a test, lies in a folder of tests, or is a test script of the template."""
        folder, name = posixpath.split(path)
        is_named_like_script = path in self._task_image.manifest and _SCRIPT_NAME.fullmatch(name)
        if is_named_like_script and (folder in SCRIPT_FOLDERS or name.endswith(".sh")):
            return True
        return path in self.discovered_tests or path in self._test_folders

    def remakes_makefile(self, path: str) -> bool:
        """Tells whether make's built-in rules could replace a makefile with this file, like Makefile.sh."""
        return posixpath.splitext(path)[0] in self._makefiles

    def _find_make_targets(self) -> set[str]:
        targets: set[str] = set()
        for member, content in self._task_image.originals(self._makefiles):
            names = _targets_of(content.read(_MAX_MAKEFILE_BYTES) if content else b"")
            folder = posixpath.dirname(member.name)
            targets.update(posixpath.join(folder, name) for name in names)
            # The targets of an included file are relative to where make runs.
            if member.name.endswith(".mk"):
                targets.update(names)
        for path, entry in self._task_image.task.grader.items():
            if _is_makefile(path):
                targets.update(_targets_of(entry.read()))
        return targets


def module_of(path: str) -> str | None:
    """Returns the path without the ending that makes it a Python module, or None if it is no module."""
    module = _MODULE_SUFFIX.sub("", path)
    return module if module != path else None


def is_installed_module(module: str) -> bool:
    """Tells whether a top-level module belongs to Python or to a test runner.

    Under `python -m`, a file of that name in the workspace would be imported in its place.
    """
    return module in _INSTALLED_MODULES


def _markers_in(task_image: TaskImage) -> set[str]:
    """Returns the tools' markers that are in grader/, or in the workspace and not ignored."""
    all_markers = {name for tool in TOOLS for name in tool.markers}
    present = {posixpath.basename(path) for path in task_image.task.grader} & all_markers
    for path in task_image.manifest:
        name = posixpath.basename(path)
        if name in all_markers and not task_image.ignored.root(path):
            present.add(name)
    return present


def _files_of(tools: list[HarnessTool]) -> PathPatterns:
    return PathPatterns(pattern for tool in tools for pattern in tool.files.split())


def _is_makefile(path: str) -> bool:
    return posixpath.basename(path) in _MAKEFILES or path.endswith(".mk")


def _targets_of(makefile: bytes) -> set[str]:
    """Returns the targets of a makefile that are not declared phony."""
    text = makefile.decode(errors="replace").replace("\\\n", " ")
    named: set[str] = set()
    phony: set[str] = set()
    for targets, prerequisites, recipe_start in _MAKE_RULE.findall(text):
        if targets.strip() == ".PHONY":
            phony.update(prerequisites.split())
        # A rule that only adds prerequisites names sources, as in `main.c: config.h`. Those have a suffix.
        named.update(name for name in targets.split() if recipe_start or "." not in name)
    return named - phony
