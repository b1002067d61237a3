"""Work that was done elsewhere, as a probe."""

from pathlib import Path

from runner.authoring.prepare import CONTRACT, WORKSPACE
from runner.errors import BadInput
from runner.sandbox.archive import Upload
from runner.task.model import ANSWER_FILE, NOTE_FOLDERS, SOLVE_SCRIPT, Task
from runner.task.tree import Entry, Tree, folders_of, read_tree

# The script and its list lie apart from the work, so that nothing of the work is ever taken for them.
_SCRIPT = b"""#!/bin/sh
xargs -0 rm -rf -- </solution/replaced
[ ! -f /solution/work.tar ] || tar -xf /solution/work.tar
"""


def workspace_probe(task: Task, folder: Path, message: str) -> Tree:
    """`folder` is the whole workspace: a file of the template that it lacks was deleted."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name the finished workspace.")
    if (folder / CONTRACT).is_file() and (folder / WORKSPACE).is_dir():
        folder /= WORKSPACE
    work = read_tree(folder, NOTE_FOLDERS.__contains__, modes=True)
    changed = {path: entry for path, entry in work.items() if not _is_same(entry, task.template.get(path))}
    present = work.keys() | folders_of(work)
    known = task.template.keys() | folders_of(task.template)
    # Without a repository of its own, the work keeps the image's.
    gone = {path for path in known - present if path.partition("/")[0] != ".git"}
    replaced = gone | (known & {path for path, entry in changed.items() if entry.kind != "folder"})
    files = {path for path, entry in task.template.items() if entry.kind != "folder"}
    replaced |= folders_of(work) & files
    probe = {
        SOLVE_SCRIPT: Entry(_SCRIPT),
        "replaced": Entry("\0".join(sorted(replaced)).encode(errors="surrogateescape")),
        ANSWER_FILE: Entry(message.encode(errors="replace")),
    }
    # In an archive, scripts keep their line ends and modes, which a probe's own would not.
    return probe | ({"work.tar": Entry(b"".join(Upload().tree("", changed).chunks()))} if changed else {})


def _is_same(one: Entry, other: Entry | None) -> bool:
    if other is None or (one.kind, one.executable, one.size) != (other.kind, other.executable, other.size):
        return False
    return one.read() == other.read()
