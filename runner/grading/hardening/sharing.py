"""Lets a verifier reach the sockets and files of the processes that an agent left running.

The verifier's sandbox has a copy of the agent's files, in which a server's socket is missing and its log has
stopped. So those paths become links into /proc, which lead to the agent's sandbox and not back from it.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator

from runner.grading.hardening.locations import (
    PROVIDED,
    PYTHON_CODE,
    is_in_installed_package,
    is_settings_folder,
    is_system_file,
    module_name,
    shared_library_name,
)
from runner.grading.hardening.records import Reverts, Sharing
from runner.sandbox.clock import Deadline
from runner.sandbox.protocols import Sandbox
from runner.task.tree import ancestors, folders_of

# Process 1 is the init of the agent's sandbox.
_AGENTS_ROOT = "/proc/1/root"
_SECONDS = 600
_MAX_LINKS = 500
_LIST_OPEN_FILES = "cat /proc/net/unix; ls -l /proc/[0-9]*/fd"
_BOUND_SOCKET = re.compile(r"[0-9a-f]+: (?:\S+ ){4}\S+ +(?P<inode>\d+) (?P<path>[^@].*)")
_PROCESS = re.compile(r"(?P<folder>/proc/\d+)/fd:")
_OPEN_FILE = re.compile(r"l(?P<access>..).*? (?P<number>\d+) -> (?P<target>.*)")

# The arguments are pairs of a target and a path. A path behind a link is not the one that was judged, and one
# in a shared volume needs no link. Programs keep their copies, since many look up their own real path.
_MAKE_LINKS = f"""while [ $# -gt 0 ]; do
    target=$1 path=$2 folder=${{2%/*}}/
    shift 2
    [ "$(readlink -f "$folder.")/" = "$folder" ] || [ "$folder" = / ] || continue
    [ "{_AGENTS_ROOT}$folder" -ef "$folder" ] || [ "$target" -ef "$path" ] && continue
    [ -f "$path" ] && [ -x "$path" ] && continue
    rm -rf -- "$path" && ln -s "$target" "$path"
done"""


def link_shared_files(sandbox: Sandbox, reverts: Reverts, sharing: Sharing) -> None:
    """Makes the links in a sandbox that sees the agent's processes."""
    links = dict(_open_files(_run(sandbox, _LIST_OPEN_FILES).splitlines(), sharing))
    links |= {path: _AGENTS_ROOT + path for path in sharing.paths}
    if paths := shareable(links, reverts)[:_MAX_LINKS]:
        pairs = [argument for path in paths for argument in (links[path], path)]
        _run(sandbox, f"set -- {shlex.join(pairs)}\n{_MAKE_LINKS}")


def shareable(paths: Iterable[str], reverts: Reverts) -> list[str]:
    """Returns those of the paths at and under which a process cannot change what the verifier's tools do."""
    used = reverts.dependencies
    guarded = {*used.looked_up, *used.written, *used.shadowing_paths, *used.modules, *reverts.paths}
    guarded |= folders_of(guarded)

    def is_guarded(path: str) -> bool:
        folder = posixpath.dirname(path)
        is_searched_for = (
            folder in used.search_path
            or (folder in used.listed and is_settings_folder(folder))
            or module_name(path) in used.modules.get(folder, ())
            or shared_library_name(path)
        )
        is_code = path.endswith(PYTHON_CODE) or is_system_file(path) or is_in_installed_package(path)
        is_undone = any(parent in reverts.paths for parent in ancestors(path))
        return bool(path in guarded or is_searched_for or is_code or is_undone or PROVIDED.match(path))

    return sorted(path for path in paths if path != "/" and not is_guarded(path))


def _open_files(listing: Iterable[str], sharing: Sharing) -> Iterator[tuple[str, str]]:
    """Yields the path of each socket and log that a process has open, and a path in /proc that leads to it.

    A database, which is open for reading too, keeps its copy. SQLite cannot follow a link into /proc.
    """
    sockets = {}
    process = ""
    for line in listing:
        if found := _BOUND_SOCKET.fullmatch(line):
            sockets[f"socket:[{found['inode']}]"] = _absolute(found["path"], sharing.workdir)
        elif found := _PROCESS.fullmatch(line):
            process = found["folder"]
        elif found := _OPEN_FILE.fullmatch(line):
            target = found["target"]
            if path := sockets.get(target):
                # An agent could bind its output's path, and later swap that for a link to the expected one.
                if path not in sharing.named_paths or "sock" in path or path.startswith("/run/"):
                    yield path, f"{process}/root{path}"
            elif found["access"] == "-w" and target.startswith("/") and not target.endswith(" (deleted)"):
                yield _absolute(target, "/"), f"{process}/fd/{found['number']}"


def _absolute(path: str, folder: str) -> str:
    normal = "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")
    return re.sub("^/var/run/", "/run/", normal)


def _run(sandbox: Sandbox, command: str) -> str:
    return sandbox.exec(command, Deadline(_SECONDS), user="0", workdir="/").stdout.decode(errors="replace")
