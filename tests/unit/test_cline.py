"""Cline's smoke scenarios load as tasks."""

import json

import pytest

from runner.errors import BadInput
from runner.task.discovery import load_task, load_tasks
from tests.support import ROOT, write_files

FIXTURES = ROOT / "tests/fixtures/cline"


def test_expected_files_and_contents_become_file_checks():
    checks = load_task(FIXTURES / "rename-port").spec.checks
    assert [(check.file, check.exists, check.contains) for check in checks] == [
        ("NOTES.md", True, None),
        ("server.ini", None, "port = 9090"),
    ]


def test_a_scenario_keeps_its_template_and_timeout_and_is_graded_sealed():
    task = load_task(FIXTURES / "rename-port")
    assert list(task.template) == ["server.ini"]
    assert task.spec.limits.timeout == 90
    assert task.spec.grading == "sealed"


def test_a_scenario_keeps_its_models_and_required_variables():
    spec = load_task(FIXTURES / "own-provider").spec
    assert spec.models == ["example-small"]
    assert spec.required_env == ["FIXTURE_PROVIDER_KEY"]


def test_known_keys_cause_no_warning():
    assert [task.notices for task in load_tasks([FIXTURES])] == [(), ()]


def test_an_unknown_key_is_a_warning(tmp_path):
    config = {"prompt": "Go.", "expectedFiles": ["a"], "expectedContents": []}
    (notice,) = load_task(write_files(tmp_path, {"config.json": json.dumps(config, indent=1)})).notices
    assert notice.endswith(
        "config.json:6: unknown key 'expectedContents' is ignored. Did you mean 'expectedContent'?"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"promt": "Go.", "expectedFiles": ["a"]}', "'prompt' is missing"),
        ('{"prompt": " ", "expectedFiles": ["a"]}', "prompt: is empty"),
        (
            '{"prompt": "Go.", "expectedFile": ["a"]}',
            r"Did you mean 'expectedFiles'\?\n.*any agent would pass",
        ),
        ('{"prompt": "Go.", "expectedFiles": ["../a"]}', "leaves its folder"),
        ('{"prompt": "Go.", "prompt": "Stop."}', "'prompt' is there twice"),
        ('{"prompt": "Go.",\n}', "config.json:2: is not valid JSON"),
        ("[]", "should hold one object"),
        ("", "is not valid JSON"),
    ],
)
def test_a_broken_scenario_says_why(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        load_task(write_files(tmp_path, {"config.json": text}))
