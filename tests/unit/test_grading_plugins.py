"""Tests that grading finds the kinds of check and the modes that a plug-in adds."""

import sys

import pytest

from runner.errors import BadInput
from runner.grading.checks import run_checks
from runner.grading.control_cache import ControlCache
from runner.grading.modes import mode_class, mode_of
from runner.grading.records import ControlRun, GradingRun
from runner.sandbox.submission import Submission
from tests.unit.workspaces import controls_of, task_image_of

PLUGIN_SOURCE = """\
from runner.extensions import Plugin
from runner.grading.checks.context import CheckRunner
from runner.grading.modes.sealed import Sealed
from runner.grading.records import CheckOutcome
from runner.task.checks import BaseCheck

class MaxEditsCheck(BaseCheck):
    kind = "max_edits"
    runs_code = False
    max_edits: int

class MaxEditsRunner(CheckRunner):
    check_type = MaxEditsCheck

    def run(self):
        count = len(self.context.submission.changes.listing)
        return CheckOutcome(problem=f"{count} edits" if count > self.check.max_edits else None)

class Airtight(Sealed):
    name = "airtight"

PLUGIN = Plugin(
    checks={"max_edits": "grading_plugin:MaxEditsRunner"},
    grading_modes={"airtight": "grading_plugin:Airtight"},
)
"""


@pytest.fixture
def plugin_file(tmp_path, monkeypatch):
    """Loads a plug-in for one test, and returns the path of its source."""
    path = tmp_path / "plugins" / "grading_plugin.py"
    path.parent.mkdir()
    path.write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setenv("AIRLOCK_PLUGINS", path.stem)
    yield path
    sys.modules.pop(path.stem, None)


@pytest.mark.usefixtures("plugin_file")
def test_a_plugins_check_is_run_by_the_plugins_runner(airlock):
    controls = controls_of(airlock, "a", checks=[{"max_edits": 1}, {"max_edits": 2}])
    selection = controls.selection({"a": "new", "b": "new"})
    run = run_checks(selection, Submission(selection.changes))
    assert [outcome.problem for outcome in run.outcomes] == ["2 edits", None]


@pytest.mark.parametrize(
    ("spec", "is_still_cached"),
    [({"checks": [{"max_edits": 1}]}, False), ({"grading": "airtight"}, False), ({}, True)],
    ids=["its check", "its mode", "neither"],
)
def test_editing_a_plugin_outdates_the_controls_of_the_tasks_that_use_it(
    airlock, plugin_file, tmp_path, monkeypatch, spec, is_still_cached
):
    monkeypatch.setattr("runner.grading.control_cache.cache_dir", lambda name: tmp_path)
    mode = mode_of(task_image_of(airlock, "a", **spec))
    ControlCache(mode).write("untouched", ControlRun(run=GradingRun(outcomes=[])))
    assert ControlCache(mode).read("untouched", ControlRun) is not None
    plugin_file.write_text(PLUGIN_SOURCE + "# edited\n")
    assert (ControlCache(mode).read("untouched", ControlRun) is not None) == is_still_cached


@pytest.mark.usefixtures("plugin_file")
def test_an_unknown_mode_is_refused_with_the_names_of_the_known_ones():
    with pytest.raises(BadInput, match=r"no grading mode 'remote'.*sealed, snapshot, .*live, airtight"):
        mode_class("remote")
