"""Stores Changes without the secrets that they hold, and puts the values back for a later grading."""

import tarfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from runner import secrets
from runner.masking import Masker
from runner.masking.files import rewritten, treatment_of
from runner.masking.masker import map_strings
from runner.masking.reversible import ReversibleMasker, Unmasker
from runner.sandbox import sparse
from runner.sandbox.archive import append
from runner.sandbox.changes import FILE_NAME, PREFIX, Changes, finish_archive, new_archive

# The fields of Changes that hold the agent's text or its paths.
_TEXTS = ("final_message", "deleted", "touched", "hard_links", "left_out", "masked")


def place_to_collect(folder: Path, scratch: Path, mask: Masker) -> Path:
    """Returns the file for the real Changes. They go straight to `folder` only where there is no secret."""
    return (scratch if mask.secrets else folder) / FILE_NAME


def store_changes(changes: Changes, folder: Path, mask: Masker, *, grades_message: bool) -> list[str]:
    """Returns the paths that are not stored, because a secret cannot be taken out of them.

    The final message is masked for good unless a check reads it, so that grading again needs no value for it.
    """
    if not mask.secrets:
        return []
    treatments = {}
    for member, content in changes.members():
        with sparse.spooled(sparse.blocks(content) if content else (), member.size) as copy:
            treatments[member.name] = treatment_of(member.name, copy, mask)
    unmaskable = {path for path, treatment in treatments.items() if treatment == "leave out"}
    changes = replace(
        changes,
        final_message=changes.final_message if grades_message else mask.text(changes.final_message),
        masked=[path for path, treatment in treatments.items() if treatment == "mask"],
        hard_links={path: names for path, names in changes.hard_links.items() if path not in unmaskable},
    )
    masker = ReversibleMasker(mask.secrets)
    with new_archive(folder / FILE_NAME) as tar:
        stored = _copy(changes, tar, masker, unmaskable)
        finish_archive(tar, replace(stored, secrets=secrets.checksums(masker.used, mask)))
    return sorted(map(mask.text, unmaskable))


def unmasked(changes: Changes, scratch: Path, *, any_value: bool = False) -> Changes:
    """Returns the Changes as the agent left them. Raises BadInput that names a variable which the host lacks.

    Without `any_value`, each variable must also have the value that it had then.
    """
    if not changes.secrets:
        return changes
    find_values = secrets.required if any_value else secrets.require_unchanged
    unmasker = Unmasker(find_values(changes.secrets, str(changes.file)))
    with new_archive(scratch / FILE_NAME) as tar:
        real = replace(_copy(changes, tar, unmasker), file=scratch / FILE_NAME, masked=[], secrets={})
        finish_archive(tar, real)
    return real


def _copy(
    changes: Changes, tar: tarfile.TarFile, change: Masker | Unmasker, skipped: Collection[str] = ()
) -> Changes:
    """Changes every name, and the content of the files in `changes.masked`. Returns the new index."""
    masked = set(changes.masked)
    for member, content in changes.archive():
        path = member.name.removeprefix(PREFIX)
        if path in skipped:
            continue
        member.name = PREFIX + change.text(path)
        folder = PREFIX if member.islnk() else ""
        member.linkname = folder + change.text(member.linkname.removeprefix(folder))
        if content is None:
            append(tar, member)
            continue
        with sparse.spooled(sparse.blocks(content), member.size) as old:
            chunks = rewritten(path, old, change.file) if path in masked else sparse.blocks(old)
            with sparse.spooled(chunks, member.size) as new:
                sparse.append_packed(tar, member, new)
    return replace(
        changes, **{key: map_strings(change.text, getattr(changes, key), keys=True) for key in _TEXTS}
    )
