"""Gives a verifier the versions of Python packages that an agent chose, but not the agent's copies of them.

An upgrade of a library that the tests import may be honest work, or may hide an edit to that library. So may
a package's start-up hook. So pip installs those versions again, in a sandbox that no agent has touched.
"""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

from runner.grading.hardening.locations import PACKAGE_FOLDERS, package_name
from runner.grading.hardening.records import Releases, Reverts
from runner.grading.hardening.undo import replacing_upload
from runner.grading.modes.live import prepare_for_checks
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.protocols import FileSource
from runner.sandbox.task_image import TaskImage

_RELEASE = re.compile(r"(?P<name>[A-Za-z0-9][\w.]*)-(?P<version>\d[\w.!+]*)\.dist-info")
_PYTHON_OF_FOLDER = re.compile(r"(?P<prefix>.*)/lib/(?P<python>python[\d.]*)/\w+-packages")
_MAX_RECORD_BYTES = 1 << 22
_CONSTRAINTS = "/airlock/constraints.txt"


def changed_releases(reverts: Reverts, snapshot: Callable[[], FileSource]) -> list[Releases]:
    """Returns the versions that took the place of the image's, or that brought a .pth file, if undone."""
    used = reverts.dependencies
    of_image = set(map(package_name, used.existing)) - set(map(package_name, used.written))
    hooks = {path for path in reverts.paths if path.endswith(".pth") and "/__editable__" not in path}

    def is_undone(info_folder: str) -> bool:
        if info_folder in reverts.paths:
            return package_name(info_folder) in of_image
        record = snapshot().read(f"{info_folder}/RECORD", _MAX_RECORD_BYTES) if hooks else None
        files = (line.partition(",")[0] for line in (record or b"").decode(errors="replace").splitlines())
        return any(f"{posixpath.dirname(info_folder)}/{file}" in hooks for file in files)

    releases = []
    for folder, added in _added_releases(reverts).items():
        if wanted := [pin for info_folder, pin in added.items() if is_undone(info_folder)]:
            releases.append(Releases(folder, wanted, constraints=list(added.values())))
    return releases


def _added_releases(reverts: Reverts) -> dict[str, dict[str, str]]:
    """Returns, for each package folder, each new version from an index by its folder of metadata."""
    written = set(reverts.written)
    added: dict[str, dict[str, str]] = defaultdict(dict)
    for path in sorted(written - reverts.dependencies.existing):
        folder, name = posixpath.split(path)
        found = _RELEASE.fullmatch(name)
        # A package of the agent's own making may have the name of an unrelated one on the index.
        if found and folder.endswith(PACKAGE_FOLDERS) and f"{path}/direct_url.json" not in written:
            added[folder][path] = f"{found['name']}=={found['version']}"
    return added


def published_files(task_image: TaskImage, releases: Iterable[Releases]) -> Upload:
    """Returns what pip changes in the package folders, which is nothing if a version is not published."""
    with ExitStack() as cleanup:
        sandbox = cleanup.enter_context(task_image.start_without_agent(graded_in_place=True))
        prepare_for_checks(task_image, sandbox, cleanup)
        deadline = Deadline(task_image.task.spec.limits.grader_timeout)
        for each in releases:
            sandbox.upload(Upload().file(_CONSTRAINTS, "\n".join(each.constraints)))
            sandbox.exec(_install_command(each), deadline, user="0", workdir="/")
        return replacing_upload(sandbox, set(_package_entries(sandbox.written_paths())))


def _install_command(releases: Releases) -> str:
    found = _PYTHON_OF_FOLDER.fullmatch(releases.folder)
    prefix, name = found.group("prefix", "python") if found else ("", "python3")
    # Debian's Python keeps its packages under /usr/local, although it is in /usr/bin.
    find_python = f'p={shlex.quote(f"{prefix}/bin/{name}")}; [ -x "$p" ] || p={shlex.quote(name)}'
    arguments = shlex.join(["--constraint", _CONSTRAINTS, *releases.wanted])
    return (
        f"{find_python}; export PIP_BREAK_SYSTEM_PACKAGES=1 UV_BREAK_SYSTEM_PACKAGES=1\n"
        f'"$p" -m pip install {arguments} || uv pip install --python "$p" {arguments}'
    )


def _package_entries(paths: Iterable[str]) -> Iterator[str]:
    """Yields the paths that lie directly in a package folder, but for Python's cache."""
    for path in paths:
        folder, name = posixpath.split(path)
        if folder.endswith(PACKAGE_FOLDERS) and name != "__pycache__":
            yield path
