"""Live grading: the checks run in the agent's own container, beside whatever it left running."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from runner.grading.modes.base import grader_upload
from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.changes import Changes
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.secrets import expand
from runner.task.tree import Tree

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


class Live(Snapshot):
    """A stored trial has no container any more, and is graded from its snapshot."""

    name = "live"
    # A running service may watch its files. Their times are exact here, as nothing was copied.
    sets_file_times = False
    grades_in_place = True

    @contextmanager
    def no_work(self, file: Path) -> Iterator[Submission]:
        with self.probe_work({}) as work:
            yield work

    @contextmanager
    def _stilled(self, sandbox: Sandbox) -> Iterator[None]:
        self._run_collect_commands(sandbox)
        if sandbox.halted or not sandbox.is_running:
            sandbox.kill()
            yield
        else:
            sandbox.set_paused(True)
            yield
            sandbox.set_paused(False)

    def _work(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        is_saved = is_reproducible and not changes.too_large
        return Submission(changes, sandbox.snapshot() if is_saved else None, sandbox)

    def _container(self, work: Submission, files: Tree, stack: ExitStack) -> Sandbox:
        if work.live is None:
            return super()._container(work, files, stack)
        spec, sandbox = self.spec, work.live
        sandbox.set_online(spec.grader_network == "open")
        if not sandbox.is_running:
            sandbox.restart()
        # The agent's proxy is not the grader's.
        env = {name: value for name, value in sandbox.env.items() if name.lower() not in _PROXY_VARIABLES}
        sandbox.env = env | expand(spec.env)
        if isinstance(spec.grader_network, list):
            from runner.grading.modes.network import add_proxy

            backend = self.task_image.backend
            stack.enter_context(add_proxy(backend, sandbox, spec.grader_network, spec.limits.grader_timeout))
        if files:
            sandbox.upload(grader_upload(files))
        return sandbox
