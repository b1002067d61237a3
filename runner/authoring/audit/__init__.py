"""Checks a collection of tasks, or any git repository, for consistency between its files."""

import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from runner.authoring.audit.documents import (
    INDEX_DATA_FILES,
    TASK_FILES,
    AuditedDocument,
    names_in,
    read_document,
)
from runner.authoring.audit.findings import Audit, BrokenLink, MetadataAdoption, UnresolvedRelation
from runner.errors import BadInput
from runner.task.discovery import task_folders
from runner.task.git import git
from runner.task.tree import read_tree

# These folders hold a task's material, which may repeat an identifier or have a broken link on purpose.
_EXEMPT_FOLDERS = {"template", "templates", "probes"}
_SKIPPED_OUTSIDE_GIT = (".git", ".venv", "node_modules")
_PROMPT_FILES = ("prompt.md", "instruction.md")
_RELATION_FIELDS = ("related", "related_documents", "supersedes", "superseded_by", "depends_on")
_INDEX_FILES = ("readme.md", "index.md", *INDEX_DATA_FILES)

# The keys are paths, relative to the audited folder.
_Documents = Mapping[str, AuditedDocument]


def audit(root: Path) -> Audit:
    """Audits the files that git tracks under `root`, or all of its files if git tracks none."""
    paths = _list_files(root)
    tasks = _list_tasks(root)
    suites = {posixpath.dirname(task) for task in tasks}
    documents = {}
    unread = []
    for path in paths:
        if not _is_audited(root, path):
            continue
        try:
            if document := read_document(root / path, is_in_suite=posixpath.dirname(path) in suites):
                documents[path] = document
        except BadInput as error:
            unread.append(f"not read: {error}")
    identifiers = _identifiers(documents)
    known_names = {*identifiers, *map(posixpath.basename, tasks)}
    return Audit(
        root=str(root),
        files=len(paths),
        tasks=tasks,
        identifiers=identifiers,
        case_collisions=_case_collisions(paths),
        duplicate_identifiers={name: users for name, users in identifiers.items() if len(users) > 1},
        broken_links=list(_broken_links(root, documents, tasks)),
        index_disagreements=list(_index_disagreements(root, documents, tasks)),
        metadata_adoption=_metadata_adoption(documents),
        unresolved_relations=list(_unresolved_relations(root, documents, known_names)),
        unread=unread,
    )


def _list_files(root: Path) -> list[str]:
    with suppress(BadInput):
        if tracked := git(root, "-c", "core.fsmonitor=false", "ls-files", "-z", user_config=True):
            return sorted({os.fsdecode(path) for path in tracked.rstrip(b"\0").split(b"\0")})
    return list(read_tree(root, skip=lambda path: posixpath.basename(path) in _SKIPPED_OUTSIDE_GIT))


def _list_tasks(root: Path) -> list[str]:
    try:
        folders = task_folders(str(root))
    except BadInput:
        # A repository need not hold any task.
        return []
    return [folder.relative_to(root).as_posix() for folder in folders if folder.is_relative_to(root)]


def _is_audited(root: Path, path: str) -> bool:
    file = root / path
    folders = posixpath.dirname(path).split("/")
    return _EXEMPT_FOLDERS.isdisjoint(folders) and not file.is_symlink() and file.is_file()


def _identifiers(documents: _Documents) -> dict[str, list[str]]:
    users: dict[str, list[str]] = {}
    for path, document in documents.items():
        for name in names_in(document.metadata.get("id") or document.metadata.get("identifier")):
            users.setdefault(name, []).append(path)
    return users


def _case_collisions(paths: Sequence[str]) -> list[list[str]]:
    """Groups the files and folders that differ only by case, which break a checkout on macOS and Windows."""
    spellings = defaultdict(list)
    folders = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    for path in sorted({*paths, *folders}):
        spellings[unicodedata.normalize("NFC", path).casefold()].append(path)
    return [group for group in spellings.values() if len(group) > 1]


def _broken_links(root: Path, documents: _Documents, tasks: Sequence[str]) -> Iterator[BrokenLink]:
    for path, document in documents.items():
        folder, name = posixpath.split(path)
        # A prompt's links point into the agent's workspace, and not into the repository.
        if name in _PROMPT_FILES and (folder or ".") in tasks:
            continue
        for link in document.links:
            if not _link_resolves(root, path, link.target):
                yield BrokenLink(path, link.line, link.target)


def _unresolved_relations(
    root: Path, documents: _Documents, known_names: set[str]
) -> Iterator[UnresolvedRelation]:
    for path, document in documents.items():
        for field in _RELATION_FIELDS:
            for target in names_in(document.metadata.get(field)):
                if target in known_names or "://" in target:
                    continue
                if not (_link_resolves(root, path, target) or os.path.exists(root / target)):
                    yield UnresolvedRelation(path, field, target)


def _link_resolves(root: Path, source: str, target: str) -> bool:
    """Returns whether a link's target exists. One that starts with / is relative to the repository's top."""
    if target.startswith("/"):
        top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        return os.path.exists(top / target.lstrip("/"))
    return os.path.exists((root / source).parent / target)


def _index_disagreements(root: Path, documents: _Documents, tasks: Sequence[str]) -> Iterator[str]:
    """Compares the index of each suite with the tasks that are in the suite's folder."""
    for path, document in documents.items():
        folder, name = posixpath.split(path)
        present = {posixpath.basename(task) for task in tasks if posixpath.dirname(task) == folder} - {"."}
        if not present or name.lower() not in _INDEX_FILES:
            continue
        indexed = _indexed_names(name, document, present)
        if not indexed:
            continue
        for task in sorted(present - indexed):
            yield f"{path}: the index lacks the task {task}. Add it."
        for entry in sorted(indexed - present):
            # A sentence, or a link to some other file that exists, does not claim to be a task.
            if entry and " " not in entry and not os.path.exists(root / folder / entry):
                yield f"{path}: the index lists {entry}, which is no task there. Remove it."


def _indexed_names(file_name: str, document: AuditedDocument, task_names: set[str]) -> set[str]:
    """Returns the names in a suite's index. In Markdown, that is each table or list that names a task."""
    indexed = set()
    for listing in document.listings:
        names = {_leading_name(entry) for entry in listing}
        if file_name in INDEX_DATA_FILES or names & task_names:
            indexed |= names
    return indexed


def _leading_name(entry: str) -> str:
    """Returns `fix-bug` for an entry such as `./fix-bug/prompt.md` or `**fix-bug**: Fixes a bug`."""
    name = entry.removeprefix("./")
    for separator in ("/", ": ", "`"):
        name = name.partition(separator)[0]
    return name.strip("*_ ")


def _metadata_adoption(documents: _Documents) -> dict[str, MetadataAdoption]:
    groups = defaultdict(list)
    for path, document in documents.items():
        if posixpath.basename(path) not in INDEX_DATA_FILES:
            groups[_adoption_group(path)].append(document.metadata)
    adoption = {}
    for group, members in sorted(groups.items()):
        field_counts = Counter(field for metadata in members for field in metadata)
        adoption[group] = MetadataAdoption(
            files=len(members),
            with_metadata=sum(1 for metadata in members if metadata),
            fields=dict(field_counts.most_common()),
        )
    return adoption


def _adoption_group(path: str) -> str:
    """Names a file's group: all task.yaml files are one, and so is the Markdown of each top folder."""
    if posixpath.basename(path) in TASK_FILES:
        return "task.yaml"
    top_folder, slash, _ = path.partition("/")
    return f"{top_folder}/*.md" if slash else "*.md"
