"""Keeps what the trials of a run share, so that each image is built and each agent installed only once."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from runner.agents.config import AgentConfig
from runner.agents.files import AgentFiles
from runner.agents.install import AgentInstall, install_agent
from runner.errors import Fault
from runner.grading.grader import Grader
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage
from runner.task.model import Task

Value = TypeVar("Value")


class RunCache:
    """Holds one grader for each task and one install for each agent. Trials on many threads share it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._graders = _OncePerKey[Grader]()
        self._installs = _OncePerKey[AgentInstall]()

    def grader(self, task: Task) -> Grader:
        """Builds the task's image and its grader. Raises a Fault if no agent should be run on the task."""

        def build_and_check() -> Grader:
            grader = Grader(TaskImage(self.backend, task))
            grader.require_something_to_do()
            grader.require_working_reference()
            return grader

        return self._graders.get(task.name, build_and_check)

    def agent_install(self, task_image: TaskImage, config: AgentConfig, files: AgentFiles) -> AgentInstall:
        return self._installs.get(config.model_dump_json(), lambda: install_agent(task_image, config, files))

    def forget(self) -> None:
        """Drops all that was made, since an image or a volume may be gone after the engine has failed."""
        self._graders.values.clear()
        self._installs.values.clear()


class _OncePerKey(Generic[Value]):
    """Makes each value once. A lasting failure is remembered too, so that no trial repeats the build."""

    def __init__(self) -> None:
        self.values: dict[str, Value] = {}
        self._failures: dict[str, Fault] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, key: str, make: Callable[[], Value]) -> Value:
        with self._locks[key]:
            if failure := self._failures.get(key):
                raise Fault(failure.category, str(failure))
            value = self.values.get(key)
            if value is None:
                try:
                    value = self.values[key] = make()
                except Fault as fault:
                    if not fault.transient:
                        self._failures[key] = fault
                    raise
            return value
