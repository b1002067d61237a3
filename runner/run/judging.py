"""Checks that the `judge` checks of some tasks have a model which this host can call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from runner.errors import BadInput
from runner.gateway.gateway import Gateway
from runner.gateway.model_api import api_on_this_host
from runner.grading.judge import FLAG, Judge
from runner.task.model import Task


def require_judge(tasks: Sequence[Task], model: str | None, *, is_called_here: bool = True) -> None:
    """Raises BadInput if a task has a `judge` check, and the model or its credentials are missing."""
    judged = next((task for task in tasks if task.is_judged), None)
    if judged is None:
        return
    if not model:
        raise BadInput(f"{judged.name} has a `judge` check. Name the model that judges it with {FLAG}.")
    if is_called_here:
        api_on_this_host(model, FLAG)


@contextmanager
def open_judge(tasks: Sequence[Task], model: str | None) -> Iterator[Judge]:
    """Yields a judge for gradings that belong to no run. It records nothing, and so is asked each time."""
    require_judge(tasks, model)
    with Gateway() as gateway:
        yield Judge(model, gateway)
