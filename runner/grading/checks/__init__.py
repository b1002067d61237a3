"""Finds the `CheckRunner` for each kind of check. Each built-in kind has a module in this package."""

from typing import Any

from runner.errors import BadInput
from runner.extensions import load_subclass, plugins
from runner.grading.checks.answer import AnswerRunner
from runner.grading.checks.context import CheckRunner
from runner.grading.checks.file import FileRunner
from runner.grading.checks.pytest import PytestRunner
from runner.grading.checks.reward import RewardRunner
from runner.grading.checks.run import CommandRunner

BUILT_IN_RUNNERS: dict[str, type[CheckRunner[Any]]] = {
    runner.check_type.kind: runner
    for runner in (FileRunner, AnswerRunner, PytestRunner, CommandRunner, RewardRunner)
}


def runner_class(kind: str) -> type[CheckRunner[Any]]:
    """Returns the class that runs checks of this kind. A plug-in cannot replace a built-in kind."""
    if kind in BUILT_IN_RUNNERS:
        return BUILT_IN_RUNNERS[kind]
    # The last plug-in that names a kind wins, as it does when a task is loaded.
    for plugin in reversed(plugins()):
        if kind in plugin.checks:
            return load_subclass(plugin.checks[kind], CheckRunner)  # type: ignore[type-abstract]
    raise BadInput(f"No plug-in runs '{kind}' checks. Add the one that does to AIRLOCK_PLUGINS.")
