"""Tests `airlock report`: its figures, its terminal output and the files that it writes."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt

from runner.report import Report, write_reports
from runner.report.terminal import print_table
from tests.support import ROOT, write_files
from tests.unit.stored_runs import TRIAL_KINDS, command, command_json, graded, hostile_run, stored_run, suite

SCHEMA = ROOT / "docs/schemas/report.schema.json"
PRICED = {"usage": {"input_tokens": 90, "output_tokens": 10, "cost_usd": 0.5}}


def read(run, name):
    return (run.folder / name).read_text()


def summary(run):
    return read(run, "SUMMARY.md")


def test_one_pass_in_three_is_a_third(tmp_path):
    run = stored_run(tmp_path, {"a@m": {"t": "PFF"}})
    report = command_json("report", run.folder)
    (agent,) = report["agents"]
    assert (agent["agent"], agent["model"], agent["trials"], agent["errors"]) == ("a", "m", 3, 0)
    assert agent["pass_at_k"] == pytest.approx({"1": 1 / 3, "2": 2 / 3, "3": 1})
    assert agent["pass_hat_k"] == pytest.approx({"1": 1 / 3, "2": 0, "3": 0})
    assert "| 33.3% |" in summary(run)
    assert "flaky (0.92)" in summary(run)


def test_the_json_files_hold_what_the_command_prints(tmp_path):
    run = stored_run(tmp_path, {"a": {"t": "PF"}})
    report = command_json("report", run.folder)
    assert json.loads(read(run, "report.json")) == report
    assert json.loads(read(run, "t.json"))["agents"][0]["tasks"] == report["agents"][0]["tasks"]


def test_the_latest_run_is_reported_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [stored_run(tmp_path / ".eval", {"a": {"t": "P"}}) for _ in range(2)]
    assert command_json("report")["run"] == runs[-1].manifest.id


def test_the_rate_is_a_mean_over_tasks_and_errors_stand_beside_it(tmp_path):
    run = stored_run(tmp_path, {"a": {"good": "PEEE", "bad": "LCTH", "lost": "EEEE"}, "b": {"lost": "EEEE"}})
    a, b = write_reports(run).agents
    assert (a.pass_rate, a.errors, a.false_completions, a.complete_timeouts) == (0.5, 7, 1, 1)
    assert [task.verdict for task in a.tasks] == ["pass", "fail", "error"]
    assert a.pass_at_k == {1: 0.5}
    assert (b.pass_rate, b.interval, b.pass_at_k) == (None, None, {})
    assert "| 7 | 1 | 1 |" in summary(run) and "1 false completion, 1 complete but late" in summary(run)


def test_spending_is_given_per_trial_and_per_pass(tmp_path):
    (agent,) = write_reports(stored_run(tmp_path, {"a": {"t": [TRIAL_KINDS["P"] | PRICED, PRICED]}})).agents
    assert (agent.cost_usd.per_trial, agent.cost_usd.per_pass) == (0.5, 1)
    assert (agent.tokens.per_trial, agent.tokens.per_pass) == (100, 200)
    assert (agent.seconds.per_trial, agent.seconds.per_pass) == (2, 4)


def test_one_unknown_price_makes_the_total_cost_unknown(tmp_path):
    unpriced = {"usage": {"input_tokens": 5}}
    (agent,) = write_reports(stored_run(tmp_path, {"a": {"t": [PRICED, unpriced]}})).agents
    assert agent.cost_usd.total is None


def test_spending_per_pass_is_unknown_without_a_pass(tmp_path):
    (agent,) = write_reports(stored_run(tmp_path, {"a": {"t": [PRICED]}})).agents
    assert agent.tokens.per_pass is None


@pytest.mark.parametrize("damage", [b"", b'{"task": "t", "ag', b"\xff\x00", b"[]", b'{"format": 2}'])
def test_a_damaged_trial_is_named_and_unfinished(tmp_path, damage):
    files = dict.fromkeys(["session.jsonl", "metrics.json", "changes.diff"], b'{"routing"' + damage)
    run = stored_run(tmp_path, {"a": {"t": ["P", "P", "-", {"files": files}]}})
    write_files(run.folder, {"trials/t/a/2/result.json": damage})
    report = write_reports(run)
    assert (report.counts["unfinished"], report.agents[0].pass_rate) == (2, 0.5)
    assert "trials/t/a/2" in summary(run) and "result.json: is damaged" in summary(run)
    counts = ElementTree.fromstring(read(run, "junit.xml")).attrib
    assert (counts["tests"], counts["failures"], counts["errors"]) == ("4", "1", "2")


def test_the_summary_shows_what_the_run_stored(tmp_path):
    first = json.dumps(TRIAL_KINDS["E"] | {"task": "t", "agent": "oracle", "trial": 1})
    retried = TRIAL_KINDS["P"] | {
        "attempt": 3,
        "files": {"attempts/1/result.json": first, "attempts/2/x": ""},
    }
    routing = {"diagnosis": "several_hats", "evidence": ["3 hats in one turn"], "advice": "Split them."}
    trials = [
        retried,
        TRIAL_KINDS["E"] | {"files": {"error.log": "trace"}},
        {"stop": "oom", "traffic": {"scripted": True}},
        {"files": {"metrics.json": json.dumps({"routing": routing})}},
    ]
    run = stored_run(tmp_path, {"oracle": {"t": trials}}, {"t": {"grading": "live"}}, notices=["Mind this."])
    output = command("report", run.folder).stdout
    for words in (
        "error: engine: the engine hung up",
        "unfinished: it has no readable",
        "oracle/2/error.log",
        "stop: oom",
        "oracle (scripted)",
        "Grading: live",
        "scores no model",
        "Mind this.",
        "3 hats in one turn",
        "Split them.",
        "airlock repro ",
    ):
        assert words in output
        assert words in summary(run)


def assert_hostile_text_is_printable(text):
    assert "window.owned" in text
    assert not set(text) & set("\x1b\x07\x00\u202e")


def assert_hostile_text_is_not_markdown(document):
    assert_hostile_text_is_printable(document)
    tokens = MarkdownIt().enable("table").parse(document)
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert not any("@someone" in child.content for child in inline if child.type == "text")
    assert sum(token.type == "heading_open" and token.tag == "h1" for token in tokens) == 1


def test_hostile_text_stays_text_in_the_terminal(tmp_path):
    output = command("report", hostile_run(tmp_path).folder).stdout
    assert_hostile_text_is_printable(output)
    assert "<i>t</i> [x](y)" in output
    # GitHub Actions would read a line that starts with :: as a command.
    assert not any(line.lstrip().startswith(("::", "# ")) for line in output.split("\n"))


def test_hostile_text_stays_text_in_the_summary(tmp_path):
    run = hostile_run(tmp_path)
    write_reports(run)
    assert_hostile_text_is_not_markdown(summary(run))


def test_hostile_text_stays_text_in_triage(tmp_path):
    command("triage", hostile_run(tmp_path).folder, "--output", tmp_path / "todo")
    failures, errors = sorted((tmp_path / "todo").iterdir())
    assert_hostile_text_is_not_markdown(failures.read_text())
    assert_hostile_text_is_not_markdown(errors.read_text())


def test_hostile_text_stays_text_in_junit(tmp_path):
    run = hostile_run(tmp_path)
    write_reports(run)
    assert_hostile_text_is_printable(read(run, "junit.xml"))
    tags = {element.tag for element in ElementTree.fromstring(read(run, "junit.xml")).iter()}
    assert tags == {"testsuites", "testsuite", "properties", "property", "testcase", "failure", "error"}


@pytest.mark.parametrize(
    "environment", [{"COLUMNS": "20"}, {"TERM": "dumb", "FORCE_COLOR": "1"}, {"FORCE_COLOR": "1"}]
)
def test_a_piped_table_has_one_plain_line_for_each_row(capsys, monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    long_cell = " ".join(["word"] * 40)
    print_table(["Name", "Note"], [["[red]:smile:", long_cell], ["日本", ""]], indent=1)
    assert capsys.readouterr().out == f" Name          Note\n [red]:smile:  {long_cell}\n 日本\n"


def test_the_summary_fits_a_pull_request_comment(tmp_path):
    routing = {"diagnosis": "no_events", "evidence": ["x" * 2000] * 3, "advice": "y" * 2000}
    trial = {"grade": graded(detail="z" * 9000), "files": {"metrics.json": json.dumps({"routing": routing})}}
    run = stored_run(tmp_path, {"a": suite([trial], 30)})
    write_reports(run)
    assert len(summary(run)) < 65536 and "more: see report.html" in summary(run)


def test_the_summary_lists_every_failure_that_fits(tmp_path):
    run = stored_run(tmp_path, {"a": {"t": "F" * 60}})
    write_reports(run)
    assert summary(run).count("airlock repro ") == 60


def test_no_task_overwrites_the_runs_own_files(tmp_path):
    run = stored_run(tmp_path, {"a": {"report": "P", "run": "F"}})
    command("report", run.folder)
    assert len(command_json("report", run.folder)["trials"]) == 2
    assert json.loads(read(run, "report~task.json"))["task"] == "report"


def test_the_published_schema_is_current():
    current = Report.model_json_schema(mode="serialization")
    assert json.loads(SCHEMA.read_text()) == current, f"Write Report's JSON schema to {SCHEMA} again."


def test_the_published_schema_accepts_real_reports(tmp_path):
    for run in (hostile_run(tmp_path), stored_run(tmp_path, {"a": {"t": "PFHLTCE-", "u": "E"}})):
        jsonschema.validate(command_json("report", run.folder), json.loads(SCHEMA.read_text()))


def test_the_published_schema_rejects_a_rate_over_one(tmp_path):
    report = command_json("report", stored_run(tmp_path, {"a": {"t": "P"}}).folder)
    report["agents"][0]["pass_at_k"]["1"] = 1.5
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report, json.loads(SCHEMA.read_text()))


def test_a_folder_that_is_not_a_run_is_refused(tmp_path):
    assert "is not a run" in command("report", tmp_path, code=2).stderr


def test_reports_do_not_import_docker():
    code = "import sys, runner.cli.baseline; sys.exit('docker' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_what_was_not_stored_is_named_even_for_a_pass(tmp_path):
    run = stored_run(tmp_path, {"a": {"task": [TRIAL_KINDS["P"] | {"not_stored": ["keys.zip"]}]}}).folder
    assert "held a secret: keys.zip" in command("report", run).stdout
    for file in ("SUMMARY.md", "report.json", "report.html", "junit.xml"):
        assert "keys.zip" in (run / file).read_text()
