"""Reads what a Python project's files say about its Python, its tests' dependencies and their versions."""

import configparser
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from runner.authoring.from_commit.history import text_of
from runner.task.tree import Tree

_TOML_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_MAX_LOCK_BYTES = 32 << 20
_TEST_NAMES = ("test", "tests", "testing")
_DEVELOPMENT_NAMES = ("dev", "develop", "development")
_MAIN_REQUIREMENTS = re.compile(r"requirements(/(base|main|common))?\.txt")
# The group is the name of what the file is for, as in requirements/test.txt or dev-requirements.txt.
_NAMED_REQUIREMENTS = re.compile(r"requirements[-_./](\w+)\.txt|(\w+)[-_/]requirements\.txt")
_PYTHON_REQUIRES = re.compile(r"""python_requires\s*=\s*["']?([<>=!~][\d<>=!~.,* ]+)""")
# In tox.ini, such a prefix restricts a line to the environments of those names.
_TOX_CONDITION = re.compile(r"(?P<names>[\w!,{}.-]+):\s+(?P<value>.*)")
_VERSION_FROM_GIT = re.compile(r"(?i)scm|hatch.vcs|versioneer|versioning|\bpbr\b")


class PythonFiles:
    """Answers questions about one tree. A file that is malformed says nothing."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._pyproject = self._toml("pyproject.toml")
        self._project = _table(self._pyproject, "project")
        self._poetry = _table(self._pyproject, "tool", "poetry")
        self._setup_text = text_of(tree, "setup.py") + text_of(tree, "setup.cfg")

    @property
    def is_installable(self) -> bool:
        is_package = "build-system" in self._pyproject or "setup.py" in self._tree
        is_refused = self._poetry.get("package-mode") is False or self._uv.get("package") is False
        return (is_package or "[metadata]" in self._setup_text) and not is_refused

    @property
    def takes_version_from_git(self) -> bool:
        return bool(_VERSION_FROM_GIT.search(f"{self._pyproject.get('build-system')} {self._setup_text}"))

    @property
    def has_extension_modules(self) -> bool:
        """A build may go on without such a module if it finds no compiler, and so give no sign of it."""
        return bool(re.search(r"\bExtension\(|ext_modules|cythonize", self._setup_text))

    @property
    def pinned_python(self) -> str | None:
        found = re.match(r"\s*(3\.\d+)", text_of(self._tree, ".python-version"))
        return found[1] if found else None

    @cached_property
    def allowed_pythons(self) -> SpecifierSet:
        in_setup = _PYTHON_REQUIRES.search(self._setup_text)
        # Poetry's ^3.9 means 3.9 or any later Python 3.
        of_poetry = str(_table(self._poetry, "dependencies").get("python", "")).replace("^", ">=")
        with suppress(InvalidSpecifier):
            return SpecifierSet(
                str(self._project.get("requires-python") or (in_setup[1] if in_setup else of_poetry))
            )
        return SpecifierSet()

    @cached_property
    def requirements(self) -> list[str]:
        """These are the lines of a requirements file for the project and its tests.

        What is meant for development is taken only if nothing is named for the tests.
        """
        extras, groups, lines = self._named(_TEST_NAMES)
        tox_extras, tox_groups, tox_lines = self._of_tox()
        if not (extras or groups or lines or tox_extras or tox_groups or tox_lines):
            extras, groups, lines = self._named(_DEVELOPMENT_NAMES)
        extras = list(dict.fromkeys([*extras, *tox_extras]))
        lines += [line for group in (*groups, *tox_groups) for line in self._group(group, set())]
        lines += [f"-r {path}" for path in self._tree if _MAIN_REQUIREMENTS.fullmatch(path)]
        return list(dict.fromkeys([*self._of_project(extras), *lines, *tox_lines]))

    @property
    def own_requirements(self) -> list[str]:
        """These are the lines for what the project itself cannot do without."""
        main_files = [f"-r {path}" for path in self._tree if _MAIN_REQUIREMENTS.fullmatch(path)]
        return [*self._of_project([]), *main_files]

    @cached_property
    def locked_versions(self) -> list[str]:
        """These are the versions in the project's lock file, each as NAME==VERSION."""
        pins = []
        for name in _TOML_LOCKS:
            lock = self._toml(name)
            for package in _items(lock.get("package") or lock.get("packages"), dict):
                pins += [f"{package.get('name')}=={package['version']}"] if "version" in package else []
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            lock = json.loads(text_of(self._tree, "Pipfile.lock", _MAX_LOCK_BYTES))
            pins += [
                name + entry.get("version", "") for name, entry in (lock["default"] | lock["develop"]).items()
            ]
        return pins

    @property
    def _uv(self) -> dict[str, Any]:
        return _table(self._pyproject, "tool", "uv")

    def _of_project(self, extras: list[str]) -> Iterator[str]:
        if self.is_installable:
            yield f"-e .[{','.join(extras)}]" if extras else "-e ."
            return
        yield from _items(self._project.get("dependencies"), str)
        for extra in extras:
            yield from _items(_table(self._project, "optional-dependencies").get(extra), str)
        # The lock file has their versions.
        yield from (name for name in _table(self._poetry, "dependencies") if name != "python")
        yield from _table(self._toml("Pipfile"), "packages")

    def _named(self, names: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
        """Returns the extras, dependency groups and other requirements that have one of these names."""
        declared = _table(self._project, "optional-dependencies") | _table(self._poetry, "extras")
        in_setup = self._setup_text.partition("extras_require")[2] + text_of(self._tree, "setup.py")
        extras = [
            name
            for name in names
            if name in declared or re.search(rf"""(?m)(["']{name}["']\s*:|^\s*{name}\s*=)""", in_setup)
        ]
        lines = [
            f"-r {path}"
            for path in self._tree
            if (found := _NAMED_REQUIREMENTS.fullmatch(path)) and (found[1] or found[2]) in names
        ]
        for name in names:
            lines += _table(self._poetry, "group", name, "dependencies")
            lines += _items(_table(self._pyproject, "tool", "pdm", "dev-dependencies").get(name), str)
            lines += _items(_table(self._pyproject, "tool", "hatch", "envs", name).get("dependencies"), str)
        if names == _DEVELOPMENT_NAMES:
            lines += [
                *_table(self._poetry, "dev-dependencies"),
                *_items(self._uv.get("dev-dependencies"), str),
            ]
            lines += _items(
                _table(self._pyproject, "tool", "hatch", "envs", "default").get("dependencies"), str
            )
            lines += _table(self._toml("Pipfile"), "dev-packages")
        elif found := re.search(r"tests_require\s*=\s*\[([^\]]*)\]", self._setup_text):
            lines += [requirement for _, requirement in re.findall(r"""(["'])(.+?)\1""", found[1])]
        return extras, [name for name in names if name in _table(self._pyproject, "dependency-groups")], lines

    def _group(self, name: str, seen: set[str]) -> Iterator[str]:
        entries = _table(self._pyproject, "dependency-groups").get(name)
        yield from _items(entries, str)
        for entry in _items(entries, dict):
            if (included := str(entry.get("include-group"))) not in seen:
                yield from self._group(included, seen | {name})

    def _of_tox(self) -> tuple[list[str], list[str], list[str]]:
        """Returns the extras, the dependency groups and the requirements of tox's default environment."""
        tox = self._toml("tox.toml") or _table(self._pyproject, "tool", "tox")
        settings = _table(tox, "env_run_base")
        with suppress(configparser.Error):
            ini = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes="#")
            ini.read_string(
                text_of(self._tree, "tox.ini")
                or str(tox.get("legacy_tox_ini") or text_of(self._tree, "setup.cfg"))
            )
            if not settings and ini.has_section("testenv"):
                settings = {key: list(_tox_lines(value)) for key, value in ini["testenv"].items()}
        extras, groups = (
            [name for line in _items(settings.get(key), str) for name in line.replace(",", " ").split()]
            for key in ("extras", "dependency_groups")
        )
        lines = (re.sub(r"\{tox_?(inidir|root)\}/", "", line) for line in _items(settings.get("deps"), str))
        return extras, groups, [line for line in lines if "{" not in line]

    def _toml(self, path: str) -> dict[str, Any]:
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text_of(self._tree, path, _MAX_LOCK_BYTES).removeprefix("\ufeff"))
        return {}


def _tox_lines(value: str) -> Iterator[str]:
    """Yields the lines that hold for every environment, or for one that is named for the tests."""
    for line in filter(None, map(str.strip, value.splitlines())):
        found = _TOX_CONDITION.fullmatch(line)
        if found is None:
            yield line
        elif not set(found["names"].split(",")).isdisjoint(_TEST_NAMES):
            yield found["value"]


def _table(data: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        value = data.get(key)
        data = value if isinstance(value, dict) else {}
    return data


def _items(value: object, kind: type[Any]) -> list[Any]:
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []
