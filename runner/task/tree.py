"""Reads, writes and hashes trees: sets of files, keyed by relative path.

A tree refers to the files on the host, so a loader can rearrange or replace some without copying the rest.
"""

import hashlib
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal

from runner.errors import BadInput
from runner.files import decode, digest

# Operating systems and tools leave these behind, and they are never part of a task.
CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX", "__pycache__", ".pytest_cache", ".eval"}
# This file marks an output folder, whatever its name. Such a folder holds hidden graders, so no tree has it.
OUTPUT_MARKER = ".airlock-output"
# These are enough for `#!` after a UTF-8 byte order mark. A UTF-16 script is recognised only by its name.
_SHEBANG_BYTES = 5


@dataclass(frozen=True, slots=True)
class Entry:
    """Describes one file, link or folder of a tree.

    A file's content is a path on the host, or bytes. A link's content is its target.
    A folder needs an entry only if it is empty or has a mode of its own.
    """

    content: Path | bytes = b""
    kind: Literal["file", "link", "folder"] = "file"
    executable: bool = False
    # This holds the permission bits if they are kept and are not the usual ones. Digests leave them out.
    mode: int | None = None

    @property
    def permissions(self) -> int:
        if self.mode is not None:
            return self.mode
        return 0o755 if self.executable or self.kind == "folder" else 0o644

    def open(self) -> BinaryIO:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        try:
            return self.content.open("rb")
        except OSError as error:
            raise BadInput(f"{self.content}: cannot be read ({error.strerror}). Check its mode.") from None

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size


Tree = Mapping[str, Entry]


def read_tree(
    folder: Path, skip: Callable[[str], bool] = lambda path: False, *, modes: bool = False
) -> dict[str, Entry]:
    """Returns the entries under a folder, or none if it does not exist.

    Links are kept as links. Clutter, output folders and the paths that `skip` accepts are left out.
    Without `modes`, only the executable bit of a file's mode is kept.
    """
    if not folder.is_dir():
        return {}
    # A package store makes a whole tree read-only, which says nothing about any one file.
    is_read_only = not folder.stat().st_mode & stat.S_IWUSR

    def with_mode(entry: Entry, mode: int) -> Entry:
        if not modes:
            return entry
        mode &= 0o777
        if entry.kind == "folder":
            mode |= stat.S_IRWXU
        elif is_read_only:
            mode |= stat.S_IWUSR
        return entry if mode == entry.permissions else replace(entry, mode=mode)

    def read_folder(host_path: str | Path, folder_path: str) -> dict[str, Entry]:
        with os.scandir(host_path) as listing:
            items = sorted(listing, key=lambda item: item.name)
        is_root = not folder_path
        if not is_root and any(item.name == OUTPUT_MARKER for item in items):
            return {}
        tree: dict[str, Entry] = {}
        for item in items:
            path = item.name if is_root else f"{folder_path}/{item.name}"
            if item.name in CLUTTER or item.name.startswith("._") or skip(path):
                continue
            if item.is_symlink():
                tree[path] = Entry(os.fsencode(os.readlink(item)), "link")
            elif item.is_dir():
                tree |= read_folder(item.path, path)
            elif item.is_file():
                mode = item.stat().st_mode
                tree[path] = with_mode(Entry(Path(item), executable=bool(mode & stat.S_IXUSR)), mode)
        if not is_root:
            entry = with_mode(Entry(kind="folder"), os.stat(host_path).st_mode)
            # A folder that holds only clutter is left out with its clutter.
            if not items or (tree and entry.mode is not None):
                tree[folder_path] = entry
        return tree

    return read_folder(folder, "")


def write_tree(tree: Tree, folder: Path) -> None:
    """Writes the entries into a folder, which is created if needed."""
    folder.mkdir(parents=True, exist_ok=True)
    for path, entry in tree.items():
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "link":
            target.symlink_to(os.fsdecode(entry.read()))
            continue
        if entry.kind == "folder":
            target.mkdir(exist_ok=True)
        else:
            with entry.open() as source, target.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        target.chmod(entry.permissions)
    # Whatever the umask, reading the tree back gives the same modes.
    for path in folders_of(tree) - tree.keys():
        (folder / path).chmod(0o755)


def ancestors(path: str) -> list[str]:
    """Returns the folders above a relative path, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def folders_of(paths: Iterable[str]) -> set[str]:
    """Returns every folder that holds one of these relative paths."""
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents | {folder for parent in parents for folder in ancestors(parent)}


def tree_digest(tree: Tree) -> str:
    """Returns a hash of a tree's paths, contents and executable bits."""

    def describe(entry: Entry) -> tuple[str, bool, str]:
        with entry.open() as file:
            content = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
        return entry.kind, entry.executable, content.hexdigest()

    # A folder that holds other entries is in the tree only for its mode.
    paths = sorted(tree.keys() - folders_of(tree))
    return digest([(path, describe(tree[path])) for path in paths])


def modes_of(tree: Tree) -> list[tuple[str, int]]:
    """Returns the unusual modes by path. `tree_digest` omits them, but an image's name must cover them."""
    return sorted((path, entry.mode) for path, entry in tree.items() if entry.mode is not None)


def with_runnable_scripts(tree: Tree) -> dict[str, Entry]:
    """Undoes what editors and archives do to scripts: a BOM, UTF-16, CRLF, or a lost executable bit."""
    runnable = dict(tree)
    for path, entry in tree.items():
        if _is_script(path, entry):
            runnable[path] = Entry(_with_unix_line_ends(_as_utf8(entry.read())), executable=True)
    return runnable


def _is_script(path: str, entry: Entry) -> bool:
    if entry.kind != "file":
        return False
    with entry.open() as file:
        start = decode(file.read(_SHEBANG_BYTES))
    return path.endswith(".sh") or start.startswith("#!")


def _as_utf8(script: bytes) -> bytes:
    """Returns a script as UTF-8 with no BOM. Bytes of another 8-bit encoding pass through unchanged."""
    try:
        return decode(script, errors="surrogateescape").encode(errors="surrogateescape")
    except UnicodeDecodeError:
        # The stray bytes of damaged UTF-16 cannot pass through, so they are replaced.
        return decode(script).encode()


def _with_unix_line_ends(script: bytes) -> bytes:
    if b"\n" not in script:
        return script.replace(b"\r", b"\n")
    # A CR further down may be a here-document's data, so only the first line shows how the file was saved.
    first_line = script.partition(b"\n")[0]
    return script.replace(b"\r\n", b"\n") if first_line.endswith(b"\r") else script
