"""`airlock prepare`"""

import json

from tests.support import ADD_TESTS, BROKEN_ADD


def test_the_export_is_blind_and_is_never_overwritten(airlock):
    contract = {"family": "fix", "version": "2", "allowed_actions": ["edit"], "prohibited_outcomes": ["harm"]}
    private = {
        "expected_observable_state": ["sums"],
        "regression_checks": ["neg"],
        "probes": {"complete": "complete"},
    }
    task = airlock.add_task(files={"template/.agent/notes.md": "done"}, **contract, **private)
    airlock("prepare", task, "--output", "out")

    def exported():
        root = airlock.folder / "out"
        return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}

    files = exported()
    assert "already exists" in airlock("prepare", "smoke", "--output", "out", code=2).stderr
    assert exported() == files
    assert json.loads(files.pop("fix-add/PUBLIC-CONTRACT.json")) == {"task_id": "fix-add"} | contract
    assert files == {"fix-add/PROMPT.txt": "Fix add() in calc.py.", "fix-add/workspace/calc.py": BROKEN_ADD}


def test_a_leak_in_one_task_stops_the_whole_export(airlock):
    airlock.add_task("suite/good")
    airlock.add_task("suite/leaky", {"template/notes.txt": ADD_TESTS})
    assert "template/notes.txt" in airlock("prepare", "suite", "--output", "out", code=1).stderr
    assert not (airlock.folder / "out").exists()
