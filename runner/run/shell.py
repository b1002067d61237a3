"""Starts a task's sandbox as an agent would find it, for a person to use with `airlock shell`."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.agents.config import AgentConfig
from runner.agents.files import AgentFiles
from runner.agents.install import install_agent
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.agents.start import start_agent
from runner.gateway.gateway import Gateway
from runner.sandbox.protocols import Backend, Sandbox
from runner.sandbox.task_image import SHELL_SECONDS, TaskImage
from runner.store import TrialPaths
from runner.task.model import Task


@contextmanager
def agent_sandbox(task: Task, selection: AgentSelection, connect: Callable[[], Backend]) -> Iterator[Sandbox]:
    """Yields the sandbox with the first selected agent installed. Bad flags are refused first."""
    agent = select_agents(selection, [task])[0]
    config = AgentConfig.of(agent)
    config.check_host()
    with connect() as backend, Gateway() as gateway, tempfile.TemporaryDirectory() as scratch:
        task_image = TaskImage(backend, task)
        install = install_agent(task_image, config, AgentFiles.read(selection.folder, [agent]))
        paths = TrialPaths(Path(scratch))
        with start_agent(task_image, install, gateway, paths, 1, extra_seconds=SHELL_SECONDS) as context:
            yield context.sandbox
