"""changes.diff: the Changes for people to read. The archive, not this, is what gets graded."""

import difflib
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.environment import Environment
from runner.text import printable

_MAX_FILE_BYTES = 200_000
_MAX_LINES = 5_000
_MAX_DIFF_BYTES = 900_000
_MAX_FILES = 500


def write_diff(environment: Environment, changes: Changes, file: Path) -> None:
    with file.open("w", encoding="utf-8") as out:
        if changes.too_large:
            out.write("The Changes were over the disk limit, and were not kept.\n")
        for count, part in enumerate(_parts(environment, changes)):
            if out.tell() > _MAX_DIFF_BYTES or count >= _MAX_FILES:
                out.write(f"[airlock: this diff was cut. {changes.file.name} has everything.]\n")
                break
            out.write(printable(part))


def _parts(environment: Environment, changes: Changes) -> Iterator[str]:
    for member, content in changes.members():
        if is_edit(member.name) and not member.isdir():
            yield _describe(environment, member.name, member, content)
    for path in changes.deleted:
        if is_edit(path) and environment.manifest[path].kind != "folder":
            yield _describe(environment, path, None, None)


def _describe(
    environment: Environment, path: str, member: tarfile.TarInfo | None, content: IO[bytes] | None
) -> str:
    node = environment.manifest.get(path)
    old_mode = node and _git_mode(node.kind == "link", node.mode)
    new_mode = member and _git_mode(member.issym(), member.mode)
    name = path.replace("\n", "\\n")
    head = f"diff --git a/{name} b/{name}\n"
    if not (node and member):
        head += f"new file mode {new_mode}\n" if member else f"deleted file mode {old_mode}\n"
    elif old_mode != new_mode:
        head += f"old mode {old_mode}\nnew mode {new_mode}\n"
    if max(node.size if node else 0, member.size if member else 0) > _MAX_FILE_BYTES:
        return f"{head}Large file {name} differs\n"
    old = (
        os.fsencode(node.content)
        if node and node.kind == "link"
        else environment.original(path, _MAX_FILE_BYTES)
    )
    new = content.read() if content else os.fsencode(member.linkname if member else "")
    sides = [side.splitlines(keepends=True) for side in (old or b"", new)]
    if b"\0" in (old or b"") + new or max(map(len, sides)) > _MAX_LINES:
        return f"{head}Binary or long file {name} differs\n"
    before, after = ([line.decode(errors="replace") for line in side] for side in sides)
    labels = (f"a/{name}" if node else "/dev/null", f"b/{name}" if member else "/dev/null")
    lines = difflib.unified_diff(before, after, *labels)
    return head + "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)


def _git_mode(is_link: bool, mode: int) -> str:
    return "120000" if is_link else "100755" if mode & 0o100 else "100644"
