"""Derives from a commit, without running anything, a task's settings, its image and gaps in its prompt."""

import builtins
import keyword
import re
import shlex
import sys
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.authoring.from_commit.history import CommitParts, UnsuitableCommit, is_documentation
from runner.files import MAX_TEXT_BYTES, read_text
from runner.task.patterns import literal
from runner.task.tree import Entry, Tree

_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_MODULE_UNDER_SRC = re.compile(r"src/(\w+/)?\w+\.py")
_REQUIREMENTS_FILE = re.compile(r"requirements([-_/]test(s|ing)?)?\.txt|tests?[-_/]requirements\.txt")
# This matches a comment, an option or a line continuation after a requirement.
_REQUIREMENT_SUFFIX = re.compile(r"\s+(#|--|\\).*")
# A requirement with a slash in it is a URL or a path, which a package index cannot serve.
_INDEX_REQUIREMENT = re.compile(r"(?P<package>\w[\w.-]*)[^/\n]*")
_TEST_DEPENDENCY_GROUPS = ("test", "tests", "testing")
_COMMENT = re.compile(r"(?m)(^|\s)(#|//) .*")
# One of the three groups matches: a string of eight characters or more in either quotes, or an identifier.
_STRING_OR_IDENTIFIER = re.compile(r"""(?:"([^"\n\\]{8,})"|'([^'\n\\]{8,})')|\b([A-Za-z_]\w{2,})""")


@dataclass(frozen=True)
class FromCommitOptions:
    """Holds the flags of `airlock new` that describe the project, and the tasks to make from it."""

    # These patterns say which files are tests. Without any, the usual names do.
    tests: Sequence[str] = ()
    all_tests: bool = False
    run: str | None = None
    junit: str | None = None
    image: str | None = None
    dockerfile: Path | None = None
    setup: Sequence[str] = ()
    memory: str | None = None
    grader_timeout: str | None = None
    # If this is true, task.yaml names the repository, and the task holds no copy of the template.
    link: bool = False
    # If this is true, probes that must fail are derived from the fix.
    probes: bool = True

    @property
    def limits(self) -> dict[str, str]:
        """Returns the limits that were given, as task.yaml spells them."""
        limits = {"memory": self.memory, "grader_timeout": self.grader_timeout}
        return {key: value for key, value in limits.items() if value}


def initial_settings(parts: CommitParts, options: FromCommitOptions) -> dict[str, Any]:
    """Returns the content of task.yaml. Raises UnsuitableCommit if it is unknown how to run the tests."""
    if options.run:
        checks = [_run_check(parts, options.run, options.junit)]
    else:
        checks = _pytest_checks(parts, options.all_tests)
    settings = {
        "image": options.image,
        "setup": list(options.setup),
        "env": {"PYTHONPATH": "/workspace/src"} if _has_src_layout(parts.after) else None,
        "limits": options.limits,
        "checks": checks,
        # The agent sees these as the grader has them. It may well add to the tests that the commit changed.
        "protect": [literal(path) for path in parts.tests if path not in parts.changed_tests],
    }
    return {key: value for key, value in settings.items() if value}


def build_context(parts: CommitParts, options: FromCommitOptions) -> Tree:
    """Returns the task's Dockerfile as a build context, which is empty if the task needs none.

    The template stays out of it, so that commits with the same dependencies share the slow layers.
    """
    if options.dockerfile:
        return {"Dockerfile": Entry(read_text(options.dockerfile).encode())}
    if options.image or options.setup:
        return {}
    requirements = _requirements(parts.after)
    if not requirements:
        return {}
    install = shlex.join(["pip", "install", "--break-system-packages", "--no-cache-dir", *requirements])
    return {"Dockerfile": Entry(f"FROM airlock-base\nRUN {install}\n".encode())}


def unguessable_terms(parts: CommitParts, prompt: str) -> list[str]:
    """Returns the identifiers and strings that both the fix and the tests have, but the agent never sees."""
    terms = _terms_in(parts.after, parts.fix) & _terms_in(parts.after, parts.changed_tests)
    terms -= {*dir(builtins), *keyword.kwlist, *sys.stdlib_module_names}
    terms = {term for term in terms if term not in prompt}
    for path in parts.before:
        if not terms:
            break
        text = text_of(parts.before, path)
        terms = {term for term in terms if term not in text}
    return sorted(terms)


def text_of(tree: Tree, path: str) -> str:
    """Returns a file's text, which is empty if the file is missing, large or not UTF-8."""
    entry = tree.get(path)
    if entry is None or entry.kind != "file" or entry.size > MAX_TEXT_BYTES:
        return ""
    try:
        # Probes are edited copies of this text, so it must encode back to the same bytes.
        return entry.read().decode()
    except UnicodeDecodeError:
        return ""


def _terms_in(tree: Tree, paths: Sequence[str]) -> set[str]:
    terms = set()
    for path in paths:
        if not is_documentation(path):
            code = _COMMENT.sub("", text_of(tree, path))
            terms |= {"".join(groups) for groups in _STRING_OR_IDENTIFIER.findall(code)}
    return terms


def _has_src_layout(tree: Tree) -> bool:
    """Returns whether Python modules lie under src/, and src/ is not itself a package."""
    return "src/__init__.py" not in tree and any(_MODULE_UNDER_SRC.fullmatch(path) for path in tree)


def _run_check(parts: CommitParts, command: str, junit: str | None) -> dict[str, str]:
    """Returns a check that makes the workspace's tests those of the commit, and then runs the command."""
    steps = ['cp -RPf "$GRADER_DIR"/. .', f"({command})"]
    if deleted_tests := [path for path in parts.changed_tests if path not in parts.after]:
        steps.insert(0, shlex.join(["rm", "-rf", "--", *deleted_tests]))
    check = {"name": "tests", "run": " && ".join(steps)}
    if junit:
        check["junit"] = junit
    return check


def _pytest_checks(parts: CommitParts, all_tests: bool) -> list[dict[str, str]]:
    test_files = [path for path in parts.tests if _PYTEST_FILE.search(path)]
    if not test_files:
        raise UnsuitableCommit(
            "it has no pytest file. Say how its tests run with --run, and where with --image"
        )
    if len(test_files) == 1:
        return [{"pytest": test_files[0]}]
    changed_files = [path for path in test_files if path in parts.changed_tests]
    # A commit that changes only helpers or data may bear on any test.
    if all_tests or not changed_files:
        return [{"pytest": "."}]
    return [{"pytest": path} for path in changed_files]


def _requirements(tree: Tree) -> list[str]:
    """Returns what a Python project requires for itself and its tests, if a package index can serve it."""
    project_name, declared = _read_pyproject(tree)
    for path in tree:
        if _REQUIREMENTS_FILE.fullmatch(path):
            declared += [_REQUIREMENT_SUFFIX.sub("", line) for line in text_of(tree, path).splitlines()]
    requirements = set()
    for requirement in declared:
        match = _INDEX_REQUIREMENT.fullmatch(requirement.strip())
        # The project's own release may hold the fix.
        if match and _canonical(match["package"]) != _canonical(project_name):
            requirements.add(match[0])
    return sorted(requirements)


def _read_pyproject(tree: Tree) -> tuple[str, list[str]]:
    """Returns the project's name and its requirements, as far as its pyproject.toml is well formed."""
    name = ""
    declared: list[object] = []
    with suppress(tomllib.TOMLDecodeError, AttributeError, TypeError):
        config = tomllib.loads(text_of(tree, "pyproject.toml"))
        project = config.get("project", {})
        name = str(project.get("name", ""))
        declared += project.get("dependencies", [])
        for groups in (project.get("optional-dependencies", {}), config.get("dependency-groups", {})):
            for group in _TEST_DEPENDENCY_GROUPS:
                declared += groups.get(group, [])
    return name, [requirement for requirement in declared if isinstance(requirement, str)]


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
