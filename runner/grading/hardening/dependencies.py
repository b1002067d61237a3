"""Turns what was seen while a verifier ran into its Dependencies."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from runner.grading.hardening.locations import (
    PACKAGE_FOLDERS,
    PYTHON_CODE,
    is_system_file,
    module_name,
    package_name,
    shared_library_name,
)
from runner.grading.hardening.records import Dependencies
from runner.grading.hardening.strace import Process
from runner.sandbox.model import Layout

# Linux gives up on a path after this many links.
_MAX_LINKS = 40
_START_UP_MODULES = {"sitecustomize", "usercustomize"}
_PROGRAM_FOLDERS = ("/bin", "/sbin")
# Every Python process loads this package first.
_PYTHON_START = re.compile(r"/encodings/(__pycache__/)?__init__\.")


@dataclass
class FileListing:
    """Lists a whole file system by absolute path."""

    paths: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    link_targets: dict[str, str] = field(default_factory=dict)

    def add(self, path: str, *, is_folder: bool = False, link_target: str = "") -> None:
        self.paths.add(path)
        if is_folder:
            self.folders.add(path)
        if link_target:
            self.link_targets[path] = link_target

    def route(self, path: str) -> list[str]:
        """Returns each folder and link that the kernel passes to reach a path. The last is the real path."""
        route = ["/"]
        folder = "/"
        links = 0
        parts = path.split("/")[::-1]
        while parts and links <= _MAX_LINKS:
            step = posixpath.normpath(posixpath.join(folder, parts.pop()))
            route.append(step)
            target = self.link_targets.get(step)
            if target is None:
                folder = step
                continue
            links += 1
            parts += target.split("/")[::-1]
            if target.startswith("/"):
                folder = "/"
        return route

    def real(self, path: str) -> str:
        return self.route(path)[-1]

    def in_real_folder(self, path: str) -> str:
        """Follows the links in the folders of a path, but not the path's own."""
        folder, name = posixpath.split(path)
        return posixpath.join(self.real(folder), name)


@dataclass
class Observations:
    """Holds all that was seen in the sandbox in which the verifier was traced."""

    processes: list[Process]
    # These list the files before the verifier ran, and afterwards.
    before: FileListing
    after: FileListing
    written: set[str] = field(default_factory=set)
    # Scripts that were run name these programs after #!.
    interpreters: set[str] = field(default_factory=set)
    # Each line names a package's RECORD file and, after a colon, a file or folder that the package installed.
    package_files: list[str] = field(default_factory=list)


def dependencies_from(seen: Observations, layout: Layout) -> Dependencies:
    files = seen.after
    # ldconfig reads every library there is, to make its index.
    processes = [process for process in seen.processes if not _runs(process, "ldconfig")]
    executed = seen.interpreters.union(*(process.executed for process in seen.processes))
    looked_up = executed.union(*(process.looked_up for process in processes))
    opened = set[str]().union(*(process.opened for process in processes))

    found = Dependencies(written=seen.written)
    found.looked_up = {step for path in looked_up for step in files.route(path)}
    found.listed = {files.real(folder) for process in processes for folder in process.listed}
    found.programs = {step for path in executed for step in (files.in_real_folder(path), files.real(path))}
    found.libraries = {files.in_real_folder(path) for path in opened if shared_library_name(path)}
    found.search_path = _search_path(files, looked_up, executed, layout)
    found.shadowing_paths = _shadowing_paths(files, found.search_path)
    _add_modules(found, processes, files)
    _add_packages(found, seen)

    covered = found.looked_up | found.written | found.shadowing_paths
    parents = found.listed | found.modules.keys()
    found.existing = {
        path
        for path in seen.before.paths
        if path in covered or is_system_file(path) or posixpath.dirname(path) in parents
    }
    found.folders = (seen.before.folders & found.existing) | (files.folders & covered)
    return found


def _runs(process: Process, program: str) -> bool:
    return any(posixpath.basename(path).startswith(program) for path in process.executed)


def _search_path(files: FileListing, looked_up: set[str], executed: set[str], layout: Layout) -> list[str]:
    """Returns the folders in which programs are searched, starting with those that the verifier adds."""
    of_image = [files.real(folder) for folder in layout.path.split(":") if folder.startswith("/")]
    names = {posixpath.basename(path) for path in executed}
    searched = {posixpath.dirname(path) for path in looked_up if posixpath.basename(path) in names}
    added = {files.real(folder) for folder in searched if folder.endswith(_PROGRAM_FOLDERS)}
    return list(dict.fromkeys([*sorted(added.difference(of_image)), *of_image]))


def _shadowing_paths(files: FileListing, search_path: list[str]) -> set[str]:
    """Returns the path of each program on the search path, and its name in each earlier folder."""
    paths: set[str] = set()
    for path in files.paths - files.folders:
        folder, name = posixpath.split(path)
        if folder in search_path:
            up_to_own = search_path[: search_path.index(folder) + 1]
            paths.update(posixpath.join(earlier, name) for earlier in up_to_own)
    return paths


def _add_modules(found: Dependencies, processes: Iterable[Process], files: FileListing) -> None:
    """Notes, for each folder that a Python process searched, every module that the process tried."""
    for process in processes:
        code = {files.real(path) for path in process.opened if path.endswith(PYTHON_CODE)}
        if not any(_PYTHON_START.search(path) for path in code):
            continue
        packages = {_folder_of_module(path) for path in code if module_name(path) == "__init__"}
        searched = {files.real(folder) for folder in process.listed} - packages
        loaded = {name for path in code if (name := _top_level_module(path, searched))}
        # An entry of sys.path that does not exist is looked up, but never listed.
        searched |= {files.real(path) for path in process.missing if "." not in posixpath.basename(path)}
        found.found_modules |= loaded
        for folder in searched:
            found.modules.setdefault(folder, set()).update(process.imported, loaded, _START_UP_MODULES)


def _folder_of_module(file: str) -> str:
    return posixpath.dirname(file).removesuffix("/__pycache__")


def _top_level_module(file: str, searched: set[str]) -> str | None:
    """Returns the name by which Python found a file, or its package, in one of the searched folders."""
    entry = posixpath.join(_folder_of_module(file), posixpath.basename(file))
    while entry != "/" and posixpath.dirname(entry) not in searched:
        entry = posixpath.dirname(entry)
    return module_name(entry) or None


def _add_packages(found: Dependencies, seen: Observations) -> None:
    """Widens the modules to whole packages, since parts of two versions would not work together."""
    modules_of: dict[str, set[str]] = defaultdict(set)
    for line in seen.package_files:
        record, _, entry = line.rpartition(":")
        if not package_name(entry) and entry not in ("..", "__pycache__"):
            modules_of[seen.after.real(posixpath.dirname(record))].add(module_name(entry))
    for info_folder, modules in modules_of.items():
        folder, name = posixpath.split(info_folder)
        is_used = info_folder in seen.written or not modules.isdisjoint(found.modules.get(folder, ()))
        if is_used and folder.endswith(PACKAGE_FOLDERS):
            found.packages.setdefault(folder, set()).add(package_name(name) or name)
            found.modules.setdefault(folder, set()).update(modules)
            found.found_modules |= modules
