"""Tests `airlock triage`, which turns groups of failures into code tasks."""

from pathlib import Path

from tests.support import write_files
from tests.unit.stored_runs import TRIAL_KINDS, command, command_json, graded, stored_run
from tests.unit.test_phases import BUILT_IN_RULES


def triage(run, folder):
    return [Path(file) for file in command_json("triage", run.folder, "--output", folder)]


def test_each_group_of_failures_gets_one_file(tmp_path):
    run = stored_run(tmp_path / "out", {"a": {"t": "FFT", "u": "PPT"}})
    names = [file.name for file in triage(run, tmp_path / "todo")]
    assert names == ["01-t-checks.code-task.md", "02-task_failure-timeout.code-task.md"]


def test_a_code_task_holds_evidence_and_commands(tmp_path):
    run = stored_run(tmp_path / "out", {"a": {"t": "F"}})
    text = triage(run, tmp_path / "todo")[0].read_text()
    assert "## Evidence" in text
    assert "`test_add`" in text
    assert f"airlock repro {run.folder}/trials/t/a/1" in text
    assert f"--only-failed {run.folder} --agent AGENT" in text


def test_the_loop_does_not_take_a_code_task_for_research(tmp_path):
    (file,) = triage(stored_run(tmp_path / "out", {"a": {"t": "F"}}), tmp_path / "todo")
    assert BUILT_IN_RULES.phase_of(file.read_text()).name == "reasoning"


def test_an_output_folder_that_holds_files_is_refused(tmp_path):
    run = stored_run(tmp_path / "out", {"a": {"t": "F"}})
    assert "already exists" in command("triage", run.folder, "--output", tmp_path, code=2).stderr


def test_no_hidden_source_is_quoted(tmp_path):
    line = "assert answer() == 'SECRET'"
    trials = [
        {"grade": graded("test_a[SECRET]", line), "final_message": f"I saw:  {line}"},
        {"grade": graded("run test $(answer) = SECRET", line), "files": {"grader.log": line}},
        {"files": {"output.log": f"prompt is too long {line}"}},
        TRIAL_KINDS["E"] | {"error": {"category": "task", "message": "SECRET passes untouched"}},
    ]
    run = stored_run(tmp_path / "out", {"a": {"t": trials}})
    write_files(run.task_folder("t"), {"grader/test_a.py": f"def test_a():\n    {line}\n"})
    texts = [file.read_text() for file in triage(run, tmp_path / "todo")]
    assert len(texts) == 4
    assert "SECRET" not in "".join(texts)
    assert "withheld" in "".join(texts)


def test_a_clean_run_writes_nothing(tmp_path):
    run = stored_run(tmp_path, {"a": {"t": "P"}})
    assert "nothing to write" in command("triage", run.folder, "--output", tmp_path / "todo").stdout
