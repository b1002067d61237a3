"""Loads an Exercism exercise, such as those of Aider's polyglot benchmark."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import Field

from runner.documents import Document
from runner.errors import BadInput
from runner.files import bundled, read_text, safe_name
from runner.task.checks import InnerPath
from runner.task.formats.foreign import LenientModel, read_json, starting_files, unknown_keys, unsupported
from runner.task.model import REFERENCE, Task, TaskSpec
from runner.task.tree import Entry, Tree, read_tree, with_runnable_scripts

# These hold solutions and hints, so the agent never gets them.
_HIDDEN_FOLDERS = (".meta", ".approaches", ".articles", ".docs")
_PROMPT_PARTS = ("introduction.md", "instructions.md", "instructions.append.md")
_REPORT = "test-report.xml"
# This matches a line with a skip decorator that has no condition.
_PYTHON_SKIP = (
    rb"(?m)^[ \t]*@(unittest\.|pytest\.mark\.)?skip"
    rb"""(\(("[^"]*"|'[^']*'|[^()"'])*\))?[ \t]*(#.*)?\r?\n"""
)


@dataclass(frozen=True)
class ExercismTrack:
    """Describes how the exercises of one programming language lay out and disable their tests."""

    language: str
    # This matches the paths of tests and their data, beyond those that config.json lists.
    test_paths: str
    # Exercism disables most tests for learners. Removing what this matches enables them.
    skip_marker: bytes | None = None


# The suffix of an exercise's first test file selects its track.
_TRACKS = {
    ".py": ExercismTrack("python", r".*_test\.py", _PYTHON_SKIP),
    ".go": ExercismTrack("go", r".*_test\.go|go\.mod", rb"(?m)^//(go:| \+)build .*\n"),
    # C++ needs no marker removed, since its image defines EXERCISM_RUN_ALL_TESTS.
    ".cpp": ExercismTrack("cpp", r".*_test\.cpp"),
    ".rs": ExercismTrack("rust", r"tests/.*", rb'#\[ignore(\s*=\s*"[^"]*")?\]\s*'),
    ".java": ExercismTrack("java", r"src/test/.*", rb'@(Disabled|Ignore)\b(\("[^"]*"\))?\s*'),
    ".js": ExercismTrack("javascript", r".*\.spec\.js|data/.*", rb"(?<![\w.])x(?=(test|it|describe)[(.])"),
}


class ExercismFiles(LenientModel):
    """Lists an exercise's files by role. `solution` names the stubs; `example` or `exemplar` the answer."""

    solution: list[InnerPath] = Field(min_length=1)
    test: list[InnerPath] = Field(min_length=1)
    example: list[InnerPath] = []
    exemplar: list[InnerPath] = []
    editor: list[InnerPath] = []
    invalidator: list[InnerPath] = []


class ExercismExercise(LenientModel):
    """Holds the content of .meta/config.json. Unused keys are listed so that they cause no warning."""

    files: ExercismFiles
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
    exercise = document.parse(ExercismExercise)
    files = exercise.files
    track = _track_of(files, document)
    template = starting_files(folder, *_HIDDEN_FOLDERS)
    meta = {f".meta/{path}": entry for path, entry in read_tree(folder / ".meta").items()}
    all_files = meta | template
    for path in (*files.test, *files.example, *files.exemplar):
        if path not in all_files:
            raise BadInput(f"{document.place('files')}: {path} is missing. Add it, or take it off the list.")
    tests = _enabled_tests(template, files, track)
    reference = _reference(files, all_files)

    checks: list[dict[str, str]]
    grader: Tree = {}
    context: Tree = {}
    if track.language == "python":
        command = "pytest"
        checks = [{"pytest": path} for path in tests if re.fullmatch(track.test_paths, path)]
        grader = with_runnable_scripts(tests)
    else:
        # Each other language has an image with its toolchain and a `run-tests` script.
        command = shlex.join(["run-tests", *tests])
        checks = [{"name": "tests", "run": f"JUNIT_FILE={_REPORT} {command}", "junit": _REPORT}]
        context = with_runnable_scripts(read_tree(bundled("images") / "toolchains" / track.language))

    metadata = exercise.model_dump(include={"blurb", "authors", "source", "source_url"}, exclude_none=True)
    settings = {
        "prompt": _prompt(folder, files, command),
        "tags": [track.language],
        "metadata": metadata,
        # CMake takes the names of the files from the name of the folder.
        "workdir": f"/workspace/{safe_name(folder.name)}" if track.language == "cpp" else "/workspace",
        # Go's exercises on concurrency refuse to run on the one thread that one CPU would give.
        "env": {"GOMAXPROCS": "2"} if track.language == "go" else {},
        "protect": [f"/{path}" for path in dict.fromkeys([*tests, *files.editor]) if path not in reference],
        "checks": checks,
    }
    return Task(
        name=folder.name,
        folder=folder,
        spec=Document(document.path, settings).parse(TaskSpec),
        template=template | tests,
        grader=grader,
        probes={REFERENCE: reference} if reference else {},
        context=context,
        origin="exercism",
        notices=tuple(unknown_keys(exercise, document)),
    )


def _track_of(files: ExercismFiles, document: Document) -> ExercismTrack:
    suffix = PurePosixPath(files.test[0]).suffix
    if suffix not in _TRACKS:
        raise unsupported(document.place("files"), f"exercises with {suffix or files.test[0]} tests")
    return _TRACKS[suffix]


def _enabled_tests(template: Tree, files: ExercismFiles, track: ExercismTrack) -> dict[str, Entry]:
    """Returns the test files of a template, with the markers that disable tests removed."""
    tests = {}
    for path, entry in template.items():
        is_test = path in files.test or re.fullmatch(track.test_paths, path)
        if entry.kind == "file" and is_test:
            tests[path] = Entry(re.sub(track.skip_marker, b"", entry.read())) if track.skip_marker else entry
    return tests


def _prompt(folder: Path, files: ExercismFiles, command: str) -> str:
    parts = [folder / ".docs" / name for name in _PROMPT_PARTS]
    # Only instructions.md is required, and reading it reports that it is missing.
    texts = [read_text(part).strip() for part in parts if part.exists() or part.name == "instructions.md"]
    texts.append(
        f"---\n\nWrite your solution in {', '.join(files.solution)}. Keep the names that the tests use, and "
        f"leave the tests as they are. Every test must pass, bonus tests included: `{command}` runs them.\n"
    )
    return "\n\n".join(texts)


def _reference(files: ExercismFiles, all_files: Tree) -> dict[str, Entry]:
    """Returns the files of the example solution, at the paths where they belong in the workspace."""
    reference = {}
    for example in (*files.example, *files.exemplar):
        if path := _workspace_path(example, files.solution):
            reference[path] = all_files[example]
    if manifest := all_files.get(".meta/Cargo-example.toml"):
        reference["Cargo.toml"] = manifest
    return reference


def _workspace_path(example: str, stubs: list[str]) -> str | None:
    """Returns the path of the stub that an example file replaces, which is the first one with its suffix."""
    # Java's examples keep their names, since some of them add classes.
    if example.startswith(".meta/src/reference/"):
        return example.replace(".meta/src/reference/", "src/main/")
    suffix = PurePosixPath(example).suffix
    return next((stub for stub in stubs if PurePosixPath(stub).suffix == suffix), None)
