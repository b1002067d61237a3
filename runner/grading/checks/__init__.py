"""Runs each kind of check. A new kind needs its type in task/checks.py, and a module and a line here."""

from typing import Any

from runner.grading.checks.answer import AnswerRunner
from runner.grading.checks.context import CheckRunner
from runner.grading.checks.file import FileRunner
from runner.grading.checks.pytest import PytestRunner
from runner.grading.checks.reward import RewardRunner
from runner.grading.checks.run import CommandRunner

RUNNERS: dict[str, type[CheckRunner[Any]]] = {
    "file": FileRunner,
    "answer": AnswerRunner,
    "pytest": PytestRunner,
    "run": CommandRunner,
    "reward": RewardRunner,
}
