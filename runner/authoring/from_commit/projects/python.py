"""Describes a Python project, which is installed with its dependencies as of the commit."""

import posixpath
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from runner.authoring.from_commit.history import CommitParts
from runner.authoring.from_commit.options import Cause, UnsuitableCommit
from runner.authoring.from_commit.projects.base import CheckSettings, Environment, Project, apt_install
from runner.authoring.from_commit.projects.python_files import PythonFiles
from runner.authoring.from_commit.projects.resolver import UV, Resolution, Resolver, package_of
from runner.task.tree import Tree

PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_MODULE_UNDER_SRC = re.compile(r"src/(\w+/)?\w+\.py")
_MAY_LIST_DEPENDENCIES = re.compile(r"(\.toml|\.cfg|\.ini|setup\.py|Pipfile)$|requirements")
_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".rs")
_BASE_PYTHON = "3.11"
# uv has none that is older. Each came out in October of the year 2011 plus its minor version.
_MINOR_VERSIONS = range(8, 20)
_INSTALL = "uv pip install --no-config --no-sources --no-cache --no-deps --compile-bytecode"
_INSTALL_COMPILER = apt_install("build-essential python3-dev")
_DOCKERFILE = """\
FROM airlock-base
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH UV_PYTHON_INSTALL_DIR=/opt/python
COPY requirements.txt /opt/requirements.txt
RUN pip install --quiet --retries 1 --no-cache-dir --break-system-packages {uv} \\
    && uv venv --no-cache --seed --python {python} /opt/venv \\{compiler}
    && {{ {install}; }}
"""


class PythonProject(Project):
    """Is tested with pytest, in a virtual environment that uv makes."""

    suffixes = (".py",)

    @classmethod
    def is_present(cls, parts: CommitParts) -> bool:
        return any(map(PYTEST_FILE.search, parts.tests))

    def plain_environment(self) -> Environment:
        tree = self.parts.after
        has_src_layout = "src/__init__.py" not in tree and any(map(_MODULE_UNDER_SRC.fullmatch, tree))
        return Environment(env={"PYTHONPATH": "/workspace/src"} if has_src_layout else {})

    def derived_environment(self, resolver: Resolver) -> Environment:
        files = PythonFiles(self.parts.after)
        if self.options.has_own_image or not (
            files.requirements or self.options.python or self.options.setup
        ):
            return self.plain_environment()
        python, notes = self._choose_python(files, resolver)
        # The packages of a time before this Python came out may not run on it.
        date = max(self.parts.date, datetime(_release_year(python) + 1, 1, 1, tzinfo=UTC))
        tag = self._tag_command() if files.takes_version_from_git else ""
        found = self._resolve(partial(resolver.resolve, python=python, date=date, prepare=tag))
        if not found.is_dated and not files.locked_versions:
            notes.append(
                "The dependencies are today's, since those of the commit's date could not be resolved."
            )
        notes += [f"The image lacks `{line}`, which conflicts with the rest." for line in found.conflicts]
        shared = resolver.shared_pins(python, sorted(found.pins))
        environment = Environment(_build_context(shared, python, files), notes=notes)
        if other_versions := [pin for pin in found.pins if pin not in shared]:
            environment.setup.append(_with_compiler_if_needed(f"{_INSTALL} {shlex.join(other_versions)}"))
        if not found.local_packages:
            return replace(environment, env=self.plain_environment().env)
        install = " ".join([_INSTALL, *(f"-e {shlex.quote(path)}" for path in found.local_packages)])
        # The build tools of the commit's date are tried before today's.
        install = f"{install} --exclude-newer {date:%Y-%m-%d} || {_with_compiler_if_needed(install)}"
        environment.setup += [*filter(None, [tag]), install]
        return environment

    def derived_checks(self) -> list[CheckSettings]:
        return [*self._rebuild_checks(), {"pytest": "."}]

    def nearest_checks(self) -> list[CheckSettings]:
        """These are the changed test files, and those that are named after a changed module."""
        modules = {posixpath.basename(path).removesuffix(".py").strip("_") for path in self.parts.fix}
        names = {name for module in modules for name in (f"test_{module}.py", f"{module}_test.py")}
        checks: list[CheckSettings] = [
            {"pytest": path}
            for path in self.parts.tests
            if PYTEST_FILE.search(path)
            and (path in self.parts.changed_tests or posixpath.basename(path) in names)
        ]
        return [*self._rebuild_checks(), *checks] if checks else []

    def _rebuild_checks(self) -> list[CheckSettings]:
        """The image's extension modules are the template's, so a fix to their sources needs a new build."""
        if not any(path.endswith(_COMPILED_SUFFIXES) for path in self.parts.fix):
            return []
        return [{"name": "build", "run": "python setup.py build_ext --inplace --force"}]

    def _resolve(self, resolve: Callable[[Tree], Resolution]) -> Resolution:
        """Returns the dependencies after the commit, and any that it drops, which the template needs."""
        found = resolve(self.parts.after)
        if not any(map(_MAY_LIST_DEPENDENCIES.search, self.parts.fix)):
            return found
        with suppress(UnsuitableCommit):
            kept = set(map(package_of, found.pins))
            dropped = [pin for pin in resolve(self.parts.before).pins if package_of(pin) not in kept]
            found = replace(found, pins=[*found.pins, *dropped])
        return found

    def _choose_python(self, files: PythonFiles, resolver: Resolver) -> tuple[str, list[str]]:
        """Returns a version that can be had, and a note if it is not the one that the project asks for."""
        wanted = self.options.python or files.pinned_python or self._python_of_its_time(files)
        if wanted == _BASE_PYTHON or resolver.can_get_python(wanted):
            return wanted, []
        problem = f"Python {wanted}, which uv cannot download here"
        if self.options.python or not _allows(files, _BASE_PYTHON):
            fix = "set UV_PYTHON_INSTALL_MIRROR, or use --dockerfile"
            raise UnsuitableCommit(Cause.PYTHON, f"it needs {problem} ({fix})")
        return _BASE_PYTHON, [f"The project asks for {problem}, so the task has Python {_BASE_PYTHON}."]

    def _python_of_its_time(self, files: PythonFiles) -> str:
        """Returns the allowed version nearest to the base image's, or to an older commit's newest."""
        versions = [f"3.{minor}" for minor in _MINOR_VERSIONS]
        year = min(_release_year(_BASE_PYTHON), self.parts.date.year - 1)
        allowed = [version for version in versions if _allows(files, version)]
        return min(allowed, key=lambda version: abs(_release_year(version) - year), default=_BASE_PYTHON)

    def _tag_command(self) -> str:
        """The template has no history, and the repository that this makes is replaced after `setup`."""
        commit = "git -c user.name=task -c user.email=task@localhost commit -q --allow-empty -m Start"
        # Git refuses a folder of another user's.
        return f"chown root . && git init -q && {commit} && git tag {shlex.quote(self.parts.last_release)}"


def _release_year(version: str) -> int:
    return 2011 + int(version.split(".")[1])


def _allows(files: PythonFiles, version: str) -> bool:
    return any(files.allowed_pythons.contains(f"{version}.{patch}") for patch in (0, 99))


def _build_context(pins: list[str], python: str, files: PythonFiles) -> dict[str, str]:
    dockerfile = _DOCKERFILE.format(
        uv=UV,
        python=python,
        compiler=f"\n    && {_INSTALL_COMPILER} \\" if files.has_extension_modules else "",
        install=_with_compiler_if_needed(f"{_INSTALL} -r /opt/requirements.txt"),
    )
    return {"Dockerfile": dockerfile, "requirements.txt": "".join(f"{pin}\n" for pin in pins)}


def _with_compiler_if_needed(install: str) -> str:
    return f"{install} || {{ {_INSTALL_COMPILER} && {install}; }}"
