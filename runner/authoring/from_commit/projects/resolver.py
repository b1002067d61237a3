"""Asks uv which Pythons can be had, and which exact versions a project's requirements come to.

It runs in a container, because reading a project's requirements may run its setup.py.
"""

import re
import shlex
from collections.abc import Callable, Sequence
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
_REQUIRED = ".airlock-required.in"
_OPTIONAL = ".airlock-optional.in"
_OUTPUT = ".airlock-requirements.txt"
_UNDATED = "# undated"
_CONFLICTS = "# conflicts: "
_ERROR_WIDTH = 600
# A project's own sources may name a folder beside it, or a host that is out of reach. A requirement of its
# tests may conflict with the project itself, as a linter that depends on it does.
_SCRIPT = f"""
compile() {{
    uv pip compile -q --no-config --no-header --no-annotate --python-version "$python" \\
        -o {_OUTPUT} {_REQUIRED} "$@" </dev/null
}}
dated() {{ compile --exclude-newer "$date" "$@" 2>/dev/null; }}
undated() {{ compile --no-sources "$@" && echo '{_UNDATED}'; }}
one_by_one() {{
    cp {_OUTPUT} .airlock-locked
    dated --no-sources || undated || return
    while IFS= read -r line; do
        printf '%s\\n' "$line" >.airlock-next.in
        cp .airlock-locked {_OUTPUT}
        if dated --no-sources .airlock-next.in || undated .airlock-next.in >/dev/null 2>&1
        then cat .airlock-next.in >>{_REQUIRED}
        else printf '{_CONFLICTS}%s\\n' "$line"; fi
    done <{_OPTIONAL}
    cp .airlock-locked {_OUTPUT}
    dated --no-sources || undated
}}
dated {_OPTIONAL} || dated --no-sources {_OPTIONAL} || undated {_OPTIONAL} 2>/dev/null || one_by_one &&
    cat {_OUTPUT}
"""


@dataclass(frozen=True)
class Resolution:
    """Holds the exact dependencies of a project."""

    # These come from an index, as NAME==VERSION, or from a URL.
    pins: list[str]
    # These are the folders of the project's own packages.
    local_packages: list[str]
    # This is false if the index could not give the versions of the date that was asked for.
    is_dated: bool
    # These requirements of the tests were left out, because they cannot be resolved with the others.
    conflicts: Sequence[str] = ()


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
        lists = {
            _REQUIRED: [*project.own_requirements, "pytest"],
            _OPTIONAL: [line for line in project.requirements if line not in project.own_requirements],
            _OUTPUT: project.locked_versions,
        }
        files = {
            path: Entry("".join(f"{line}\n" for line in lines).encode()) for path, lines in lists.items()
        }
        script = f"{prepare}\npython={python} date={date:%Y-%m-%dT%H:%M:%SZ}{_SCRIPT}"
        done = self._run({**tree, **files}, script)
        if done.code != 0:
            cause = one_line(tail(done.output, _ERROR_WIDTH), _ERROR_WIDTH)
            kind = (
                Cause.PYTHON if re.search(r"does not satisfy Python|requires Python", cause) else Cause.SET_UP
            )
            raise UnsuitableCommit(kind, f"its dependencies cannot be resolved for Python {python}: {cause}")
        lines = done.stdout.decode(errors="replace").splitlines()
        local = [line.removeprefix("-e ") for line in lines if line.startswith(("-e ", "."))]
        pins = [line for line in lines if re.match(r"\w", line)]
        conflicts = [line.removeprefix(_CONFLICTS) for line in lines if line.startswith(_CONFLICTS)]
        return Resolution(pins, local, _UNDATED not in lines, conflicts)

    def shared_pins(self, python: str, pins: list[str]) -> list[str]:
        """Returns the pins of the first commit that had the same packages, in whatever versions."""
        return self._first_pins.setdefault((python, *map(package_of, pins)), pins)

    def _can_get_python(self, version: str) -> bool:
        return self._run({}, f"uv venv -q --no-config --python {shlex.quote(version)} /tmp/venv").code == 0

    def _run(self, files: Tree, script: str) -> ExecResult:
        backend = self._get_backend()
        uv = backend.install("uv", f'pip install --quiet --no-cache-dir --target "$PREFIX" {UV}', _UV_FOLDER)
        return backend.run_build_step(f'PATH="{_UV_FOLDER}/bin:$PATH"\n{script}', files, [uv])
