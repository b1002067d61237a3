"""Stores the controls of a task on disk, under a key that covers all that could change their outcome."""

import inspect
import sys
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from runner.errors import BadInput
from runner.files import cache_dir, digest
from runner.grading.checks import runner_class
from runner.grading.modes.base import Mode
from runner.masking import Masker
from runner.results import Record
from runner.secrets import expand, has_secret_name, looks_secret
from runner.task.checks import BaseCheck
from runner.task.model import REFERENCE
from runner.task.tree import modes_of, read_tree, tree_digest

# A class from a module whose name begins in any other way belongs to a plug-in.
_BUILT_IN_MODULES = (f"{__package__}.", BaseCheck.__module__)

RecordT = TypeVar("RecordT", bound=Record)


class ControlCache:
    """Reads and writes the cached controls of the task that `mode` grades, each under its name."""

    def __init__(self, mode: Mode) -> None:
        self._mode = mode
        self._task = mode.task_image.task

    def read(self, name: str, record_type: type[RecordT]) -> RecordT | None:
        """Returns None if the control is not cached, or if its file is damaged."""
        with suppress(BadInput):
            return record_type.read(self._file(name))
        return None

    def write(self, name: str, control: Record) -> None:
        """Stores a control, unless it holds a secret."""
        if not self._holds_secret(control):
            control.write(self._file(name))

    def _holds_secret(self, control: Record) -> bool:
        # A loop's task has its agent's variables in `grader_env`, where a secret may be written out in full.
        variables = expand(self._task.spec.grader_env)
        secrets = [
            value for name, value in variables.items() if has_secret_name(name) or looks_secret(name, value)
        ]
        mask = Masker(secrets) | self._task.masker()
        return bool(mask.find(control.model_dump_json().encode()))

    def _file(self, name: str) -> Path:
        task = self._task
        key = digest(
            name,
            self._code_digest,
            self._mode.task_image.id,
            task.digest,
            modes_of(task.probes.get(REFERENCE, {})),
            task.spec.limits.model_dump(exclude={"timeout"}),
            expand(task.spec.env),
            expand(task.spec.grader_env),
            self._mode.task_image.services_digest,
        )
        return cache_dir("controls") / f"{key}.json"

    @cached_property
    def _code_digest(self) -> str:
        """This changes with the code that grades the task, be it Airlock's own or a plug-in's."""
        classes: list[type] = [type(self._mode)]
        for check in self._task.spec.checks:
            classes += [type(check), runner_class(check.kind)]
        return digest(_grading_package_digest(), _plugin_sources(classes))


@cache
def _grading_package_digest() -> str:
    return tree_digest(read_tree(Path(__file__).parent))


def _plugin_sources(classes: list[type]) -> list[str]:
    """Returns the source of each module that defines a plug-in's class, or a base class of one."""
    modules: set[str] = set()
    for class_ in classes:
        if not class_.__module__.startswith(_BUILT_IN_MODULES):
            modules.update(base.__module__ for base in class_.__mro__)
    sources = []
    for name in sorted(modules & sys.modules.keys()):
        # A compiled module has no source.
        with suppress(TypeError, OSError):
            sources.append(inspect.getsource(sys.modules[name]))
    return sources
