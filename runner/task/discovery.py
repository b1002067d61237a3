"""Finds and loads the tasks that a path, a bundled name or a git URL stands for."""

import fnmatch
import importlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.errors import BadInput, suggest
from runner.files import MAX_TEXT_BYTES, bundled, cache_dir, decode, link, safe_name
from runner.task.git import checkout, is_url
from runner.task.git import locate as locate_commit
from runner.task.links import link_problems
from runner.task.model import Task
from runner.task.tree import CLUTTER, OUTPUT_MARKER

DEFAULT_SUITE = "smoke"

# This maps the file that makes a folder a task to the module of `formats` that loads it.
FORMATS = {
    "task.yaml": "native",
    "task.yml": "native",
    "task.toml": "harbor",
    ".meta/config.json": "exercism",
    "config.json": "cline",
}
# A folder that has these parts but lacks that file is a broken task, which is reported and not skipped.
_TYPICAL_PARTS = {
    "task.yaml": ("prompt.md", "template", "grader", "probes"),
    "task.toml": ("instruction.md", "environment/Dockerfile", "solution/solve.sh", "tests/test.sh"),
    ".meta/config.json": (".meta", ".docs/instructions.md"),
    "config.json": ("template", "workspace"),
}
# The parts of a Cline scenario have names so common that they mark a task only among other tasks.
_DISTINCTIVE_SPEC_FILES = ("task.yaml", "task.toml", ".meta/config.json")


def load_tasks(
    sources: Sequence[str | Path], tags: Sequence[str] = (), names: Sequence[str] = ()
) -> list[Task]:
    """Loads the tasks of some sources. `tags` and the patterns in `names` narrow the choice.

    A broken task is never skipped. One BadInput lists the problems of them all.
    """
    tasks, problems = load_each(sources, names)
    messages = list(problems.values())
    for task in tasks:
        messages += link_problems(task)
    if messages:
        raise BadInput("\n".join(messages))
    chosen = [task for task in tasks if not tags or set(tags) & set(task.spec.tags)]
    if not chosen:
        known = {tag for task in tasks for tag in task.spec.tags}
        raise BadInput(f"No task has the tag {' or '.join(tags)}. {suggest(tags[0], known)}")
    return chosen


def load_task(source: str | Path) -> Task:
    """Loads a source that must hold exactly one task."""
    first, *others = load_tasks([source])
    if others:
        raise BadInput(f"{source} holds {len(others) + 1} tasks. Name one, such as {first.folder}.")
    return first


def load_each(sources: Sequence[str | Path], names: Sequence[str] = ()) -> tuple[list[Task], dict[str, str]]:
    """Returns the tasks that load, and the error message of each other task by its name."""
    found = [folder for source in sources or [DEFAULT_SUITE] for folder in task_folders(str(source))]
    folders = _with_unique_names(found)
    tasks = []
    problems = {}
    for name, folder in folders.items():
        if names and not _matches_any(name, names) and not _matches_any(folder.name, names):
            continue
        try:
            tasks.append(replace(_load(folder), name=name))
        except BadInput as error:
            problems[name] = str(error)
    if not tasks and not problems:
        raise BadInput(f"No task's name matches {' or '.join(names)}. {suggest(names[0], folders)}")
    return tasks, problems


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def task_folders(source: str) -> list[Path]:
    """Returns the folder of every task in a source. Raises BadInput if there is none."""
    found = list(_search(locate(source)))
    if not found:
        raise BadInput(
            f"{source} holds no task. A task is a folder with one of {', '.join(FORMATS)}. "
            "`airlock new` makes one."
        )
    return found


def locate(source: str) -> Path:
    """Returns the folder that a path, a bundled name or a git URL stands for."""
    if is_url(source):
        return _from_url(source)
    path = Path(source).expanduser()
    if path.exists():
        return (path.parent if path.is_file() else path).resolve()
    known = bundled_tasks()
    if source not in known:
        nearby = [str(folder) for folder in path.parent.glob("[!.]*") if folder.is_dir()]
        similar = [name for name in known if ("/" in name) == ("/" in source)]
        hint = suggest(source, nearby + similar)
        raise BadInput(f"'{source}' is neither a folder nor a bundled task. {hint}")
    return known[source]


def bundled_tasks() -> dict[str, Path]:
    """Returns the bundled suites and tasks, under names of the forms `SUITE`, `TASK` and `SUITE/TASK`."""
    root = bundled("tasks")
    suites = [suite for suite in sorted(root.iterdir()) if suite.is_dir()]
    tasks = [task for suite in suites for task in sorted(suite.iterdir()) if (task / "task.yaml").is_file()]
    by_name = {folder.name: folder for folder in tasks + suites}
    by_path = {str(task.relative_to(root)): task for task in tasks}
    return by_name | by_path


def _from_url(source: str) -> Path:
    """Checks out a source of the form `URL[@COMMIT][#folder]`, and returns that folder."""
    address, _, inner = source.partition("#")
    url, _, ref = address.rpartition("@")
    # Without a path before it, the @ follows a user name, as in git@host:path or ssh://git@host/path.
    follows_user_name = ":" in ref or ("://" in url and "/" not in url.partition("://")[2])
    if not url or follows_user_name:
        url = address
        ref = "HEAD"
    repo, commit = locate_commit(url, ref, Path.cwd())
    root = checkout(repo, commit)
    # A task is named after its folder. A checkout's folder is a commit id, so a link gives it a better name.
    named = cache_dir("named", root.name) / safe_name(Path(url).name.removesuffix(".git"))
    link(named, root)
    folder = named / inner.strip("/")
    if not folder.is_dir() or not folder.resolve().is_relative_to(root.resolve()):
        raise BadInput(f"{address} has no folder '{inner}'. Check the part after the #.")
    return folder


def _search(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields the folders of the tasks at or below `folder`, broken ones included.

    `parents` holds the real paths of the folders above, so that a link back up cannot cause a loop.
    """
    if _spec_file(folder) or any(_count_parts(folder, name) > 1 for name in _DISTINCTIVE_SPEC_FILES):
        yield folder
        return
    is_output_folder = bool(parents) and (folder / OUTPUT_MARKER).exists()
    if folder.resolve() in parents or is_output_folder:
        return
    found = {child: list(_search(child, (*parents, folder.resolve()))) for child in _subfolders(folder)}
    is_suite = any(tasks == [child] for child, tasks in found.items())
    for child, tasks in found.items():
        yield from tasks
        # Among tasks, one typical part is enough to take a folder for a broken task.
        if is_suite and not tasks and any(_count_parts(child, name) for name in _TYPICAL_PARTS):
            yield child


def _subfolders(folder: Path) -> Iterator[Path]:
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith(".") and child.name not in CLUTTER:
            yield child


def _spec_file(folder: Path) -> str | None:
    """Returns the name of the file that makes this folder a task, if it has one."""
    name = next((name for name in FORMATS if (folder / name).is_file()), None)
    if name == "config.json" and not _is_cline_scenario(folder):
        return None
    return name


def _is_cline_scenario(folder: Path) -> bool:
    """Distinguishes a Cline scenario from the many other things that have a config.json.

    A scenario's folder holds nothing else but a scenario's parts, or its config.json has a scenario's keys.
    """
    scenario_names = {"config.json", *_TYPICAL_PARTS["config.json"], *CLUTTER}
    if all(path.name in scenario_names for path in folder.iterdir()):
        return True
    with (folder / "config.json").open("rb") as file:
        # Without its NULs, a file that the loader will refuse for them is still found, and so is reported.
        text = decode(file.read(MAX_TEXT_BYTES)).replace("\0", "")
    return re.search(r'"(prompt|expectedFiles|expectedContent)"\s*:', text) is not None


def _count_parts(folder: Path, spec_file: str) -> int:
    """Counts how many of a format's typical parts the folder has."""
    return sum((folder / part).exists() for part in _TYPICAL_PARTS[spec_file])


def _load(folder: Path) -> Task:
    spec_file = _spec_file(folder)
    if not spec_file:
        counts = {name: _count_parts(folder, name) for name in _TYPICAL_PARTS}
        wanted = " or ".join(name for name, count in counts.items() if count == max(counts.values()))
        raise BadInput(f"{folder}: looks like a task, but has no {wanted}. Add one, or move the folder away.")
    # Importing only the format in use saves start-up time.
    loader = importlib.import_module(f"runner.task.formats.{FORMATS[spec_file]}")
    try:
        task: Task = loader.load(folder)
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be read ({error.strerror}). Check its mode.") from None
    return task


def _with_unique_names(folders: list[Path]) -> dict[str, Path]:
    """Names each task after its folder. Parent folders, or else a number, keep the names unique."""
    folders = list(dict.fromkeys(folders))
    same_name = defaultdict(list)
    for folder in folders:
        same_name[_name_on_disk(folder.name)].append(folder)
    named = {}
    times_used = Counter[str]()
    for folder in folders:
        name = _name_among(folder, same_name[_name_on_disk(folder.name)])
        key = _name_on_disk(name)
        times_used[key] += 1
        if times_used[key] > 1:
            name += f"-{times_used[key]}"
        named[name] = folder
    return named


def _name_on_disk(name: str) -> str:
    """Returns what a task's name comes to as a folder of a run, on a file system that ignores case."""
    return safe_name(name).casefold()


def _name_among(folder: Path, group: list[Path]) -> str:
    """Returns a folder's name, prefixed with each parent that helps to distinguish the folders of `group`."""

    def count_distinct_endings(length: int) -> int:
        return len({other.parts[-length:] for other in group})

    parts = [folder.name]
    for length in range(2, len(folder.parts)):
        if count_distinct_endings(length) > count_distinct_endings(length - 1):
            parts.insert(0, folder.parts[-length])
    return "/".join(parts)
