import pytest

from tests.unit.stored_runs import LETTERS, command, command_json, stored_run, suite


@pytest.fixture
def make(tmp_path):
    return lambda tasks, entries=None: stored_run(tmp_path, {"a": tasks}, entries).folder


@pytest.mark.parametrize(
    ("base", "new", "verdict", "code"),
    [("PPP", "PFF", "worse", 1), ("PFF", "PPP", "better", 0), ("PPF", "PFF", "cannot tell", 0)],
)
def test_verdicts(make, base, new, verdict, code):
    folder = make(suite(new))
    (pair,) = command_json("compare", make(suite(base)), folder, code=code)["pairs"]
    assert pair["verdict"] == verdict
    assert len(pair["improved" if verdict == "better" else "regressed"]) == 5
    assert (pair["trials_needed"] is not None) == (verdict == "cannot tell")
    assert verdict.capitalize() in (folder / "comparison.html").read_text()


def test_too_few_trials_get_advice(make):
    assert "trials per task" in command("compare", make(suite("P", 3)), make(suite("F", 3))).stdout


def test_max_drop_is_a_plain_threshold(make):
    base, new = make(suite("P", 10)), make(suite("P", 10) | {"task-0": "F"})
    command("compare", base, new, "--max-drop", 10)
    assert "--max-drop allows 9.9" in command("compare", base, new, "--max-drop", 9.9, code=1).stdout
    for bad in ("nan", "-1", "101"):
        command("compare", base, new, "--max-drop", bad, code=2)


def test_what_differs_is_named_and_left_out(make):
    shared = ("same", "edited", "limited", "errored")
    base = make(dict.fromkeys((*shared, "gone"), "PPP"))
    entries = {"edited": {"digest": "d2"}, "limited": {"limits": {"timeout": "1m"}}}
    new = make(dict.fromkeys((*shared, "added"), "FFF") | {"same": "PPP", "errored": "EEE"}, entries)
    found = command_json("compare", base, new)
    assert (found["pairs"][0]["tasks"], found["pairs"][0]["change"]) == (1, 0)
    assert found["left_out"] == [
        "edited: the task changed (its digest differs)",
        "limited: its limits differ (timeout 10m -> 1m)",
        "errored: no scored trial in new (3 errors, 0 unfinished)",
        "gone: only in base",
        "added: only in new",
    ]
    assert "limited is compared although" in command("compare", base, new, "--ignore-limits").stdout


def test_nothing_comparable_exits_2(make):
    assert "t: only in base" in command("compare", make({"t": "P"}), make({"u": "P"}), code=2).stderr


def test_a_rise_in_cost_has_a_plus_sign(make):
    base, new = (make({"t": [LETTERS["P"] | {"usage": {"cost_usd": cost}}]}) for cost in (1, 1.5))
    assert "+50%" in command("compare", base, new).stdout


def test_two_agents_of_one_run(tmp_path):
    two = stored_run(tmp_path, {"old": suite("PP"), "new": suite("FF")}).folder
    assert "Worse: new against old" in command("compare", two, code=1).stdout
    assert "Better: old against new" in command("compare", two, "--base-agent", "new").stdout
    assert "Did you mean 'new'" in command("compare", two, "--new-agent", "neww", code=2).stderr
    assert "--base-agent" in command("compare", stored_run(tmp_path, {"a": suite("P")}).folder, code=2).stderr


def test_several_agents_pair_by_name_and_share_the_false_alarms(tmp_path):
    base = stored_run(tmp_path, {"a": suite("PP"), "b": suite("PP"), "c": suite("PP")}).folder
    new = stored_run(tmp_path, {"b": suite("FF"), "a": suite("PP")}).folder
    found = command_json("compare", base, new, code=1)
    assert [pair["verdict"] for pair in found["pairs"]] == ["cannot tell", "worse"]
    assert (found["alpha"], found["left_out"]) == (0.025, ["agent c: only in base"])
