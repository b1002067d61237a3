"""Writes changes.diff, which shows the Changes to people. The archive, not this, is what gets graded."""

import difflib
import os
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from runner.masking import Masker
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.manifest import Node
from runner.sandbox.task_image import TaskImage
from runner.task.patterns import PathPatterns
from runner.text import counted, one_line, printable

_MAX_FILE_BYTES = 200_000
_MAX_LINES = 5_000
_MAX_DIFF_BYTES = 900_000
_MAX_FILES = 500


def write_diff(task_image: TaskImage, changes: Changes, file: Path, mask: Masker) -> None:
    shown, ignored = _sorted_paths(task_image, changes)
    with file.open("w", encoding="utf-8") as out:
        if changes.too_large:
            lost = one_line(mask.text(", ".join(changes.left_out)), 300)
            fate = f"kept without {lost}" if lost else "not kept"
            out.write(f"The Changes were over the disk limit, and were {fate}.\n")
        left = len(shown)
        for part in _parts(task_image, changes, shown[:_MAX_FILES], mask):
            if out.tell() > _MAX_DIFF_BYTES:
                break
            out.write(printable(mask.text(part)))
            left -= 1
        if left:
            out.write(f"[airlock: this diff was cut. {changes.file.name} has everything.]\n")
        if ignored:
            places = one_line(mask.text(", ".join(root for root, _ in ignored.most_common(10))), 300)
            out.write(f"[airlock: {counted(ignored.total(), 'ignored file')} changed too, in {places}]\n")


def _sorted_paths(task_image: TaskImage, changes: Changes) -> tuple[list[str], Counter[str]]:
    """Returns the files to show, and the number of files under each ignored path.

    Edits come first. New and deleted files follow, those of the least busy top folder ahead.
    """
    manifest, kept = task_image.manifest, PathPatterns(task_image.task.spec.keep)
    written = [path for path, listed in changes.listing.items() if listed.kind != "folder"]
    deleted = [path for path in changes.deleted if manifest[path].kind != "folder"]
    shown, ignored = [], Counter[str]()
    for path in filter(is_edit, (*written, *deleted)):
        if (root := task_image.ignored.root(path)) and path not in kept:
            ignored[root] += 1
        else:
            shown.append(path)
    neighbours = Counter(path.partition("/")[0] for path in shown)

    def rank(path: str) -> tuple[bool, int]:
        is_edited = path in manifest and path in changes.listing
        return not is_edited, neighbours[path.partition("/")[0]]

    return sorted(shown, key=rank), ignored


def _parts(task_image: TaskImage, changes: Changes, paths: list[str], mask: Masker) -> Iterator[str]:
    """Both sides arrive in the order of their archives, so they wait in a folder for their turn."""
    manifest, numbers = task_image.manifest, {path: number for number, path in enumerate(paths)}
    small = [path for path in paths if path in manifest and manifest[path].size <= _MAX_FILE_BYTES]
    with tempfile.TemporaryDirectory() as scratch:

        def save(side: str, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
            data = content.read(_MAX_FILE_BYTES) if content else os.fsencode(member.linkname)
            Path(scratch, f"{side}-{numbers[member.name]}").write_bytes(data)

        def load(side: str, path: str) -> bytes:
            file = Path(scratch, f"{side}-{numbers[path]}")
            # The signs of a diff would split a secret that goes over several lines.
            return mask(file.read_bytes()) if file.exists() else b""

        headers = {}
        for member, content in task_image.originals(small):
            save("old", member, content)
        for member, content in changes.members() if paths else ():
            if member.name in numbers:
                headers[member.name] = member
                save("new", member, content)
        for path in paths:
            yield _describe(path, manifest.get(path), headers.get(path), load("old", path), load("new", path))


def _describe(path: str, node: Node | None, member: tarfile.TarInfo | None, old: bytes, new: bytes) -> str:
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
    sides = [side.splitlines(keepends=True) for side in (old, new)]
    if b"\0" in old + new or max(map(len, sides)) > _MAX_LINES:
        return f"{head}Binary or long file {name} differs\n"
    before, after = ([line.decode(errors="replace") for line in side] for side in sides)
    labels = (f"a/{name}" if node else "/dev/null", f"b/{name}" if member else "/dev/null")
    lines = difflib.unified_diff(before, after, *labels)
    return head + "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)


def _git_mode(is_link: bool, mode: int) -> str:
    return "120000" if is_link else "100755" if mode & 0o100 else "100644"
