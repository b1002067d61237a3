"""Tests `airlock compare`."""

import pytest

from tests.unit.stored_runs import TRIAL_KINDS, command, command_json, stored_run, suite


@pytest.fixture
def make_run(tmp_path):
    """Returns a function that stores a run of one agent, and returns its folder."""
    return lambda tasks, task_fields=None: stored_run(tmp_path, {"a": tasks}, task_fields).folder


@pytest.mark.parametrize(
    ("base", "new", "verdict", "code"),
    [("PPP", "PFF", "worse", 1), ("PFF", "PPP", "better", 0), ("PPF", "PFF", "cannot tell", 0)],
)
def test_the_verdict_sets_the_exit_code_and_reaches_the_page(make_run, base, new, verdict, code):
    folder = make_run(suite(new))
    (pair,) = command_json("compare", make_run(suite(base)), folder, code=code)["pairs"]
    assert pair["verdict"] == verdict
    assert len(pair["improved" if verdict == "better" else "regressed"]) == 5
    assert (pair["trials_needed"] is not None) == (verdict == "cannot tell")
    assert verdict.capitalize() in (folder / "comparison.html").read_text()


def test_too_few_trials_get_advice(make_run):
    assert "trials per task" in command("compare", make_run(suite("P", 3)), make_run(suite("F", 3))).stdout


def test_max_drop_fails_only_a_larger_drop(make_run):
    base = make_run(suite("P", 10))
    new = make_run(suite("P", 10) | {"task-0": "F"})
    command("compare", base, new, "--max-drop", 10)
    assert "--max-drop allows 9.9" in command("compare", base, new, "--max-drop", 9.9, code=1).stdout


@pytest.mark.parametrize("points", ["nan", "-1", "101"])
def test_max_drop_must_be_from_0_to_100(make_run, points):
    run = make_run({"t": "P"})
    assert "--max-drop" in command("compare", run, run, "--max-drop", points, code=2).stderr


def test_what_differs_is_named_and_left_out(make_run):
    base = make_run({"same": "PPP", "edited": "PPP", "limited": "PPP", "errored": "PPP", "gone": "PPP"})
    new = make_run(
        {"same": "PPP", "edited": "FFF", "limited": "FFF", "errored": "EEE", "added": "FFF"},
        {"edited": {"digest": "d2"}, "limited": {"limits": {"timeout": "1m"}}},
    )
    found = command_json("compare", base, new)
    assert (found["pairs"][0]["tasks"], found["pairs"][0]["change"]) == (1, 0)
    assert found["left_out"] == [
        "edited: the task changed (its digest differs)",
        "limited: its limits differ (timeout 10m -> 1m)",
        "errored: no scored trial in new (3 errors, 0 unfinished)",
        "gone: only in base",
        "added: only in new",
    ]


def test_ignore_limits_compares_a_task_and_says_so(make_run):
    new = make_run({"t": "P"}, {"t": {"limits": {"timeout": "1m"}}})
    assert "t is compared although" in command("compare", make_run({"t": "P"}), new, "--ignore-limits").stdout


def test_nothing_comparable_exits_2(make_run):
    assert "t: only in base" in command("compare", make_run({"t": "P"}), make_run({"u": "P"}), code=2).stderr


def test_a_rise_in_cost_has_a_plus_sign(make_run):
    base, new = (make_run({"t": [TRIAL_KINDS["P"] | {"usage": {"cost_usd": cost}}]}) for cost in (1, 1.5))
    assert "+50%" in command("compare", base, new).stdout


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ([], 1, "Worse: new against old"),
        (["--base-agent", "new"], 0, "Better: old against new"),
        (["--new-agent", "old"], 0, "Better: old against new"),
        (["--new-agent", "neww"], 2, "Did you mean 'new'"),
    ],
)
def test_two_agents_of_one_run_are_compared(tmp_path, flags, code, words):
    run = stored_run(tmp_path, {"old": suite("PP"), "new": suite("FF")})
    assert words in command("compare", run.folder, *flags, code=code).output


def test_one_run_of_one_agent_is_refused(make_run):
    assert "--base-agent" in command("compare", make_run({"t": "P"}), code=2).stderr


def test_several_agents_pair_by_name_and_share_the_false_alarms(tmp_path):
    base = stored_run(tmp_path, {"a": suite("PP"), "b": suite("PP"), "c": suite("PP")}).folder
    new = stored_run(tmp_path, {"b": suite("FF"), "a": suite("PP")}).folder
    found = command_json("compare", base, new, code=1)
    assert [pair["verdict"] for pair in found["pairs"]] == ["cannot tell", "worse"]
    assert (found["alpha"], found["left_out"]) == (0.025, ["agent c: only in base"])
