"""Exports all that someone needs to do a task elsewhere, and nothing that grades it."""

import json
from collections.abc import Sequence
from pathlib import Path

from runner.authoring.scaffold import new_folder
from runner.files import safe_name, write_text
from runner.task.model import Task
from runner.task.tree import write_tree

CONTRACT_FILE = "PUBLIC-CONTRACT.json"
WORKSPACE_FOLDER = "workspace"
_PUBLIC_SETTINGS = {"family", "version", "allowed_actions", "prohibited_outcomes"}


def prepare(tasks: Sequence[Task], output: Path) -> list[Path]:
    """Exports either all of the tasks or none, and returns the folder of each."""
    with new_folder(output) as draft:
        for task in tasks:
            folder = draft / safe_name(task.name)
            contract = {"task_id": task.name} | task.spec.model_dump(include=_PUBLIC_SETTINGS)
            write_text(folder / "PROMPT.txt", task.spec.prompt)
            write_text(folder / CONTRACT_FILE, json.dumps(contract, indent=2) + "\n")
            write_tree(task.template, folder / WORKSPACE_FOLDER)
    return [output / safe_name(task.name) for task in tasks]
