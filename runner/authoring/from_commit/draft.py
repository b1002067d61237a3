"""A commit's task before it has been tried: its settings, its image and what its prompt must say."""

import builtins
import keyword
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.authoring.from_commit.history import NoGood, Split, is_prose
from runner.files import MAX_TEXT_BYTES, read_text
from runner.task.patterns import literal
from runner.task.tree import Entry, Tree

_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_REQUIREMENT_FILE = re.compile(r"requirements([-_/]test(s|ing)?)?\.txt|tests?[-_/]requirements\.txt")
_TEST_GROUPS = ("test", "tests", "testing")
_NAME_OR_TEXT = re.compile(r"""(?:"([^"\n\\]{8,})"|'([^'\n\\]{8,})')|\b([A-Za-z_]\w{2,})""")


@dataclass(frozen=True)
class Recipe:
    """What the author says about the project."""

    tests: tuple[str, ...] = ()
    all_tests: bool = False
    run: str | None = None
    junit: str | None = None
    image: str | None = None
    dockerfile: Path | None = None
    setup: tuple[str, ...] = ()
    limits: dict[str, str] = field(default_factory=dict)
    # The repository that the task names, where it holds no copy of the template.
    link: str | None = None
    probes: bool = True


def settings(split: Split, recipe: Recipe) -> dict[str, Any]:
    has_src_layout = "src/__init__.py" not in split.after and any(
        re.fullmatch(r"src/(\w+/)?\w+\.py", path) for path in split.after
    )
    fields = {
        "image": recipe.image,
        "setup": list(recipe.setup),
        "env": {"PYTHONPATH": "/workspace/src"} if has_src_layout else None,
        "limits": recipe.limits,
        "checks": _checks(split, recipe),
        # The agent sees these as the grader has them. It may well add to the files that the commit added to.
        "protect": [literal(path) for path in split.tests if path not in split.changed_tests],
    }
    return {key: value for key, value in fields.items() if value}


def build_context(split: Split, recipe: Recipe) -> Tree:
    """The template stays out of it, so that commits with the same dependencies share the slow layers."""
    if recipe.dockerfile:
        return {"Dockerfile": Entry(read_text(recipe.dockerfile).encode())}
    if recipe.image or recipe.setup or not (wanted := sorted(set(_requirements(split.after)))):
        return {}
    install = shlex.join(["pip", "install", "--break-system-packages", "--no-cache-dir", *wanted])
    return {"Dockerfile": Entry(f"FROM airlock-base\nRUN {install}\n".encode())}


def unguessable(split: Split, prompt: str) -> list[str]:
    """Names and texts that the fix brings in and the tests rely on, but that the agent is never shown."""

    def words(paths: list[str]) -> set[str]:
        texts = (text_of(split.after, path) for path in paths if not is_prose(path))
        return {"".join(found) for text in texts for found in _NAME_OR_TEXT.findall(_without_comments(text))}

    new = {word for word in words(split.fix) & words(split.changed_tests) if word not in prompt}
    new -= {*dir(builtins), *keyword.kwlist, *sys.stdlib_module_names}
    for path in split.before:
        if new:
            text = text_of(split.before, path)
            new = {word for word in new if word not in text}
    return sorted(new)


def text_of(tree: Tree, path: str) -> str:
    """Empty for what is missing, large or no text."""
    entry = tree.get(path)
    if entry is None or entry.kind != "file" or entry.size > MAX_TEXT_BYTES:
        return ""
    with suppress(UnicodeDecodeError):
        return entry.read().decode()
    return ""


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)(^|\s)(#|//) .*", "", text)


def _checks(split: Split, recipe: Recipe) -> list[dict[str, str]]:
    if recipe.run:
        gone = [path for path in split.changed_tests if path not in split.after]
        steps = [shlex.join(["rm", "-rf", "--", *gone])] if gone else []
        command = " && ".join([*steps, 'cp -RPf "$GRADER_DIR"/. .', f"({recipe.run})"])
        return [{"name": "tests", "run": command} | ({"junit": recipe.junit} if recipe.junit else {})]
    runnable = [path for path in split.tests if _PYTEST_FILE.search(path)]
    if not runnable:
        raise NoGood("it has no pytest file. Say how its tests run with --run, and where with --image")
    changed = [path for path in runnable if path in split.changed_tests]
    # A commit that changes only helpers or data may bear on any test.
    if len(runnable) > 1 and (recipe.all_tests or not changed):
        return [{"pytest": "."}]
    return [{"pytest": path} for path in changed or runnable]


def _requirements(tree: Tree) -> Iterator[str]:
    """What a Python project declares for itself and its tests, as far as a package index can serve it."""
    listed: list[object] = []
    own_name = ""
    with suppress(tomllib.TOMLDecodeError, AttributeError, TypeError):
        config = tomllib.loads(text_of(tree, "pyproject.toml"))
        project = config.get("project", {})
        own_name = project.get("name", "")
        listed += project.get("dependencies", [])
        for groups in (project.get("optional-dependencies", {}), config.get("dependency-groups", {})):
            listed += [item for group in _TEST_GROUPS for item in groups.get(group, [])]
    for path in filter(_REQUIREMENT_FILE.fullmatch, tree):
        listed += [re.sub(r"\s+(#|--|\\).*", "", line) for line in text_of(tree, path).splitlines()]
    for item in listed:
        found = re.fullmatch(r"(\w[\w.-]*)[^/\n]*", item.strip()) if isinstance(item, str) else None
        # The project's own release may hold the fix.
        if found and _canonical(found[1]) != _canonical(str(own_name)):
            yield found[0]


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
