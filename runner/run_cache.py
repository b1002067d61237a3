"""What the trials of one process share, each made once: images, graders and agents' installs."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from runner.agents.config import AgentConfig
from runner.agents.install import AgentInstall
from runner.errors import Fault
from runner.gateway.gateway import Gateway
from runner.grading.grader import Grader
from runner.sandbox.docker.engine import Engine
from runner.sandbox.task_image import TaskImage
from runner.task.model import Task
from runner.task.tree import Tree

Made = TypeVar("Made")


class RunCache:
    """Serves one run, in which names tell tasks apart."""

    def __init__(self, engine: Engine, gateway: Gateway) -> None:
        self.engine, self.gateway = engine, gateway
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def grader(self, task: Task) -> Grader:
        """Raises a Fault if no agent should be run on the task."""

        def checked() -> Grader:
            grader = Grader(TaskImage(self.engine, task))
            grader.require_something_to_do()
            grader.require_working_reference()
            return grader

        return self._once(task.name, checked)

    def kit(self, environment: TaskImage, setup: AgentConfig, files: Tree) -> AgentInstall:
        return self._once(
            ("kit", setup.model_dump_json()), lambda: AgentInstall.install(environment, setup, files)
        )

    def forget(self) -> None:
        """After the engine failed, an image or a volume may be gone."""
        self._made = {key: made for key, made in self._made.copy().items() if isinstance(made, Fault)}

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._locks[key]:
            made = self._made.get(key)
            if made is None:
                try:
                    made = make()
                except Fault as fault:
                    if fault.transient:
                        raise
                    # A build that failed is not paid for again by each trial.
                    made = fault
                self._made[key] = made
        if isinstance(made, Fault):
            raise Fault(made.category, str(made))
        return made
