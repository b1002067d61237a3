"""Carries out Reverts in a sandbox, without relying on any program that the agent may have changed."""

import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator

from runner.grading.hardening.libraries import index_libraries
from runner.grading.hardening.locations import TESTS_FOLDER
from runner.grading.hardening.records import Reverts
from runner.grading.hardening.sharing import link_shared_files
from runner.grading.rules import Reason
from runner.sandbox.archive import Member, Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.manifest import sha256
from runner.sandbox.protocols import Backend, FileSource, Sandbox
from runner.task.tree import Entry, ancestors

# An upload cannot delete, but a link to nowhere acts as a missing file until `finish` removes it.
_NOWHERE = Entry(b"/airlock/nowhere", "link")
_WRITTEN_LIST = "/airlock/written"
# Above this many files of one folder, it is quicker to download the whole folder.
_MAX_SINGLE_DOWNLOADS = 10
_SECONDS = 600

# This removes the links to nowhere. It also removes and prints each link that leads to the tests, where the
# agent's output could otherwise be the expected output itself.
_REMOVE_LINKS = f"""count=$#
for path; do
    [ -L "$path" ] || continue
    case $(readlink -m "$path" 2>/dev/null || readlink -f "$path") in
        /airlock/nowhere) set -- "$@" "$path" ;;
        {TESTS_FOLDER} | {TESTS_FOLDER}/* | /logs/verifier*) set -- "$@" "$path"; echo "$path" ;;
    esac
done
shift $count
rm -f -- "$@"
"""
# The trace runs this, so that the programs which `finish` needs count among the verifier's.
CLEAN_UP_PROGRAMS = "sleep 0; echo | xargs true; readlink -f /; rm -f /airlock/nowhere"


def undoing_upload(backend: Backend, image: str, reverts: Reverts) -> Upload:
    """Returns an upload that undoes the reverted paths. Call `finish` once it is in a running sandbox."""
    upload = Upload().folder("/airlock").emptied_folder(TESTS_FOLDER)
    upload.file(
        _WRITTEN_LIST, "\0".join(path for path in reverts.written if not _is_under_any(path, reverts))
    )
    for path in reverts.paths:
        upload.entry(path, _NOWHERE)
    originals = reverts.paths.keys() & reverts.dependencies.existing
    if originals:
        with backend.open_image(image) as files:
            _add_files(upload, files, originals)
    for path, text in reverts.rewritten.items():
        upload.entry(path, Entry(text))
    return upload


def replacing_upload(files: FileSource, paths: set[str]) -> Upload:
    """Returns an upload that replaces these paths with what `files` has there, which may be nothing."""
    upload = Upload()
    for path in paths:
        upload.entry(path, _NOWHERE)
    _add_files(upload, files, paths)
    return upload


def finish(sandbox: Sandbox, reverts: Reverts) -> None:
    """Completes the undoing, and adds to `reverts` what only a running sandbox can find."""
    command = f"xargs -0 sh -c {shlex.quote(_REMOVE_LINKS)} sh <{_WRITTEN_LIST}"
    done = sandbox.exec(command, Deadline(_SECONDS), user="0", workdir="/")
    reverts.paths |= dict.fromkeys(done.stdout.decode(errors="replace").splitlines(), Reason.LINK)
    reverts.paths |= dict.fromkeys(index_libraries(sandbox, reverts), Reason.VERIFIER)
    if reverts.sharing:
        link_shared_files(sandbox, reverts, reverts.sharing)


def paths_that_differ(backend: Backend, image: str, snapshot: str) -> frozenset[str]:
    """Compares a stored snapshot with its image, file by file. A live sandbox can tell far more quickly."""
    if snapshot == image:
        return frozenset()
    differences = _fingerprints(backend, image).items() ^ _fingerprints(backend, snapshot).items()
    changed = {path for path, _ in differences}
    return frozenset(changed.union(*map(ancestors, changed)) - {""})


def _fingerprints(backend: Backend, image: str) -> dict[str, object]:
    fingerprints: dict[str, object] = {}
    with backend.open_image(image) as files:
        for member, content in files.download("/"):
            path = posixpath.normpath(f"/{member.name.lstrip('/')}")
            if member.islnk():
                fingerprints[path] = fingerprints.get(posixpath.normpath(f"/{member.linkname.lstrip('/')}"))
            else:
                body = sha256(content) if content else member.linkname
                fingerprints[path] = (member.type, member.mode, member.uid, member.gid, body)
    return fingerprints


def _is_under_any(path: str, reverts: Reverts) -> bool:
    return any(folder in reverts.paths for folder in ancestors(path))


def _add_files(upload: Upload, files: FileSource, paths: Iterable[str]) -> None:
    for path, (member, content) in _download_all(files, paths):
        upload.member(path, member, content, (member.uid, member.gid), member.mtime)


def _download_all(files: FileSource, paths: Iterable[str]) -> Iterator[tuple[str, Member]]:
    """Yields these paths and all that is under them, each with its absolute path."""
    by_folder: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        by_folder[posixpath.dirname(path)].add(path)
    for folder, wanted in by_folder.items():
        for source in [folder] if len(wanted) > _MAX_SINGLE_DOWNLOADS else wanted:
            yield from _download(files, source, wanted)


def _download(files: FileSource, source: str, wanted: set[str]) -> Iterator[tuple[str, Member]]:
    """Yields what lies at or under a wanted path in one download. Hard links become files of their own."""
    hard_links = []
    for member, content in files.download(source):
        path = posixpath.join(posixpath.dirname(source), member.name)
        if wanted.isdisjoint((path, *ancestors(path))):
            continue
        if member.islnk():
            hard_links.append(path)
        else:
            yield path, (member, content)
    for path in hard_links:
        yield from _download(files, path, {path})
