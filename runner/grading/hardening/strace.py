"""Runs a command under strace in any image, and reads from the log which paths each process used."""

import codecs
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from runner.errors import Fault
from runner.sandbox.archive import Upload, copy_of
from runner.sandbox.clock import Deadline
from runner.sandbox.model import SandboxSpec
from runner.sandbox.protocols import Backend
from runner.text import tail

FOLDER = "/airlock/tracer"
# Python searches a folder by listing it, so no system call names a missing module. With this variable it
# prints each module that it tries, and strace logs that.
ENV = {"PYTHONPROFILEIMPORTTIME": "1"}
# With -I, as uv runs it, Python ignores that variable. It still runs this .pth file, which looks each
# module up under a folder that does not exist.
_IMPORTS = f"{FOLDER}/imports/"
IMPORT_HOOK_NAME = "0-airlock.pth"
IMPORT_HOOK = (
    "import os, sys; hasattr(sys, 'addaudithook') and sys.addaudithook("
    f"lambda event, details, look=os.access: event == 'import' and look('{_IMPORTS}' + details[0], 0))\n"
)

_COPY_SECONDS = 120
# The programs come with their libraries and loader, so that they run whatever C library a task's image has.
_COPY_TOOLS = f"""set -e
mkdir -p {FOLDER}/lib
for program in $(which strace find grep); do
    cp $program {FOLDER}
    cp -L $(ldd $program | grep -o '/[^ ]*') {FOLDER}/lib
done
mv {FOLDER}/lib/ld-*.so* {FOLDER}/loader
"""
# -D lets the command end although a server that it started still runs. -y prints the path of a descriptor.
_OPTIONS = (
    "-D -f --seccomp-bpf -qq -y -s 200 -e signal=none -e verbose=none -e status=successful,failed "
    "-e trace=%file,write,?getdents,getdents64"
)

_CALL = re.compile(r"(?P<pid>\d+) +(?P<name>\w+)\((?P<arguments>.*)\) += (?P<result>-?\d+)")
_FIRST_PATH = re.compile(r'(?:(?P<base>\w+)(?:<(?P<folder>[^>]*)>)?, )?"(?P<path>(?:[^"\\]|\\.)*)"')
_DESCRIPTOR = re.compile(r"\d+<(?P<path>[^>]*)>")
_IMPORT = re.compile(r'"import time: +\d+ \| +\d+ \| +(?P<module>\w+)')
# The first string of these calls is no path that they look up.
_OTHER_CALLS = ("symlink", "symlinkat", "getcwd")


@dataclass
class Process:
    """Holds the absolute paths that one process or thread used."""

    # It named these paths in some system call, whether or not they exist.
    looked_up: set[str] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)
    opened: set[str] = field(default_factory=set)
    executed: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    # If it is Python, it tried to import these top-level modules.
    imported: set[str] = field(default_factory=set)


def tools(backend: Backend) -> Upload:
    """Returns an upload that puts strace, find and grep from Airlock's base image into FOLDER."""
    # Under Podman, only a root with capabilities can write to the top folder.
    spec = SandboxSpec(backend.base_image(), 2 * _COPY_SECONDS, has_capabilities=True)
    with backend.start_one(spec) as sandbox:
        done = sandbox.exec(_COPY_TOOLS, Deadline(_COPY_SECONDS))
        if done.code != 0:
            raise Fault("engine", f"could not copy strace from the base image: {tail(done.output)}")
        return copy_of(sandbox.download(FOLDER), FOLDER)


def tool(name: str) -> str:
    """Returns the shell words that start one of the uploaded programs."""
    return f"{FOLDER}/loader --library-path {FOLDER}/lib {FOLDER}/{name}"


def traced(command: str, log: str) -> str:
    """Returns a shell command that runs `command` and writes its system calls to the file `log`."""
    return f"exec {tool('strace')} {_OPTIONS} -o {log} sh -c {shlex.quote(command)}"


def read_log(lines: Iterable[str], workdir: str) -> list[Process]:
    """Returns what each process did. Lines that are not whole system calls are ignored."""
    processes: dict[str, Process] = defaultdict(Process)
    working_folders: dict[str, str] = {}
    # The log does not link a process to its parent, so a new one is taken to start in the folder seen last.
    latest_folder = workdir
    for call in filter(None, map(_CALL.match, lines)):
        pid, name, arguments = call["pid"], call["name"], call["arguments"]
        process = processes[pid]
        if name == "write":
            if tried := _IMPORT.search(arguments):
                process.imported.add(tried["module"])
        elif name.startswith("getdents"):
            if descriptor := _DESCRIPTOR.match(arguments):
                process.listed.add(_unescaped(descriptor["path"]))
        elif name not in _OTHER_CALLS and (named := _FIRST_PATH.match(arguments)) and named["path"]:
            folder = _unescaped(named["folder"] or "") or working_folders.setdefault(pid, latest_folder)
            path = posixpath.join(folder, _unescaped(named["path"]))
            has_worked = not call["result"].startswith("-")
            _add_lookup(process, name, path, has_worked)
            if name == "chdir" and has_worked:
                working_folders[pid] = latest_folder = path
            elif named["base"] == "AT_FDCWD":
                working_folders[pid] = latest_folder = folder
    return list(processes.values())


def _add_lookup(process: Process, call: str, path: str, has_worked: bool) -> None:
    if path.startswith(_IMPORTS):
        process.imported.add(path.removeprefix(_IMPORTS).partition(".")[0])
        return
    process.looked_up.add(path)
    if not has_worked:
        process.missing.add(path)
    elif call.startswith("open"):
        process.opened.add(path)
    elif call.startswith("execve"):
        process.executed.add(path)


def _unescaped(text: str) -> str:
    """Undoes strace's escapes, which are those of C."""
    return codecs.decode(text, "unicode_escape").encode("latin-1").decode(errors="replace")
