"""Turns a workspace that was finished elsewhere into a probe, so that it can be graded."""

from pathlib import Path

from runner.authoring.prepare import CONTRACT_FILE, WORKSPACE_FOLDER
from runner.errors import BadInput
from runner.sandbox.archive import Upload
from runner.task.model import ANSWER_FILE, NOTE_FOLDERS, SOLVE_SCRIPT, Task
from runner.task.tree import Entry, Tree, folders_of, read_tree

# The work travels in an archive. None of its files can then be mistaken for this script or its list, and
# its scripts keep their line ends and modes, which those of a probe would not.
_SCRIPT = b"""#!/bin/sh
xargs -0 rm -rf -- </solution/replaced
[ ! -f /solution/work.tar ] || tar -xf /solution/work.tar
"""


def workspace_probe(task: Task, folder: Path, final_message: str) -> Tree:
    """Returns a probe that makes the template look like `folder`, and so deletes what the folder lacks.

    The folder is either the whole workspace, or one that `airlock prepare` exported.
    """
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name the finished workspace.")
    if (folder / CONTRACT_FILE).is_file() and (folder / WORKSPACE_FOLDER).is_dir():
        folder /= WORKSPACE_FOLDER
    work = read_tree(folder, skip=lambda path: path in NOTE_FOLDERS, modes=True)
    changed = {path: entry for path, entry in work.items() if not _is_same(entry, task.template.get(path))}
    to_remove = "\0".join(sorted(_paths_to_remove(task.template, work, changed)))
    probe = {
        SOLVE_SCRIPT: Entry(_SCRIPT),
        "replaced": Entry(to_remove.encode(errors="surrogateescape")),
        ANSWER_FILE: Entry(final_message.encode(errors="replace")),
    }
    if changed:
        probe["work.tar"] = Entry(b"".join(Upload().tree("", changed).chunks()))
    return probe


def _paths_to_remove(template: Tree, work: Tree, changed: Tree) -> set[str]:
    """Returns the template's paths that the work has deleted or replaced."""
    template_paths = template.keys() | folders_of(template)
    work_paths = work.keys() | folders_of(work)
    # Work that has no git repository of its own keeps the image's.
    deleted = {path for path in template_paths - work_paths if path.partition("/")[0] != ".git"}
    overwritten = template_paths & _file_paths(changed)
    turned_into_folders = _file_paths(template) & folders_of(work)
    return deleted | overwritten | turned_into_folders


def _file_paths(tree: Tree) -> set[str]:
    return {path for path, entry in tree.items() if entry.kind != "folder"}


def _is_same(entry: Entry, original: Entry | None) -> bool:
    return (
        original is not None
        and entry.kind == original.kind
        and entry.executable == original.executable
        and entry.size == original.size
        and entry.read() == original.read()
    )
