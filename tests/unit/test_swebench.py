"""Tests the reading of SWE-bench's rows, folders and predictions, and the parts of its check."""

import json
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from runner import cli
from runner.errors import BadInput
from runner.grading.checks import swebench
from runner.grading.checks.swebench.broken_tests import broken
from runner.plugins.swebench.agent import read_predictions
from runner.task.discovery import is_still_at, load_task, load_tasks
from runner.task.formats import native
from runner.task.formats.swebench.records import read_records
from tests.swebench_rows import (
    FIX_TEST,
    GOLD_PATCH,
    KEPT_TEST,
    TEST_PATCH,
    diff,
    row,
    write_folder,
    write_lines,
)

ROWS = [row("made__calc-1"), row("made__calc-2")]
FORMS = {
    "lines": lambda records: "".join(json.dumps(record, ensure_ascii=False) + "\n\n" for record in records),
    "list": lambda records: json.dumps(records, indent=2, ensure_ascii=False),
    "keyed": lambda records: json.dumps({record["instance_id"]: record for record in records}, indent=2),
}


def digests(source):
    return {task.name: task.digest for task in load_tasks([source])}


@pytest.fixture
def rows(tmp_path):
    return write_lines(tmp_path / "rows.jsonl", *ROWS)


def load_row(folder, **fields):
    return load_task(write_lines(folder / "one.jsonl", row(**fields)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_of_json_gives_the_same_tasks(rows, tmp_path, form, encoding):
    (tmp_path / "other.json").write_text(FORMS[form](ROWS), encoding=encoding, newline="\r\n")
    assert digests(tmp_path / "other.json") == digests(rows)


def test_parquet_with_real_lists_gives_the_same_tasks(rows, tmp_path):
    lists = {"FAIL_TO_PASS": [FIX_TEST], "PASS_TO_PASS": [KEPT_TEST], "image_assets": None}
    table = pyarrow.Table.from_pylist([fields | lists for fields in ROWS])
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    assert digests(tmp_path / "rows.parquet") == digests(rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_task_folders_saved_on_windows_give_the_same_tasks(rows, tmp_path, encoding):
    for fields in ROWS:
        for file in write_folder(tmp_path / "repo/tasks" / fields["instance_id"], fields).iterdir():
            file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert digests(tmp_path / "repo") == digests(rows)


def test_a_patch_in_a_folder_keeps_the_line_ends_of_the_file_that_it_changes(tmp_path):
    patch = diff("run.bat", "old\r\n", "new\r\n")
    task = load_task(write_folder(tmp_path / "task", row(patch=patch)))
    assert task.probes["complete"]["patch.diff"].read() == patch.encode()


def test_a_folders_dockerfile_cannot_copy_what_is_hidden(tmp_path):
    files = {"Dockerfile": "FROM scratch", "tool": "", "test_assets/expected.png": ""}
    assert sorted(load_task(write_folder(tmp_path / "task", row(), files)).context) == ["Dockerfile", "tool"]


def test_a_folder_that_lacks_a_part_is_told_which(tmp_path):
    (write_folder(tmp_path / "task", row()) / "eval.sh").unlink()
    with pytest.raises(BadInput, match=r"task: is a SWE-bench task, but has no eval\.sh\. Copy it whole\.$"):
        load_task(tmp_path / "task")


def test_a_stored_task_keeps_its_digest(tmp_path):
    task = load_task(write_folder(tmp_path / "task", row(), {"Dockerfile": "FROM scratch"}))
    native.save(task, tmp_path / "stored")
    assert native.load(tmp_path / "stored", is_stored=True).digest == task.digest


def test_a_tasks_own_path_loads_its_row_again(rows):
    _, second = load_tasks([rows])
    assert load_task(second.folder).name == "made__calc-2"


def test_a_row_that_was_taken_out_of_its_file_is_gone(rows):
    first, second = load_tasks([rows])
    write_lines(rows, ROWS[0])
    assert (is_still_at(first.folder), is_still_at(second.folder)) == (True, False)


def test_old_rows_get_one_line_that_says_where_to_get_new_ones(tmp_path):
    new_fields = dict.fromkeys(["image", "eval_script", "log_parser", "eval_type"])
    file = write_lines(tmp_path / "old.jsonl", *(fields | new_fields for fields in ROWS))
    with pytest.raises(
        BadInput, match=r"^2 tasks \(made__calc-1.*without `image`.*SWE-bench/SWE-bench_Verified.*$"
    ):
        load_tasks([file])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"FAIL_TO_PASS": "['a']"}, r"one.jsonl:1 \(made__calc-1\): `FAIL_TO_PASS` is text that is not JSON"),
        ({"FAIL_TO_PASS": [], "PASS_TO_PASS": "[]"}, "names no test"),
        ({"base_commit": "main'; reboot"}, "`base_commit` should match"),
        ({"problem_statement": " "}, "`problem_statement` is empty"),
        ({"eval_script": "pytest"}, "`eval_script` should print"),
        ({"eval_type": "both"}, "`eval_type` should be 'pass_and_fail' or 'fail_only'"),
        ({"instance_id": "../up"}, "cannot name a task"),
        ({"instance_id": 7}, "one.jsonl:1: is not a SWE-bench row"),
        ({"image_assets": '{"test_patch": [{"path": "a.png"}]}'}, "Use the instance's task folder"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(tmp_path, fields, message):
    with pytest.raises(BadInput, match=message):
        load_row(tmp_path, **fields)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("rows.jsonl", FORMS["lines"](ROWS)[:-9], "rows.jsonl:3: is not valid JSON"),
        ("rows.jsonl", FORMS["lines"](ROWS[:1] * 2), "rows.jsonl:3: made__calc-1 is also at .*rows.jsonl:1"),
        ("rows.jsonl", "\n", "holds no row"),
        ("rows.jsonl", '{"instance_id": "a", "model_patch": ""}', "holds predictions, not tasks"),
        ("rows.json", "[" * 100_000, "nests too deeply"),
        ("rows.parquet", "version https://git-lfs", "cannot be read as Parquet"),
    ],
    ids=["cut", "twice", "empty", "predictions", "deep", "pointer"],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(BadInput, match=message):
        load_tasks([tmp_path / name])


def test_any_text_survives_any_form_of_file(tmp_path):
    rng = random.Random(15)
    for _ in range(100):
        texts = ["".join(rng.choices('a{}[]",\\\n\r\0\x85\u2028é ', k=12)) for _ in range(rng.randint(1, 4))]
        records = [{"instance_id": f"id{number}", "text": text} for number, text in enumerate(texts)]
        (tmp_path / "file").write_text(rng.choice(list(FORMS.values()))(records))
        assert [record.fields for record in read_records(tmp_path / "file", "row")] == records


def test_a_damaged_row_loads_or_is_refused_but_never_crashes(tmp_path):
    rng = random.Random(15)
    values = [None, 1, True, "", "[1]", "\ud800", [], ["a"], {}, {"a": 1}, "+++ b//\n", '+++ b/"\\']
    for number in range(200):
        fields = row() | {rng.choice([*row(), "image_assets", "datasets"]): rng.choice(values)}
        with suppress(BadInput):
            task = load_task(write_lines(tmp_path / f"{number}.jsonl", fields))
            assert task.digest


def test_the_test_files_are_those_that_only_the_test_patch_changes(tmp_path):
    odd_names = 'diff --git "a/t/\\342\\212\\227" "b/t/\\342\\212\\227"\n+++ b/t/two words\t\n'
    (check,) = load_row(tmp_path, test_patch=TEST_PATCH + GOLD_PATCH + odd_names).spec.checks
    assert check.test_files == ["t/two words", "t/⊗", "tests/test_add.py"]


def test_listing_rows_imports_neither_swebench_nor_pyarrow(airlock, rows):
    report = "import sys; atexit.register(lambda: print({'swebench', 'pyarrow'} & sys.modules.keys()))"
    assert airlock.after(report, "list", rows).stdout.endswith("plus.\nset()\n")


def test_check_does_not_audit_the_folder_around_the_rows(airlock, rows):
    printed = airlock("check", rows, code=125).stdout
    assert ("2 of 2 valid" in printed, "audit" in printed) == (True, False)


def test_a_run_without_the_package_says_how_to_install_it(rows, monkeypatch):
    monkeypatch.setattr(cli, "treat_signals_as_interrupts", lambda: None)
    monkeypatch.setitem(sys.modules, "swebench", None)
    done = CliRunner().invoke(cli.main, ["run", str(rows)])
    assert (done.exit_code, "airlock-bench[swebench]" in done.stderr) == (2, True)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_predictions_gives_the_same_patches(tmp_path, form):
    records = [
        {"instance_id": name, "model_name_or_path": "org/model", "model_patch": patch}
        for name, patch in (("a", GOLD_PATCH), ("b", None))
    ]
    (tmp_path / "file.json").write_text(FORMS[form](records))
    assert read_predictions(tmp_path / "file.json") == {"org/model": {"a": GOLD_PATCH, "b": ""}}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"instance_id": "made__calc-1", "patch": ""}], "p.jsonl:1: made__calc-1 has no `model_patch`"),
        (
            [{"instance_id": "made__calc-1", "model_patch": ""}] * 2,
            "p.jsonl:2: made__calc-1 has a prediction",
        ),
        ([{"instance_id": "other", "model_patch": ""}], "has no prediction for made__calc-1, made__calc-2"),
    ],
)
def test_bad_predictions_are_refused_before_anything_runs(airlock, rows, records, message):
    write_lines(airlock.folder / "p.jsonl", *records)
    assert message in airlock("run", rows, "--predictions", "p.jsonl", code=2).stderr


def test_one_patch_for_each_instance_is_one_agents_work_whatever_the_models(tmp_path):
    records = [
        {"instance_id": name, "model_name_or_path": f"runs/{name}", "model_patch": ""} for name in "ab"
    ]
    assert read_predictions(write_lines(tmp_path / "mix.jsonl", *records)) == {"mix": {"a": "", "b": ""}}


def test_predictions_replace_the_projects_default_agent(airlock, rows):
    (airlock.folder / "airlock.yaml").write_text("agent: no-such-agent\n")
    write_lines(airlock.folder / "p.jsonl", {"instance_id": "made__calc-1", "model_patch": ""})
    # Only the missing engine stops the run.
    airlock("run", rows, "--predictions", "p.jsonl", code=125)


def judge(lines, exit_code=0, **fields):
    log = "\n".join(
        [">>>>> Start Test Output", *lines, ">>>>> End Test Output", f">>>>> Test Exit Code: {exit_code}"]
    )
    request = {"instance_id": "a", "repo": "", "version": "", "log_parser": "parse_log_pytest", "log": log}
    request |= {"eval_type": "pass_and_fail", "FAIL_TO_PASS": ["new[cut"], "PASS_TO_PASS": ["old"]} | fields
    command = [sys.executable, "-P", Path(swebench.__file__).with_name("judge.py")]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    return done.stderr if done.returncode else json.loads(done.stdout)


@pytest.mark.parametrize(
    ("lines", "fields", "failures"),
    [
        (["XFAIL new[cut-short]", "SKIPPED old", "FAILED unlisted"], {}, {}),
        (["SKIPPED new[cut"], {}, {"new[cut": "SKIPPED", "old": None}),
        (["FAILED old"], {"eval_type": "fail_only"}, {"old": "FAILED"}),
    ],
)
def test_the_packages_rules_decide_which_tests_fail(lines, fields, failures):
    assert judge(lines, **fields) == {"is_valid": True, "failures": failures}


def test_a_log_that_the_exit_code_contradicts_is_invalid():
    assert not judge(["PASSED new[cut", "PASSED old"], exit_code=1)["is_valid"]


def test_an_unknown_parser_is_named():
    assert "no log_parser named 'parse_log_cobol'" in judge([], log_parser="parse_log_cobol")


def test_a_broken_method_fails_and_keeps_its_docstring():
    source = b'class Case:\n    def test_a(self):\n        """Names the test."""\n'
    names = {}
    exec(broken({"test_a.py": source})["test_a.py"], names)
    assert names["Case"].test_a.__doc__ == "Names the test."
    with pytest.raises(AssertionError):
        names["Case"]().test_a()


def test_the_data_of_python_tests_is_left_whole():
    files = {"test_a.py": b"def test_a(): pass", "helper.py": b"x = 1", "bad.py": b"def (", "data.txt": b"1"}
    assert list(broken(files)) == ["test_a.py"]


def test_tests_in_another_language_are_emptied():
    assert broken({"a_test.go": b"package a"}) == {"a_test.go": b""}
