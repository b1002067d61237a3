"""Tests the causes, hints and groups that a report gives for failed trials."""

import pytest

from runner.report import write_reports
from tests.support import write_files
from tests.unit.stored_runs import TRIAL_KINDS, command, graded, stored_run

PATTERN_FILE = """version: "1.0"
patterns:
  - name: "rate_limit"
    pattern: "(?<code>429) slow.?down \\\\k<code>"
    category: "transient"
    issue: "https://example.com/1"
    description: "Too fast"
"""


def error(category, message="no", **fields):
    return TRIAL_KINDS["E"] | {"error": {"category": category, "message": message}} | fields


def with_output(output):
    return {"files": {"output.log": output}}


@pytest.mark.parametrize(
    ("trial", "category", "kind"),
    [
        (error("auth"), "auth", "error"),
        (error("provider", traffic={"last_status": 529}), "transient", "error"),
        (error("provider", traffic={"last_status": 404}), "provider_bug", "error"),
        (error("build"), "environment", "error"),
        (error("internal"), "harness", "error"),
        ({"flags": ["tampered"]}, "policy", "tampered"),
        ({"stop": "oom"}, "task_failure", "oom"),
        ({"traffic": {"last_status": 400}}, "task_failure", "rejected"),
        ("C", "task_failure", "complete_timeout"),
        ("L", "task_failure", "no_changes"),
        ("F", "task_failure", "checks"),
    ],
)
def test_a_cause_comes_from_recorded_facts(tmp_path, trial, category, kind):
    cause = write_reports(stored_run(tmp_path, {"a": {"t": [trial]}})).trials[0].cause
    assert (cause.category, cause.kind) == (category, kind)


def test_printing_429_is_an_ordinary_failure(tmp_path):
    trial = with_output("FAILED test_rate_limit.py\n429\n") | {"stop": "crashed", "exit_code": 1}
    report = write_reports(stored_run(tmp_path, {"a": {"t": [trial, "P"]}}))
    assert (report.agents[0].pass_rate, report.agents[0].errors) == (0.5, 0)
    assert (report.trials[0].cause.category, report.trials[0].cause.hints) == ("task_failure", [])


@pytest.mark.parametrize(
    ("files", "issue"), [([], None), (["own.yaml"], "https://example.com/1")], ids=["built in", "the user's"]
)
def test_a_matching_pattern_gives_a_hint_but_no_cause(tmp_path, files, issue):
    run = stored_run(tmp_path, {"a": {"t": [with_output("x" * 5000 + " API Error: 429 SlowDown 429\nbye")]}})
    write_files(tmp_path, {"own.yaml": PATTERN_FILE})
    (trial,) = write_reports(run, [tmp_path / name for name in files]).trials
    (hint,) = trial.cause.hints
    assert (trial.status, trial.cause.category) == ("fail", "task_failure")
    assert (hint.name, hint.category, hint.issue) == ("rate_limit", "transient", issue)
    assert hint.excerpt.endswith("429 SlowDown 429")
    assert len(hint.excerpt) < 300


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("slow.?", "slow(", "not a regular expression"),
        ("slow.?", "slow{99999999999999999999}", "repeat count that is too large"),
        pytest.param("slow", "(" * 5000 + ")" * 5000, "nests too many groups", id="groups"),
        ("(?<code>", "|(?<code>", "matches empty text"),
        ('"transient"', "weather", "own.yaml:5"),
        ("description", "descripton", "Did you mean 'description'"),
    ],
)
def test_a_bad_pattern_file_is_explained(tmp_path, old, new, words):
    run = stored_run(tmp_path, {"a": {"t": "P"}})
    write_files(tmp_path, {"own.yaml": PATTERN_FILE.replace(old, new)})
    assert words in command("report", run.folder, "--patterns", tmp_path / "own.yaml", code=2).stderr


def test_similar_failures_are_grouped(tmp_path):
    tasks = {
        "x": [
            error("engine", "lost 3f2a"),
            "T",
            {"grade": graded("test_a[1]")},
            {"grade": graded("test_a[2]")},
        ],
        "y": [error("engine", "lost 99b1"), "T", {"grade": graded("test_a[1]")}, "T"],
    }
    groups = write_reports(stored_run(tmp_path, {"a": tasks})).groups
    assert [(group.kind, group.tasks, len(group.trials)) for group in groups] == [
        ("timeout", ["x", "y"], 3),
        ("error", ["x", "y"], 2),
        ("checks", ["x"], 2),
        ("checks", ["y"], 1),
    ]
