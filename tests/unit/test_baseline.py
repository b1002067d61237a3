from datetime import UTC, datetime, timedelta

import pytest

from runner.report import baseline
from tests.unit.stored_runs import command, command_json, stored_run, suite


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda trials, **more: stored_run(tmp_path / ".eval", {"a": suite(trials)}, **more)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "baseline.json"


def promote(run, *flags, code=0):
    return command("baseline", "promote", run.folder, *flags, code=code).output


def test_a_worse_or_changed_run_is_refused_unless_forced(make, file):
    promote(make("PPF"))
    before = file.read_text()
    assert "worse by 33.3 points" in promote(make("PFF"), code=1)
    changed = make("PPP", entries={"task-1": {"digest": "d2"}})
    assert "task-1: the task changed" in promote(changed, code=1)
    assert "no scored trial" in promote(make("EEE"), "--force", code=2)
    assert "--window" in promote(make("PPP"), "--window", "99999999d", code=2)
    assert file.read_text() == before
    promote(changed, "--force")
    assert [event["action"] for event in command_json("baseline", "history")] == ["promoted", "forced"]


def test_the_file_has_a_line_for_each_task_and_no_path(make, file, tmp_path):
    assert "lacks 5 trials" in promote(make("PPE"))
    assert sum('"passes": 2' in line and "task-" in line for line in file.read_text().split("\n")) == 5
    assert str(tmp_path) not in file.read_text()


def test_a_regression_in_the_window_rolls_back_once(make, file):
    runs = [make(trials) for trials in ("PPPF", "PPPF", "PPPP")]
    for run in runs:
        promote(run)
    assert command_json("baseline", "monitor", make("PPPP").folder)["baseline"] == runs[2].manifest.id
    bad = make("FFFF")
    for _ in range(2):
        assert command_json("baseline", "monitor", bad.folder, code=1)["baseline"] == runs[1].manifest.id
    assert f"regression in {bad.manifest.id}" in command("baseline", "history").stdout
    assert command_json("baseline", "rollback")["baseline"] == runs[0].manifest.id
    assert "no earlier baseline" in command("baseline", "rollback", code=2).stderr


@pytest.mark.parametrize(
    ("days", "code", "words"), [(6, 1, "Rolled"), (8, 1, "window closed"), (-1, 2, "older")]
)
def test_the_window_is_seven_days(make, days, code, words):
    promote(make("PPF"))
    promote(make("PPP"))
    later = make("FFF", started=datetime.now(UTC) + timedelta(days=days))
    assert words in command("baseline", "monitor", later.folder, code=code).output


def test_the_gate(make, file, capsys):
    promote(make("PPF"))
    stored, worse = baseline.read(file), make("FFF")
    changed = make("PPP", entries={task: {"digest": "d2"} for task in suite("")})
    cases = [(make("PFF"), None), (make("PFF"), 5), (worse, None), (changed, None)]
    assert [baseline.gate(stored, run, drop) for run, drop in cases] == [0, 1, 1, 2]
    assert "Worse" in (worse.folder / "comparison.md").read_text()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(make, file, encoding):
    promote(make("PPP"))
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    command("compare", file, make("FFF").folder, code=1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{", "<<<<<<< HEAD\n{"),
        ('"passes": 3', '"passes": 4'),
        ('"seconds": 2.0', '"seconds": NaN'),
        ('"format": 1', '"format": 2'),
    ],
)
def test_a_damaged_file_is_refused_and_kept(make, file, old, new):
    promote(make("PPP"))
    file.write_text(damaged := file.read_text().replace(old, new, 1))
    assert "not a baseline that can be read" in promote(make("PPP"), "--force", code=2)
    assert file.read_text() == damaged


@pytest.mark.parametrize(
    ("agents", "entries", "words"),
    [
        ({"a": suite("PPP"), "b": suite("PPP")}, {"task-1": {"digest": "d2"}}, "task-1: the task changed"),
        ({"a": suite("PPP"), "b": suite("PPP")}, {"task-1": {"limits": {}}}, "task-1: its limits differ"),
        ({"a": suite("PPP"), "b": suite("PPP", 4)}, None, "task-4: not in this run"),
        ({"a": suite("PPP"), "b": suite("PPP") | {"task-4": "EE-"}}, None, "task-4: no scored trial"),
        ({"a": suite("PPP")}, None, "agent b is not in this run"),
    ],
)
def test_no_gate_passes_a_changed_or_missing_task_unless_allowed(
    make, file, tmp_path, agents, entries, words
):
    for _ in range(2):
        promote(stored_run(tmp_path, {"a": suite("PPP"), "b": suite("PPP")}))
    before, run = file.read_text(), stored_run(tmp_path, agents, entries)
    assert [
        baseline.gate(baseline.read(file), run, None, allow_changed=allow) for allow in (True, False)
    ] == [0, 1]
    assert all(words in (run.folder / f"comparison.{kind}").read_text() for kind in ("md", "html", "json"))
    for gate in (("compare", file), ("baseline", "monitor"), ("baseline", "promote")):
        told = command(*gate, run.folder, code=1).stdout
        assert words in told and "--allow-changed" in told
        assert file.read_text() == before
        command(*gate, run.folder, "--allow-changed")


def test_a_new_task_passes_the_gate_and_allowing_changes_allows_no_regression(make, file, tmp_path):
    promote(make("PPP"))
    command("baseline", "monitor", stored_run(tmp_path, {"a": suite("PPP", 6)}).folder)
    worse = make("FFF", entries={"task-1": {"digest": "d2"}})
    for gate in ("monitor", "promote"):
        command("baseline", gate, worse.folder, "--allow-changed", code=1)
