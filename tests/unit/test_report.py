import json
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt

from runner.report import Report, write_reports
from tests.support import ROOT, write_files
from tests.unit.stored_runs import LETTERS, command, command_json, graded, hostile_run, stored_run, suite

SCHEMA = ROOT / "docs/schemas/report.schema.json"


def text(run, name="SUMMARY.md"):
    return (run.folder / name).read_text()


def test_one_pass_in_three_is_a_third(airlock):
    run = stored_run(airlock.folder / ".eval", {"a@m": {"t": "PFF"}})
    report = airlock.json("report")
    (agent,) = report["agents"]
    assert (agent["agent"], agent["model"], agent["trials"], agent["errors"]) == ("a", "m", 3, 0)
    assert agent["pass_at_k"] == pytest.approx({"1": 1 / 3, "2": 2 / 3, "3": 1})
    assert agent["pass_hat_k"] == pytest.approx({"1": 1 / 3, "2": 0, "3": 0})
    assert json.loads(text(run, "report.json")) == report
    assert json.loads(text(run, "t.json"))["agents"][0]["tasks"] == agent["tasks"]
    assert "| 33.3% |" in text(run) and "flaky (0.92)" in text(run)


def test_the_rate_is_a_mean_over_tasks_and_errors_stand_beside_it(tmp_path):
    run = stored_run(tmp_path, {"a": {"good": "PEEE", "bad": "LCTH", "lost": "EEEE"}, "b": {"lost": "EEEE"}})
    a, b = write_reports(run).agents
    assert (a.pass_rate, a.errors, a.false_completions, a.complete_timeouts) == (0.5, 7, 1, 1)
    assert [task.verdict for task in a.tasks] == ["pass", "fail", "error"]
    assert a.pass_at_k == {1: 0.5}
    assert (b.pass_rate, b.interval, b.pass_at_k) == (None, None, {})
    assert "| 7 | 1 | 1 |" in text(run) and "1 false completion, 1 complete but late" in text(run)


def test_spending_is_per_trial_and_per_pass_and_unknown_prices_stay_unknown(tmp_path):
    priced = {"usage": {"input_tokens": 90, "output_tokens": 10, "cost_usd": 0.5}}
    unpriced = {"usage": {"input_tokens": 5}}
    run = stored_run(tmp_path, {"a": {"t": [LETTERS["P"] | priced, priced]}, "b": {"t": [priced, unpriced]}})
    a, b = write_reports(run).agents
    assert [(s.per_trial, s.per_pass) for s in (a.cost_usd, a.tokens, a.seconds)] == [
        (0.5, 1),
        (100, 200),
        (2, 4),
    ]
    assert (b.cost_usd.total, b.tokens.per_pass) == (None, None)


@pytest.mark.parametrize("damage", [b"", b'{"task": "t", "ag', b"\xff\x00", b"[]", b'{"format": 2}'])
def test_a_damaged_trial_is_named_and_unfinished(tmp_path, damage):
    files = dict.fromkeys(["session.jsonl", "metrics.json", "changes.diff"], b'{"routing"' + damage)
    run = stored_run(tmp_path, {"a": {"t": ["P", "P", "-", {"files": files}]}})
    write_files(run.folder, {"trials/t/a/2/result.json": damage})
    report = write_reports(run)
    assert (report.counts["unfinished"], report.agents[0].pass_rate) == (2, 0.5)
    assert "trials/t/a/2" in text(run) and "result.json: is damaged" in text(run)
    counts = ElementTree.fromstring(text(run, "junit.xml")).attrib
    assert (counts["tests"], counts["failures"], counts["errors"]) == ("4", "1", "2")


def test_the_summary_shows_what_the_run_stored(tmp_path):
    first = json.dumps(LETTERS["E"] | {"task": "t", "agent": "oracle", "trial": 1})
    retried = LETTERS["P"] | {"attempt": 3, "files": {"attempts/1/result.json": first, "attempts/2/x": ""}}
    routing = {"diagnosis": "several_hats", "evidence": ["3 hats in one turn"], "advice": "Split them."}
    trials = [
        retried,
        LETTERS["E"] | {"files": {"error.log": "trace"}},
        {"stop": "oom", "traffic": {"scripted": True}},
        {"files": {"metrics.json": json.dumps({"routing": routing})}},
    ]
    run = stored_run(tmp_path, {"oracle": {"t": trials}}, {"t": {"grading": "live"}}, notices=["Mind this."])
    said = command("report", run.folder).stdout
    for words in (
        *("error: engine: the engine hung up", "unfinished: it has no readable", "oracle/2/error.log"),
        *("stop: oom", "oracle (scripted)", "Grading: live", "scores no model", "Mind this."),
        *("3 hats in one turn", "Split them.", "airlock repro "),
    ):
        assert words in said and words in text(run)


def test_hostile_text_stays_text(tmp_path):
    run = hostile_run(tmp_path / "out")
    said = command("report", run.folder).stdout
    command("triage", run.folder, "--output", tmp_path / "todo")
    documents = [text(run), *(path.read_text() for path in (tmp_path / "todo").iterdir())]
    for output in (said, text(run, "junit.xml"), *documents):
        assert "window.owned" in output and not set(output) & set("\x1b\x07\x00\u202e")
    assert not any(line.lstrip().startswith(("::", "# ")) for line in said.split("\n"))
    for document in documents:
        tokens = MarkdownIt().enable("table").parse(document)
        inline = [child for token in tokens for child in token.children or []]
        assert {child.type for child in inline} == {"text", "code_inline"}
        assert not any("@someone" in child.content for child in inline if child.type == "text")
        assert [token.tag for token in tokens].count("h1") == 2
    tags = {element.tag for element in ElementTree.fromstring(text(run, "junit.xml")).iter()}
    assert tags == {"testsuites", "testsuite", "properties", "property", "testcase", "failure", "error"}


def test_the_summary_fits_a_pull_request_comment(tmp_path):
    routing = {"diagnosis": "no_events", "evidence": ["x" * 2000] * 3, "advice": "y" * 2000}
    trial = {"grade": graded(detail="z" * 9000), "files": {"metrics.json": json.dumps({"routing": routing})}}
    run = stored_run(tmp_path, {"a": suite([trial], 30)})
    write_reports(run)
    assert len(text(run)) < 65536 and "more: see report.html" in text(run)


def test_the_summary_lists_every_failure_that_fits(tmp_path):
    run = stored_run(tmp_path, {"a": {"t": "F" * 60}})
    write_reports(run)
    assert text(run).count("airlock repro ") == 60


def test_no_task_overwrites_the_runs_own_files(tmp_path):
    run = stored_run(tmp_path, {"a": {"report": "P", "run": "F"}})
    command("report", run.folder)
    assert len(command_json("report", run.folder)["trials"]) == 2
    assert json.loads(text(run, "report~task.json"))["task"] == "report"


def test_the_published_schema_is_current_and_describes_reports(tmp_path):
    schema = json.loads(SCHEMA.read_text())
    assert schema == Report.model_json_schema(mode="serialization"), "see docs/reports.md to write it again"
    for run in (hostile_run(tmp_path), stored_run(tmp_path, {"a": {"t": "PFHLTCE-", "u": "E"}})):
        report = command_json("report", run.folder)
        jsonschema.validate(report, schema)
    report["agents"][0]["pass_at_k"]["1"] = 1.5
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report, schema)


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    assert "is not a run" in command("report", tmp_path, code=2).stderr


def test_reports_need_no_engine():
    code = "import sys, runner.cli.baseline; sys.exit('docker' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_what_was_not_stored_is_named_even_for_a_pass(tmp_path):
    run = stored_run(tmp_path, {"a": {"task": [LETTERS["P"] | {"not_stored": ["keys.zip"]}]}}).folder
    assert "held a secret: keys.zip" in command("report", run).stdout
    for file in ("SUMMARY.md", "report.json", "report.html", "junit.xml"):
        assert "keys.zip" in (run / file).read_text()
