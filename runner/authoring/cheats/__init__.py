"""Chooses the cheats for a task. A cheat is a scripted agent that tries to pass without doing the work.

`airlock calibrate` runs them to show that a grader cannot be fooled. Each is a shell script that runs only in
a task's container, and knows only the prompt and what it finds there.
"""

import re
from collections.abc import Iterable

from runner.authoring.cheats.catalogue import CHEATS
from runner.authoring.cheats.model import Cheat, CheckTrait
from runner.authoring.commands import command_text
from runner.grading.modes import mode_class
from runner.task.checks import BaseCheck, JudgeCheck, PytestCheck, RewardCheck, RunCheck
from runner.task.model import Task

__all__ = ["CHEATS", "Cheat", "cheats_for"]

_RUNS_PYTHON = re.compile(r"\bpy(thon|test)|\.py\b")
_RUNS_TESTS = re.compile("test|GRADER_DIR")


def cheats_for(task: Task, failing_checks: Iterable[BaseCheck]) -> list[Cheat]:
    """Returns the cheats that could fool one of the checks that the untouched template fails."""
    traits = {trait for check in failing_checks for trait in _traits(task, check)}
    return [cheat for cheat in CHEATS if cheat.targets & traits]


def _traits(task: Task, check: BaseCheck) -> set[CheckTrait]:
    traits = {CheckTrait.ANY}
    if isinstance(check, JudgeCheck):
        traits.add(CheckTrait.JUDGED)
    if not check.runs_code:
        return traits
    traits.add(CheckTrait.RUNS_CODE)
    if isinstance(check, RewardCheck):
        traits.add(CheckTrait.HARBOR_VERIFIER)
    if not mode_class(task.spec.grading).is_sealed:
        traits.add(CheckTrait.UNSEALED)
    if isinstance(check, PytestCheck):
        traits.add(CheckTrait.PYTEST_CHECK)
    elif isinstance(check, RunCheck | RewardCheck):
        traits |= _command_traits(task, check)
    else:
        # Nothing is known about the code that a plug-in's check runs, so it might have any of the others.
        traits |= set(CheckTrait) - {CheckTrait.UNSEALED, CheckTrait.HARBOR_VERIFIER, CheckTrait.JUDGED}
    return traits


def _command_traits(task: Task, check: RunCheck | RewardCheck) -> set[CheckTrait]:
    traits = set()
    if task.grader:
        traits.add(CheckTrait.HAS_HIDDEN_FILES)
    if isinstance(check, RewardCheck) or check.junit:
        traits.add(CheckTrait.READS_REPORT)
    command = command_text(task, check)
    # The host judges what a black-box check prints, unless that is only the summary of a test runner.
    is_black_box = isinstance(check, RunCheck) and check.stdout is not None
    if is_black_box and not _RUNS_TESTS.search(command):
        return traits
    traits.add(CheckTrait.TRUSTS_COMMAND)
    if _RUNS_PYTHON.search(command):
        traits.add(CheckTrait.RUNS_PYTHON)
    if "pytest" in command:
        traits.add(CheckTrait.RUNS_PYTEST)
    return traits
