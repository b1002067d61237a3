"""An audit finds the inconsistencies of a repository, and nothing that only looks like one."""

import pytest

from runner.authoring.audit import audit
from runner.authoring.audit.findings import MetadataAdoption, UnresolvedRelation
from runner.task.git import git
from tests.support import ROOT, write_files

TASK = "prompt: Do it.\nchecks: [{file: a}]\n"
SUITE = {"suite/one/task.yaml": TASK, "suite/two/task.yaml": TASK}


def page(**fields):
    """Returns a Markdown page with this front matter."""
    return "---\n" + "".join(f"{key}: {value}\n" for key, value in fields.items()) + "---\n# Title\n"


def repo(folder, files):
    git(write_files(folder, files), "init", "--quiet")
    git(folder, "add", "--all")
    return folder


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "", "A.txt": ""}, "A.txt and a.txt differ only by case"),
        ({"Docs/a": "", "docs/b": ""}, "Docs and docs differ only by case"),
        ({"a.md": page(id="X-1"), "b/c.md": page(identifier="'X-1'")}, "X-1 is used by a.md and b/c.md"),
        ({"a.md": page(id="X", title="a: b"), "b.md": page(id="X").replace("\n", "\r\n")}, "X is used by"),
        ({"a.md": page(id="X"), "t/task.yaml": TASK + "metadata: {id: X}"}, "a.md and t/task.yaml"),
        ({"a.md": page(id="X") + "\n[gone](b.md#top)"}, "a.md:6: the link to b.md is broken"),
        ({"d/a.md": "![x][ref]\n\n[ref]: <no such.png>"}, "the link to no such.png"),
        ({"a.md": '<img src="logo.png">'}, "the link to logo.png"),
        (SUITE | {"suite/README.md": "| Task |\n|---|\n| [one](one/) |"}, "lacks the task two"),
        (
            SUITE | {"suite/README.md": "- `one`: a\n- `two`: b\n- `three`: c"},
            "lists three, which is no task",
        ),
        (SUITE | {"suite/index.yaml": "tasks: [one, {name: two}, three]"}, "lists three"),
        (SUITE | {"suite/index.json": '["one"]'}, "lacks the task two"),
    ],
)
def test_an_inconsistency_is_reported_as_exactly_one_problem(tmp_path, files, message):
    (problem,) = audit(repo(tmp_path, files)).problems
    assert message in problem


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"a.md": "`[a](no)`\n\n    [b](no)"}, id="links in code"),
        pytest.param({"a.md": "[a](https://example.org/no) [b](#no)"}, id="a URL and a heading"),
        pytest.param({"a.md": "[a](/my%20file?x=1)", "my file": ""}, id="an escaped link from the top"),
        pytest.param({"suite/README.md": "See [one](one/).\n\n- Other"}, id="a list that is no index"),
        pytest.param({"suite/one/template/a.md": page(id="X") + "[fix me](no)"}, id="a template"),
        pytest.param({"suite/one/probes/complete/a.md": page(id="X")}, id="a probe"),
        pytest.param({"suite/one/prompt.md": "Fix [a](a.md)."}, id="a link in a prompt"),
    ],
)
def test_what_only_resembles_an_inconsistency_passes(tmp_path, files):
    assert audit(repo(tmp_path, SUITE | {"x.md": page(id="X")} | files)).problems == []


def test_untracked_files_are_not_audited(tmp_path):
    repo(tmp_path, {"a.md": page(id="X")})
    write_files(tmp_path, {"untracked.md": page(id="X")})
    assert audit(tmp_path).identifiers == {"X": ["a.md"]}


def test_a_folder_that_is_no_repository_is_audited_whole(tmp_path):
    result = audit(write_files(tmp_path, SUITE | {"a.md": ""}))
    assert (result.files, result.tasks) == (3, ["suite/one", "suite/two"])


def test_a_file_that_cannot_be_read_is_a_note_and_no_problem(tmp_path):
    result = audit(write_files(tmp_path, {"latin.md": b"caf\xe9"}))
    assert result.problems == []
    assert "latin.md" in result.notes[0]


def test_a_relation_to_nothing_is_reported_and_is_no_problem(tmp_path):
    files = {"docs/a.md": page(related="[B, one, docs/b.md, GONE]"), "docs/b.md": page(id="B")}
    result = audit(write_files(tmp_path, SUITE | files))
    assert result.unresolved_relations == [UnresolvedRelation("docs/a.md", "related", "GONE")]
    assert result.problems == []


def test_metadata_is_counted_for_each_top_folder(tmp_path):
    files = {"docs/a.md": page(id="A", title="a"), "docs/b.md": page(id="B"), "docs/c.md": "", "d.md": ""}
    assert audit(write_files(tmp_path, files)).metadata_adoption == {
        "*.md": MetadataAdoption(files=1, with_metadata=0, fields={}),
        "docs/*.md": MetadataAdoption(files=3, with_metadata=2, fields={"id": 2, "title": 1}),
    }


def test_this_repository_passes():
    result = audit(ROOT)
    assert result.problems == []
    assert "tasks/smoke/fix-bug" in result.tasks
