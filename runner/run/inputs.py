"""Stores the folders of a run's inputs without the secrets that they hold, and reads them back with them."""

import os
import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from runner import secrets
from runner.masking import Masker
from runner.masking.files import rewritten, treatment_of
from runner.masking.reversible import ReversibleMasker, Unmasker
from runner.results import Record
from runner.task.tree import Entry, Tree, read_tree, write_tree

# The index of a masked folder lies beside it, under this suffix.
# No task's folder has a ~ in its name.
_INDEX_SUFFIX = "~masked.json"


class _MaskIndex(Record):
    """Says which secrets were masked in a folder, and in which of its files."""

    # This has a checksum of each variable's value, by the variable's name.
    secrets: dict[str, str]
    files: list[str]


def store_masked(write: Callable[[Path], None], folder: Path, mask: Masker) -> None:
    """Stores in `folder`, masked, the files that `write` puts into the folder that it is given.

    The run needs every file, so one that cannot be masked is stored as it is.
    """
    if not mask.secrets:
        write(folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        tree = read_tree(Path(scratch), modes=True)
        masker = ReversibleMasker(mask.secrets)
        files = [path for path, entry in tree.items() if _can_be_masked(path, entry, mask)]
        masked = _changed(tree, masker, set(files))
        write_tree(masked if masker.used else tree, folder)
    if masker.used:
        index = _MaskIndex(secrets=secrets.checksums(masker.used, mask), files=list(map(masker.text, files)))
        index.write(index_file(folder))


def unmasked_folder(folder: Path, scratch: Callable[[], Path], *, any_value: bool = False) -> Path:
    """Returns the folder itself, or a copy in a new folder from `scratch` if something in it was masked."""
    if not index_file(folder).exists():
        return folder
    index = _MaskIndex.read(index_file(folder))
    copy = scratch() / folder.name
    find_values = secrets.required if any_value else secrets.require_unchanged
    unmasker = Unmasker(find_values(index.secrets, str(folder)))
    write_tree(_changed(read_tree(folder, modes=True), unmasker, set(index.files)), copy)
    return copy


def _can_be_masked(path: str, entry: Entry, mask: Masker) -> bool:
    with entry.open() as content:
        return treatment_of(path, content, mask) == "mask"


def _changed(tree: Tree, change: Masker | Unmasker, files: Collection[str]) -> Tree:
    changed = {}
    for path, entry in tree.items():
        if path in files:
            with entry.open() as content:
                entry = replace(entry, content=b"".join(rewritten(path, content, change.file)))
        changed[os.fsdecode(change(os.fsencode(path)))] = entry
    return changed


def index_file(folder: Path) -> Path:
    return folder.with_name(folder.name + _INDEX_SUFFIX)
