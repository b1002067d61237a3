"""Tests that no result is reported under the name of a model that never ran."""

import json

import pytest
from junitparser import JUnitXml

from tests.unit.stored_runs import HOSTILE, TRIAL_KINDS, command, command_json, stored_run

LABEL = "claude@old-4"
TRUE_NAME = f"{LABEL} (answered by new-5, small-1)"


def trial(letter="P", model="new-5", flags=("model_changed",), **more):
    models = {
        "small-1": {"calls": 1, "output_tokens": 5, "cost_usd": 0.25},
        model: {"calls": 2, "output_tokens": 100, "cost_usd": 1.0},
    }
    usage = {"calls": 3, "output_tokens": 105, "cost_usd": 1.25, "models": models}
    return TRIAL_KINDS[letter] | {"flags": list(flags), "usage": usage} | more


UNCHANGED = trial(model="old-4", flags=())


@pytest.fixture
def make_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    """Returns a function that stores a run of one agent on one task, and returns its folder."""
    return lambda *trials, label=LABEL: stored_run(tmp_path, {label: {"task": trials}}).folder


@pytest.fixture
def changed_run(make_run):
    """Returns the folder of a reported run in which another model answered every trial."""
    run = make_run(trial(), trial("F"))
    command("report", run)
    return run


def test_the_terminal_never_shows_the_label_without_the_model_that_answered(changed_run):
    output = command("report", changed_run).stdout
    assert TRUE_NAME in output
    assert "model_changed" in output
    assert all("new-5" in line or "small-1" in line for line in output.split("\n") if f"{LABEL} " in line)


@pytest.mark.parametrize("file", ["SUMMARY.md", "report.html"])
def test_a_written_report_names_the_model_that_answered(changed_run, file):
    assert TRUE_NAME in (changed_run / file).read_text()


def test_triage_names_the_model_that_answered(changed_run, tmp_path):
    command("triage", changed_run, "--output", "todo")
    (code_task,) = (tmp_path / "todo").iterdir()
    assert TRUE_NAME in code_task.read_text()


def test_junit_names_the_model_that_answered(changed_run):
    (suite,) = JUnitXml.fromfile(str(changed_run / "junit.xml"))
    assert {suite.name, *(case.classname for case in suite)} == {TRUE_NAME}
    assert all("model_changed" in case.system_out for case in suite)


@pytest.mark.parametrize("file", ["report.json", "task.json"])
def test_json_keeps_the_label_and_lists_the_models_that_answered(changed_run, file):
    report = json.loads((changed_run / file).read_text())
    (agent,) = report["agents"]
    assert (agent["label"], agent["model_changed"]) == (LABEL, 2)
    costs = {model: usage["cost_usd"] for model, usage in agent["models"].items()}
    assert costs == {"new-5": 2, "small-1": 0.5}
    assert report["trials"][0]["models"] == agent["answered_by"] == ["new-5", "small-1"]


def test_the_name_counts_the_trials_if_only_some_changed_model(make_run):
    assert (
        "answered by new-5, small-1 in 1 of 2 trials"
        in command("report", make_run(trial(), UNCHANGED)).stdout
    )


def test_a_second_model_is_listed_but_does_not_rename_the_agent(make_run):
    output = command("report", make_run(UNCHANGED)).stdout
    assert "small-1" in output
    assert "(answered by" not in output


def test_a_comparison_names_the_model_that_answered(make_run):
    new = make_run(trial())
    assert f"{TRUE_NAME} against {LABEL}\n" in command("compare", make_run(UNCHANGED), new).stdout
    assert all(TRUE_NAME in (new / f"comparison.{kind}").read_text() for kind in ("md", "html", "json"))


def test_a_baseline_names_the_model_that_answered(make_run):
    command("baseline", "promote", make_run(trial()))
    assert TRUE_NAME in command("baseline", "history").stdout
    assert (
        command_json("compare", "baseline.json", make_run(UNCHANGED))["pairs"][0]["base"]["name"] == TRUE_NAME
    )


def test_a_comparison_says_when_an_agents_default_model_has_moved(make_run):
    base, new = (make_run(trial(model=model, flags=()), label="claude") for model in ("old-4", "new-5"))
    assert command_json("compare", base, new)["notices"] == [
        "claude ran on old-4 in base, and on new-5 in new."
    ]


def test_control_calls_are_shown_apart_from_the_agents_cost(make_run):
    run = make_run(trial(traffic={"control_usage": {"calls": 1, "cost_usd": 0.5}}), trial())
    (agent,) = command_json("report", run)["agents"]
    assert (agent["cost_usd"]["total"], agent["control_usage"]["cost_usd"]) == (2.5, 0.5)
    for file in ("SUMMARY.md", "report.html"):
        assert "control calls" in (run / file).read_text()


def test_a_models_name_stays_text(make_run):
    run = make_run(trial(model=HOSTILE))
    assert "\x1b" not in command("report", run).stdout + command("compare", run, run).stdout
    for file in ("report.html", "comparison.html"):
        assert "<img" not in (run / file).read_text()
    assert "<img" not in (run / "SUMMARY.md").read_text().replace("\\<", "")
    assert JUnitXml.fromfile(str(run / "junit.xml")).tests == 1
