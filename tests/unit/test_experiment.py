"""Tests how a report compares the agents of its run, and how `airlock runs` follows them across runs."""

import json

import pytest

from runner.report import write_reports
from tests.unit.stored_runs import TRIAL_KINDS, command, command_json, stored_run, suite


def spent(cost, calls=2, kind="P", **fields):
    usage = {"input_tokens": 100, "calls": calls, "cost_usd": cost}
    return TRIAL_KINDS[kind] | {"usage": usage} | fields


def test_each_agent_is_compared_with_the_first_in_every_report(tmp_path):
    run = stored_run(
        tmp_path,
        {"plain": suite("PF", 12), "up": suite("PP", 12), "down": suite("FF", 12), "broken": suite("EE", 12)},
    )
    shown = command("report", run.folder).stdout
    found = json.loads(run.report_json.read_text())["comparisons"]
    assert [(each["base"], each["new"], each["verdict"]) for each in found] == [
        ("plain", "up", "better"),
        ("plain", "down", "worse"),
        ("plain", "broken", "cannot tell"),
    ]
    for text in (shown, run.summary.read_text()):
        assert "Better: up against plain" in text and "No task has a scored trial of both" in text
    assert found[0]["pass_rate"]["interval"][0] > 0 > found[1]["pass_rate"]["interval"][1]


def test_one_agent_has_no_comparison(tmp_path):
    assert write_reports(stored_run(tmp_path, {"alone": suite("P")})).comparisons == []


def test_a_figures_change_weighs_each_task_the_same_and_leaves_out_errors(tmp_path):
    agents = {
        "base": {"a": [spent(1), spent(1), spent(1)], "b": [spent(3), spent(3), spent(99, kind="E")]},
        "new": {"a": [spent(2, 5), spent(2, 5), spent(2, 5)], "b": [spent(6, 5), spent(6, 5), spent(6, 5)]},
    }
    (found,) = write_reports(stored_run(tmp_path, agents)).comparisons
    assert (found.cost_usd.base, found.cost_usd.new, found.cost_usd.interval) == (2, 4, (2, 2))
    assert (found.turns.change, found.tokens.change, found.seconds.change) == (3, 0, 0)


def test_one_unknown_price_makes_the_change_in_cost_unknown(tmp_path):
    agents = {"base": {"a": [spent(1), spent(None)]}, "new": {"a": [spent(1), spent(1)]}}
    assert write_reports(stored_run(tmp_path, agents)).comparisons[0].cost_usd is None


def test_a_skill_that_was_never_used_is_pointed_out(tmp_path):
    def used(tools):
        return spent(1, tool_use={"skills": {"review": 0}, "mcp": {"docs": tools}})

    run = stored_run(tmp_path, {"base": {"a": "PP"}, "new": {"a": [used({"find": 3}), used({})]}})
    lines = [" ".join(line.split()) for line in command("report", run.folder).stdout.splitlines()]
    assert "The skill review was offered, and never used." in lines
    assert "MCP tool docs/find - in 1 of 2 trials, 3 times" in lines


def test_several_comparisons_of_one_run_are_all_kept(tmp_path):
    run = stored_run(tmp_path, {"a": suite("PF"), "b": suite("PP"), "c": suite("PF")})
    for agent in "bc":
        command("compare", run.folder, "--base-agent=a", f"--new-agent={agent}")
    files = sorted(run.folder.glob("comparisons/*/comparison.json"))
    assert [json.loads(file.read_text())["pairs"][0]["new"]["label"] for file in files] == ["b", "c"]
    assert (run.folder / "comparison.json").read_text() == files[1].read_text()


def test_compare_takes_each_agent_of_one_run_against_the_first(tmp_path):
    run = stored_run(tmp_path, {"a": suite("PF"), "b": suite("PP"), "c": suite("PF")})
    pairs = command_json("compare", run.folder)["pairs"]
    assert [(pair["base"]["label"], pair["new"]["label"]) for pair in pairs] == [("a", "b"), ("a", "c")]


@pytest.fixture
def out(tmp_path):
    write_reports(stored_run(tmp_path, {"mine": {"a": "PF", "b": "FF", "c": "FF"}}))
    stored_run(tmp_path, {"mine": {"a": "PP", "b": "F-", "easy": "PP"}, "other": {"a": "EE"}})
    return tmp_path


def test_runs_lists_finished_and_unfinished_runs(out):
    runs = command_json("runs", "--out", out)["runs"]
    assert [(run["state"], run["trials"], run["errors"]) for run in runs] == [
        ("finished", 6, 0),
        ("unfinished", 7, 2),
    ]


def test_a_trend_compares_only_the_tasks_that_two_runs_share(out):
    assert "+25.0 points on 2 shared tasks" in command("runs", "--out", out).stdout
    stored_run(out, {"mine": {"a": "PP"}}, {"a": {"digest": "changed"}})
    assert "no task in common" in command("runs", "--out", out).stdout


def test_a_damaged_run_hides_no_other(out):
    stored_run(out, {"mine": {"a": "P"}}).manifest_file.write_text("{")
    done = command("runs", "--out", out, "--json")
    assert len(json.loads(done.stdout)["runs"]) == 2 and "is damaged" in done.stderr


def test_a_folder_with_no_run_says_so(tmp_path):
    assert "has no run" in command("runs", "--out", tmp_path / "none").stdout


def test_an_agent_is_named_without_its_model_where_that_is_clear(tmp_path):
    run = stored_run(tmp_path, {label: suite("PF") for label in ("a@one", "a@two", "b@one", "c@one")})
    (pair,) = command_json("compare", run.folder, "--base-agent=b", "--new-agent=c")["pairs"]
    assert (pair["base"]["label"], pair["new"]["label"]) == ("b@one", "c@one")
    assert "Use one of: a@one, a@two" in command("compare", run.folder, "--base-agent=a", code=2).stderr
