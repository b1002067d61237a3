"""A run executes from its own copy of a task, which must load as the task that it was."""

import os
import random

import pytest

from runner.errors import BadInput
from runner.task.discovery import load_task
from runner.task.formats import native
from runner.task.tree import modes_of
from tests.support import write_files

# This maps checks as the first release stored them to what they mean now.
OLD_CHECKS = {
    "{file: a, contains: '', matches: ''}": {"file": "a"},
    "{file: a, may_skip: [b]}": {"file": "a"},
    "{run: a, may_skip: [b]}": {"run": "a"},
    "{file: a, absent: true, unchanged: true}": {"file": "a", "absent": True},
    "{file: a, exists: false, absent: false, unchanged: false}": {"file": "a", "exists": False},
}


def stored(task, folder):
    native.save(task, folder)
    return native.load(folder, is_stored=True)


def test_a_long_prompt_survives_although_its_copy_is_longer_than_a_task_file_may_be(airlock, tmp_path):
    # YAML escapes each of these characters with four.
    prompt = "a\tb \n" + "\x01" * 270_000
    task = load_task(airlock.task(prompt="", files={"prompt.md": prompt}))
    copy = stored(task, tmp_path / "copy")
    assert (copy.folder / "task.yaml").stat().st_size > 1 << 20
    assert copy.digest == task.digest
    assert copy.spec == task.spec


def test_any_text_in_a_check_survives(airlock, tmp_path):
    words = [*" \t\r\n\x85\u2028\ufeff\0\x1b#:'\"\\é😀~-", "null", "no", "<<", "1.10", "long " * 30]
    rng = random.Random(2)
    texts = ["".join(rng.choices(words, k=rng.randrange(5))) for _ in range(1000)]
    task = load_task(airlock.task()).with_spec(checks=[{"file": "a", "equals": text} for text in texts])
    assert [check.equals for check in stored(task, tmp_path / "copy").spec.checks] == texts


@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_the_modes_of_a_template_are_kept(airlock, tmp_path, umask):
    folder = airlock.task(files=dict.fromkeys(["template/keys/key", "template/a/run", "template/a/b"], ""))
    modes = {"keys": 0o700, "keys/key": 0o600, "a": 0o755, "a/run": 0o755, "a/b": 0o644}
    for path, mode in modes.items():
        (folder / "template" / path).chmod(mode)
    task = load_task(folder)
    previous_umask = os.umask(umask)
    try:
        copy = stored(task, tmp_path / "copy")
    finally:
        os.umask(previous_umask)
    assert modes_of(task.template) == modes_of(copy.template) == [("keys", 0o700), ("keys/key", 0o600)]
    assert (copy.template["a/run"].permissions, copy.digest) == (0o755, task.digest)


def test_a_template_that_is_read_only_as_a_whole_can_be_edited(airlock):
    template = airlock.task(files={"template/a": ""}) / "template"
    (template / "a").chmod(0o444)
    assert load_task(template.parent).template["a"].permissions == 0o444
    template.chmod(0o555)
    assert load_task(template.parent).template["a"].permissions == 0o644


@pytest.mark.parametrize("check", OLD_CHECKS)
def test_a_key_that_is_now_refused_is_dropped_from_an_earlier_copy(tmp_path, check):
    write_files(tmp_path, {"task.yaml": f"prompt: Go.\nchecks: [{check}]"})
    with pytest.raises(BadInput):
        load_task(tmp_path)
    (loaded,) = native.load(tmp_path, is_stored=True).spec.checks
    assert loaded.model_dump(exclude_defaults=True) == OLD_CHECKS[check]


def test_an_earlier_copy_keeps_what_had_an_effect(tmp_path):
    checks = "[{run: a, junit: b, may_skip: [c]}, {file: a, unchanged: true}]"
    write_files(tmp_path, {"task.yaml": f"prompt: Go.\nprotect: [./a, '!', b/]\nchecks: {checks}"})
    spec = native.load(tmp_path, is_stored=True).spec
    assert (spec.protect, spec.checks[0].may_skip, spec.checks[1].unchanged) == (["b/"], ["c"], True)
