from pathlib import Path

from tests.support import write_files
from tests.unit.stored_runs import LETTERS, command, command_json, graded, stored_run
from tests.unit.test_phases import TABLE


def test_one_work_order_for_each_group(tmp_path):
    run = stored_run(tmp_path / "out", {"a": {"t": "FFT", "u": "PPT"}})
    files = command_json("triage", run.folder, "--output", tmp_path / "todo")
    assert [Path(file).name for file in files] == [
        "01-t-checks.code-task.md",
        "02-task_failure-timeout.code-task.md",
    ]
    order = Path(files[0]).read_text()
    for words in ("## Evidence", "`test_add`", f"airlock repro {run.folder}/trials/t/a/1", "--only-failed"):
        assert words in order
    assert f"--only-failed {run.folder} --agent AGENT" in order
    assert TABLE.phase_of(order).name == "reasoning"
    assert "already exists" in command("triage", run.folder, "--output", tmp_path / "todo", code=2).stderr


def test_no_hidden_source_is_quoted(tmp_path):
    line = "assert answer() == 'SECRET'"
    trials = [
        {"grade": graded("test_a[SECRET]", line), "final_message": f"I saw:  {line}"},
        {"grade": graded("run test $(answer) = SECRET", line), "files": {"grader.log": line}},
        {"files": {"output.log": f"prompt is too long {line}"}},
        LETTERS["E"] | {"error": {"category": "task", "message": "SECRET passes untouched"}},
    ]
    run = stored_run(tmp_path / "out", {"a": {"t": trials}})
    write_files(run.task_folder("t"), {"grader/test_a.py": f"def test_a():\n    {line}\n"})
    orders = [
        Path(file).read_text() for file in command_json("triage", run.folder, "--output", tmp_path / "o")
    ]
    assert len(orders) == 4 and "SECRET" not in "".join(orders) and "withheld" in "".join(orders)


def test_a_clean_run_writes_nothing(tmp_path):
    run = stored_run(tmp_path, {"a": {"t": "P"}})
    assert "nothing to write" in command("triage", run.folder, "--output", tmp_path / "todo").stdout
