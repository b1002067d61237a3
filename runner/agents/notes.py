"""Stores the notes that an agent keeps in its workspace, under .agent/ or .ralph/, and reads them back."""

import errno
import tarfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO

from runner.masking import Masker
from runner.masking.files import rewritten, treatment_of
from runner.masking.reversible import ReversibleMasker, Unmasker
from runner.sandbox import sparse
from runner.store import TrialPaths
from runner.task.tree import Tree, read_tree
from runner.text import printable

_MAX_BYTES = 64 << 20
_MAX_FILES = 5_000
_MAX_DEPTH = 32
# A note whose name the host's file system refuses is skipped.
_BAD_NAME = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EILSEQ, errno.EINVAL)


class NoteWriter:
    """Copies notes to the trial's folder. It takes only regular files, so that no link leads out of it."""

    def __init__(self, paths: TrialPaths, mask: Masker) -> None:
        self._folder = paths.notes
        self._mask = ReversibleMasker(mask.secrets)
        # These notes were left out, because they hold a secret that cannot be masked.
        self.not_stored: list[str] = []
        self._folder.mkdir(exist_ok=True)
        self._bytes = 0
        self._copied: set[str] = set()

    def __call__(self, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        parts = self._mask.text(printable(member.name)).removeprefix(".agent/").split("/")
        # .git is skipped, since the host's tools would run the commands in the agent's git config.
        is_unsafe = any(part.casefold() in ("", ".", "..", ".git") for part in parts)
        is_too_much = self._bytes + member.size > _MAX_BYTES or len(self._copied) >= _MAX_FILES
        if is_unsafe or is_too_much or len(parts) > _MAX_DEPTH or member.name in self._copied:
            return
        self._bytes += member.size
        self._copied.add(member.name)
        with sparse.spooled(sparse.blocks(content), member.size) as note:
            if self._mask.secrets and treatment_of(member.name, note, self._mask) == "leave out":
                self.not_stored.append(printable(member.name))
            else:
                _write(self._folder.joinpath(*parts), rewritten(member.name, note, self._mask.file))


def read_notes(paths: TrialPaths, mask: Masker) -> Tree:
    """Returns the notes by their paths in the workspace, with the values of `mask`'s secrets put back."""
    unmask = Unmasker(mask.secrets)
    notes = {}
    for name, entry in read_tree(paths.notes).items():
        path = unmask.text(name if name.startswith(".ralph/") else f".agent/{name}")
        notes[path] = replace(entry, content=unmask(entry.read())) if mask.secrets else entry
    return notes


def _write(target: Path, chunks: Iterable[bytes]) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            copy.writelines(chunks)
    except OSError as error:
        if error.errno not in _BAD_NAME:
            raise
