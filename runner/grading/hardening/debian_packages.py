"""Keeps the packages that an agent installed in dpkg's list, where the verifier's own use of apt undoes that.

A package that the verifier installs must be missing from the list, or apt would not replace its files.
"""

import re
from collections.abc import Iterator

from runner.grading.hardening.records import Reverts
from runner.grading.rules import Reason
from runner.sandbox.protocols import FileSource

STATUS_FILE = "/var/lib/dpkg/status"
_INFO_FILE = re.compile(r"/var/lib/dpkg/info/(?P<package>[^/:]+)(:\w+)?\.(?P<kind>\w+)")
_KINDS_WITHOUT_CODE = ("list", "md5sums", "conffiles")
_MAX_STATUS_BYTES = 1 << 25
# The other fields, such as Provides and Conflicts, could change what apt installs.
_DESCRIPTIVE_FIELDS = (
    "Package",
    "Status",
    "Maintainer",
    "Architecture",
    "Multi-Arch",
    "Version",
    "Description",
)


def keep_installed_packages(reverts: Reverts, image: FileSource, snapshot: FileSource) -> None:
    """Adds the agent's packages to the image's list, and undoes the scripts that dpkg could run for them."""
    original = _status_of(image)
    of_verifier = {
        found["package"] for found in map(_INFO_FILE.fullmatch, reverts.dependencies.written) if found
    }
    taken = of_verifier | {name for name, _ in _entries(original)}
    added = [entry for name, entry in _entries(_status_of(snapshot)) if name not in taken]
    if not added:
        return
    reverts.rewritten[STATUS_FILE] = ("\n\n".join([original.strip(), *added]) + "\n").encode()
    for path in reverts.written:
        if (found := _INFO_FILE.fullmatch(path)) and found["kind"] not in _KINDS_WITHOUT_CODE:
            reverts.paths.setdefault(path, Reason.GENERATED)


def _status_of(files: FileSource) -> str:
    return (files.read(STATUS_FILE, _MAX_STATUS_BYTES) or b"").decode(errors="replace")


def _entries(status: str) -> Iterator[tuple[str, str]]:
    """Yields the name of each installed package, and the descriptive fields of its entry."""
    # This is slow to import, and most trials install no package.
    from debian.deb822 import Deb822

    for entry in Deb822.iter_paragraphs(status, list(_DESCRIPTIVE_FIELDS)):
        if "Package" in entry and entry.get("Status", "").endswith(" ok installed"):
            yield entry["Package"].lower(), entry.dump().strip()
