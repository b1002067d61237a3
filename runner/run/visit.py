"""A person at an agent's desk."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.agent.kit import Kit
from runner.agent.lineup import Choice, line_up
from runner.agent.seat import seat
from runner.agent.setup import Setup, read_agent_files
from runner.gateway.hub import Gateway
from runner.sandbox.engine import Engine
from runner.sandbox.environment import Environment
from runner.sandbox.process import Shell
from runner.sandbox.terminal import SHELL_SECONDS
from runner.task.model import Task


@contextmanager
def visit(task: Task, choice: Choice, connect: Callable[[], Engine]) -> Iterator[Shell]:
    setup = Setup.model_validate(line_up(choice, [task])[0].setup)
    setup.check_host()
    with connect() as engine, Gateway() as gateway, tempfile.TemporaryDirectory() as scratch:
        environment = Environment(engine, task)
        kit = Kit.install(environment, setup, read_agent_files(choice.folder))
        with seat(environment, kit, gateway, Path(scratch), 1, extra_seconds=SHELL_SECONDS) as desk:
            yield desk.shell
