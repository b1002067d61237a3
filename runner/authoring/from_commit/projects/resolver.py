"""Asks uv which Pythons can be had, and which exact versions a project's requirements come to.

It runs in a container, because reading a project's requirements may run its setup.py.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from runner.authoring.from_commit.options import Cause, UnsuitableCommit
from runner.authoring.from_commit.projects.python_files import PythonFiles
from runner.sandbox.model import ExecResult
from runner.sandbox.protocols import Backend
from runner.task.tree import Entry, Tree
from runner.text import one_line, tail

UV = "uv==0.14.0"
_UV_FOLDER = "/opt/airlock/uv"
_INPUT = ".airlock-requirements.in"
_OUTPUT = ".airlock-requirements.txt"
_UNDATED = "# undated"
_ERROR_WIDTH = 600


@dataclass(frozen=True)
class Resolution:
    """Holds the exact dependencies of a project."""

    # These come from an index, as NAME==VERSION, or from a URL.
    pins: list[str]
    # These are the folders of the project's own packages.
    local_packages: list[str]
    # This is false if the index could not give the versions of the date that was asked for.
    is_dated: bool


def package_of(pin: str) -> str:
    return pin.partition("==")[0]


class Resolver:
    """Serves all commits of one command. Many threads may use it at once."""

    def __init__(self, get_backend: Callable[[], Backend]) -> None:
        self._get_backend = get_backend
        self.can_get_python = cache(self._can_get_python)
        self._first_pins: dict[tuple[str, ...], list[str]] = {}

    def resolve(self, tree: Tree, python: str, date: datetime, prepare: str) -> Resolution:
        """Locked versions are kept wherever they fit. The command `prepare` runs in the tree first."""
        project = PythonFiles(tree)
        # uv prefers the versions that its output file has already.
        lists = {_INPUT: [*project.requirements, "pytest"], _OUTPUT: project.locked_versions}
        files = {path: Entry("\n".join(lines).encode()) for path, lines in lists.items()}
        compile_ = f"uv pip compile -q --no-config --no-header --no-annotate --python-version {python}"
        compile_ += f" {_INPUT} -o {_OUTPUT}"
        dated = f"{compile_} --exclude-newer {date:%Y-%m-%dT%H:%M:%SZ} 2>/dev/null"
        # A project's own sources may name a folder beside it, or a host that is out of reach.
        attempts = [dated, f"{dated} --no-sources", f"{{ {compile_} && echo '{_UNDATED}'; }}"]
        script = f"{prepare}\n{' || '.join(attempts)} && cat {_OUTPUT}"
        done = self._run({**tree, **files}, script)
        if done.code != 0:
            cause = one_line(tail(done.output, _ERROR_WIDTH), _ERROR_WIDTH)
            kind = (
                Cause.PYTHON if re.search(r"does not satisfy Python|requires Python", cause) else Cause.SET_UP
            )
            raise UnsuitableCommit(kind, f"its dependencies cannot be resolved for Python {python}: {cause}")
        lines = done.stdout.decode(errors="replace").splitlines()
        local = [line.removeprefix("-e ") for line in lines if line.startswith(("-e ", "."))]
        return Resolution([line for line in lines if re.match(r"\w", line)], local, _UNDATED not in lines)

    def shared_pins(self, python: str, pins: list[str]) -> list[str]:
        """Returns the pins of the first commit that had the same packages, in whatever versions."""
        return self._first_pins.setdefault((python, *map(package_of, pins)), pins)

    def _can_get_python(self, version: str) -> bool:
        return self._run({}, f"uv venv -q --no-config --python {shlex.quote(version)} /tmp/venv").code == 0

    def _run(self, files: Tree, script: str) -> ExecResult:
        backend = self._get_backend()
        uv = backend.install("uv", f'pip install --quiet --no-cache-dir --target "$PREFIX" {UV}', _UV_FOLDER)
        return backend.run_build_step(f'PATH="{_UV_FOLDER}/bin:$PATH"\n{script}', files, [uv])
