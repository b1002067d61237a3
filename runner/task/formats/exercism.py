"""Exercism's exercises, as in Aider's polyglot benchmark."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import Field

from runner.documents import Document
from runner.errors import BadInput
from runner.files import bundled, read_text, safe_name
from runner.task.checks import InnerPath
from runner.task.formats.foreign import Foreign, read_json, starting_files, unknown_keys, unsupported
from runner.task.model import REFERENCE, Spec, Task
from runner.task.tree import Entry, Tree, read_tree, with_runnable_scripts

_ANSWERS = (".meta", ".approaches", ".articles", ".docs")
_PROMPT_PARTS = ("introduction.md", "instructions.md", "instructions.append.md")
_REPORT = "test-report.xml"
_PYTHON_SKIP = (
    rb"(?m)^[ \t]*@(unittest\.|pytest\.mark\.)?skip"
    rb"""(\(("[^"]*"|'[^']*'|[^()"'])*\))?[ \t]*(#.*)?\r?\n"""
)


@dataclass(frozen=True)
class Track:
    language: str
    # The paths of tests and their data, beyond those that config.json lists.
    tests: str
    # What holds a test back. Removing it switches the test on.
    brake: bytes | None = None


_TRACKS = {
    ".py": Track("python", r".*_test\.py", _PYTHON_SKIP),
    ".go": Track("go", r".*_test\.go|go\.mod", rb"(?m)^//(go:| \+)build .*\n"),
    # Its image defines EXERCISM_RUN_ALL_TESTS.
    ".cpp": Track("cpp", r".*_test\.cpp"),
    ".rs": Track("rust", r"tests/.*", rb'#\[ignore(\s*=\s*"[^"]*")?\]\s*'),
    ".java": Track("java", r"src/test/.*", rb'@(Disabled|Ignore)\b(\("[^"]*"\))?\s*'),
    ".js": Track("javascript", r".*\.spec\.js|data/.*", rb"(?<![\w.])x(?=(test|it|describe)[(.])"),
}


class Files(Foreign):
    solution: list[InnerPath] = Field(min_length=1)
    test: list[InnerPath] = Field(min_length=1)
    example: list[InnerPath] = []
    exemplar: list[InnerPath] = []
    editor: list[InnerPath] = []
    invalidator: list[InnerPath] = []


class Exercise(Foreign):
    files: Files
    authors: list[str] = []
    contributors: list[str] = []
    blurb: str | None = None
    source: str | None = None
    source_url: str | None = None
    custom: object = None
    forked_from: object = None
    icon: object = None
    language_versions: object = None
    representer: object = None
    test_runner: object = None


def load(folder: Path) -> Task:
    document = read_json(folder / ".meta/config.json")
    exercise = document.parse(Exercise)
    files, suffix = exercise.files, PurePosixPath(exercise.files.test[0]).suffix
    if not (track := _TRACKS.get(suffix)):
        raise unsupported(document.place("files"), f"exercises with {suffix or files.test[0]} tests")
    template = starting_files(folder, *_ANSWERS)
    answers = {f".meta/{path}": entry for path, entry in read_tree(folder / ".meta").items()}
    for path in (*files.test, *files.example, *files.exemplar):
        if path not in template and path not in answers:
            raise BadInput(f"{document.place('files')}: {path} is missing. Add it, or take it off the list.")
    tests = {
        path: Entry(re.sub(track.brake, b"", entry.read())) if track.brake else entry
        for path, entry in template.items()
        if entry.kind == "file" and (path in files.test or re.fullmatch(track.tests, path))
    }
    reference = _reference(files, answers | template)
    is_python = track.language == "python"
    command = "pytest" if is_python else shlex.join(["run-tests", *tests])
    fields = {
        "prompt": _prompt(folder, files, command),
        "tags": [track.language],
        "metadata": exercise.model_dump(
            include={"blurb", "authors", "source", "source_url"}, exclude_none=True
        ),
        # CMake takes the names of the files from the name of the folder.
        "workdir": f"/workspace/{safe_name(folder.name)}" if track.language == "cpp" else "/workspace",
        # Go's exercises on concurrency refuse to run on the one thread that one CPU would give.
        "env": {"GOMAXPROCS": "2"} if track.language == "go" else {},
        "protect": [f"/{path}" for path in dict.fromkeys([*tests, *files.editor]) if path not in reference],
        "checks": [{"pytest": path} for path in tests if re.fullmatch(track.tests, path)]
        if is_python
        else [{"name": "tests", "run": f"JUNIT_FILE={_REPORT} {command}", "junit": _REPORT}],
    }
    return Task(
        name=folder.name,
        folder=folder,
        spec=Document(document.path, fields).parse(Spec),
        template=template | tests,
        grader=with_runnable_scripts(tests) if is_python else {},
        probes={REFERENCE: reference} if reference else {},
        context={}
        if is_python
        else with_runnable_scripts(read_tree(bundled("images") / "toolchains" / track.language)),
        origin="exercism",
        notices=tuple(unknown_keys(exercise, document)),
    )


def _prompt(folder: Path, files: Files, command: str) -> str:
    parts = [folder / ".docs" / name for name in _PROMPT_PARTS]
    texts = [read_text(part).strip() for part in parts if part.exists() or part.name == "instructions.md"]
    texts.append(
        f"---\n\nWrite your solution in {', '.join(files.solution)}. Keep the names that the tests use, and "
        f"leave the tests as they are. Every test must pass, bonus tests included: `{command}` runs them.\n"
    )
    return "\n\n".join(texts)


def _reference(files: Files, known: Tree) -> dict[str, Entry]:
    """Each example goes over the stub with its suffix. Java's keep their names, as some add classes."""
    reference = {}
    for example in (*files.example, *files.exemplar):
        stubs = [
            stub for stub in files.solution if PurePosixPath(stub).suffix == PurePosixPath(example).suffix
        ]
        if example.startswith(".meta/src/reference/"):
            stubs = [example.replace(".meta/src/reference/", "src/main/")]
        if stubs:
            reference[stubs[0]] = known[example]
    if manifest := known.get(".meta/Cargo-example.toml"):
        reference["Cargo.toml"] = manifest
    return reference
