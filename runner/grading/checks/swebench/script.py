"""Adapts an instance's eval script, which prepares the workspace and runs its tests between two markers."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from shlex import quote

from runner.task.formats.swebench.instance import END_MARKER, START_MARKER

# SWE-bench's harness starts every script with this, and records the tests' exit code in this form.
_SHELL_OPTIONS = "set -uxo pipefail"
_KEEP_EXIT_CODE = "SWEBENCH_TEST_EXIT_CODE=$?"
_PRINT_EXIT_CODE = 'echo ">>>>> Test Exit Code: $SWEBENCH_TEST_EXIT_CODE"'
# pip then builds with the tools that the image has. It reads the second variable as "build isolation: no".
_OFFLINE_PIP = "export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PIP_DISABLE_PIP_VERSION_CHECK=1"
_PIP_INSTALL = re.compile(r"(?P<pip>(python[\d.]* -m )?pip[\d.]*) install [^;&|#\\]*")


@dataclass(frozen=True)
class EvalScript:
    """Makes the script that grades a submission, and one that runs only its tests again."""

    lines: Sequence[str]
    workdir: str
    # These paths of the workspace hold the hidden tests.
    test_files: Sequence[str]
    # The files in this folder of the sandbox are copied into the workspace for the tests.
    assets_folder: str | None
    is_offline: bool
    _token: str = field(default_factory=lambda: secrets.token_hex(8))

    def whole(self) -> str:
        """Returns the instance's script, which also saves all that `tests_only` needs."""
        start, end = self._markers
        workdir = quote(self.workdir)
        added = [f"cp -R {quote(self.assets_folder)}/. {workdir}"] if self.assets_folder else []
        added += [f"cp {workdir}/{quote(path)} {copy}" for path, copy in self.saved_test_files().items()]
        added.append(f"{{ export -p; declare -f; printf 'cd %q\\n' \"$PWD\"; }} >{self._state_file}")
        preparation = self.lines[:start]
        if self.is_offline:
            preparation = [_OFFLINE_PIP, *map(_with_careful_install, preparation)]
        return "\n".join(
            [
                _SHELL_OPTIONS,
                *preparation,
                *self._quietly(added),
                *self.lines[start:end],
                _KEEP_EXIT_CODE,
                self.lines[end],
                _PRINT_EXIT_CODE,
                *self.lines[end + 1 :],
            ]
        )

    def tests_only(self) -> str:
        """Returns a script that runs the tests with the variables that they had in `whole`.

        It reports no exit code, so that whatever results it prints are believed.
        """
        start, end = self._markers
        tests = self.lines[start : end + 1]
        return "\n".join([*self._quietly([f"source {self._state_file}"]), _SHELL_OPTIONS, *tests])

    def saved_test_files(self) -> dict[str, str]:
        """Returns where `whole` leaves a copy of each hidden test file. It restores the files at its end."""
        return {path: f"{self._state_file}-{number}" for number, path in enumerate(self.test_files)}

    def from_tests_on(self, log: bytes) -> str:
        """Returns a log without what came before the tests.

        That part shows the submission's diff and runs its setup.py, and either could hold false markers.
        """
        return log.decode(errors="replace").partition(f"{self._token} begins\n")[2]

    def _quietly(self, commands: Sequence[str]) -> list[str]:
        """Returns lines that run these commands without a trace, and then print where the tests begin."""
        return ["{", *commands, f"echo {self._token} begins", "} 2>/dev/null"]

    @property
    def _state_file(self) -> str:
        return f"/tmp/.{self._token}"

    @property
    def _markers(self) -> list[int]:
        """These are the indexes of the two markers' lines. The test patch before them could quote either."""
        return [
            max((number for number, line in enumerate(self.lines) if marker in line), default=0)
            for marker in (START_MARKER, END_MARKER)
        ]


def _with_careful_install(line: str) -> str:
    """Keeps a `pip install` that lacks its build tools from replacing the image's editable install.

    Such a build may succeed and yet be wrong: without setuptools-scm, pytest gets the version 0.0.0.
    """
    install = _PIP_INSTALL.fullmatch(line)
    if not install:
        return line
    is_editable = f'{install["pip"]} list --editable --verbose | grep -F "$PWD"'
    return f"PIP_CHECK_BUILD_DEPENDENCIES=1 {line} || {is_editable} || {line}"
