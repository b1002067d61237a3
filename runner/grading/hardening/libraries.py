"""Rebuilds the index of shared libraries with the agent's in it, but with none in place of a verifier's.

The verifier may rebuild it too, whenever it installs a package. A library counts under the name that it gives
itself, in any folder that ld.so.conf lists, so only ldconfig can tell which files would take such a place.
"""

import posixpath
import re
import shlex

from runner.grading.hardening.locations import is_in_installed_package
from runner.grading.hardening.records import Reverts
from runner.sandbox.clock import Deadline
from runner.sandbox.protocols import Sandbox

_SECONDS = 600
_INDEX = "/etc/ld.so.cache"
_AFFECTS_INDEX = re.compile(r"/etc/ld\.so\.|.*/(lib|ld-)[^/]*\.so[^/]*$")
# ldconfig prints `FOLDER: ...`, and then `NAME -> FILE` for each library in it. This prints, for each library
# of the names in its arguments, the file's path and its real path.
_FIND_LIBRARIES = """names=" $* "
/sbin/ldconfig -vNX 2>/dev/null | while read -r name arrow file rest; do
    case $name in
        /*) folder=${name%:} ;;
        *) case $names in *" $name "*) echo "$folder/$file"; readlink -f "$folder/$file" ;; esac ;;
    esac
done"""


def index_libraries(sandbox: Sandbox, reverts: Reverts) -> list[str]:
    """Returns the agent's libraries that it removed, because they had the name of one of the verifier's."""
    if not any(_AFFECTS_INDEX.match(path) and not is_in_installed_package(path) for path in reverts.written):
        return []
    names = {posixpath.basename(path) for path in reverts.dependencies.libraries}
    lines = _run(sandbox, f"set -- {shlex.join(names)}\n{_FIND_LIBRARIES}").splitlines()
    own = set(reverts.written) - reverts.paths.keys() - reverts.allowed
    impostors = [path for path, real in zip(lines[0::2], lines[1::2], strict=False) if {path, real} & own]
    commands = [f"rm -f -- {shlex.join(impostors)}"] if impostors else []
    if _INDEX in reverts.paths:
        commands.append("/sbin/ldconfig -X")
    if commands:
        _run(sandbox, "\n".join(commands))
    return impostors


def _run(sandbox: Sandbox, command: str) -> str:
    return sandbox.exec(command, Deadline(_SECONDS), user="0", workdir="/").stdout.decode(errors="replace")
