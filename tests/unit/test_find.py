import shutil

import pytest

from runner.errors import BadInput
from runner.task.discovery import load_each, load_task, load_tasks
from runner.task.formats import native
from runner.task.git import git
from tests.support import ROOT, write_files

FIXTURES = [ROOT / "tests/fixtures" / name for name in ("harbor", "cline", "exercism")]
ONE_OF_EACH = {
    "task.toml": FIXTURES[0] / "separate",
    "config.json": FIXTURES[1] / "rename-port",
    ".meta/config.json": FIXTURES[2] / "python/exercises/practice/vowels",
}


def native_task(tag="a"):
    return f"prompt: Go.\ntags: [{tag}]\nchecks: [{{file: a}}]\n"


def names(*sources, **options):
    return [task.name for task in load_tasks(sources, **options)]


@pytest.fixture
def suite(tmp_path):
    for source in ONE_OF_EACH.values():
        shutil.copytree(source, tmp_path / "suite" / source.name)
    return write_files(tmp_path / "suite", {"own/task.yml": native_task()})


def test_one_folder_may_mix_formats_among_other_things(suite):
    write_files(
        suite, {"docs/guide.md": "", "config.json": '{"track": 1}', "app/config.json": "{", "app/a.js": ""}
    )
    found = {task.name: task.origin for task in load_tasks([suite])}
    assert found == {"own": "airlock", "rename-port": "cline", "separate": "harbor", "vowels": "exercism"}


def test_every_format_is_saved_in_a_run_folder_with_the_same_digest(tmp_path):
    for task in load_tasks(FIXTURES):
        native.save(task, tmp_path / task.name)
        saved = load_task(tmp_path / task.name)
        assert (saved.digest, saved.spec) == (task.digest, task.spec), task.name


@pytest.mark.parametrize("spec", ONE_OF_EACH)
@pytest.mark.parametrize("damage", ["missing", "unparsable"])
def test_a_damaged_task_stops_the_suite_and_never_vanishes(suite, spec, damage):
    name = ONE_OF_EACH[spec].name
    (suite / name / spec).unlink()
    if damage == "unparsable":
        (suite / name / spec).write_text("{{")
    tasks, problems = load_each([suite])
    assert (len(tasks), list(problems)) == (3, [name])
    assert spec in problems[name]
    with pytest.raises(BadInput, match=name):
        load_tasks([suite])


def test_tasks_are_chosen_by_tag_and_by_name(suite):
    assert names(suite, tags=["python", "a"]) == ["own", "vowels"]
    assert names(suite, names=["*-port", "own"]) == ["own", "rename-port"]
    with pytest.raises(BadInput, match="Did you mean 'python'"):
        names(suite, tags=["pyton"])
    with pytest.raises(BadInput, match="Did you mean 'vowels'"):
        names(suite, names=["vowel"])


def test_namesakes_are_told_apart_by_the_folders_that_differ(tmp_path):
    write_files(
        tmp_path, {f"{path}/task.yaml": native_task() for path in ("go/x/say", "rust/x/say", "rust/x/bob")}
    )
    assert names(tmp_path) == ["go/say", "bob", "rust/say"]
    assert names(tmp_path, names=["say"]) == ["go/say", "rust/say"]


def test_a_link_back_up_does_not_loop(suite):
    (suite / "again").symlink_to(suite)
    assert len(names(suite)) == 4


def test_a_git_url_is_pinned_and_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRLOCK_CACHE", str(tmp_path / "cache"))
    repo = tmp_path / "my tasks.git"

    def commit(files):
        git(write_files(repo, files), "init", "--quiet")
        git(repo, "add", ".")
        git(repo, "-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "--quiet", "-m", "a")
        return git(repo, "rev-parse", "HEAD").decode().strip()

    first = commit({"set/one/task.yaml": native_task("old")})
    second = commit({"task.yaml": native_task("new")})
    url = f"file://{repo}"
    assert [(task.name, task.spec.tags) for task in load_tasks([url])] == [("my-tasks", ["new"])]
    assert names(f"{url}@{second}#set/") == ["one"]
    for source, message in ((f"{url}@nothing", "no commit"), (f"{url}#../..", "has no folder")):
        with pytest.raises(BadInput, match=message):
            load_tasks([source])
    shutil.rmtree(repo)
    assert load_task(f"{url}@{first[:10]}").spec.tags == ["old"]
