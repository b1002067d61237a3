"""Tests how a task's environment and checks are derived from a commit's files."""

import pytest

from runner.authoring.from_commit.options import Cause, FromCommitOptions, UnsuitableCommit
from runner.authoring.from_commit.projects import project_of
from runner.authoring.from_commit.projects.python_files import PythonFiles
from runner.authoring.from_commit.projects.resolver import Resolution, Resolver
from tests.commits import commit_parts, tree_of

BUILD = "[build-system]\n"
TEST = {"tests/test_a.py": ""}


class FixedResolver(Resolver):
    """Resolves to `pins` and the lines of requirements.txt, and can get only the given Pythons."""

    def __init__(self, pythons=()):
        super().__init__(None)
        self.can_get_python = pythons.__contains__
        self.pins = ["pytest==8.0"]

    def resolve(self, tree, **_):
        listed = tree["requirements.txt"].read().decode().split() if "requirements.txt" in tree else []
        return Resolution(self.pins + listed, ["."], is_dated=True)


def environment(files, resolver=None, year=2024, **flags):
    project = project_of(commit_parts(files, TEST, year), FromCommitOptions(**flags))
    return project.environment(resolver or FixedResolver())


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"pyproject.toml": BUILD + "[project.optional-dependencies]\ntest = []\ndev = []\ndocs = []"},
            ["-e .[test]"],
        ),
        (
            {
                "pyproject.toml": BUILD + "[dependency-groups]\ndev = ['syrupy', {include-group = 'b'}]\n"
                "b = ['six', {include-group = 'dev'}]"
            },
            ["-e .", "syrupy", "six"],
        ),
        ({"pyproject.toml": "[project]\ndependencies = ['idna>=3']"}, ["idna>=3"]),
        (
            {"requirements.txt": "", "requirements/tests.txt": "", "requirements/docs.txt": ""},
            ["-r requirements/tests.txt", "-r requirements.txt"],
        ),
        ({"dev-requirements.txt": ""}, ["-r dev-requirements.txt"]),
        (
            {"setup.py": "setup(tests_require=['mock'], extras_require={'testing': []})"},
            ["-e .[testing]", "mock"],
        ),
        ({"setup.cfg": "[metadata]\n[options.extras_require]\ntests =\n  mock\n"}, ["-e .[tests]"]),
        (
            {"tox.ini": "[testenv]\r\ndeps =\r\n  -r{toxinidir}/t.txt\r\n  min: six\r\n  mock # a\r\n"},
            ["-rt.txt", "mock"],
        ),
        ({"pyproject.toml": "\ufeff[tool.poetry.group.test.dependencies]\nmock = '*'"}, ["mock"]),
        ({"pyproject.toml": "project = 3", "tox.ini": "nonsense", "Pipfile": "["}, []),
    ],
)
def test_the_tests_requirements_are_found_wherever_a_project_keeps_them(files, expected):
    assert PythonFiles(tree_of(files)).requirements == expected


@pytest.mark.parametrize(
    "files",
    [
        {"uv.lock": "[[package]]\nname = 'six'\nversion = '1.15.0'\n[[package]]\nname = 'shop'"},
        {"poetry.lock": "[[package]]\r\nname = 'six'\r\nversion = '1.15.0'"},
        {"Pipfile.lock": '{"default": {}, "develop": {"six": {"version": "==1.15.0"}}}'},
    ],
)
def test_a_lock_file_gives_the_versions(files):
    assert PythonFiles(tree_of(files)).locked_versions == ["six==1.15.0"]


@pytest.mark.parametrize(
    ("files", "year", "flags", "python"),
    [
        ({}, 2024, {}, "3.11"),
        ({}, 2021, {}, "3.9"),
        ({"pyproject.toml": BUILD + "[project]\nrequires-python = '>=3.13'"}, 2025, {}, "3.13"),
        ({"setup.py": "setup(python_requires='>=3.6, <3.10')"}, 2024, {}, "3.9"),
        ({".python-version": "3.13.1\n"}, 2024, {}, "3.13"),
        ({".python-version": "3.13.1\n"}, 2024, {"python": "3.9"}, "3.9"),
    ],
)
def test_the_python_is_the_one_that_the_project_asks_for(files, year, flags, python):
    found = environment({"pyproject.toml": BUILD} | files, FixedResolver(["3.9", "3.13"]), year, **flags)
    assert f"--python {python} " in found.context["Dockerfile"] and found.notes == []


def test_a_python_that_cannot_be_had_is_replaced_only_if_the_project_allows_that():
    found = environment({"pyproject.toml": BUILD, ".python-version": "3.13"})
    assert "--python 3.11 " in found.context["Dockerfile"] and "asks for Python 3.13" in found.notes[0]
    with pytest.raises(UnsuitableCommit, match=r"needs Python 3\.13") as raised:
        environment({"pyproject.toml": BUILD + "[project]\nrequires-python = '>=3.13'"})
    assert raised.value.cause == Cause.PYTHON


def test_commits_with_the_same_packages_share_an_image_and_keep_their_own_versions():
    resolver = FixedResolver()
    found = []
    for pins in (["a==1", "b==1"], ["a==1", "b==2"], ["a==1", "c==1"]):
        resolver.pins = pins
        found.append(environment({"pyproject.toml": BUILD}, resolver))
    assert found[0].context == found[1].context != found[2].context
    assert [len(each.setup) for each in found] == [1, 2, 1] and " b==2 " in found[1].setup[0]


def test_the_image_has_what_a_commit_adds_and_what_it_drops():
    parts = commit_parts(
        {"requirements.txt": "old==1 both==1"}, {"requirements.txt": "new==1 both==2"} | TEST
    )
    context = project_of(parts, FromCommitOptions()).environment(FixedResolver()).context
    assert context["requirements.txt"].split() == ["both==2", "new==1", "old==1", "pytest==8.0"]


def test_a_setup_command_adds_to_the_derived_environment():
    found = environment({"pyproject.toml": BUILD}, setup=["pip install six"])
    assert (
        "pytest==8.0" in found.context["requirements.txt"]
        and found.setup[0] == "pip install six"
        and "-e ." in found.setup[1]
    )


@pytest.mark.parametrize(
    ("manifest", "test", "command"),
    [
        ("Cargo.toml", "tests/a.rs", "cargo test"),
        ("go.mod", "tests/a_test.go", "go test -json"),
        ("package.json", "tests/a.test.js", "npm test"),
    ],
)
def test_the_language_is_that_of_the_changed_tests(manifest, test, command):
    files = {"pyproject.toml": BUILD, manifest: ""} | TEST
    (check,) = project_of(commit_parts(files, {test: ""}), FromCommitOptions()).checks()
    assert command in check["run"]
    assert project_of(commit_parts(files, TEST), FromCommitOptions()).checks() == [{"pytest": "."}]


def test_a_fix_to_an_extension_module_is_built_before_its_tests_run():
    project = project_of(commit_parts({}, {"src/fast.c": ""} | TEST), FromCommitOptions())
    for build, tests in (project.checks(), project.nearest_checks()):
        assert "build_ext" in build["run"] and "pytest" in tests


def test_node_is_installed_from_its_lock_file_or_as_of_the_commit():
    def install(files):
        parts = commit_parts({"package.json": ""} | files, {"tests/a.test.js": ""})
        return project_of(parts, FromCommitOptions()).environment(None).setup[0]

    assert install({"package-lock.json": ""}).endswith("npm ci") and "--before 2024-06-01" in install({})
