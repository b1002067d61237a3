"""From what the user typed to loaded tasks."""

import fnmatch
import importlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.errors import BadInput, suggest
from runner.files import MAX_TEXT_BYTES, bundled, cache_dir, link, safe_name
from runner.task.git import checkout, is_url
from runner.task.git import locate as locate_commit
from runner.task.links import link_problems
from runner.task.model import Task
from runner.task.tree import CLUTTER, OUTPUT_MARKER

DEFAULT_SUITE = "smoke"


# The file that makes a folder a task, and the module that loads it. A module is imported when first needed.
FORMATS = {
    "task.yaml": "native",
    "task.yml": "native",
    "task.toml": "harbor",
    ".meta/config.json": "exercism",
    "config.json": "cline",
}
# What is left of a task that lost that file.
_OTHER_PARTS = {
    "task.yaml": ("prompt.md", "template", "grader", "probes"),
    "task.toml": ("instruction.md", "environment/Dockerfile", "solution/solve.sh", "tests/test.sh"),
    ".meta/config.json": (".meta", ".docs/instructions.md"),
    "config.json": ("template", "workspace"),
}


def load_tasks(
    sources: Sequence[str | Path], tags: Sequence[str] = (), names: Sequence[str] = ()
) -> list[Task]:
    """Raises one error for all broken tasks: none is ever skipped."""
    tasks, problems = load_each(sources, names)
    if messages := [*problems.values(), *(problem for task in tasks for problem in link_problems(task))]:
        raise BadInput("\n".join(messages))
    chosen = [task for task in tasks if not tags or set(tags) & set(task.spec.tags)]
    if not chosen:
        known = {tag for task in tasks for tag in task.spec.tags}
        raise BadInput(f"No task has the tag {' or '.join(tags)}. {suggest(tags[0], known)}")
    return chosen


def load_task(source: str | Path) -> Task:
    first, *others = load_tasks([source])
    if others:
        raise BadInput(f"{source} holds {len(others) + 1} tasks. Name one, such as {first.folder}.")
    return first


def load_each(sources: Sequence[str | Path], names: Sequence[str] = ()) -> tuple[list[Task], dict[str, str]]:
    """The tasks that load, and by name what is wrong with each of the others."""
    folders = _named(
        [folder for source in sources or [DEFAULT_SUITE] for folder in task_folders(str(source))]
    )
    tasks, problems = [], {}
    for name, folder in folders.items():
        if names and not any(fnmatch.fnmatch(n, pattern) for pattern in names for n in (name, folder.name)):
            continue
        try:
            tasks.append(replace(_load(folder), name=name))
        except BadInput as error:
            problems[name] = str(error)
    if not tasks and not problems:
        raise BadInput(f"No task's name matches {' or '.join(names)}. {suggest(names[0], folders)}")
    return tasks, problems


def task_folders(source: str) -> list[Path]:
    found = list(_search(locate(source)))
    if not found:
        raise BadInput(
            f"{source} holds no task. A task is a folder with one of {', '.join(FORMATS)}. "
            "`airlock new` makes one."
        )
    return found


def locate(source: str) -> Path:
    """The folder that a path, a bundled name or a git URL stands for."""
    if is_url(source):
        return _from_url(source)
    path = Path(source).expanduser()
    if path.exists():
        return (path.parent if path.is_file() else path).resolve()
    known = bundled_tasks()
    if source not in known:
        nearby = [str(folder) for folder in path.parent.glob("[!.]*") if folder.is_dir()]
        hint = suggest(source, [*nearby, *(name for name in known if ("/" in name) == ("/" in source))])
        raise BadInput(f"'{source}' is neither a folder nor a bundled task. {hint}")
    return known[source]


def bundled_tasks() -> dict[str, Path]:
    """Suites and tasks, by each name that they go by."""
    root = bundled("tasks")
    suites = [suite for suite in sorted(root.iterdir()) if suite.is_dir()]
    tasks = [task for suite in suites for task in sorted(suite.iterdir()) if (task / "task.yaml").is_file()]
    return {folder.name: folder for folder in tasks + suites} | {str(t.relative_to(root)): t for t in tasks}


def _from_url(source: str) -> Path:
    """`URL[@COMMIT][#folder]`"""
    address, _, inner = source.partition("#")
    url, _, ref = address.rpartition("@")
    # Without a path before it, the @ belongs to a user name.
    if not url or ":" in ref or ("://" in url and "/" not in url.partition("://")[2]):
        url, ref = address, "HEAD"
    root = checkout(*locate_commit(url, ref, Path.cwd()))
    # A task is named after its folder, and a checkout's is named after its commit.
    named = cache_dir("named", root.name) / safe_name(Path(url).name.removesuffix(".git"))
    link(named, root)
    folder = named / inner.strip("/")
    if not folder.is_dir() or not folder.resolve().is_relative_to(root.resolve()):
        raise BadInput(f"{address} has no folder '{inner}'. Check the part after the #.")
    return folder


def _search(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    if _spec_file(folder) or any(
        _parts_found(folder, spec) > 1 for spec in ("task.yaml", "task.toml", ".meta/config.json")
    ):
        yield folder
        return
    if folder.resolve() in parents or (parents and (folder / OUTPUT_MARKER).exists()):
        return
    children = [
        c for c in sorted(folder.iterdir()) if c.is_dir() and c.name[0] != "." and c.name not in CLUTTER
    ]
    found = {child: list(_search(child, (*parents, folder.resolve()))) for child in children}
    is_suite = any(tasks == [child] for child, tasks in found.items())
    for child, tasks in found.items():
        # Among tasks, one part is enough to tell a broken task from a folder of something else.
        if is_suite and not tasks and any(_parts_found(child, spec) for spec in _OTHER_PARTS):
            tasks = [child]
        yield from tasks


def _spec_file(folder: Path) -> str | None:
    name = next((name for name in FORMATS if (folder / name).is_file()), None)
    return None if name == "config.json" and not _is_scenario(folder) else name


def _is_scenario(folder: Path) -> bool:
    """Much else is named config.json. A scenario's has its keys, or only its folders beside it."""
    if all(path.name in ("config.json", *_OTHER_PARTS["config.json"], *CLUTTER) for path in folder.iterdir()):
        return True
    with (folder / "config.json").open("rb") as file:
        start = file.read(MAX_TEXT_BYTES).replace(b"\0", b"")
    return re.search(rb'"(prompt|expectedFiles|expectedContent)"\s*:', start) is not None


def _parts_found(folder: Path, spec: str) -> int:
    return sum((folder / part).exists() for part in _OTHER_PARTS[spec])


def _load(folder: Path) -> Task:
    if not (spec := _spec_file(folder)):
        most = max(_parts_found(folder, spec) for spec in _OTHER_PARTS)
        wanted = " or ".join(spec for spec in _OTHER_PARTS if _parts_found(folder, spec) == most)
        raise BadInput(f"{folder}: looks like a task, but has no {wanted}. Add one, or move the folder away.")
    try:
        task: Task = importlib.import_module(f"runner.task.formats.{FORMATS[spec]}").load(folder)
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be read ({error.strerror}). Check its mode.") from None
    return task


def _named(folders: list[Path]) -> dict[str, Path]:
    """Tasks of one name are told apart by the nearest parent folders in which they differ."""
    unique = list(dict.fromkeys(folders))
    namesakes: dict[str, list[Path]] = {}
    for folder in unique:
        namesakes.setdefault(safe_name(folder.name).casefold(), []).append(folder)
    named, used = {}, Counter[str]()
    for folder in unique:
        group = namesakes[safe_name(folder.name).casefold()]
        parts = [folder.name]
        for up in range(2, len(folder.parts)):
            if len({other.parts[-up:] for other in group}) > len({other.parts[1 - up :] for other in group}):
                parts.insert(0, folder.parts[-up])
        name = "/".join(parts)
        used[key := safe_name(name).casefold()] += 1
        named[name if used[key] == 1 else f"{name}-{used[key]}"] = folder
    return named
