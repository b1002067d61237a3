"""A set of files, by relative path. A loader can rearrange or rewrite files without copying them."""

import codecs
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
from runner.files import digest, encoding_of

CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX", "__pycache__", ".pytest_cache", ".eval"}
# Marks an output folder, whatever its name. It holds hidden graders.
OUTPUT_MARKER = ".airlock-output"


@dataclass(frozen=True, slots=True)
class Entry:
    """A file on the host, or bytes. A link's content is its target.

    A folder needs an entry only if it is empty or has a mode of its own.
    """

    content: Path | bytes = b""
    kind: Literal["file", "link", "folder"] = "file"
    executable: bool = False
    # The permission bits, where they are kept and are not the usual ones. A task's digest leaves them out.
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
    """Empty if there is no such folder. Links are kept as links; clutter and run folders are left out.

    Without `modes`, only the run bit of a file's mode is kept.
    """
    tree: dict[str, Entry] = {}
    if not folder.is_dir():
        return tree
    # A tree that was made read-only as a whole, as by a package store, says nothing of any one file.
    owner_bits = ~folder.stat().st_mode & stat.S_IWUSR

    def with_mode(entry: Entry, mode: int) -> Entry:
        mode = mode & 0o777 | (stat.S_IRWXU if entry.kind == "folder" else owner_bits)
        return replace(entry, mode=mode) if modes and mode != entry.permissions else entry

    def visit(where: str | Path, prefix: str) -> None:
        with os.scandir(where) as listing:
            items = sorted(listing, key=lambda item: item.name)
        if prefix and any(item.name == OUTPUT_MARKER for item in items):
            return
        own = with_mode(Entry(kind="folder"), os.stat(where).st_mode)
        if prefix and not items:
            tree[prefix[:-1]] = own
        size = len(tree)
        for item in items:
            path = prefix + item.name
            if item.name in CLUTTER or item.name.startswith("._") or skip(path):
                continue
            if item.is_symlink():
                tree[path] = Entry(os.fsencode(os.readlink(item)), "link")
            elif item.is_dir():
                visit(item.path, path + "/")
            elif item.is_file():
                mode = item.stat().st_mode
                tree[path] = with_mode(Entry(Path(item), executable=bool(mode & stat.S_IXUSR)), mode)
        if prefix and len(tree) > size and own.mode is not None:
            tree[prefix[:-1]] = own

    visit(folder, "")
    return tree


def write_tree(tree: Tree, folder: Path) -> None:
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
    return parents.union(*map(ancestors, parents))


def tree_digest(tree: Tree) -> str:
    """Covers paths, contents and run bits."""

    def describe(entry: Entry) -> tuple[str, bool, str]:
        with entry.open() as file:
            content = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
        return entry.kind, entry.executable, content.hexdigest()

    return digest([(path, describe(tree[path])) for path in sorted(tree.keys() - folders_of(tree))])


def modes_of(tree: Tree) -> list[tuple[str, int]]:
    """Returns what `tree_digest` leaves out, and an image's name must cover."""
    return sorted((path, entry.mode) for path, entry in tree.items() if entry.mode is not None)


def with_runnable_scripts(tree: Tree) -> dict[str, Entry]:
    """Undoes what editors and archives do to scripts: a BOM, UTF-16, CRLF, a lost run bit."""

    def mend(path: str, entry: Entry) -> Entry:
        if entry.kind != "file":
            return entry
        with entry.open() as file:
            start = file.read(5)
        if not (path.endswith(".sh") or start.removeprefix(codecs.BOM_UTF8).startswith(b"#!")):
            return entry
        script = entry.read()
        if encoding_of(script) == "utf-16":
            script = script.decode("utf-16", errors="replace").encode()
        # A CR further down may be a here-document's data: the first line tells how the file was saved.
        if b"\n" not in script or script.partition(b"\n")[0].endswith(b"\r"):
            script = script.replace(b"\r\n", b"\n") if b"\n" in script else script.replace(b"\r", b"\n")
        return Entry(script.removeprefix(codecs.BOM_UTF8), executable=True)

    return {path: mend(path, entry) for path, entry in tree.items()}
