"""Live grading: the checks run in the agent's own container, beside whatever it left running."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from runner.grading.modes.base import grader_upload
from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.changes import Changes
from runner.sandbox.docker.process import Shell
from runner.sandbox.submission import Submission, take_snapshot
from runner.secrets import expand
from runner.task.tree import Tree

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


class Live(Snapshot):
    """A stored trial has no container any more, and is graded from its snapshot."""

    name = "live"
    # A running service may watch its files. Their times are exact here, as nothing was copied.
    sets_file_times = False

    @contextmanager
    def no_work(self, file: Path) -> Iterator[Submission]:
        with self.probe_work({}) as work:
            yield work

    @contextmanager
    def _stilled(self, shell: Shell) -> Iterator[None]:
        container = shell.container
        self._run_collect_commands(shell)
        if container.halted or not container.state["Running"]:
            container.kill()
            yield
        else:
            container.set_paused(True)
            yield
            container.set_paused(False)

    def _work(self, changes: Changes, shell: Shell, is_reproducible: bool) -> Submission:
        is_saved = is_reproducible and not changes.too_large
        return Submission(
            changes, take_snapshot(self.environment, shell.container) if is_saved else None, shell
        )

    def _container(self, work: Submission, files: Tree, stack: ExitStack) -> Shell:
        if work.live is None:
            return super()._container(work, files, stack)
        spec, shell, container = self.spec, work.live, work.live.container
        was_open, is_open = spec.network == "open", spec.grader_network == "open"
        if was_open != is_open and container.has_own_bridge:
            container.set_online(is_open)
        if not container.state["Running"]:
            container.start()
        # The agent's proxy is not the grader's.
        env = {name: value for name, value in shell.env.items() if name.lower() not in _PROXY_VARIABLES}
        env |= expand(spec.env)
        if isinstance(spec.grader_network, list):
            from runner.grading.modes.network import listed_hosts

            env |= stack.enter_context(listed_hosts(self.environment, container.name))[1]
        if files:
            container.put(grader_upload(files))
        return replace(shell, env=env)
