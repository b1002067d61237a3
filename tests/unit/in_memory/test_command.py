"""Tests the command as a whole: its version, help, completion, schemas and a project's defaults."""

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


def test_the_version_is_printed(airlock):
    assert __version__ in airlock("--version").stdout


@pytest.mark.parametrize(
    ("words", "offer"),
    [
        ("airlock re", "plain,repro"),
        ("airlock run --agent-", "plain,--agent-cmd"),
        ("airlock run --agent cla", "plain,claude"),
        ("airlock run sm", "plain,smoke"),
        ("airlock run fix-", "file,fix-"),
    ],
)
def test_the_shell_is_offered_commands_flags_names_and_paths(airlock, words, offer):
    (airlock.folder / "fix-mine").mkdir()
    env = {"_AIRLOCK_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert offer in airlock(env=env).stdout.split()


def test_the_agents_are_listed_with_what_each_needs(airlock):
    listed = {entry["name"]: entry for entry in airlock.json("agents")}
    assert listed["claude"]["needs"] == ["ANTHROPIC_API_KEY"]
    assert listed["kiro"]["needs"] == ["--secret KIRO_API_KEY"]
    assert {name for name, entry in listed.items() if not entry["tried"]} == {"cline", "gemini", "kiro"}


def test_a_misspelt_agent_gets_a_suggestion(airlock):
    assert "Did you mean 'claude'" in airlock("agents", "cluade", code=2).stderr


def test_an_error_in_an_agent_file_names_its_line(airlock):
    (airlock.folder / "own.yaml").write_text("command: own\nhosts: [https://example.test/]\n")
    message = airlock("agents", "own.yaml", code=2).stderr
    assert "own.yaml:2: hosts: 'https://example.test/' is not a host" in message


def test_every_command_loads_and_has_help():
    assert all(main.get_command(None, name).help for name in all_commands())


@pytest.mark.parametrize(
    ("kind", "files"), [("task", "tasks/*/*/task.yaml"), ("agent", "images/agents/*/agent.yaml")]
)
def test_the_schemas_take_every_bundled_file_and_refuse_a_misspelt_key(airlock, kind, files):
    schema = json.loads(airlock("schema", kind).stdout)
    documents = [yaml.safe_load(path.read_text()) for path in ROOT.glob(files)]
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    for document in documents:
        validator.validate(document)
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(documents[0] | {"limts": {}})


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


def test_a_bad_limit_on_saved_downloads_is_refused_before_anything_runs(airlock):
    done = airlock("run", airlock.task(), "--agent=nop", env={"AIRLOCK_DOWNLOAD_CACHE": "lots"}, code=2)
    assert "AIRLOCK_DOWNLOAD_CACHE" in done.stderr


def test_a_misspelt_platform_is_refused_with_an_example(airlock):
    assert (
        "like linux/amd64"
        in airlock("run", airlock.task(platform="linux/amd46"), "--agent=nop", code=2).stderr
    )
