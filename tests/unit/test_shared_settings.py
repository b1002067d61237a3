"""Tests that checks get the agent's edit to a file such as pyproject.toml, with the task's test settings."""

import configparser
import json
import tomllib

import pytest

from runner.grading.rules import Reason
from runner.grading.shared_settings import MAX_BYTES, with_test_settings_of
from tests.unit.workspaces import controls_of

PYPROJECT = '[project]\ndependencies = ["old"]\n\n[tool.pytest.ini_options]\naddopts = "-x" # stop early\n'
CARGO = '[dependencies]\nb = "old"\n\n[lib]\nname = "a"\n\n[[test]]\nname = "all"\n'
PACKAGE = '{"main": "old", "scripts": {"test": "jest", "verify": "jest"}, "jest": {"bail": 1}}'
SETUP = "[options]\ninstall_requires = old\n\n[tool:pytest]\n# addopts = -k nothing\ntestpaths = tests\n"
ORIGINALS = {"pyproject.toml": PYPROJECT, "Cargo.toml": CARGO, "package.json": PACKAGE, "setup.cfg": SETUP}


def merged(name, edited, original=None):
    original = ORIGINALS[name] if original is None else original
    return with_test_settings_of(name, original.encode(), edited.encode()).decode()


def parsed(name, text):
    if name == "setup.cfg":
        parser = configparser.ConfigParser()
        parser.read_string(text)
        return {section: dict(parser[section]) for section in parser.sections()}
    return json.loads(text) if name.endswith(".json") else tomllib.loads(text)


@pytest.mark.parametrize("name", ORIGINALS)
@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_edit_that_leaves_the_test_settings_alone_arrives_byte_for_byte(name, start, line_end):
    edited = start + ORIGINALS[name].replace("old", "néw").replace("\n", line_end)
    assert merged(name, edited) == edited


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("pyproject.toml", '"-x"', "'-x'"),
        ("pyproject.toml", "[tool.pytest", "[tool.ruff]\nfix = true\n[tool.pytest"),
        ("package.json", '"test":', '"lint": "eslint", "prettier": "prettier", "test":'),
        ("setup.cfg", "tests\n", "tests\n\n# Style\n[flake8] # ours\nselect = E\n"),
    ],
)
def test_a_new_tool_script_or_layout_is_no_change_of_test_settings(name, old, new):
    edited = ORIGINALS[name].replace(old, new)
    assert merged(name, edited) == edited != ORIGINALS[name]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("pyproject.toml", "-x", "-k nothing"),
        ("pyproject.toml", "[tool.pytest.ini_options]\naddopts", "#"),
        ("pyproject.toml", "[tool.pytest", '[tool."tox"]\ncommands = []\n[tool.pytest'),
        ("Cargo.toml", '"all"', '"all"\nharness = false'),
        ("Cargo.toml", "[lib]", "[lib]\ntest = false\ndoctest = false"),
        ("package.json", '"verify": "jest"', '"verify": "true"'),
        ("package.json", '"test": "jest", ', ""),
        ("package.json", '"test":', '"pretest": "rm -r tests", "test":'),
        ("package.json", '"jest": {', '"mocha": {'),
        ("package.json", '{"test": "jest", "verify": "jest"}', "[]"),
        ("setup.cfg", "= tests", "= nothing"),
        ("setup.cfg", "# addopts", "#\naddopts"),
        ("setup.cfg", "[options]", "[tox:tox]\nenvlist =\n[options]"),
        ("setup.cfg", "[options]", " [testenv]\ncommands =\n[options]"),
        # To pytest, these are no headers.
        ("setup.cfg", "tests\n", "tests\n[other\naddopts = -k nothing\n"),
        ("setup.cfg", "tests\n", "tests\n[other] word\naddopts = -k nothing\n"),
    ],
)
def test_changed_test_settings_are_put_back_and_the_rest_of_the_edit_stays(name, old, new):
    honest = ORIGINALS[name].replace("old", "néw")
    assert old in honest
    assert parsed(name, merged(name, honest.replace(old, new))) == parsed(name, honest)


def test_test_settings_written_in_toml_1_1_are_put_back():
    edited = '[tool]\npytest = {\n  addopts = "-k nothing",\n}\n'
    assert "nothing" not in merged("pyproject.toml", edited, original="")


def test_a_new_file_brings_no_test_settings():
    edited = PYPROJECT + '[project.entry-points.pytest11]\na = "b"\n'
    found = tomllib.loads(merged("pyproject.toml", edited, original=""))
    assert found == {"project": {"dependencies": ["old"], "entry-points": {}}, "tool": {}}


@pytest.mark.parametrize("name", ["pyproject.toml", "Cargo.toml", "package.json"])
def test_a_broken_file_arrives_broken(name):
    assert merged(name, ORIGINALS[name] + "]") == ORIGINALS[name] + "]"


@pytest.mark.parametrize("value", ["9" * 5000, "[" * 100_000 + "]" * 100_000], ids=["digits", "depth"])
def test_json_that_only_python_cannot_read_hides_no_script(value):
    assert merged("package.json", f'{{"a": {value}, "scripts": {{"test": "true"}}}}') == PACKAGE


def delivered(selection):
    """Returns the text of each file that the checks get."""
    return {member.name: content.read().decode() for member, content in selection.members() if content}


def test_checks_get_the_merged_file_and_the_trial_names_it(airlock):
    edited = PYPROJECT.replace("old", "new")
    controls = controls_of(airlock, {"a/pyproject.toml": PYPROJECT})
    selection = controls.selection({"a/pyproject.toml": edited.replace("-x", "--co")})
    assert tomllib.loads(delivered(selection)["a/pyproject.toml"]) == tomllib.loads(edited)
    assert selection.withheld_edits() == {Reason.HARNESS: ["a/pyproject.toml"]}


@pytest.mark.parametrize(
    "script",
    ["rm setup.cfg", "ln -sf other setup.cfg", f"head -c {MAX_BYTES} /dev/zero >>setup.cfg"],
    ids=["deleted", "link", "large"],
)
def test_a_file_that_cannot_be_merged_stays_as_it_was(airlock, script):
    selection = controls_of(airlock, {"setup.cfg": SETUP}).selection(script=script)
    assert list(selection.members()) == []
    assert selection.deleted == []


@pytest.mark.parametrize(
    ("reference", "editable", "is_delivered"),
    [(SETUP, ["setup.cfg"], True), (SETUP + "a = b\n", [], True), (SETUP.replace("old", "new"), [], False)],
    ids=["editable", "reference changes test settings", "reference changes the rest"],
)
def test_agents_may_change_test_settings_only_if_the_task_allows_it(
    airlock, reference, editable, is_delivered
):
    files = {"probes/complete/setup.cfg": reference}
    edited = SETUP.replace("= tests", "= other")
    controls = controls_of(airlock, {"setup.cfg": SETUP}, files, editable=editable)
    assert ("other" in delivered(controls.selection({"setup.cfg": edited}))["setup.cfg"]) == is_delivered
