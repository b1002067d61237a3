"""What the checks of one grading share: the work, the grader's container and its clock."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

from runner import regexes
from runner.grading.modes.base import GRADER_ROOT, Mode, StartRequest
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

_COMPILER_ERROR = re.compile(
    r"(?m)^(\S{1,300}:\d+: (fatal )?error:|error\[E\d+\]|.{0,300}undefined reference).*"
)

Kind = TypeVar("Kind", bound=BaseCheck)


@dataclass
class CheckContext:
    mode: Mode
    selection: Selection
    work: Submission
    stack: ExitStack
    log: Sink | None
    # Each gives files to put under `folder` when the container starts.
    file_sources: list[Callable[[], Tree]] = field(default_factory=list)
    # How the command of the check at hand ended.
    last_exit: ExecResult | None = None
    # The name of the folder under GRADER_ROOT.
    _name: str = field(default_factory=lambda: secrets.token_hex(8))
    _sandbox: Sandbox | None = None

    @property
    def task_image(self) -> TaskImage:
        return self.selection.task_image

    @property
    def folder(self) -> str:
        """The folder of the grader's files in the container. The work cannot change them."""
        return f"{GRADER_ROOT}/{self._name}"

    def grader_files(self) -> Tree:
        """Returns the task's grader/, as a check asks for it to find it at $GRADER_DIR."""
        return {f"grader/{path}": entry for path, entry in self.task_image.task.grader.items()}

    @property
    def sandbox(self) -> Sandbox:
        """A shell of the task's user in the grader's container, which starts when it is first needed."""
        return self._sandbox or self._start()

    def lay_over_workspace(self, files: Tree) -> None:
        if self._sandbox is None and self.mode.accepts_overlay:
            # They go in with the work, which saves a copy through the engine.
            self._start(overlay=files)
        else:
            layout = self.task_image.layout
            self.code_sandbox.upload(Upload().tree(layout.workdir, files, layout.owner))

    def _start(self, overlay: Tree | None = None) -> Sandbox:
        files = {f"{self._name}/{path}": entry for get in self.file_sources for path, entry in get().items()}
        self._sandbox = self.mode.start(StartRequest(self.work, self.selection, files, self.stack, overlay))
        limit = 2 * self.task_image.task.spec.limits.disk
        self._sandbox.set_disk_limit(limit)
        return self._sandbox

    @cached_property
    def code_sandbox(self) -> Sandbox:
        """This is the grader's sandbox, with its workspace made ready for checks that run code."""
        self.mode.prepare_for_code(self.selection, self.sandbox)
        return self.sandbox

    @cached_property
    def _code_env(self) -> dict[str, str]:
        env = expand(self.task_image.task.spec.grader_env) | {"GRADER_DIR": f"{self.folder}/grader"}
        if not self.mode.is_sealed:
            # The agent could write start-up hooks to its home.
            env["PYTHONNOUSERSITE"] = "1"
        return env

    @cached_property
    def clock(self) -> Deadline:
        """Counts down the time that all commands of the checks have together."""
        return Deadline(self.task_image.task.spec.limits.grader_timeout)

    def run(self, command: str, stdin: str = "/dev/null") -> tuple[ExecResult, str | None]:
        """Runs a command of a check. The second value says why it did not end by itself, if so."""
        sandbox = self.code_sandbox
        done = self.last_exit = sandbox.exec(
            command,
            self.clock,
            stdin=stdin,
            user=self.task_image.task.spec.grader_user,
            env=self._code_env,
            sink=self.log,
        )
        if done.code is not None:
            return done, None
        limit = format_duration(self.task_image.task.spec.limits.grader_timeout)
        reasons = {"timeout": f"the checks did not end within {limit}", "disk": "the checks filled the disk"}
        return done, reasons.get(sandbox.halted or "", "the grader's container died")

    def check_undisturbed(self) -> None:
        """Raises a Fault if a stall of Airlock or the engine may be why a check failed."""
        if self._sandbox and self._sandbox.disturbance:
            raise self._sandbox.disturbance

    def mismatch(self, pattern: str, text: str, problem: str) -> str | None:
        """Returns None if a task's regular expression matches the text, and else `problem` or its own."""
        seconds = min(regexes.MAX_SECONDS, self.task_image.task.spec.limits.grader_timeout)
        try:
            found = regexes.search(pattern, text, seconds, self.task_image.backend.check_open)
        except regexes.TooSlow as error:
            return str(error)
        return None if found else problem

    def written_paths(self) -> set[str]:
        """Returns the files of the workspace that the checks have made or rewritten, the work's own aside."""
        task_image, changes = self.task_image, self.work.changes
        written = set()
        for member, _ in task_image.workspace(self.sandbox):
            path, node = member.name, task_image.manifest.get(member.name)
            if member.isdir() or not is_edit(path) or path in changes.listing or path in changes.touched:
                continue
            if node is None or node.mtime != int(member.mtime):
                written.add(path)
        return written

    def note(self, line: str) -> None:
        if self.log:
            self.log(STDOUT, f"{line}\n".encode(errors="replace"))


class CheckRunner(ABC, Generic[Kind]):
    """Runs one check of one kind. `index` is its position in the task."""

    # This is the type that describes such a check in task.yaml.
    check_type: ClassVar[type[BaseCheck]]

    def __init__(self, check: Kind, index: int, context: CheckContext) -> None:
        self.check, self.index, self.context = check, index, context
        self.task_image, self.task = context.task_image, context.task_image.task

    def files(self) -> Tree:
        """Returns the files that the check needs in the container, relative to the context's folder."""
        return {}

    @abstractmethod
    def run(self) -> CheckOutcome: ...


def outcome_of_tests(tests: list[CheckResult], done: ExecResult) -> CheckOutcome:
    """A test runner that exits with an error has failed, even where each of its tests passed."""
    if done.code and all(test.passed or test.skipped for test in tests):
        return CheckOutcome(problem=with_output(f"exited with {done.code}, yet reported no failure", done))
    return CheckOutcome(tests=tests)


def with_output(problem: str, done: ExecResult) -> str:
    """Adds the end of the output. A compiler's first error leads, as a reason shows only the start."""
    output = tail(done.output, 600)
    error = _COMPILER_ERROR.search(printable(done.output))
    if error and error[0] not in output.partition("\n")[0]:
        output = f"{one_line(error[0], 300)}\n{output}"
    return f"{problem}: {output}" if output else problem


def quoted(text: str) -> str:
    return one_line(repr(text[:400]), 300)
