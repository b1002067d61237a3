"""Defines `CheckRunner`, the base class for each kind of check, and the `CheckContext` in which it works."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Generic, NamedTuple, TypeVar

from runner import regexes
from runner.grading.judge import Judge
from runner.grading.modes.base import GRADER_ROOT, Mode, StartRequest
from runner.grading.modes.hardened import Hardened
from runner.grading.records import CheckOutcome
from runner.grading.selection import Selection
from runner.results import CheckResult
from runner.sandbox.archive import Upload
from runner.sandbox.changes import is_edit
from runner.sandbox.clock import Deadline
from runner.sandbox.model import STDOUT, ExecResult, Sink
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.secrets import expand
from runner.task.checks import BaseCheck
from runner.task.tree import Tree
from runner.text import one_line, printable, tail
from runner.units import format_duration

# A failure's message shows this many characters from the end of the command's output.
OUTPUT_TAIL_LENGTH = 600
# It shows this many of any other text that it quotes.
MAX_QUOTE_LENGTH = 300
# The result of one test keeps this many characters of its failure.
MAX_TEST_DETAIL_LENGTH = 1000
# The checks may write this many times the agent's disk limit.
_DISK_LIMIT_FACTOR = 2
_COMPILER_ERROR = re.compile(
    r"(?m)^(\S{1,300}:\d+: (fatal )?error:|error\[E\d+\]|.{0,300}undefined reference).*"
)

CheckT = TypeVar("CheckT", bound=BaseCheck)


class CheckCommandResult(NamedTuple):
    """Says how the command of a check ended."""

    result: ExecResult
    # This is None if the command ended by itself, whatever its exit code. Otherwise it says what stopped it.
    problem: str | None


@dataclass
class CheckContext:
    """Holds what the checks of one submission share, above all the sandbox in which they run."""

    mode: Mode
    selection: Selection
    submission: Submission
    # This is closed after the last check.
    cleanup: ExitStack
    log: Sink | None
    # This is None in a control, which asks no model.
    judge: Judge | None = None
    # These are called when the sandbox starts, and return the files to put under `folder`.
    file_providers: list[Callable[[], Tree]] = field(default_factory=list)
    # This is the result of the current check's last command, if it has run one.
    last_result: ExecResult | None = None
    _folder_name: str = field(default_factory=lambda: secrets.token_hex(8))
    _sandbox: Sandbox | None = None

    @property
    def task_image(self) -> TaskImage:
        return self.selection.task_image

    @property
    def folder(self) -> str:
        """This folder of the sandbox holds the checks' own files. The submission cannot change them."""
        return f"{GRADER_ROOT}/{self._folder_name}"

    @property
    def sandbox(self) -> Sandbox:
        """This is the sandbox in which the checks run. It starts when it is first needed."""
        return self._sandbox or self._start()

    @cached_property
    def code_sandbox(self) -> Sandbox:
        """This is the same sandbox, with its workspace made ready for checks that run code."""
        self.mode.prepare_for_code(self.selection, self.sandbox)
        return self.sandbox

    @cached_property
    def deadline(self) -> Deadline:
        """All commands of the checks share this deadline. It starts with the first of them."""
        return Deadline(self.task_image.task.spec.limits.grader_timeout)

    def run(self, command: str, stdin: str = "/dev/null", sink: Sink | None = None) -> CheckCommandResult:
        """Runs a check's shell command in the workspace.

        `stdin` is a path in the sandbox. `sink` gets all of the output, as the grader's log does.
        """

        def receive(channel: int, data: bytes) -> None:
            for receiver in filter(None, (self.log, sink)):
                receiver(channel, data)

        spec = self.task_image.task.spec
        sandbox = self.code_sandbox
        result = sandbox.exec(
            command, self.deadline, stdin=stdin, user=spec.grader_user, env=self._code_env, sink=receive
        )
        self.last_result = result
        if result.code is not None:
            problem = None
        elif sandbox.halted == "timeout":
            problem = f"the checks did not end within {format_duration(spec.limits.grader_timeout)}"
        elif sandbox.halted == "disk":
            problem = "the checks filled the disk"
        else:
            problem = "the grader's container died"
        return CheckCommandResult(result, problem)

    def grader_files(self) -> Tree:
        """Returns the task's grader/. A runner whose `files` include these finds them at $GRADER_DIR."""
        return {f"grader/{path}": entry for path, entry in self.task_image.task.grader.items()}

    def copy_into_workspace(self, files: Tree) -> None:
        """Copies files into the workspace, where they replace any of the submission's at the same paths."""
        if self._sandbox is None and self.mode.accepts_overlay:
            self._start(overlay=files)
        else:
            layout = self.task_image.layout
            self.code_sandbox.upload(Upload().tree(layout.workdir, files, layout.owner))

    def mismatch(self, pattern: str, text: str, problem: str) -> str | None:
        """Returns None if a task's regular expression matches the text, and `problem` if it does not.

        If the search takes too long, it returns a message that says so.
        """
        seconds = min(regexes.MAX_SECONDS, self.task_image.task.spec.limits.grader_timeout)
        try:
            found = regexes.search(pattern, text, seconds, self.task_image.backend.check_open)
        except regexes.TooSlow as error:
            return str(error)
        return None if found else problem

    def note(self, line: str) -> None:
        """Adds a line to the grader's log."""
        if self.log:
            self.log(STDOUT, f"{line}\n".encode(errors="replace"))

    def require_undisturbed(self) -> None:
        """Raises a Fault if a stall of Airlock or the engine may be why a check failed."""
        if self._sandbox and self._sandbox.disturbance:
            raise self._sandbox.disturbance

    def written_paths(self) -> set[str]:
        """Returns the files of the workspace that the checks wrote, other than those of the submission."""
        changes = self.submission.changes
        written = set()
        for member, _ in self.task_image.workspace(self.sandbox):
            path = member.name
            if member.isdir() or not is_edit(path) or path in changes.listing or path in changes.touched:
                continue
            original = self.task_image.manifest.get(path)
            if original is None or original.mtime != int(member.mtime):
                written.add(path)
        return written

    def _start(self, overlay: Tree | None = None) -> Sandbox:
        files = {
            f"{self._folder_name}/{path}": entry
            for provider in self.file_providers
            for path, entry in provider().items()
        }
        request = StartRequest(self.submission, self.selection, files, self.cleanup, overlay)
        self._sandbox = self.mode.start(request)
        self._sandbox.set_disk_limit(_DISK_LIMIT_FACTOR * self.task_image.task.spec.limits.disk)
        return self._sandbox

    @cached_property
    def _code_env(self) -> dict[str, str]:
        env = expand(self.task_image.task.spec.grader_env) | {"GRADER_DIR": f"{self.folder}/grader"}
        if not (self.mode.is_sealed or isinstance(self.mode, Hardened)):
            # The agent could have written Python start-up hooks to its home folder.
            env["PYTHONNOUSERSITE"] = "1"
        return env


class CheckRunner(ABC, Generic[CheckT]):
    """Runs one check. A new kind of check subclasses this, sets `check_type` and implements `run`."""

    # This type describes such a check in task.yaml.
    check_type: ClassVar[type[BaseCheck]]

    def __init__(self, check: CheckT, index: int, context: CheckContext) -> None:
        self.check = check
        # This is the check's position in task.yaml.
        self.index = index
        self.context = context
        self.task_image = context.task_image
        self.task = context.task_image.task

    def files(self) -> Tree:
        """Returns the files that the check needs in the sandbox, relative to `context.folder`."""
        return {}

    @abstractmethod
    def run(self) -> CheckOutcome:
        """Judges the submission. A failure is returned as the outcome's `problem`, and is never raised."""


def outcome_of_tests(tests: list[CheckResult], result: ExecResult) -> CheckOutcome:
    """Returns the outcome of a test runner. One that exits with an error fails, even if no test did."""
    if result.code and all(test.passed or test.skipped for test in tests):
        problem = f"exited with {result.code}, yet reported no failure"
        return CheckOutcome(problem=with_output(problem, result))
    return CheckOutcome(tests=tests)


def with_output(problem: str, result: ExecResult) -> str:
    """Returns the problem, followed by the end of a command's output."""
    output = tail(result.output, OUTPUT_TAIL_LENGTH)
    # A trial's reason shows only the start of this text, so a compiler's first error goes there.
    error = _COMPILER_ERROR.search(printable(result.output))
    if error and error[0] not in output.partition("\n")[0]:
        output = f"{one_line(error[0], MAX_QUOTE_LENGTH)}\n{output}"
    return f"{problem}: {output}" if output else problem


def quoted(text: str) -> str:
    """Returns the start of a text in quotes, as one line for a message."""
    # The first cut spares escaping a long text. It leaves a margin, since `one_line` merges spaces.
    start = text[: MAX_QUOTE_LENGTH + 100]
    return one_line(repr(start), MAX_QUOTE_LENGTH)
