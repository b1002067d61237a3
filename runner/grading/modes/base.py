"""What every grading mode does, and the steps that each fills in."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.archive import Upload
from runner.sandbox.changes import FILE_NAME, Changes, without_files
from runner.sandbox.collect import NoteSink, collect
from runner.sandbox.docker.container import Container, writable
from runner.sandbox.docker.process import Deadline, Shell, Sink
from runner.sandbox.docker.space import passed_limit
from runner.sandbox.probe import play_probe
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.task.checks import RewardCheck
from runner.task.tree import Tree

# The grader's files lie under a random name in here, so that no link made earlier can name them.
GRADER_ROOT = "/airlock/grader"
_COLLECT_SECONDS = 60


class Mode(ABC):
    name: ClassVar[str]
    # Whether the checks get nothing of the agent's but the Changes.
    is_sealed: ClassVar[bool] = False
    # Whether the times of the workspace's files can be set, so that checks build them again.
    sets_file_times: ClassVar[bool] = False

    def __init__(self, environment: TaskImage) -> None:
        self.environment, self.spec = environment, environment.task.spec

    @property
    def guards_harness(self) -> bool:
        """Whether the harness table applies. A Harbor verifier brings its own harness."""
        return any(check.runs_code and not isinstance(check, RewardCheck) for check in self.spec.checks)

    @property
    def builds_from_source(self) -> bool:
        return self.sets_file_times and self.guards_harness

    def capture(
        self,
        shell: Shell,
        file: Path,
        message: str,
        notes: NoteSink | None = None,
        is_reproducible: bool = True,
    ) -> Submission:
        """Ends the agent's turn in its container, and takes its work. The Changes are written to `file`."""
        with self._stilled(shell):
            is_over = passed_limit(shell.container, self.environment.image, self.spec.limits.disk)
            changes = collect(self.environment, shell.container, file, message, notes)
            work = self._work(changes, shell, is_reproducible)
        return replace(work, passed_disk_limit=is_over or changes.too_large)

    @contextmanager
    def probe_work(
        self, probe: Tree, log: Sink | None = None, extra_seconds: float = 0
    ) -> Iterator[Submission]:
        """Plays a probe in the place of an agent, and yields its work."""
        environment = self.environment
        with (
            tempfile.TemporaryDirectory() as scratch,
            environment.start_for_work(extra_seconds=extra_seconds) as shell,
        ):
            done = play_probe(
                environment, shell, probe, Deadline(self.spec.limits.timeout + extra_seconds), log
            )
            message = done.stdout.decode(errors="replace")
            work = self.capture(shell, Path(scratch, FILE_NAME), message, is_reproducible=False)
            try:
                yield work
            finally:
                work.drop_snapshot(environment.engine)

    @contextmanager
    def no_work(self, file: Path) -> Iterator[Submission]:
        """Yields the work of an agent that did nothing."""
        yield Submission(without_files(Changes(file)), None if self.is_sealed else self.environment.image)

    @abstractmethod
    def start(self, selection: Selection, work: Submission, files: Tree, stack: ExitStack) -> Shell:
        """Returns a running container with the work in it, and `files` under GRADER_ROOT."""

    def prepare_for_code(self, selection: Selection, shell: Shell) -> None:  # noqa: B027
        """Runs once between the file checks and the first check that runs code."""

    @abstractmethod
    def withheld(self, selection: Selection) -> dict[Reason, list[str]]:
        """Returns the edits that the checks do not get in this mode."""

    @contextmanager
    def _stilled(self, shell: Shell) -> Iterator[None]:
        """Nothing runs in the agent's container inside this block."""
        self._run_collect_commands(shell)
        shell.container.kill()
        yield

    def _run_collect_commands(self, shell: Shell) -> None:
        for command in (
            self.spec.verifier.collect if self.spec.verifier and not shell.container.halted else ()
        ):
            shell.run(command, Deadline(_COLLECT_SECONDS))

    @abstractmethod
    def _work(self, changes: Changes, shell: Shell, is_reproducible: bool) -> Submission: ...

    def _start_fresh(
        self, host: TaskImage, image: str | None, files: Tree, stack: ExitStack
    ) -> tuple[Shell, Upload]:
        """Starts a new container. Returns it, and what must still be copied in for it to have `files`."""
        spec, holder = self.spec, None
        # Root ignores modes, but not a read-only mount. Another container must hold the writable one.
        if files and (host.layout.uid == 0 or spec.grader_user in ("root", "0")):
            holder = stack.enter_context(
                Container(host.engine, host.image, mounts=[writable(None, GRADER_ROOT)])
            )
            holder.put(Upload().tree("", files), GRADER_ROOT)
        network, proxy = "open" if spec.grader_network == "open" else "none", dict[str, str]()
        if isinstance(spec.grader_network, list):
            from runner.grading.modes.network import listed_hosts

            network, proxy = stack.enter_context(listed_hosts(self.environment))
        volumes = [f"{holder.name}:ro"] if holder else []
        shell = stack.enter_context(
            host.start(spec.limits.grader_timeout, image=image, network=network, volumes_from=volumes)
        )
        upload = grader_upload(files) if not holder and (files or image) else Upload()
        return replace(shell, env={**shell.env, **proxy}), upload


def grader_upload(files: Tree) -> Upload:
    return Upload().folder("/airlock").emptied_folder(GRADER_ROOT).tree(GRADER_ROOT, files)
