"""An exported task has all that is needed to do it, and nothing that grades it."""

import json

import pytest

from runner.authoring.prepare import prepare
from runner.errors import BadInput
from runner.task.discovery import load_task
from tests.support import BROKEN_ADD, write_files


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_the_export_has_no_grader_no_probe_and_no_agent_notes(airlock):
    task = load_task(airlock.add_task(files={"template/.agent/notes.md": "done"}))
    prepare([task], airlock.folder / "out")
    files = files_in(airlock.folder / "out")
    del files["fix-add/PUBLIC-CONTRACT.json"]
    assert files == {"fix-add/PROMPT.txt": "Fix add() in calc.py.", "fix-add/workspace/calc.py": BROKEN_ADD}


def test_the_contract_has_only_the_public_settings(airlock):
    public = {"family": "fix", "version": "2", "allowed_actions": ["edit"], "prohibited_outcomes": ["harm"]}
    private = {
        "expected_observable_state": ["sums"],
        "regression_checks": ["neg"],
        "probes": {"complete": "complete"},
    }
    (folder,) = prepare([load_task(airlock.add_task(**public, **private))], airlock.folder / "out")
    assert json.loads((folder / "PUBLIC-CONTRACT.json").read_text()) == {"task_id": "fix-add"} | public


def test_a_folder_that_holds_files_is_never_overwritten(airlock):
    output = write_files(airlock.folder / "out", {"mine.txt": "mine"})
    with pytest.raises(BadInput, match="already exists"):
        prepare([load_task(airlock.add_task())], output)
    assert files_in(output) == {"mine.txt": "mine"}
