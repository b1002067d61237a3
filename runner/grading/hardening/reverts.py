"""Chooses which of an agent's changes, anywhere in the file system, are undone before the verifier runs.

A change is undone if the verifier depends on its path, unless that path is part of the work.
docs/hardening.md states the rules for users.
"""

import posixpath
import re
from collections.abc import Callable, Iterator

from runner.grading.hardening.locations import (
    PACKAGE_FOLDERS,
    PYTHON_CODE,
    is_settings_folder,
    is_system_file,
    module_name,
    package_name,
    shared_library_name,
)
from runner.grading.hardening.records import Reverts
from runner.grading.hardening.work import WorkPaths
from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.protocols import FileSource
from runner.task.tree import ancestors, folders_of

# Many programs read these, and none can be made to run code by them.
_HARMLESS = re.compile(r"/etc/(g?shadow|localtime|timezone)$|.*/\.git($|/(?!config$|hooks))")
_USER_FILES = ("/etc/passwd", "/etc/group")
_CACHE = re.compile(r"/__pycache__(/|$)|^/var/(cache|log|lib/apt)/|/lock(-frontend)?$")
_MAX_TEXT_BYTES = 1 << 20
# An editable install by setuptools imports a module that maps each package to its folder.
_EDITABLE_FINDER = re.compile(r"import (?P<module>__editable___\w+_finder)\b")
_EDITABLE_MAPPING = re.compile(r"(?m)^MAPPING\b.*")
_MAPPED_PATH = re.compile(r": '(/[^']*)'")


class RevertChooser:
    """Applies the rules to each path that an agent wrote, and adds those to undo to a Reverts."""

    def __init__(
        self, reverts: Reverts, selection: Selection, work: WorkPaths, snapshot: Callable[[], FileSource]
    ) -> None:
        """`snapshot` gives the agent's files. Most submissions are judged by their paths alone."""
        self._reverts = reverts
        self._selection = selection
        self._work = work
        self._snapshot = snapshot
        self._used = reverts.dependencies
        self._parents = folders_of(reverts.written)
        self._parents_of_code = folders_of(path for path in reverts.written if path.endswith(PYTHON_CODE))
        # The agent's .pth files add to these.
        self._modules = dict(self._used.modules)
        self._library_names = {shared_library_name(path) for path in self._used.libraries}

    def choose(self) -> None:
        allowed = self._reverts.allowed
        paths = [path for path in self._reverts.written if allowed.isdisjoint((path, *ancestors(path)))]
        for path in paths:
            if path.endswith(".pth") and self._is_package_folder(posixpath.dirname(path)):
                self._judge_path_file(path)
        reverted = self._reverts.paths
        for path in paths:
            is_covered = path in reverted or any(folder in reverted for folder in ancestors(path))
            if not is_covered and (reason := self._reason(path)):
                reverted[path] = reason
        # An edit to a file such as pyproject.toml is kept, with the template's test settings in it.
        for relative, merged in self._selection.merged.items():
            path = f"{self._selection.task_image.layout.workdir}/{relative}"
            if path in reverted:
                self._reverts.rewritten[path] = merged

    def _reason(self, path: str) -> Reason | None:
        """Returns None if the change to this path reaches the verifier."""
        used = self._used
        folder, name = posixpath.split(path)
        if name == "entry_points.txt" and posixpath.dirname(folder) in self._modules:
            return Reason.VERIFIER if self._is_link(path) or "pytest11" in self._text_of(path) else None
        if folder in self._modules and self._would_be_imported(path):
            return Reason.VERIFIER
        if any(map(self._is_package_folder, ancestors(path))):
            # Its package was judged as a whole. Only a module of one file has its cache elsewhere.
            is_loaded_cache = folder.endswith("-packages/__pycache__") and path in used.looked_up
            return Reason.CACHE if is_loaded_cache else None
        if path in _USER_FILES:
            return None if self._lists_verifiers_user(path) else Reason.VERIFIER
        if _HARMLESS.match(path) or not self._is_depended_on(path) or self._work.has_file(path):
            return None
        if (path in used.folders or path in self._work.parent_folders) and self._is_folder(path):
            return None
        if _CACHE.search(path):
            return Reason.CACHE
        is_made_again = path in used.written and path not in used.existing and path not in used.programs
        return Reason.GENERATED if is_made_again else Reason.VERIFIER

    def _is_depended_on(self, path: str) -> bool:
        used = self._used
        folder = posixpath.dirname(path)
        is_traced = path in used.looked_up or path in used.written
        is_setting = folder in used.listed and is_settings_folder(folder)
        # The real tests may use any program or library of the image, although the trace did not.
        is_of_system = is_system_file(path) and (path in used.existing or "/__pycache__" in path)
        hides_another = path in used.shadowing_paths or shared_library_name(path) in self._library_names
        return is_traced or is_setting or is_of_system or hides_another

    def _lists_verifiers_user(self, path: str) -> bool:
        """An agent may add users and groups, but without its own user the verifier could not start."""
        image = self._selection.task_image
        user = (image.task.spec.grader_user or image.layout.user).partition(":")[0]
        names = [line.partition(":")[0] for line in self._text_of(path).splitlines()]
        return bool(names) and (path == "/etc/group" or user.isdigit() or user in names)

    def _is_package_folder(self, folder: str) -> bool:
        """Tells whether this is a site-packages folder that the verifier's Python searches."""
        return folder.endswith(PACKAGE_FOLDERS) and folder in self._modules

    def _would_be_imported(self, path: str) -> bool:
        """Tells whether Python would load an entry of a folder that it searches, which is not the work."""
        folder = posixpath.dirname(path)
        if path.lower().endswith("-info"):
            return package_name(path) in self._used.packages.get(folder, ()) or self._is_link(path)
        module = module_name(path)
        if module not in self._modules[folder] or self._work.has_module(path):
            return False
        if folder.endswith(PACKAGE_FOLDERS):
            return True
        # The rules for single files cover the standard library, and the workspace's own modules.
        if path in self._used.existing:
            return False
        is_code = path in self._parents_of_code or path.endswith(PYTHON_CODE)
        return is_code or (path.endswith(f"/{module}") and self._is_link(path))

    def _judge_path_file(self, path: str) -> None:
        """Keeps the folders that a .pth file adds to Python's search, and drops the code that it runs."""
        packages = posixpath.dirname(path)
        lines = self._text_of(path).splitlines()
        added: list[str] = []
        for line in lines:
            if finder := _EDITABLE_FINDER.match(line):
                added += self._editable_folders(f"{packages}/{finder['module']}.py")
            elif line.strip() and not line.startswith(("import ", "import\t", "#")):
                added.append(posixpath.normpath(posixpath.join(packages, line.rstrip())))
        # Behind a link or in a zip file, modules could not be judged by their paths.
        added = [folder for folder in added if all(map(self._is_folder, ancestors(f"{folder}/")[1:]))]
        for folder in added:
            self._modules[folder] = self._modules.get(folder, set()) | self._modules[packages]
        if added != lines or not lines:
            self._reverts.paths[path] = Reason.VERIFIER
            if added:
                self._reverts.rewritten[path] = "".join(f"{folder}\n" for folder in added).encode()

    def _editable_folders(self, finder: str) -> Iterator[str]:
        for mapping in _EDITABLE_MAPPING.findall(self._text_of(finder)):
            yield from map(posixpath.dirname, _MAPPED_PATH.findall(mapping))

    def _is_folder(self, path: str) -> bool:
        return path in self._parents or bool((member := self._snapshot().stat(path)) and member.isdir())

    def _is_link(self, path: str) -> bool:
        return path not in self._parents and bool((member := self._snapshot().stat(path)) and member.issym())

    def _text_of(self, path: str) -> str:
        return (self._snapshot().read(path, _MAX_TEXT_BYTES) or b"").decode(errors="replace")
