"""Finds and loads the tasks that a path, a bundled name or a git URL stands for."""

import importlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from runner.errors import BadInput, suggest
from runner.files import MAX_TEXT_BYTES, bundled, cache_dir, decode, link, safe_name
from runner.task.formats import terminal_bench_1
from runner.task.formats.terminal_bench_1 import TerminalBench1Task
from runner.task.git import checkout, is_url
from runner.task.git import locate as locate_commit
from runner.task.left_out import LeftOutTask, UnsupportedTask, count_left_out, names_by_reason, refusal
from runner.task.links import link_problems
from runner.task.model import Task
from runner.task.tree import CLUTTER, OUTPUT_MARKER
from runner.text import listed

DEFAULT_SUITE = "smoke"
_MAX_NAMES_SHOWN = 20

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
# A file with one of these endings holds SWE-bench's rows.
_ROWS_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")


@dataclass(frozen=True)
class FoundTask:
    """Stands for a task that has been found, and is read only if it is chosen."""

    # The last part names the task. It is the task's folder, or FILE/ID for one of the many tasks of a file.
    path: Path
    load: Callable[[], Task]


class TaskList(list[Task]):
    """Holds the chosen tasks, and remembers those that were left out, so that a run can report them."""

    def __init__(self, tasks: Iterable[Task] = (), left_out: Iterable[LeftOutTask] = ()) -> None:
        super().__init__(tasks)
        self.left_out = list(left_out)
        self.warnings: list[str] = []

    def describe_choice(self) -> list[str]:
        """Returns the lines that tell the user what was left out, and which patterns matched nothing."""
        lines = [f"{count_left_out(self.left_out)}:"] if self.left_out else []
        for reason, names in names_by_reason(self.left_out).items():
            lines.append(f"  {listed(names, _MAX_NAMES_SHOWN)}: {reason}")
        return [*self.warnings, *lines]


def load_tasks(
    sources: Sequence[str | Path],
    tags: Sequence[str] = (),
    names: Sequence[str] = (),
    *,
    exclude: Sequence[str] = (),
    skip_unsupported: bool = False,
    only: Collection[str] | None = None,
) -> TaskList:
    """Loads the tasks of some sources. `tags` and the patterns in `names` narrow the choice.

    Tasks that match a pattern in `exclude` are left out unread, and `skip_unsupported` leaves out those that
    need a feature which Airlock lacks. Any other task that does not load is an error, and one BadInput
    describes them all. `only` holds the exact names to choose among, of which the sources may have none.
    """
    if any(isinstance(patterns, str) for patterns in (sources, tags, names, exclude)):
        raise BadInput("`sources`, `tags`, `names` and `exclude` are lists. Put the text in brackets.")
    tasks, problems = _load_chosen(sources, names, exclude, skip_unsupported, only)
    for task in tasks:
        if messages := list(link_problems(task)):
            problems[task.name] = BadInput("\n".join(messages))
    if problems:
        raise refusal(problems, sum(task.name not in problems for task in tasks))
    known_tags = {tag for task in tasks for tag in task.spec.tags}
    if tags and tasks:
        if known_tags.isdisjoint(tags):
            raise BadInput(f"No task has the tag {' or '.join(tags)}. {suggest(tags[0], known_tags)}")
        tasks[:] = [task for task in tasks if set(tags) & set(task.spec.tags)]
    return tasks


def load_task(source: str | Path) -> Task:
    """Loads a source that must hold exactly one task."""
    first, *others = load_tasks([source])
    if others:
        raise BadInput(f"{source} holds {len(others) + 1} tasks. Name one, such as {first.folder}.")
    return first


def load_each(
    sources: Sequence[str | Path],
    names: Sequence[str] = (),
    *,
    exclude: Sequence[str] = (),
    skip_unsupported: bool = False,
) -> tuple[TaskList, dict[str, str]]:
    """Returns the tasks that load, and the error message of each other task by its name."""
    tasks, problems = _load_chosen(sources, names, exclude, skip_unsupported)
    if problems and not tasks and all(isinstance(error, TerminalBench1Task) for error in problems.values()):
        raise refusal(problems, usable_count=0)
    return tasks, {name: str(error) for name, error in problems.items()}


def _load_chosen(
    sources: Sequence[str | Path],
    names: Sequence[str],
    exclude: Sequence[str],
    skip_unsupported: bool,
    only: Collection[str] | None = None,
) -> tuple[TaskList, dict[str, BadInput]]:
    """Loads the tasks that the patterns choose. Returns them, and the error of each that does not load."""
    found = _with_unique_names([task for source in sources or [DEFAULT_SUITE] for task in _find(str(source))])
    chosen = {name: task for name, task in found.items() if not names or _first_match(names, name, task)}
    if not chosen:
        raise BadInput(f"No task's name matches {' or '.join(names)}. {_suggest_task(names[0], found)}")
    tasks = TaskList()
    for pattern in exclude:
        if not any(_first_match([pattern], name, task) for name, task in found.items()):
            tasks.warnings.append(f"--exclude {pattern} matches no task. {_suggest_task(pattern, found)}")
    problems = {}
    for name, task in chosen.items():
        if only is not None and name not in only:
            continue
        if excluded_by := _first_match(exclude, name, task):
            reason = f"excluded by the pattern '{excluded_by}'"
            tasks.left_out.append(LeftOutTask(task=name, cause="excluded", reason=reason))
            continue
        try:
            tasks.append(replace(task.load(), name=name))
        except BadInput as error:
            problems[name] = error
    if tasks.left_out and not tasks and not problems:
        raise BadInput(f"--exclude {' '.join(exclude)} leaves no task. Exclude fewer.")
    # If no task would remain, the refusal says more than an empty run does.
    if skip_unsupported and tasks:
        for name, problem in list(problems.items()):
            if isinstance(problem, UnsupportedTask):
                tasks.left_out.append(LeftOutTask(task=name, cause="unsupported", reason=problem.reason))
                del problems[name]
    return tasks, problems


def _first_match(patterns: Sequence[str], name: str, task: FoundTask) -> str | None:
    """Returns the first pattern that matches a task's name, its folder's name or the end of its path."""
    for pattern in patterns:
        if pattern == name or fnmatch(name, pattern) or fnmatch(task.path.name, pattern):
            return pattern
        # A shell completes a task's name to a path, such as tasks/fix-add/.
        if "/" in pattern and Path(pattern).name and task.path.match(pattern):
            return pattern
    return None


def _suggest_task(pattern: str, names: Collection[str]) -> str:
    if len(names) <= _MAX_NAMES_SHOWN or get_close_matches(pattern, names, n=1):
        return suggest(pattern, names)
    return f"The tasks are {listed(list(names))}."


def _find(source: str) -> list[FoundTask]:
    """Returns every task of a source, without reading any. Raises BadInput if there is none."""
    path = Path(source).expanduser()
    if _is_rows_file(path):
        return list(_rows_of(path).values())
    if _is_rows_file(path.parent):
        rows = _rows_of(path.parent)
        if path.name not in rows:
            raise BadInput(f"{path.parent} has no row '{path.name}'. {_suggest_task(path.name, rows)}")
        return [rows[path.name]]
    return [FoundTask(folder, partial(_load, folder)) for folder in task_folders(source)]


def is_still_at(path: Path) -> bool:
    """Returns whether there is a task's folder at a path, or a file with the row that it names."""
    return path.is_dir() or (_is_rows_file(path.parent) and path.name in _rows_of(path.parent))


def names_rows(source: str) -> bool:
    """Returns whether a source is a file of SWE-bench's rows, or one row of such a file."""
    path = Path(source).expanduser()
    return _is_rows_file(path) or _is_rows_file(path.parent)


def _is_rows_file(path: Path) -> bool:
    """A JSON file that is a part of a task's folder stands for that task, as its other files do."""
    if path.suffix.lower() not in _ROWS_SUFFIXES or not path.is_file():
        return False
    return path.name not in ("config.json", "tests.json")


def _rows_of(file: Path) -> dict[str, FoundTask]:
    # Importing only the format in use saves start-up time.
    from runner.task.formats.swebench.rows import loaders

    # A download cache links each file to one that is named by its hash, and has no ending.
    file = file.parent.resolve() / file.name
    return {name: FoundTask(file / name, load) for name, load in loaders(file).items()}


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
    if source not in known and path.suffix.lower() in _ROWS_SUFFIXES:
        raise BadInput(f"{source}: there is no such file. Check the path.")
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
    except BadInput:
        if terminal_bench_1.recognises(folder):
            raise TerminalBench1Task(folder) from None
        swebench = importlib.import_module("runner.task.formats.swebench.folder")
        if spec_file != "task.yaml" or not swebench.recognises(folder):
            raise
        task = swebench.load(folder)
    return task


def _with_unique_names(found: list[FoundTask]) -> dict[str, FoundTask]:
    """Names each task after its folder. Parent folders, or else a number, keep the names unique."""
    folders = {task.path: task for task in found}
    same_name = defaultdict(list)
    for folder in folders:
        same_name[_name_on_disk(folder.name)].append(folder)
    named = {}
    times_used = Counter[str]()
    for folder, task in folders.items():
        name = _name_among(folder, same_name[_name_on_disk(folder.name)])
        key = _name_on_disk(name)
        times_used[key] += 1
        if times_used[key] > 1:
            name += f"-{times_used[key]}"
        named[name] = task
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
