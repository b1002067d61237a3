"""Task files of every format load however people save them, or are refused with the cause."""

import json
import random
import shutil
from typing import NamedTuple

import pytest

from runner.authoring.scaffold import scaffold
from runner.errors import BadInput
from runner.task.discovery import load_task
from runner.task.tree import Entry, with_runnable_scripts
from tests.support import ROOT, write_files

FIXTURES = ROOT / "tests/fixtures"


class Sample(NamedTuple):
    """Names a clean task of one format, and the files in it that Airlock itself reads or runs."""

    # None stands for the task that `airlock new` writes.
    fixture: str | None
    # The file with the task's settings comes first.
    files: list[str]


FORMATS = {
    "airlock": Sample(None, ["task.yaml", "prompt.md"]),
    "harbor": Sample(
        "harbor/compose",
        [
            "task.toml",
            "instruction.md",
            "environment/docker-compose.yaml",
            "environment/Dockerfile",
            "tests/test.sh",
            "solution/solve.sh",
        ],
    ),
    "cline": Sample("cline/rename-port", ["config.json"]),
    "exercism": Sample(
        "exercism/python/exercises/practice/vowels", [".meta/config.json", ".docs/instructions.md"]
    ),
}
SAVES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
}


def copy_of(name, folder):
    if source := FORMATS[name].fixture:
        shutil.copytree(FIXTURES / source, folder)
    else:
        scaffold(folder)
    return folder


def meaning(folder):
    task = load_task(folder)
    return task.digest, task.spec, task.notices


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("save", SAVES)
def test_encodings_line_ends_run_bits_clutter_and_odd_paths_change_nothing(tmp_path, name, save):
    clean = copy_of(name, tmp_path / "clean")
    saved = copy_of(name, tmp_path / "мои задачи" / "任务 (1)")
    for path in FORMATS[name].files:
        (saved / path).write_bytes(SAVES[save]((saved / path).read_text()))
        (saved / path).chmod(0o644)
    for folder in [saved.parent, *(path for path in saved.parent.rglob("*") if path.is_dir())]:
        write_files(folder, {".DS_Store": b"\0\1", "._task.toml": b"\0\5"})
    assert meaning(saved.parent) == meaning(clean)


def test_task_yml_means_the_same_as_task_yaml(tmp_path):
    folder = copy_of("airlock", tmp_path / "task")
    before = meaning(folder)
    (folder / "task.yaml").rename(folder / "task.yml")
    assert meaning(folder) == before


@pytest.mark.parametrize(
    ("saved", "runnable"),
    [
        (b"#!/bin/sh\necho caf\xe9\n", b"#!/bin/sh\necho caf\xe9\n"),
        (b"\xef\xbb\xbf#!/bin/sh\r\necho \xe9\r\n", b"#!/bin/sh\necho \xe9\n"),
        ("echo é\r\n".encode("utf-16") + b"\n", "echo é\n\ufffd".encode()),
        (b"cat <<END\ndata\r\nEND\n", b"cat <<END\ndata\r\nEND\n"),
    ],
    ids=["latin-1", "latin-1 after a BOM", "damaged utf-16", "CR in a here-document"],
)
def test_a_script_is_made_runnable_without_losing_its_own_bytes(saved, runnable):
    assert with_runnable_scripts({"a.sh": Entry(saved)}) == {"a.sh": Entry(runnable, executable=True)}


def with_text(tmp_path, name, text):
    """Returns the settings of a format's sample task, after replacing its settings file with the text."""
    folder = copy_of(name, tmp_path / name)
    return load_task(write_files(folder, {FORMATS[name].files[0]: text})).spec


@pytest.mark.parametrize(("size", "time"), [("2g", "5400s"), ("2GB", "1h30m"), ("2048 MiB", "90 min")])
def test_sizes_and_durations_in_any_spelling(tmp_path, size, time):
    own = with_text(
        tmp_path, "airlock", f"checks: [{{file: a}}]\nlimits: {{memory: {size}, timeout: {time}}}"
    )
    toml = f'[agent]\n\ttimeout_sec = "{time}"\n[environment]\n\tmemory = "{size}"\n\tstorage_mb = "{size}"'
    harbor = with_text(tmp_path, "harbor", toml)
    cline = with_text(
        tmp_path, "cline", json.dumps({"prompt": "a", "expectedFiles": ["a"], "timeout": time}, indent="\t")
    )
    assert {own.limits.memory, harbor.limits.memory, harbor.limits.disk} == {2 << 30}
    assert {own.limits.timeout, harbor.limits.timeout, cline.limits.timeout} == {5400}


def test_unquoted_words_and_numbers_stay_as_typed_where_text_is_meant(tmp_path):
    own = with_text(tmp_path, "airlock", "tags: [no, 1.10]\nchecks: [{file: a}]")
    harbor = with_text(tmp_path, "harbor", "[agent]\nuser = 1000\n[verifier.env]\nV = 1.10\nB = true")
    cline = with_text(
        tmp_path, "cline", '{"prompt": "Écris 你好", "expectedContent": [{"file": "a b", "contains": 1.10}]}'
    )
    assert own.tags == ["no", "1.10"]
    assert (harbor.user, harbor.grader_env) == ("1000", {"V": "1.10", "B": "true"})
    assert (cline.prompt, cline.checks[0].contains) == ("Écris 你好", "1.10")


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))
REFUSED = {
    "tabs in yaml": ("airlock", "checks:\n\t- file: a", "task.yaml:2: .*spaces, not tabs"),
    "code fence": ("harbor", "```toml\n[agent]\n```", "task.toml:1: .*Remove the ``` lines"),
    "no-break space": ("airlock", "prompt:\xa0a\ntags: []", "Line 1 has a no-break space"),
    "no value": ("airlock", "checks: [{file: a}]\ntags:", "task.yaml:2: 'tags' has no value"),
    "last comma": ("cline", '{"a": [1, 2],\n}', "Remove the comma after the last item"),
    "comment": ("cline", "// Mine\n{}", "Remove the comment"),
    "empty json": ("exercism", "", "The file is empty"),
    "latin-1": ("harbor", b"# \n# caf\xe9", "task.toml:2: is not UTF-8"),
    "latin-1 after a bom": ("harbor", b"\xef\xbb\xbf# \n#\xe9", "task.toml:2: is not UTF-8"),
    "utf-16 with no bom": ("cline", "{}".encode("utf-16-le"), "UTF-16 with no BOM"),
    "alias bomb": ("airlock", ALIAS_BOMB, "fewer aliases"),
    "deep yaml": ("airlock", "a: " + "[" * 100_000, "32 levels"),
    "deep toml": ("harbor", "a = " + "[" * 100_000, "32 levels"),
    "long toml key": ("harbor", "a" + ".a" * 400_000 + " = 1", "32 levels"),
    "deep json": ("cline", '{"a":' * 100_000, "32 levels"),
    "33 levels": ("cline", '{"a":' * 33 + "1" + "}" * 33, "32 levels"),
    "many values": ("exercism", json.dumps({"a": [0] * 50_000}), "over 50000 values"),
    "long number": ("cline", '{"timeout": ' + "9" * 9000 + "}", "not valid JSON"),
    **{f"large {name}": (name, " " * ((1 << 20) + 1), "larger than 1024 KiB") for name in FORMATS},
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_ambiguous_or_past_a_limit_is_refused_with_its_cause(tmp_path, case):
    name, text, message = REFUSED[case]
    with pytest.raises(BadInput, match=message):
        with_text(tmp_path, name, text)


@pytest.mark.parametrize("name", FORMATS)
def test_a_randomly_damaged_file_loads_or_is_refused_by_its_name(tmp_path, name):
    folder = copy_of(name, tmp_path / "task")
    rng = random.Random(7)
    files = {
        folder / path: (folder / path).read_text()
        for path in FORMATS[name].files
        if path.endswith(("ml", "json"))
    }
    refused = 0
    for _ in range(150):
        path = rng.choice(list(files))
        text = files[path]
        start = rng.randrange(len(text))
        damage = rng.choice([*"[]{}:=,.\"'$\n0-", "", "null", "1e999"])
        path.write_text(text[:start] + damage + text[start + rng.randrange(6) :])
        try:
            load_task(folder)
        except BadInput as error:
            assert str(folder) in str(error)
            refused += 1
        path.write_text(text)
    assert 0 < refused < 150
