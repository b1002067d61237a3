"""Writes the diff that shows an agent's Changes to people. Grading uses the archive, and never this diff."""

import difflib
import os
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from runner.masking import Masker
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.manifest import member_of
from runner.sandbox.task_image import TaskImage
from runner.task.patterns import PathPatterns
from runner.text import counted, one_line, printable

# A file over either of these limits is only named.
_MAX_FILE_BYTES = 200_000
_MAX_LINES = 5_000
# The diff is cut at either of these limits.
_MAX_DIFF_BYTES = 900_000
_MAX_FILES = 500
# These limit the lists of paths in the notes at the start and the end.
_MAX_LIST_CHARACTERS = 300
_MAX_IGNORED_ROOTS = 10


class _FileVersion(NamedTuple):
    """Holds a file or a link as it was before the agent ran, or as it was after."""

    header: tarfile.TarInfo
    # This is a link's target or a file's content, masked. It may be cut or empty for a large file.
    data: bytes

    @property
    def git_mode(self) -> str:
        if self.header.issym():
            return "120000"
        return "100755" if self.header.mode & 0o100 else "100644"


def write_diff(task_image: TaskImage, changes: Changes, file: Path, mask: Masker) -> bool:
    """Writes the Changes in git's format, without secrets. Ignored files are only counted.

    Returns False if the diff was cut, so that some files are missing from it.
    """
    paths, ignored = _split_off_ignored(task_image, changes)
    paths = _most_important_first(task_image, changes, paths)
    with file.open("w", encoding="utf-8") as out:
        if changes.too_large:
            left_out = _path_list(changes.left_out, mask)
            outcome = f"kept without {left_out}" if left_out else "not kept"
            out.write(f"The Changes were over the disk limit, and were {outcome}.\n")
        files_shown = 0
        for file_diff in _file_diffs(task_image, changes, paths[:_MAX_FILES], mask):
            if out.tell() > _MAX_DIFF_BYTES:
                break
            out.write(printable(mask.text(file_diff)))
            files_shown += 1
        if files_shown < len(paths):
            out.write(f"[airlock: this diff was cut. {changes.file.name} has everything.]\n")
        if ignored:
            roots = _path_list((root for root, _ in ignored.most_common(_MAX_IGNORED_ROOTS)), mask)
            out.write(f"[airlock: {counted(ignored.total(), 'ignored file')} changed too, in {roots}]\n")
    return files_shown == len(paths)


def _path_list(paths: Iterable[str], mask: Masker) -> str:
    return one_line(mask.text(", ".join(paths)), _MAX_LIST_CHARACTERS)


def _split_off_ignored(task_image: TaskImage, changes: Changes) -> tuple[list[str], Counter[str]]:
    """Returns the files to show, and the number of changed files under each ignored path."""
    kept = PathPatterns(task_image.task.spec.keep)
    written = [path for path, changed in changes.listing.items() if changed.kind != "folder"]
    deleted = [path for path in changes.deleted if task_image.manifest[path].kind != "folder"]
    shown = []
    ignored = Counter[str]()
    for path in filter(is_edit, written + deleted):
        root = task_image.ignored.root(path)
        if root and path not in kept:
            ignored[root] += 1
        else:
            shown.append(path)
    return shown, ignored


def _most_important_first(task_image: TaskImage, changes: Changes, paths: list[str]) -> list[str]:
    """Puts edits before new and deleted files, and a top folder with few changes before one with many."""
    changes_per_folder = Counter(path.partition("/")[0] for path in paths)

    def rank(path: str) -> tuple[bool, int]:
        is_edited = path in task_image.manifest and path in changes.listing
        return not is_edited, changes_per_folder[path.partition("/")[0]]

    return sorted(paths, key=rank)


def _file_diffs(task_image: TaskImage, changes: Changes, paths: list[str], mask: Masker) -> Iterator[str]:
    """Yields the diff of each path, in the order of `paths`."""
    if not paths:
        return
    manifest = task_image.manifest
    numbers = {path: number for number, path in enumerate(paths)}
    old_headers = {path: member_of(path, manifest[path]) for path in paths if path in manifest}
    new_headers = {}
    # Old and new files arrive in the order of their archives, so they are first saved in a folder.
    with tempfile.TemporaryDirectory() as scratch:

        def save(side: str, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
            data = content.read(_MAX_FILE_BYTES) if content else os.fsencode(member.linkname)
            Path(scratch, f"{side}-{numbers[member.name]}").write_bytes(data)

        def load(side: str, header: tarfile.TarInfo | None) -> _FileVersion | None:
            if header is None:
                return None
            file = Path(scratch, f"{side}-{numbers[header.name]}")
            # Masking comes first, because a diff's + and - would split a secret that spans several lines.
            return _FileVersion(header, mask(file.read_bytes()) if file.exists() else b"")

        small_originals = [path for path, header in old_headers.items() if header.size <= _MAX_FILE_BYTES]
        for member, content in task_image.originals(small_originals):
            save("old", member, content)
        for member, content in changes.members():
            if member.name in numbers:
                new_headers[member.name] = member
                save("new", member, content)
        for path in paths:
            name = path.replace("\n", "\\n")
            old = load("old", old_headers.get(path))
            new = load("new", new_headers.get(path))
            yield f"diff --git a/{name} b/{name}\n" + _mode_lines(old, new) + _content_lines(name, old, new)


def _mode_lines(old: _FileVersion | None, new: _FileVersion | None) -> str:
    if new and not old:
        return f"new file mode {new.git_mode}\n"
    if old and not new:
        return f"deleted file mode {old.git_mode}\n"
    if old and new and old.git_mode != new.git_mode:
        return f"old mode {old.git_mode}\nnew mode {new.git_mode}\n"
    return ""


def _content_lines(name: str, old: _FileVersion | None, new: _FileVersion | None) -> str:
    versions = [version for version in (old, new) if version]
    if any(version.header.size > _MAX_FILE_BYTES for version in versions):
        return f"Large file {name} differs\n"
    old_lines = _lines_of(old)
    new_lines = _lines_of(new)
    is_binary = any(b"\0" in version.data for version in versions)
    if is_binary or max(len(old_lines), len(new_lines)) > _MAX_LINES:
        return f"Binary or long file {name} differs\n"
    old_label = f"a/{name}" if old else "/dev/null"
    new_label = f"b/{name}" if new else "/dev/null"
    lines = []
    for line in difflib.unified_diff(old_lines, new_lines, old_label, new_label):
        lines.append(line)
        if not line.endswith("\n"):
            lines.append("\n\\ No newline at end of file\n")
    return "".join(lines)


def _lines_of(version: _FileVersion | None) -> list[str]:
    if version is None:
        return []
    return [line.decode(errors="replace") for line in version.data.splitlines(keepends=True)]
