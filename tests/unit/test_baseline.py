"""Tests `airlock baseline`, and the gates that compare a run with a baseline file."""

from datetime import UTC, datetime, timedelta

import pytest

from runner.report import baseline
from tests.unit.stored_runs import command, command_json, stored_run, suite

ONE_TASK_CHANGED = {"task-1": {"digest": "d2"}}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def make_run(tmp_path):
    """Returns a function that stores a run of one agent, with the same trials on each of five tasks."""
    return lambda trials, **fields: stored_run(tmp_path / ".eval", {"a": suite(trials)}, **fields)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "baseline.json"


@pytest.fixture
def promoted_ids(make_run):
    """Promotes three runs, and returns their ids, oldest first."""
    runs = [make_run(trials) for trials in ("PPF", "PPF", "PPP")]
    for run in runs:
        promote(run)
    return [run.manifest.id for run in runs]


def promote(run, *flags, code=0):
    return command("baseline", "promote", run.folder, *flags, code=code).output


@pytest.mark.parametrize(
    ("trials", "task_fields", "flags", "code", "words"),
    [
        pytest.param("PFF", None, [], 1, "worse by 33.3 points", id="worse"),
        pytest.param("PPP", ONE_TASK_CHANGED, [], 1, "task-1: the task changed", id="changed task"),
        pytest.param("EEE", None, ["--force"], 2, "no scored trial", id="nothing scored"),
        pytest.param("PPP", None, ["--window", "99999999d"], 2, "--window", id="window too long"),
    ],
)
def test_a_refused_promotion_leaves_the_file_alone(make_run, file, trials, task_fields, flags, code, words):
    promote(make_run("PPF"))
    before = file.read_text()
    assert words in promote(make_run(trials, task_fields=task_fields), *flags, code=code)
    assert file.read_text() == before


def test_a_forced_promotion_is_recorded_as_forced(make_run):
    promote(make_run("P"))
    promote(make_run("P", task_fields=ONE_TASK_CHANGED), "--force")
    assert [entry["action"] for entry in command_json("baseline", "history")] == ["promoted", "forced"]


def test_a_promotion_counts_the_trials_that_were_not_scored(make_run):
    assert "lacks 5 trials" in promote(make_run("PPE"))


def test_the_file_has_a_line_for_each_task_and_no_path(make_run, file, tmp_path):
    promote(make_run("PP"))
    task_lines = [line for line in file.read_text().splitlines() if "task-" in line and '"passes": 2' in line]
    assert len(task_lines) == 5
    assert str(tmp_path) not in file.read_text()


def test_monitoring_a_good_run_keeps_the_baseline(make_run, promoted_ids):
    assert command_json("baseline", "monitor", make_run("PPP").folder)["baseline"] == promoted_ids[2]


def test_a_regression_in_the_window_rolls_back_only_once(make_run, promoted_ids):
    bad = make_run("FFF")
    for _ in range(2):
        assert command_json("baseline", "monitor", bad.folder, code=1)["baseline"] == promoted_ids[1]
    assert f"regression in {bad.manifest.id}" in command("baseline", "history").stdout


def test_rollback_goes_back_until_there_is_no_earlier_baseline(promoted_ids):
    assert command_json("baseline", "rollback")["baseline"] == promoted_ids[1]
    assert command_json("baseline", "rollback")["baseline"] == promoted_ids[0]
    assert "no earlier baseline" in command("baseline", "rollback", code=2).stderr


@pytest.mark.parametrize(
    ("days", "code", "words"), [(6, 1, "Rolled"), (8, 1, "window closed"), (-1, 2, "older")]
)
def test_the_window_is_seven_days(make_run, days, code, words):
    promote(make_run("PPF"))
    promote(make_run("PPP"))
    later = make_run("FFF", started=datetime.now(UTC) + timedelta(days=days))
    assert words in command("baseline", "monitor", later.folder, code=code).output


@pytest.mark.parametrize(
    ("trials", "task_fields", "max_drop", "code"),
    [
        pytest.param("PFF", None, None, 0, id="a drop that may be noise"),
        pytest.param("PFF", None, 5, 1, id="a drop over max_drop"),
        pytest.param("FFF", None, None, 1, id="a significant drop"),
        pytest.param("PPP", {task: {"digest": "d2"} for task in suite("")}, None, 2, id="every task changed"),
    ],
)
def test_the_gate_returns_an_exit_code_and_prints_only_to_stderr(
    make_run, file, capsys, trials, task_fields, max_drop, code
):
    promote(make_run("PPF"))
    assert baseline.gate(baseline.read(file), make_run(trials, task_fields=task_fields), max_drop) == code
    printed = capsys.readouterr()
    assert printed.err and not printed.out


def test_the_gate_writes_its_comparison_to_the_runs_folder(make_run, file):
    promote(make_run("PPF"))
    worse = make_run("FFF")
    baseline.gate(baseline.read(file), worse, None)
    assert "Worse" in (worse.folder / "comparison.md").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(make_run, file, encoding):
    promote(make_run("PPP"))
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    command("compare", file, make_run("FFF").folder, code=1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{", "<<<<<<< HEAD\n{"),
        ('"passes": 3', '"passes": 4'),
        ('"seconds": 2.0', '"seconds": NaN'),
        ('"format": 1', '"format": 2'),
    ],
)
def test_a_damaged_file_is_refused_and_kept(make_run, file, old, new):
    promote(make_run("PPP"))
    damaged = file.read_text().replace(old, new, 1)
    file.write_text(damaged)
    assert "not a baseline that can be read" in promote(make_run("PPP"), "--force", code=2)
    assert file.read_text() == damaged


@pytest.mark.parametrize(
    ("agents", "task_fields", "words"),
    [
        ({"a": suite("PPP"), "b": suite("PPP")}, {"task-1": {"digest": "d2"}}, "task-1: the task changed"),
        ({"a": suite("PPP"), "b": suite("PPP")}, {"task-1": {"limits": {}}}, "task-1: its limits differ"),
        ({"a": suite("PPP"), "b": suite("PPP", 4)}, None, "task-4: not in this run"),
        ({"a": suite("PPP"), "b": suite("PPP") | {"task-4": "EE-"}}, None, "task-4: no scored trial"),
        ({"a": suite("PPP")}, None, "agent b is not in this run"),
    ],
)
def test_no_gate_passes_a_changed_or_missing_task_unless_allowed(file, tmp_path, agents, task_fields, words):
    # With two promotions, a wrong rollback would show as a change to the file.
    for _ in range(2):
        promote(stored_run(tmp_path, {"a": suite("PPP"), "b": suite("PPP")}))
    before = file.read_text()
    run = stored_run(tmp_path, agents, task_fields)
    assert baseline.gate(baseline.read(file), run, None, allow_changed=True) == 0
    assert baseline.gate(baseline.read(file), run, None) == 1
    assert all(words in (run.folder / f"comparison.{kind}").read_text() for kind in ("md", "html", "json"))
    for gate in (("compare", file), ("baseline", "monitor"), ("baseline", "promote")):
        output = command(*gate, run.folder, code=1).stdout
        assert words in output and "--allow-changed" in output
        assert file.read_text() == before
        command(*gate, run.folder, "--allow-changed")


def test_a_new_task_passes_the_gate(make_run, tmp_path):
    promote(make_run("PPP"))
    command("baseline", "monitor", stored_run(tmp_path, {"a": suite("PPP", 6)}).folder)


@pytest.mark.parametrize("subcommand", ["monitor", "promote"])
def test_allowing_changes_allows_no_regression(make_run, subcommand):
    promote(make_run("PPP"))
    worse = make_run("FFF", task_fields=ONE_TASK_CHANGED)
    command("baseline", subcommand, worse.folder, "--allow-changed", code=1)
