"""Defines live grading, for tasks whose checks need the processes that the agent left running."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from runner.grading.modes.base import StartRequest, grader_upload
from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.changes import Changes
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.secrets import expand

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


class Live(Snapshot):
    """Runs the checks in the agent's own sandbox. A stored trial has none, and is graded from a snapshot."""

    name = "live"
    # A running service may watch its files. Their times are exact here, as nothing was copied.
    sets_file_times = False
    grades_in_place = True

    @contextmanager
    def empty_submission(self) -> Iterator[Submission]:
        with self.probe_submission({}) as submission:
            yield submission

    @contextmanager
    def agent_stopped(self, sandbox: Sandbox) -> Iterator[None]:
        """Only pauses a sandbox that is still running, so that its processes survive for the checks."""
        self.run_collect_commands(sandbox)
        if sandbox.halted or not sandbox.is_running:
            sandbox.kill()
            yield
        else:
            sandbox.set_paused(True)
            yield
            sandbox.set_paused(False)

    def make_submission(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        needs_snapshot = is_reproducible and not changes.too_large
        return Submission(changes, snapshot=sandbox.snapshot() if needs_snapshot else None, live=sandbox)

    def open_sandbox(self, request: StartRequest) -> Sandbox:
        sandbox = request.submission.live
        if sandbox is None:
            return super().open_sandbox(request)
        if not sandbox.is_running:
            sandbox.restart()
        prepare_for_checks(self.task_image, sandbox, request.cleanup)
        if request.grader_files:
            sandbox.upload(grader_upload(request.grader_files))
        return sandbox


def prepare_for_checks(task_image: TaskImage, sandbox: Sandbox, cleanup: ExitStack) -> None:
    """Gives a running sandbox on the agent's network the access and the variables that the checks get."""
    spec = task_image.task.spec
    sandbox.set_online(spec.grader_network == "open")
    # The checks must not use the agent's proxy.
    env = {name: value for name, value in sandbox.env.items() if name.lower() not in _PROXY_VARIABLES}
    sandbox.env = env | expand(spec.env)
    if isinstance(spec.grader_network, list):
        # This imports aiohttp, which is slow to load.
        from runner.grading.modes.network import add_proxy

        proxy = add_proxy(task_image.backend, sandbox, spec.grader_network, spec.limits.grader_timeout)
        cleanup.enter_context(proxy)
