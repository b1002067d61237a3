"""Copies an agent's notes to the host: .agent/ to agent/, and .ralph/ to agent/.ralph/."""

import errno
import tarfile
from pathlib import Path
from typing import IO

from runner.masking import Masker, masked
from runner.text import printable

FOLDER = "agent"
_MAX_BYTES = 64 << 20
_MAX_FILES = 5_000
_MAX_DEPTH = 32
_BAD_NAME = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EILSEQ, errno.EINVAL)


class Notes:
    """Takes regular files only, so that no link leads out of the folder."""

    def __init__(self, trial_folder: Path, mask: Masker) -> None:
        self._folder, self._mask = trial_folder / FOLDER, mask
        self._folder.mkdir(exist_ok=True)
        self._bytes = 0
        self._copied: set[str] = set()

    def __call__(self, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        parts = self._mask.text(printable(member.name)).removeprefix(".agent/").split("/")
        # An editor or a shell prompt would run git on a repo, with the agent's config.
        is_unsafe = any(part.casefold() in ("", ".", "..", ".git") for part in parts)
        is_too_much = self._bytes + member.size > _MAX_BYTES or len(self._copied) >= _MAX_FILES
        if is_unsafe or is_too_much or len(parts) > _MAX_DEPTH or member.name in self._copied:
            return
        self._bytes += member.size
        self._copied.add(member.name)
        target = self._folder.joinpath(*parts)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as copy:
                copy.writelines(masked(content, self._mask))
        except OSError as error:
            if error.errno not in _BAD_NAME:
                raise
