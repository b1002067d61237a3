from runner.authoring.from_commit.draft import Recipe, build_context, settings
from runner.authoring.from_commit.history import Split
from runner.task.tree import Entry

PYPROJECT = """
[project]
name = "My.Shop"
dependencies = ["six>=1.16; python_version > '3'", "lib @ https://example.org/lib.zip"]
optional-dependencies = {test = ["my-shop[fast]", "freezegun"], docs = ["sphinx"]}
"""


def split_of(files, changed_tests=()):
    tree = {path: Entry(text.encode()) for path, text in files.items()}
    tests = {path: entry for path, entry in tree.items() if path.startswith("tests/")}
    return Split(tree, tree, tests, list(changed_tests), [])


def test_the_image_installs_declared_dependencies_but_never_the_projects_own_release():
    split = split_of(
        {"pyproject.toml": PYPROJECT, "requirements.txt": "-e .\r\n# Why\r\nidna==3.7  # pin\r\n"}
    )
    recipe = build_context(split, Recipe())["Dockerfile"].read().decode()
    assert recipe.partition("--no-cache-dir ")[2].startswith("freezegun idna==3.7 'six>=1.16; python_version")
    assert not any(word in recipe for word in ("shop", "sphinx", "example.org"))
    assert build_context(split, Recipe(setup=("make",))) == {}
    assert build_context(split_of({"pyproject.toml": "project = 3"}), Recipe()) == {}


def test_every_test_file_is_run_if_asked_or_if_only_a_helper_changed():
    files = dict.fromkeys(("tests/test_a.py", "tests/test_b.py", "tests/helper.py"), "")
    assert settings(split_of(files, ["tests/test_b.py"]), Recipe())["checks"] == [
        {"pytest": "tests/test_b.py"}
    ]
    assert settings(split_of(files, ["tests/test_b.py"]), Recipe(all_tests=True))["checks"] == [
        {"pytest": "."}
    ]
    assert settings(split_of(files, ["tests/helper.py"]), Recipe())["checks"] == [{"pytest": "."}]
