"""The command's frame: version, completion, schemas and a project's defaults."""

import json

import jsonschema
import pytest
import yaml

from runner import __version__
from runner.cli import main
from runner.cli.commands import all_commands
from runner.cli.project import defaults_for
from runner.errors import BadInput
from tests.command_reference import PAGE, reference
from tests.support import ROOT, write_files


def test_version_and_completion(airlock):
    assert __version__ in airlock("--version").stdout
    (airlock.folder / "fix-mine").mkdir()
    offers = {
        "airlock re": "plain,repro",
        "airlock run --agent-": "plain,--agent-cmd",
        "airlock run --agent cla": "plain,claude",
        "airlock run sm": "plain,smoke",
        "airlock run fix-": "file,fix-",
    }
    for words, wanted in offers.items():
        env = {"_AIRLOCK_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert wanted in airlock(env=env).stdout.split()


def test_every_command_loads_and_has_help():
    assert all(main.get_command(None, name).help for name in all_commands())


@pytest.mark.parametrize(
    ("kind", "files"), [("task", "tasks/*/*/task.yaml"), ("agent", "images/agents/*/agent.yaml")]
)
def test_the_schemas_take_every_bundled_file_and_refuse_a_misspelt_key(airlock, kind, files):
    schema = json.loads(airlock("schema", kind).stdout)
    documents = [yaml.safe_load(path.read_text()) for path in ROOT.glob(files)]
    for document in documents:
        jsonschema.validate(document, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(documents[0] | {"limts": {}}, schema)


def test_a_named_agent_replaces_the_projects_own_with_its_model(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"airlock.yaml": "agent: claude\nmodel: [a, b]\nout: runs\n"}))
    assert defaults_for("run", []) == {"agents": ["claude"], "models": ["a", "b"], "out": "runs"}
    assert defaults_for("run", ["--agent=nop"]) == {"out": "runs"}
    assert defaults_for("repro", [])["path"] == "runs/results/latest"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ntrails: 3", "2: unknown key 'trails'. Did you mean 'trials'"),
        ("memory: 5", "1: memory: .*512M"),
        ("- a", "mapping"),
    ],
)
def test_a_bad_project_file_is_told_by_line(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(write_files(tmp_path, {"airlock.yaml": text}))
    with pytest.raises(BadInput, match=message):
        defaults_for("run", [])


def test_the_command_reference_is_up_to_date():
    assert PAGE.read_text() == reference(), "Run `make docs`."
