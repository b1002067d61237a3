"""No result is reported under the name of a model that never ran."""

import json

import pytest
from junitparser import JUnitXml

from tests.unit.stored_runs import HOSTILE, LETTERS, command, command_json, stored_run

LABEL = "claude@old-4"
TRUE_NAME = f"{LABEL} (answered by new-5, small-1)"


def trial(letter="P", model="new-5", flags=("model_changed",), **more):
    models = {
        "small-1": {"calls": 1, "output_tokens": 5, "cost_usd": 0.25},
        model: {"calls": 2, "output_tokens": 100, "cost_usd": 1.0},
    }
    usage = {"calls": 3, "output_tokens": 105, "cost_usd": 1.25, "models": models}
    return LETTERS[letter] | {"flags": list(flags), "usage": usage} | more


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *trials, label=LABEL: stored_run(tmp_path, {label: {"task": trials}}).folder


def test_every_report_of_a_run_names_the_model_that_answered(make, tmp_path):
    run = make(trial(), trial("F"))
    terminal = command("report", run).stdout
    command("triage", run, "--output", "todo")
    (order,) = (tmp_path / "todo").iterdir()
    for text in (terminal, *(file.read_text() for file in (run / "SUMMARY.md", run / "report.html", order))):
        assert TRUE_NAME in text
    assert "model_changed" in terminal
    assert all("new-5" in line or "small-1" in line for line in terminal.split("\n") if f"{LABEL} " in line)
    (suite,) = JUnitXml.fromfile(str(run / "junit.xml"))
    assert {suite.name, *(case.classname for case in suite)} == {TRUE_NAME}
    assert all("model_changed" in case.system_out for case in suite)
    for file in ("report.json", "task.json"):
        report = json.loads((run / file).read_text())
        (agent,) = report["agents"]
        assert (agent["label"], agent["model_changed"]) == (LABEL, 2)
        assert {model: usage["cost_usd"] for model, usage in agent["models"].items()} == {
            "new-5": 2,
            "small-1": 0.5,
        }
        assert report["trials"][0]["models"] == agent["answered_by"] == ["new-5", "small-1"]


def test_only_the_trials_that_changed_are_renamed(make):
    honest = trial(model="old-4", flags=())
    assert "answered by new-5, small-1 in 1 of 2 trials" in command("report", make(trial(), honest)).stdout
    plain = command("report", make(honest)).stdout
    assert "(answered by" not in plain and "small-1" in plain


def test_comparisons_and_baselines_name_it_too(make):
    base, new = make(trial(model="old-4", flags=())), make(trial())
    assert f"{TRUE_NAME} against {LABEL}\n" in command("compare", base, new).stdout
    assert all(TRUE_NAME in (new / f"comparison.{kind}").read_text() for kind in ("md", "html", "json"))
    command("baseline", "promote", new)
    assert TRUE_NAME in command("baseline", "history").stdout
    assert command_json("compare", "baseline.json", base)["pairs"][0]["base"]["name"] == TRUE_NAME


def test_a_comparison_says_when_an_agents_default_model_has_moved(make):
    base, new = (make(trial(model=model, flags=()), label="claude") for model in ("old-4", "new-5"))
    assert command_json("compare", base, new)["notices"] == [
        "claude ran on old-4 in base, and on new-5 in new."
    ]


def test_control_calls_are_shown_apart_from_the_agents_cost(make):
    run = make(trial(traffic={"control_usage": {"calls": 1, "cost_usd": 0.5}}), trial())
    (agent,) = command_json("report", run)["agents"]
    assert (agent["cost_usd"]["total"], agent["control_usage"]["cost_usd"]) == (2.5, 0.5)
    for file in ("SUMMARY.md", "report.html"):
        assert "control calls" in (run / file).read_text()


def test_a_models_name_stays_text(make):
    run = make(trial(model=HOSTILE))
    assert "\x1b" not in command("report", run).stdout + command("compare", run, run).stdout
    for file in ("report.html", "comparison.html"):
        assert "<img" not in (run / file).read_text()
    assert "<img" not in (run / "SUMMARY.md").read_text().replace("\\<", "")
    assert JUnitXml.fromfile(str(run / "junit.xml")).tests == 1
