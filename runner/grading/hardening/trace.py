"""Finds a verifier's Dependencies, by running it under strace on the untouched task.

The tests are replaced by one that checks nothing. So the trace shows what the verifier's tools look for, and
not the files that the agent is meant to write. If the real tests start programs, they are traced too.
"""

import secrets
import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from runner.errors import Fault
from runner.grading.checks.reward import harbor_folders, read_reward
from runner.grading.hardening import strace
from runner.grading.hardening.dependencies import FileListing, Observations, dependencies_from
from runner.grading.hardening.locations import PACKAGE_FOLDERS, TESTS_FOLDER
from runner.grading.hardening.pytest_watch import PytestWatch
from runner.grading.hardening.records import Dependencies
from runner.grading.hardening.task_text import TaskText
from runner.grading.hardening.tool_settings import settings_lookups
from runner.grading.hardening.undo import CLEAN_UP_PROGRAMS
from runner.grading.modes.live import prepare_for_checks
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.secrets import expand
from runner.task.checks import RewardCheck
from runner.text import tail

# Tracing slows a verifier down.
_TIME_FACTOR = 2
_MAX_PASSES = 3
_TOOL_SECONDS = 600
_OUTPUT = f"{strace.FOLDER}/output"
_COMMANDS = f"{strace.FOLDER}/commands"
_MAX_SHEBANG_BYTES = 256
_LIST_FILES = (
    f"{strace.tool('find')} / '(' -path /proc -o -path /sys -o -path /dev -o -path /airlock ')' -prune "
    r"-o -printf '%y%p\0%l\0'"
)


class Trace(NamedTuple):
    """Holds the result of tracing a verifier."""

    dependencies: Dependencies
    # This is false if the verifier never got as far as its tests, perhaps since a download failed.
    is_complete: bool


def trace_verifier(task_image: TaskImage, text: TaskText) -> Trace:
    """Raises a Fault if the engine does not let strace run."""
    seconds = _MAX_PASSES * _TIME_FACTOR * task_image.task.spec.limits.grader_timeout
    tools = strace.tools(task_image.backend)
    with ExitStack() as cleanup:
        starting = task_image.start_without_agent(extra_seconds=seconds + _TOOL_SECONDS, graded_in_place=True)
        sandbox = cleanup.enter_context(starting)
        prepare_for_checks(task_image, sandbox, cleanup)
        sandbox.upload(tools)
        return _Tracer(task_image, text, sandbox).trace()


class _Tracer:
    """Traces the verifier in a sandbox that has strace."""

    def __init__(self, task_image: TaskImage, text: TaskText, sandbox: Sandbox) -> None:
        self._task_image = task_image
        self._text = text
        self._sandbox = sandbox

    def trace(self) -> Trace:
        watch = PytestWatch(self._text.failing_tests())
        self._sandbox.upload(watch.add_plugin(harbor_folders(self._task_image, watch.tests())))
        before = self._list_files()
        self._add_import_hooks(before)
        processes = self._run(watch.command(f"{CLEAN_UP_PROGRAMS}\n{self._verifier}"))
        is_rejected = not read_reward(self._sandbox).passed
        if not self._has_run_tests(processes):
            processes += self._run(watch.command(self._each_line_of_script()))
        observations = Observations(
            processes=processes,
            before=before,
            after=self._list_files(),
            written=self._sandbox.written_paths(),
            interpreters=set(self._interpreters(processes)),
            package_files=self._package_files(processes),
        )
        is_complete = self._has_run_tests(processes) or not self._text.python_files
        tolerates_plugin = watch.forgery(self._sandbox) is None
        if self._text.starts_programs:
            self._sandbox.upload(harbor_folders(self._task_image, self._task_image.task.grader))
            observations.processes += settings_lookups(self._run(self._verifier), self._text)

        dependencies = dependencies_from(observations, self._task_image.layout)
        dependencies.rejects_failing_tests = is_rejected
        dependencies.tolerates_plugin = tolerates_plugin
        return Trace(dependencies, is_complete)

    @property
    def _verifier(self) -> str:
        checks = self._task_image.task.spec.checks
        return "\n".join(f"({check.reward})" for check in checks if isinstance(check, RewardCheck))

    def _each_line_of_script(self) -> str:
        """Returns a command that runs all lines of test.sh, which may stop early if the work is missing."""
        script = "".join(f"eval {shlex.quote(command)}\n" for command in self._text.commands())
        self._sandbox.upload(Upload().file(_COMMANDS, script))
        return f'"$(command -v bash || echo sh)" {_COMMANDS}'

    def _add_import_hooks(self, files: FileListing) -> None:
        upload = Upload()
        for folder in files.folders:
            if folder.endswith(PACKAGE_FOLDERS):
                upload.file(f"{folder}/{strace.IMPORT_HOOK_NAME}", strace.IMPORT_HOOK)
        if not upload.is_empty:
            self._sandbox.upload(upload)

    def _run(self, command: str) -> list[strace.Process]:
        """Runs a command under strace, and returns its processes."""
        env = expand(self._task_image.task.spec.grader_env) | strace.ENV
        log = f"{strace.FOLDER}/log-{secrets.token_hex(4)}"
        deadline = Deadline(_TIME_FACTOR * self._task_image.task.spec.limits.grader_timeout)
        done = self._sandbox.exec(strace.traced(command, log), deadline, user="0", env=env, quick_exit=True)
        if not self._sandbox.is_running:
            self._sandbox.restart()
        processes = []
        for _, content in self._sandbox.download(log):
            lines = (line.decode("ascii", "replace") for line in content or ())
            processes = strace.read_log(lines, self._task_image.layout.workdir)
        if not any(process.executed for process in processes):
            raise Fault(
                "engine",
                f"hardened grading cannot trace the verifier on this engine ({tail(done.output, 200)}). "
                "Allow ptrace in containers, or pass --grading snapshot, which is easier to cheat.",
            )
        return processes

    def _has_run_tests(self, processes: list[strace.Process]) -> bool:
        """Tells whether Python has read a test. The script may have copied it to another folder first."""
        names = tuple(f"/{path.rpartition('/')[2]}" for path in self._text.python_files)
        return any(
            process.imported and any(p.endswith(names) for p in process.opened) for process in processes
        )

    def _interpreters(self, processes: list[strace.Process]) -> Iterator[str]:
        """Yields the programs that scripts name after #!. The kernel starts those with no system call."""
        for program in {path for process in processes for path in process.executed}:
            start = self._sandbox.read(program, _MAX_SHEBANG_BYTES) or b""
            if start.startswith(b"#!") and (words := start[2:].split()):
                yield words[0].decode(errors="replace")

    def _list_files(self) -> FileListing:
        fields = self._output_of(_LIST_FILES).split("\0")
        listing = FileListing()
        for typed_path, target in zip(fields[0::2], fields[1::2], strict=False):
            kind, path = typed_path[0], typed_path[1:]
            if not path.startswith(f"{TESTS_FOLDER}/"):
                listing.add(path, is_folder=kind == "d", link_target=target)
        return listing

    def _package_files(self, processes: list[strace.Process]) -> list[str]:
        """Returns a line `RECORD:NAME` for each file or folder that a package has in site-packages."""
        folders = {
            folder for process in processes for folder in process.listed if folder.endswith("-packages")
        }
        patterns = " ".join(f"{shlex.quote(folder)}/*-info/RECORD" for folder in folders)
        command = f"{strace.tool('grep')} -Hos '^[^/,]*' /dev/null {patterns}"
        return list(set(self._output_of(command).splitlines()))

    def _output_of(self, command: str) -> str:
        """Returns all that a command prints. An ExecResult would keep only the end of it."""
        self._sandbox.exec(f"{command} >{_OUTPUT}", Deadline(_TOOL_SECONDS), user="0")
        for _, content in self._sandbox.download(_OUTPUT):
            return content.read().decode(errors="replace") if content else ""
        return ""
