"""tests/fixtures/format-1 is as the first release stored it. A new format gets a fixture of its own."""

import shutil

from runner import api
from runner.agents.config import AgentConfig
from runner.run.plan import StoredRun
from runner.sandbox.changes import Changes
from runner.store import Run
from tests.support import ROOT

FIXTURE = ROOT / "tests/fixtures/format-1"


def test_its_task_still_has_the_digest_that_baselines_compare_by():
    stored = StoredRun(Run.open(FIXTURE / "run"))
    assert stored.task("fix-add").digest == stored.run.manifest.tasks[0].digest
    assert "sed" in AgentConfig.model_validate(stored.run.manifest.agents[0].setup).programs[0].command
    assert stored.settings.retries == 2


def test_its_results_and_changes_open():
    results = api.read_results(FIXTURE / "run")
    assert [(result.status, result.flags) for result in results] == [
        ("pass", []),
        ("fail", ["false_completion"]),
    ]
    changes = Changes.open(FIXTURE / "run/trials/fix-add/cmd/2/changes.tar.gz")
    assert ([member.name for member, _ in changes.members()], changes.final_message) == (
        ["calc.py"],
        "LOOP_COMPLETE",
    )


def test_it_is_reported_and_compared_with_its_baseline(airlock):
    shutil.copytree(FIXTURE, airlock.folder, dirs_exist_ok=True)
    assert airlock.json("report", "run")["agents"][0]["pass_at_k"] == {"1": 0.5, "2": 1}
    assert "cannot tell" in airlock("compare", "baseline.json", "run").stdout.lower()
