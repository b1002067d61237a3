"""The image and the checks of a task are derived from a commit's files."""

import shlex

import pytest

from runner.authoring.from_commit.draft import FromCommitOptions, build_context, initial_settings
from runner.authoring.from_commit.history import CommitParts
from runner.task.tree import Entry

PYPROJECT = """
[project]
name = "My.Shop"
dependencies = ["six>=1.16; python_version > '3'", "lib @ https://example.org/lib.zip"]
optional-dependencies = {test = ["my-shop[fast]", "freezegun"], docs = ["sphinx"]}
"""


def commit_parts(files, changed_tests=()):
    tree = {path: Entry(text.encode()) for path, text in files.items()}
    tests = {path: entry for path, entry in tree.items() if path.startswith("tests/")}
    return CommitParts(before=tree, after=tree, tests=tests, changed_tests=list(changed_tests), fix=[])


def installed_packages(files):
    dockerfile = build_context(commit_parts(files), FromCommitOptions())["Dockerfile"].read().decode()
    return shlex.split(dockerfile.partition("--no-cache-dir ")[2])


def test_the_image_installs_what_the_project_and_its_tests_need_but_never_its_own_release():
    assert installed_packages({"pyproject.toml": PYPROJECT}) == [
        "freezegun",
        "six>=1.16; python_version > '3'",
    ]


def test_the_image_installs_a_requirements_file_without_its_comments_and_options():
    assert installed_packages({"requirements.txt": "-e .\r\n# Why\r\nidna==3.7  # pin\r\n"}) == ["idna==3.7"]


def test_a_setup_command_replaces_the_guessed_dockerfile():
    parts = commit_parts({"pyproject.toml": PYPROJECT})
    assert build_context(parts, FromCommitOptions(setup=["make"])) == {}


def test_a_malformed_pyproject_is_ignored():
    assert build_context(commit_parts({"pyproject.toml": "project = 3"}), FromCommitOptions()) == {}


@pytest.mark.parametrize(
    ("changed", "all_tests", "target"),
    [
        ("tests/test_b.py", False, "tests/test_b.py"),
        ("tests/test_b.py", True, "."),
        ("tests/helper.py", False, "."),
    ],
)
def test_every_test_file_is_run_only_if_asked_or_if_just_a_helper_changed(changed, all_tests, target):
    files = {"tests/test_a.py": "", "tests/test_b.py": "", "tests/helper.py": ""}
    settings = initial_settings(commit_parts(files, [changed]), FromCommitOptions(all_tests=all_tests))
    assert settings["checks"] == [{"pytest": target}]
