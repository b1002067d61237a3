"""A link in a task must lead to the same file in a container, or be refused."""

import pytest

from runner.errors import BadInput
from runner.task.discovery import load_task
from tests.support import write_files


def task_with_link(airlock, link, target, **spec):
    write_files(airlock.folder, {"shared/data.txt": "x"})
    folder = airlock.task(files={"template/a/b": "x", "grader/a/b": "x"}, **spec)
    (folder / link).symlink_to(target.format(airlock.folder))
    return folder


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("template/data", "../../shared/data.txt"),
        ("template/a/data", "../../../shared"),
        ("template/data", "{}/task/template/a/b"),
        ("grader/data", "../template/a/b"),
    ],
)
def test_a_link_that_leads_out_is_refused_with_its_fix(airlock, link, target):
    folder = task_with_link(airlock, link, target)
    with pytest.raises(BadInput, match=f"{link}: is a link to .* Replace it with a copy"):
        load_task(folder)


def test_a_link_that_leads_out_of_a_shared_base_is_refused(airlock):
    folder = task_with_link(airlock, "../shared/data", "../task/task.yaml", template={"base": "../shared"})
    with pytest.raises(BadInput, match=r"shared/data: is a link to \.\./task/task\.yaml"):
        load_task(folder)


@pytest.mark.parametrize("target", ["b", "../a/b", "..", "/usr/bin/env", "/workspace/a/b", "made/later"])
def test_a_link_that_stays_inside_or_names_a_system_file_is_kept(airlock, target):
    task = load_task(task_with_link(airlock, "template/a/link", target))
    assert task.template["a/link"].read().decode() == target
