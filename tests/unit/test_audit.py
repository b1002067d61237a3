"""`airlock audit`"""

import json

import pytest

from runner.authoring.audit import audit
from runner.task.git import git
from tests.support import write_files

TASK = "prompt: Do it.\nchecks: [{file: a}]\n"
SUITE = {"suite/one/task.yaml": TASK, "suite/two/task.yaml": TASK}


def page(**fields):
    return "---\n" + "".join(f"{key}: {value}\n" for key, value in fields.items()) + "---\n# Title\n"


def repo(folder, files):
    git(write_files(folder, files), "init", "--quiet")
    git(folder, "add", "--all")
    return folder


@pytest.mark.parametrize(
    ("files", "said"),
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
def test_a_flaw_is_the_one_problem(tmp_path, files, said):
    (problem,) = audit(repo(tmp_path, files)).problems
    assert said in problem


def test_what_only_resembles_a_flaw_passes(tmp_path):
    files = SUITE | {
        "a.md": page(id="X")
        + "`[a](no)` [b](https://example.org/no) [c](#no) [d](/my%20file?x=1)\n\n    [e](no)",
        "my file": "",
        "latin.md": b"caf\xe9",
        "suite/README.md": "See [one](one/) first.\n\n- Not a list of tasks",
        "suite/one/template/a.md": page(id="X") + "[fix me](no)",
        "suite/one/probes/complete/a.md": page(id="X"),
        "suite/one/prompt.md": "Mend [a](a.md).",
    }
    write_files(repo(tmp_path, files), {"untracked.md": page(id="X")})
    found = audit(tmp_path)
    assert (found.problems, found.tasks) == ([], ["suite/one", "suite/two"])
    assert "latin.md" in found.unread[0]


def test_adoption_and_loose_relations_are_reported_without_failing_and_need_no_repo(airlock):
    files = {
        "docs/a.md": page(id="A", related="[B, one, docs/c.md, GONE]"),
        "docs/b.md": page(id="B"),
        "docs/c.md": "",
    }
    write_files(airlock.folder / "all", files | SUITE)
    said = airlock("audit", "all", "--inventory", "out/inventory.json").stdout
    assert "`related` names GONE" in said and "docs/*.md: 2 of 3" in said
    inventory = json.loads((airlock.folder / "out/inventory.json").read_text())
    assert inventory["unresolved_relations"] == [
        {"source": "docs/a.md", "field": "related", "target": "GONE"}
    ]
    assert inventory["metadata_adoption"]["docs/*.md"]["fields"] == {"id": 2, "related": 1}
    write_files(airlock.folder / "all", {"docs/c.md": page(id="A")})
    assert airlock.json("audit", "all", code=1)["duplicate_identifiers"] == {"A": ["docs/a.md", "docs/c.md"]}
