"""The consistency of a task collection, or of any git repository."""

import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from runner.authoring.audit_documents import Page, as_names, read_mapping, read_page
from runner.errors import BadInput
from runner.task.discovery import task_folders
from runner.task.git import git
from runner.task.tree import read_tree

# What lies in these is a task's material, and may repeat an identifier or hold a broken link on purpose.
_EXEMPT = {"template", "templates", "probes"}
_PROMPTS = ("prompt.md", "instruction.md")
_RELATIONS = ("related", "related_documents", "supersedes", "superseded_by", "depends_on")
_INDEX_PAGES = ("readme.md", "index.md")
_INDEX_LISTS = {f"{stem}.{tail}" for stem in ("index", "suite") for tail in ("yaml", "yml", "json")}
_NOT_TASK_METADATA = {"prompt", "checks", "metadata"}


@dataclass
class Adoption:
    files: int = 0
    with_metadata: int = 0
    # How many files have each field.
    fields: dict[str, int] = field(default_factory=dict)


@dataclass
class Audit:
    root: str
    files: int = 0
    tasks: list[str] = field(default_factory=list)
    identifiers: dict[str, list[str]] = field(default_factory=dict)
    case_collisions: list[list[str]] = field(default_factory=list)
    duplicate_identifiers: dict[str, list[str]] = field(default_factory=dict)
    broken_links: list[dict[str, Any]] = field(default_factory=list)
    index_disagreements: list[str] = field(default_factory=list)
    # The rest is reported, and fails nothing.
    metadata_adoption: dict[str, Adoption] = field(default_factory=dict)
    unresolved_relations: list[dict[str, str]] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        return [
            *(f"{' and '.join(paths)} differ only by case. Rename one." for paths in self.case_collisions),
            *(
                f"the identifier {name} is used by {' and '.join(paths)}. Change one."
                for name, paths in self.duplicate_identifiers.items()
            ),
            *(
                "{source}:{line}: the link to {target} is broken.".format(**link)
                for link in self.broken_links
            ),
            *self.index_disagreements,
        ]

    @property
    def notes(self) -> list[str]:
        unresolved = "{source}: `{field}` names {target}, which is no identifier, task or file."
        return [*(unresolved.format(**relation) for relation in self.unresolved_relations), *self.unread]

    def as_json(self) -> dict[str, object]:
        return {"passed": not self.problems, "problems": self.problems} | asdict(self)


def audit(root: Path) -> Audit:
    paths = _paths(root)
    found = Audit(str(root), len(paths), case_collisions=_case_collisions(paths))
    with suppress(BadInput):
        folders = task_folders(str(root))
        found.tasks = [f.relative_to(root).as_posix() for f in folders if f.is_relative_to(root)]
    pages = dict(_pages(root, paths, found))
    for path, page in pages.items():
        for name in as_names(page.metadata.get("id") or page.metadata.get("identifier")):
            found.identifiers.setdefault(name, []).append(path)
        is_prompt = posixpath.basename(path) in _PROMPTS and (posixpath.dirname(path) or ".") in found.tasks
        found.broken_links += [
            {"source": path, "line": line, "target": target}
            for line, target in page.links
            if not is_prompt and not _resolves(root, path, target)
        ]
    found.duplicate_identifiers = {name: users for name, users in found.identifiers.items() if len(users) > 1}
    found.index_disagreements = list(_index_disagreements(root, pages, found.tasks))
    found.metadata_adoption = _adoption(pages)
    known = {*found.identifiers, *map(posixpath.basename, found.tasks)}
    found.unresolved_relations = [
        {"source": path, "field": key, "target": target}
        for path, page in pages.items()
        for key in _RELATIONS
        for target in as_names(page.metadata.get(key))
        if not (
            target in known
            or "://" in target
            or _resolves(root, path, target)
            or os.path.exists(root / target)
        )
    ]
    return found


def _paths(root: Path) -> list[str]:
    """What git tracks. In a folder where it tracks nothing, all files."""
    with suppress(BadInput):
        if listed := git(root, "-c", "core.fsmonitor=false", "ls-files", "-z", user_config=True):
            return sorted(set(map(os.fsdecode, listed.rstrip(b"\0").split(b"\0"))))
    return list(read_tree(root, lambda path: posixpath.basename(path) in (".git", ".venv", "node_modules")))


def _case_collisions(paths: list[str]) -> list[list[str]]:
    """Of files and of folders: either kind breaks a checkout on macOS and Windows."""
    spellings = defaultdict(list)
    folders = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    for path in sorted({*paths, *folders}):
        spellings[unicodedata.normalize("NFC", path).casefold()].append(path)
    return [group for group in spellings.values() if len(group) > 1]


def _pages(root: Path, paths: list[str], found: Audit) -> Iterator[tuple[str, Page]]:
    suites = {posixpath.dirname(task) for task in found.tasks}
    for path in paths:
        folder, name = posixpath.split(path)
        file = root / path
        if not _EXEMPT.isdisjoint(folder.split("/")) or file.is_symlink() or not file.is_file():
            continue
        try:
            if name.lower().endswith((".md", ".markdown")):
                yield path, read_page(file)
            elif name in ("task.yaml", "task.yml"):
                spec = read_mapping(file)
                own = spec["metadata"] if isinstance(spec.get("metadata"), dict) else {}
                yield path, Page({key: spec[key] for key in spec if key not in _NOT_TASK_METADATA} | own)
            elif name in _INDEX_LISTS and folder in suites:
                yield path, Page(listings=[as_names(read_mapping(file).get("tasks"))])
        except BadInput as error:
            found.unread.append(f"not read: {error}")


def _resolves(root: Path, source: str, target: str) -> bool:
    if target.startswith("/"):
        top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        return os.path.exists(top / target.lstrip("/"))
    return os.path.exists((root / source).parent / target)


def _index_disagreements(root: Path, pages: dict[str, Page], tasks: list[str]) -> Iterator[str]:
    """A suite's index is the tables and lists, in a page beside its tasks, in which some entry is a task."""
    for path, page in pages.items():
        folder, name = posixpath.split(path)
        present = {posixpath.basename(task) for task in tasks if posixpath.dirname(task) == folder} - {"."}
        if not present or name.lower() not in (*_INDEX_PAGES, *_INDEX_LISTS):
            continue
        listings = [[_entry_name(entry) for entry in listing] for listing in page.listings]
        indexes = [names for names in listings if name in _INDEX_LISTS or present.intersection(names)]
        if not any(indexes):
            continue
        listed = {entry for names in indexes for entry in names}
        for task in sorted(present - listed):
            yield f"{path}: the index lacks the task {task}. Add it."
        for entry in sorted(listed - present):
            # A sentence, or a link to something else that is there, does not claim to be a task.
            if entry and " " not in entry and not os.path.exists(root / folder / entry):
                yield f"{path}: the index lists {entry}, which is no task there. Remove it."


def _entry_name(entry: str) -> str:
    first = entry.removeprefix("./").partition("/")[0].partition(": ")[0].partition("`")[0]
    return first.strip("*_ ")


def _adoption(pages: dict[str, Page]) -> dict[str, Adoption]:
    """A kind is a task's spec, or the Markdown of one top folder."""
    kinds = defaultdict(list)
    for path, page in pages.items():
        name, top = posixpath.basename(path), path.partition("/")[0] + "/" if "/" in path else ""
        if name not in _INDEX_LISTS:
            kinds["task.yaml" if name in ("task.yaml", "task.yml") else f"{top}*.md"].append(page.metadata)
    return {
        kind: Adoption(
            len(found), sum(map(bool, found)), dict(Counter(k for each in found for k in each).most_common())
        )
        for kind, found in sorted(kinds.items())
    }
