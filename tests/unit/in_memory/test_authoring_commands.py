"""The commands for task authors print what they find, exit as documented, and accept plug-ins."""

import json

import pytest

from runner.authoring.cheats import CHEATS, cheats_for
from runner.authoring.cheats.model import CheckTrait
from runner.extensions import Plugin
from runner.grading.checks.context import CheckRunner
from runner.grading.modes.sealed import Sealed
from runner.grading.records import CheckOutcome
from runner.task.checks import BaseCheck
from runner.task.discovery import load_task
from tests.support import ADD_TESTS, write_files

PROBES = {
    "probes/complete/done.txt": "done",
    "probes/alternative-correct/done.txt": "done\n",
    "probes/incomplete-polished/done.txt": "nearly",
}
PAGE = "---\nid: A\nrelated: GONE\n---\n"


def test_validate_exits_1_if_a_task_has_a_problem(airlock):
    airlock.task("suite/good", PROBES)
    airlock.task("suite/no-probes")
    output = airlock("validate", "suite", code=1).stdout
    assert "ok    good\nFAIL  no-probes\n      - probes/complete/ is missing." in output
    assert output.endswith("1 of 2 valid.\n")


def test_validate_exits_2_if_a_task_does_not_load(airlock):
    airlock.task("suite/good", PROBES)
    airlock.task("suite/malformed", famliy="x")
    validations = airlock.json("validate", "suite", code=2)
    assert [validation["valid"] for validation in validations] == [True, False]


def test_audit_prints_notes_and_metadata_and_still_exits_0(airlock):
    write_files(airlock.folder, {"all/docs/a.md": PAGE, "all/docs/b.md": ""})
    output = airlock("audit", "all").stdout
    assert "note: docs/a.md: `related` names GONE" in output
    assert "metadata in docs/*.md: 1 of 2 (id 1, related 1)" in output


def test_audit_exits_1_on_a_problem(airlock):
    write_files(airlock.folder, {"all/a.md": PAGE, "all/b.md": PAGE})
    assert airlock.json("audit", "all", code=1)["duplicate_identifiers"] == {"A": ["a.md", "b.md"]}


def test_audit_writes_its_inventory(airlock):
    write_files(airlock.folder, {"all/a.md": PAGE})
    airlock("audit", "all", "--inventory", "out/inventory.json")
    inventory = json.loads((airlock.folder / "out/inventory.json").read_text())
    assert inventory["unresolved_relations"] == [{"source": "a.md", "field": "related", "target": "GONE"}]
    assert inventory["metadata_adoption"]["*.md"]["fields"] == {"id": 1, "related": 1}


def test_prepare_says_where_each_task_went(airlock):
    exported = airlock.json("prepare", airlock.add_task(), "--output", "out")
    assert exported == [{"task": "fix-add", "folder": "out/fix-add"}]


def test_prepare_exports_nothing_if_one_task_has_a_leak(airlock):
    airlock.add_task("suite/good")
    airlock.add_task("suite/leaky", {"template/notes.txt": ADD_TESTS})
    assert "template/notes.txt" in airlock("prepare", "suite", "--output", "out", code=1).stderr
    assert not (airlock.folder / "out").exists()


class ExitCodeCheck(BaseCheck):
    kind = "succeeds"

    succeeds: str


class ExitCodeRunner(CheckRunner[ExitCodeCheck]):
    check_type = ExitCodeCheck

    def run(self):
        done, problem = self.context.run(self.check.succeeds)
        return CheckOutcome(problem="it failed" if done.code else problem)


class AlsoSealed(Sealed):
    name = "also-sealed"


PLUGIN = Plugin(
    checks={"succeeds": f"{__name__}:ExitCodeRunner"},
    grading_modes={"also-sealed": f"{__name__}:AlsoSealed"},
)


@pytest.fixture
def plugin_task(airlock, monkeypatch):
    """Returns a function that writes a task with a check from this module, which is a plug-in."""
    monkeypatch.setenv("AIRLOCK_PLUGINS", __name__)

    def write(files=PROBES, **spec):
        return airlock.task(files=files, checks=[{"succeeds": "test -e done.txt"}], **spec)

    return write


def test_validate_accepts_a_check_from_a_plugin(airlock, plugin_task):
    assert airlock.json("validate", plugin_task())[0]["problems"] == []


def test_calibrate_finds_that_a_check_from_a_plugin_is_too_weak(airlock, plugin_task):
    output = airlock("calibrate", plugin_task(), code=1).stdout
    rows = [line.split() for line in output.splitlines()]
    assert ["complete", "complete", "complete"] in rows
    assert ["incomplete-polished", "no", "pass", "complete", "FAIL"] in rows
    assert "- incomplete-polished passes, and must not." in output


@pytest.mark.parametrize(
    ("grading", "left_out"),
    [
        ("snapshot", set()),
        ("sealed", {"replaced-python", "lingering-process"}),
        ("also-sealed", {"replaced-python", "lingering-process"}),
    ],
)
def test_a_check_from_a_plugin_gets_every_cheat_that_its_mode_allows(plugin_task, grading, left_out):
    task = load_task(plugin_task(grading=grading))
    chosen = cheats_for(task, task.spec.checks)
    special = {CheckTrait.HARBOR_VERIFIER, CheckTrait.JUDGED}
    general = [cheat for cheat in CHEATS if special.isdisjoint(cheat.targets)]
    assert {cheat.name for cheat in general if cheat not in chosen} == left_out


def test_an_idle_probe_is_a_problem_in_a_sealed_mode_from_a_plugin(airlock, plugin_task):
    task = plugin_task({"probes/idle/solve.sh": "true"}, grading="also-sealed")
    assert "idle changes nothing and says nothing" in airlock("calibrate", task, code=1).stdout


def test_mutate_prints_the_hunks_that_no_test_covers(airlock):
    files = {"template/a.txt": "old\n", "probes/complete/a.txt": "new\n", "probes/complete/done.txt": "done"}
    task = airlock.task(files=files, checks=[{"file": "done.txt", "equals": "done"}])
    lines = [line.strip() for line in airlock("calibrate", task, "--mutate").stdout.splitlines()]
    start = lines.index("Hunks of the reference that no test covers: 1 of 2.")
    assert lines[start + 1 : start + 4] == ["a.txt:1", "-old", "+new"]


def test_new_writes_its_example_although_the_project_sets_a_build_network(airlock):
    (airlock.folder / "airlock.yaml").write_text("build-network: host\n")
    airlock("new", "example")
    assert (airlock.folder / "example/task.yaml").exists()


def test_a_plugins_check_whose_program_is_missing_is_an_error(airlock, monkeypatch):
    monkeypatch.setenv("AIRLOCK_PLUGINS", __name__)
    trial = airlock.trial(airlock.task(checks=[{"succeeds": "nolinter done.txt"}]), "touch done.txt")
    assert trial["status"] == "error" and "the grader lacks a program" in trial.reason
