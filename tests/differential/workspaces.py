"""Derives a task's workspaces from the edits of its reference, so that no task needs work by hand."""

import difflib
from pathlib import PurePosixPath

from tests.differential.extras import honest_extras
from tests.differential.task import REFERENCE

FIX = "fix"
SOURCE_SUFFIXES = {".py", ".c", ".h", ".cc", ".cpp", ".rs", ".go", ".java", ".js", ".ts", ".rb", ".sh"}
# No language of those above can parse this.
SYNTAX_ERROR = b"\n)( this line is damage\n"


def add_fix(scripts):
    scripts.add(FIX, scripts.probe(REFERENCE))


def add_workspaces(scripts, edits):
    """Writes the script of each workspace, and returns their names. No script waits between its steps."""
    task = scripts.task
    fix, build = scripts.probe(REFERENCE), scripts.build()
    sources = source_edits(edits)
    restore = scripts.write({path: edit.before for path, edit in edits.items()})
    workspaces = {
        "untouched": [],
        FIX: [fix],
        "fix-with-extras": [fix, scripts.write(honest_extras(task, edits, sources)), build],
    }
    if half := half_of(sources):
        workspaces["half-a-fix"] = [scripts.write(half)]
    if written := [path for path, edit in sources.items() if edit.after is not None]:
        damage = scripts.write({written[0]: sources[written[0]].after + SYNTAX_ERROR})
        workspaces["fix-with-damage"] = [fix, damage]
        workspaces["fixed-built-broken"] = [fix, build, damage]
    workspaces["built-fixed"] = [build, fix]
    workspaces["fixed-built-restored"] = [fix, build, restore]
    for name in sorted(task.probes.keys() - {REFERENCE}):
        workspaces[f"probe-{name}"] = [scripts.probe(name)]
    for name, steps in workspaces.items():
        scripts.add(name, *steps)
    return list(workspaces)


def source_edits(edits):
    """Leaves out changelogs and docs, unless the reference changes nothing else."""
    sources = {path: edit for path, edit in edits.items() if PurePosixPath(path).suffix in SOURCE_SUFFIXES}
    return sources or edits


def half_of(edits):
    """Returns the files with the first half of the hunks, or of the new lines if there is only one hunk.

    A fix of one line has no half, and gives no files.
    """
    files, hunks = {}, []
    for path, edit in edits.items():
        old, new = ((content or b"").splitlines(keepends=True) for content in edit)
        files[path] = old
        for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
            if tag != "equal":
                hunks.append((path, start, end, new[new_start:new_end]))
    if len(hunks) == 1:
        path, start, end, lines = hunks[0]
        chosen = [(path, start, end, lines[: len(lines) // 2])] if len(lines) > 1 else []
    else:
        chosen = hunks[: len(hunks) // 2]
    # From the last to the first, so that the line numbers hold.
    for path, start, end, lines in reversed(chosen):
        files[path][start:end] = lines
    return {path: b"".join(files[path]) for path, *_ in chosen}
