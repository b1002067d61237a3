"""A person at an agent's desk."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.agents.config import AgentConfig, read_agent_files
from runner.agents.install import AgentInstall
from runner.agents.selection import AgentSelection, select_agents
from runner.agents.start import seat
from runner.gateway.gateway import Gateway
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.process import Shell
from runner.sandbox.docker.terminal import SHELL_SECONDS
from runner.sandbox.task_image import TaskImage
from runner.task.model import Task


@contextmanager
def visit(task: Task, choice: AgentSelection, connect: Callable[[], Engine]) -> Iterator[Shell]:
    setup = AgentConfig.model_validate(select_agents(choice, [task])[0].setup)
    setup.check_host()
    with connect() as engine, Gateway() as gateway, tempfile.TemporaryDirectory() as scratch:
        environment = TaskImage(engine, task)
        kit = AgentInstall.install(environment, setup, read_agent_files(choice.folder))
        with seat(environment, kit, gateway, Path(scratch), 1, extra_seconds=SHELL_SECONDS) as desk:
            yield desk.shell
