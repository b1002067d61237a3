"""Tasks are found in folders and git repositories, named, and chosen by tag or name."""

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


def test_tasks_are_chosen_by_tag(suite):
    assert names(suite, tags=["python", "a"]) == ["own", "vowels"]


def test_tasks_are_chosen_by_name_or_pattern(suite):
    assert names(suite, names=["*-port", "own"]) == ["own", "rename-port"]


def test_a_misspelt_tag_gets_a_suggestion(suite):
    with pytest.raises(BadInput, match="Did you mean 'python'"):
        names(suite, tags=["pyton"])


def test_a_misspelt_name_gets_a_suggestion(suite):
    with pytest.raises(BadInput, match="Did you mean 'vowels'"):
        names(suite, names=["vowel"])


def test_tasks_of_one_name_are_prefixed_with_the_folders_that_differ(tmp_path):
    write_files(
        tmp_path, {f"{path}/task.yaml": native_task() for path in ("go/x/say", "rust/x/say", "rust/x/bob")}
    )
    assert names(tmp_path) == ["go/say", "bob", "rust/say"]
    assert names(tmp_path, names=["say"]) == ["go/say", "rust/say"]


def test_a_link_back_up_does_not_loop(suite):
    (suite / "again").symlink_to(suite)
    assert len(names(suite)) == 4


def commit(repo, files):
    git(write_files(repo, files), "add", ".")
    git(repo, "-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "--quiet", "-m", "a")
    return git(repo, "rev-parse", "HEAD").decode().strip()


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRLOCK_CACHE", str(tmp_path / "cache"))
    git(tmp_path, "init", "--quiet", "my tasks.git")
    return tmp_path / "my tasks.git"


def test_a_git_url_gives_its_newest_task_named_after_the_repository(repo):
    commit(repo, {"task.yaml": native_task("old")})
    commit(repo, {"task.yaml": native_task("new")})
    task = load_task(f"file://{repo}")
    assert (task.name, task.spec.tags) == ("my-tasks", ["new"])


def test_a_git_url_can_name_a_commit_and_a_folder(repo):
    commit_id = commit(repo, {"task.yaml": native_task(), "set/one/task.yaml": native_task()})
    assert names(f"file://{repo}@{commit_id}#set/") == ["one"]


@pytest.mark.parametrize(("suffix", "message"), [("@nothing", "no commit"), ("#../..", "has no folder")])
def test_a_git_url_with_a_wrong_commit_or_folder_is_refused(repo, suffix, message):
    commit(repo, {"task.yaml": native_task()})
    with pytest.raises(BadInput, match=message):
        load_tasks([f"file://{repo}{suffix}"])


def test_a_commit_that_was_fetched_once_needs_no_network(repo):
    first = commit(repo, {"task.yaml": native_task("old")})
    commit(repo, {"task.yaml": native_task("new")})
    load_task(f"file://{repo}")
    shutil.rmtree(repo)
    assert load_task(f"file://{repo}@{first[:10]}").spec.tags == ["old"]
