"""Finds the instances in a file of SWE-bench rows. The path FILE/ID stands for one of them."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from runner.errors import BadInput
from runner.task.formats.swebench.instance import parse_instance, task_of
from runner.task.formats.swebench.records import InstanceRecord, read_records
from runner.task.model import Task


def loaders(file: Path) -> dict[str, Callable[[], Task]]:
    """Returns a function that loads each row of a file, by the row's id."""
    status = file.stat()
    return _loaders(file, status.st_mtime_ns, status.st_size)


# A regrade asks once for each task. The time and the size only tell the cache that the file has changed.
@lru_cache(maxsize=4)
def _loaders(file: Path, mtime: int, size: int) -> dict[str, Callable[[], Task]]:
    rows: dict[str, InstanceRecord] = {}
    for row in read_records(file, "row"):
        if "model_patch" in row.fields and "problem_statement" not in row.fields:
            raise BadInput(f"{file}: holds predictions, not tasks. Write: ROWS --predictions {file.name}")
        if "/" in row.instance_id or not row.instance_id.isprintable() or not row.instance_id.strip("."):
            raise BadInput(
                f"{row.place}: {row.instance_id!r} cannot name a task. Write it like owner__repo-1."
            )
        if earlier := rows.get(row.instance_id):
            raise BadInput(f"{row.place}: {row.instance_id} is also at {earlier.place}. Keep one of them.")
        rows[row.instance_id] = row
    return {name: partial(_load, file, row) for name, row in rows.items()}


def _load(file: Path, row: InstanceRecord) -> Task:
    place = f"{row.place} ({row.instance_id})"
    return task_of(parse_instance(row.fields, place), place, file / row.instance_id)
