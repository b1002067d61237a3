"""Loads one of SWE-bench's task folders. Its task.yaml holds a row's short fields, and is not Airlock's."""

import json
from pathlib import Path
from typing import Any

from runner.documents import read_yaml
from runner.errors import BadInput
from runner.files import read_text
from runner.task.formats.swebench.instance import parse_instance, task_of
from runner.task.model import Task
from runner.task.tree import Entry, read_tree, with_runnable_scripts

_MAX_BYTES = 64 << 20
_TESTS_FILE = "tests.json"
_FILE_OF_FIELD = {
    "problem_statement": "problem_statement.md",
    "patch": "gold.patch",
    "test_patch": "test.patch",
    "eval_script": "eval.sh",
}
_OWN_FILES = (_TESTS_FILE, *_FILE_OF_FIELD.values())
_ASSETS_FOLDER = "test_assets"
# The Dockerfile must not be able to copy these into the image.
_HIDDEN_FROM_IMAGE = {*_OWN_FILES, _ASSETS_FOLDER, "task.yaml", "hints.md"}


def recognises(folder: Path) -> bool:
    """Returns whether a folder's task.yaml is SWE-bench's."""
    try:
        settings = read_yaml(folder / "task.yaml").data
    except BadInput:
        return sum((folder / name).is_file() for name in _OWN_FILES) > 1
    return isinstance(settings, dict) and "instance_id" in settings and "checks" not in settings


def load(folder: Path) -> Task:
    fields = read_yaml(folder / "task.yaml").data
    if missing := [name for name in _OWN_FILES if not (folder / name).is_file()]:
        raise BadInput(f"{folder}: is a SWE-bench task, but has no {', '.join(missing)}. Copy it whole.")
    fields |= {field: _exact_text(folder / name) for field, name in _FILE_OF_FIELD.items()}
    fields |= _tests(folder / _TESTS_FILE)
    has_dockerfile = (folder / "Dockerfile").is_file()
    return task_of(
        parse_instance(fields, str(folder), has_dockerfile=has_dockerfile),
        str(folder),
        folder,
        context=read_tree(folder, _HIDDEN_FROM_IMAGE.__contains__, modes=True) if has_dockerfile else {},
        assets=read_tree(folder / _ASSETS_FOLDER),
    )


def _exact_text(file: Path) -> str:
    """Reads a file as a script is read. A patch keeps the CRs that belong to the lines which it changes."""
    (script,) = with_runnable_scripts({"script.sh": Entry(file)}).values()
    return script.read().decode(errors="surrogateescape")


def _tests(file: Path) -> dict[str, Any]:
    try:
        tests = json.loads(read_text(file, _MAX_BYTES))
    except json.JSONDecodeError as error:
        raise BadInput(f"{file}:{error.lineno}: is not valid JSON ({error.msg}). Correct it.") from None
    if not isinstance(tests, dict):
        raise BadInput(f"{file}: should be an object. Give it the lists FAIL_TO_PASS and PASS_TO_PASS.")
    return tests
