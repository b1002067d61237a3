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
from runner.sandbox.changes import FILES_PREFIX, Changes, append_index, new_archive
from runner.store import TrialPaths

# These fields of Changes hold the agent's text or its paths.
_TEXT_FIELDS = ("final_message", "deleted", "touched", "hard_links", "left_out", "masked")


def place_to_collect(paths: TrialPaths, scratch: Path, mask: Masker) -> Path:
    """Returns the file for the unmasked Changes. It is in the trial's folder only if there is no secret."""
    return TrialPaths(scratch).changes if mask.secrets else paths.changes


def store_changes(changes: Changes, paths: TrialPaths, mask: Masker, *, grades_message: bool) -> list[str]:
    """Writes a masked copy of the Changes to the trial's folder, unless they were collected there.

    Returns the paths that are not stored, because a secret cannot be taken out of them. The final message is
    masked for good unless a check reads it, so that grading again needs no secret's value for it.
    """
    if not mask.secrets:
        return []
    treatments = {}
    for member, content in changes.members():
        with sparse.seekable_copy(member, content) as file:
            treatments[member.name] = treatment_of(member.name, file, mask)
    unmaskable = {path for path, treatment in treatments.items() if treatment == "leave out"}
    changes = replace(
        changes,
        final_message=changes.final_message if grades_message else mask.text(changes.final_message),
        masked=[path for path, treatment in treatments.items() if treatment == "mask"],
        hard_links={path: names for path, names in changes.hard_links.items() if path not in unmaskable},
    )
    masker = ReversibleMasker(mask.secrets)
    with new_archive(paths.changes) as tar:
        _rewrite_files(changes, tar, masker, skipped=unmaskable)
        stored = _rewrite_index(changes, masker)
        append_index(tar, replace(stored, secrets=secrets.checksums(masker.used, mask)))
    return sorted(map(mask.text, unmaskable))


def unmasked(changes: Changes, scratch: Path, *, any_value: bool = False) -> Changes:
    """Returns stored Changes as the agent left them. If they hold placeholders, this is a copy in `scratch`.

    Raises BadInput if the host lacks a variable that was masked. Without `any_value`, each variable must also
    have the value that it had then.
    """
    if not changes.secrets:
        return changes
    find_values = secrets.required if any_value else secrets.require_unchanged
    unmasker = Unmasker(find_values(changes.secrets, str(changes.file)))
    file = TrialPaths(scratch).changes
    with new_archive(file) as tar:
        _rewrite_files(changes, tar, unmasker)
        restored = replace(_rewrite_index(changes, unmasker), file=file, masked=[], secrets={})
        append_index(tar, restored)
    return restored


def _rewrite_files(
    changes: Changes, tar: tarfile.TarFile, rewriter: Masker | Unmasker, skipped: Collection[str] = ()
) -> None:
    """Copies the files to `tar`, and rewrites every name and the content of those in `changes.masked`."""
    masked = set(changes.masked)
    for member, content in changes.raw_members():
        path = member.name.removeprefix(FILES_PREFIX)
        if path in skipped:
            continue
        member.name = FILES_PREFIX + rewriter.text(path)
        if member.islnk():
            member.linkname = FILES_PREFIX + rewriter.text(member.linkname.removeprefix(FILES_PREFIX))
        else:
            member.linkname = rewriter.text(member.linkname)
        if content is None:
            append(tar, member)
            continue
        with sparse.seekable_copy(member, content) as old:
            chunks = rewritten(path, old, rewriter.file) if path in masked else sparse.blocks(old)
            with sparse.spooled(chunks, member.size) as new:
                sparse.append_packed(tar, member, new)


def _rewrite_index(changes: Changes, rewriter: Masker | Unmasker) -> Changes:
    fields = {name: map_strings(rewriter.text, getattr(changes, name), keys=True) for name in _TEXT_FIELDS}
    return replace(changes, **fields)
