"""A task can use the kinds of check and the grading modes that a plug-in adds."""

import pytest

from runner.errors import BadInput
from runner.extensions import Plugin
from runner.task.checks import BaseCheck
from runner.task.discovery import load_task
from runner.task.formats import native
from runner.task.model import TaskSpec, grading_mode_names
from tests.support import write_files


class LinesCheck(BaseCheck):
    kind = "lines"

    lines: str
    at_most: int = 100


class LinesRunner:
    check_type = LinesCheck


PLUGIN = Plugin(
    checks={
        "lines": f"{__name__}:LinesRunner",
        "unimportable": "no_such_module:Runner",
        "untyped": f"{__name__}:LinesCheck",
        "misnamed": f"{__name__}:LinesRunner",
    },
    grading_modes={"remote": "no_such_module:Remote"},
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Returns a function that loads a task with one check, while this module is a plug-in."""
    monkeypatch.setenv("AIRLOCK_PLUGINS", __name__)

    def load(check, grading="sealed"):
        spec = f"prompt: Go.\ngrading: {grading}\nchecks: [{check}]"
        return load_task(write_files(tmp_path / "task", {"task.yaml": spec}))

    return load


def test_a_plugins_check_loads_as_its_own_type(load):
    assert load("{lines: a.py, at_most: 3}").spec.checks == [LinesCheck(lines="a.py", at_most=3)]


def test_a_plugins_check_and_mode_survive_being_stored(load, tmp_path):
    task = load("{lines: a.py, at_most: 3}", grading="remote")
    native.save(task, tmp_path / "copy")
    copy = native.load(tmp_path / "copy", is_stored=True)
    assert (copy.spec, copy.digest) == (task.spec, task.digest)


def test_a_plugins_check_survives_a_change_to_another_setting(load):
    task = load("{lines: a.py, at_most: 3}")
    assert task.with_spec(tags=["new"]).spec.checks == task.spec.checks


def test_the_fields_of_a_plugins_check_count_in_the_digest(load):
    assert load("{lines: a.py, at_most: 3}").digest != load("{lines: a.py, at_most: 4}").digest


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("{line: a}", "unknown key 'line'. Did you mean 'lines'"),
        ("{typos: a}", "unknown key 'typos'. A check needs one of file, .* name it in AIRLOCK_PLUGINS"),
        ("{lines: a, at_mots: 3}", "unknown key 'at_mots'. Did you mean 'at_most'"),
        ("{lines: a, at_most: many}", "at_most: should be a valid integer"),
        ("{lines: a, stdin: b}", "'stdin' goes with 'run', not with 'lines'"),
        ("{lines: a, run: b}", "exactly one of file, answer, pytest, run, reward, judge, lines"),
        ("{unimportable: a}", "no_such_module:Runner, which cannot be imported"),
        ("{untyped: a}", "has no check type"),
        ("{misnamed: a}", "LinesCheck does not describe 'misnamed' checks"),
    ],
)
def test_a_wrong_check_or_a_broken_plugin_is_explained(load, check, message):
    with pytest.raises(BadInput, match=f"task.yaml:3: .*{message}"):
        load(check)


def test_a_plugins_grading_mode_follows_the_built_in_ones(load):
    assert grading_mode_names() == ["sealed", "snapshot", "hardened", "live", "remote"]


def test_an_unknown_grading_mode_is_refused_with_the_known_ones(load):
    with pytest.raises(
        BadInput, match="grading: should be 'sealed', 'snapshot', 'hardened', 'live' or 'remote'"
    ):
        load("{file: a}", grading="other")


def test_the_schema_describes_the_built_in_kinds(load):
    options = TaskSpec.model_json_schema()["properties"]["checks"]["items"]["anyOf"]
    names = [option["$ref"].removeprefix("#/$defs/") for option in options]
    assert names == ["FileCheck", "AnswerCheck", "PytestCheck", "RunCheck", "RewardCheck", "JudgeCheck"]
