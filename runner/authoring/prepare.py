"""A blind export: all that someone needs to do a task elsewhere, and nothing that grades it."""

import json
from collections.abc import Sequence
from pathlib import Path

from runner.authoring.scaffold import new_folder
from runner.files import safe_name, write_text
from runner.task.model import Task
from runner.task.tree import write_tree

CONTRACT, WORKSPACE = "PUBLIC-CONTRACT.json", "workspace"
_PUBLIC = {"family", "version", "allowed_actions", "prohibited_outcomes"}


def prepare(tasks: Sequence[Task], output: Path) -> list[Path]:
    """Writes all of the tasks or none, and returns their folders."""
    with new_folder(output) as draft:
        for task in tasks:
            folder = draft / safe_name(task.name)
            contract = {"task_id": task.name} | task.spec.model_dump(include=_PUBLIC)
            write_text(folder / "PROMPT.txt", task.spec.prompt)
            write_text(folder / CONTRACT, json.dumps(contract, indent=2) + "\n")
            write_tree(task.template, folder / WORKSPACE)
    return [output / safe_name(task.name) for task in tasks]
