import json

import pytest

from runner.errors import BadInput
from runner.task.discovery import load_task, load_tasks
from tests.support import ROOT, write_files


def test_scenarios_become_file_checks_with_their_models_and_variables():
    provider, port = load_tasks([ROOT / "tests/fixtures/cline"])
    assert (provider.spec.models, provider.spec.required_env) == (["example-small"], ["FIXTURE_PROVIDER_KEY"])
    assert [(check.file, check.exists, check.contains) for check in port.spec.checks] == [
        ("NOTES.md", True, None),
        ("server.ini", None, "port = 9090"),
    ]
    assert (list(port.template), port.spec.limits.timeout, port.spec.grading) == (
        ["server.ini"],
        90,
        "sealed",
    )
    assert not provider.notices + port.notices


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
