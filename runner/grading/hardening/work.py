"""Decides which of the paths that a verifier depends on are the agent's work all the same.

A script that runs the agent's program, or copies its output, depends on that file as it does on pytest. The
two are told apart by where they lie, and by whether the task names them.
"""

import posixpath
import re

from runner.grading.hardening.locations import (
    PACKAGE_FOLDERS,
    is_hidden,
    is_in_installed_package,
    is_system_file,
    module_name,
)
from runner.grading.hardening.records import Dependencies
from runner.grading.hardening.task_text import TaskText
from runner.grading.selection import Selection
from runner.task.tree import ancestors, folders_of

# A prompt that names one of these does not make all that is in it part of the work.
_GENERAL_FOLDER = re.compile(r"/(etc|var(/lib|/cache)?|usr(/local(/\w+)?|/share)?|opt|tmp|home|root)?$")
_PYTHON_PROGRAMS = ("python", "pip", "pytest")


class WorkPaths:
    """Knows the paths that one task asks its agent to write."""

    def __init__(self, selection: Selection, dependencies: Dependencies, text: TaskText) -> None:
        self._selection = selection
        self._used = dependencies
        self._text = text
        self._workdir = selection.task_image.layout.workdir
        self._program_names = {posixpath.basename(path) for path in dependencies.programs}
        self._in_prompt = text.paths_in_prompt
        self._in_tests = text.paths_in_tests
        named_folders = {
            path
            for path in self._in_prompt
            if not (_GENERAL_FOLDER.match(path) or is_system_file(f"{path}/"))
        }
        self._work_folders = named_folders | {self._workdir}
        package_folders = [f"{path}/" for path in dependencies.modules if path.endswith(PACKAGE_FOLDERS)]
        # The agent may create these folders on the way to its work, but what it puts in them is still judged.
        self.parent_folders = folders_of([*self._in_prompt, *self._in_tests, *package_folders])

    def has_file(self, path: str) -> bool:
        """Tells whether a change to this path is part of the work. The first rule that applies decides."""
        used = self._used
        folder, name = posixpath.split(path)
        if self._decides_how_tests_run(path):
            return False
        if path in used.libraries or name in self._program_names:
            return self._is_program_to_write(path)
        if path in self._in_prompt:
            return path not in used.folders or self._is_in_work_folder(path)
        if path in used.shadowing_paths or (path in used.existing and is_system_file(path)):
            return False
        if path in used.existing:
            return self._is_in_work_folder(path) or (path in self._in_tests and not is_hidden(path))
        if path in used.written:
            return name in self._text.prompt_words and self._is_in_work_folder(path)
        if folder in used.search_path:
            # The verifier runs a program that the image lacks, perhaps one that it failed to download.
            return name in self._text.prompt_words
        is_named = path in self._in_tests or (name in self._text.words and folder != "/")
        return is_named or any(
            parent in self._work_folders and parent not in used.folders for parent in ancestors(path)
        )

    def has_module(self, path: str) -> bool:
        """Tells whether the task asks for a module that the verifier's Python tries to import."""
        module = module_name(path)
        is_named = not self._text.words.isdisjoint((module, posixpath.basename(path)))
        return path in self._in_prompt or (is_named and module not in self._used.found_modules)

    def _is_program_to_write(self, path: str) -> bool:
        """A prompt may mention /bin/bash or pytest, but it does not ask the agent to change them."""
        used = self._used
        folder, name = posixpath.split(path)
        is_installed_by_verifier = path in used.written and path not in used.existing
        is_in_environment = posixpath.join(posixpath.dirname(folder), "pyvenv.cfg") in used.existing
        is_of_python = is_in_environment or name.startswith(_PYTHON_PROGRAMS)
        is_namesake = path not in used.programs
        if is_system_file(path) or is_installed_by_verifier or is_of_python or is_namesake:
            return False
        return path in self._in_prompt or self._is_in_work_folder(path)

    def _is_in_work_folder(self, path: str) -> bool:
        """Tells whether a path is an ordinary file of the workspace, or of a folder that the prompt names."""
        folders = [folder for folder in ancestors(path) if folder in self._work_folders]
        if not folders or is_in_installed_package(path) or is_hidden(path.removeprefix(folders[-1])):
            return False
        relative = path.removeprefix(f"{self._workdir}/")
        harness = self._selection.rules.harness
        return relative in harness.build_files or relative not in harness.settings

    def _decides_how_tests_run(self, path: str) -> bool:
        """Tells whether a path is one of the workspace's own tests, or has test settings that were edited."""
        relative = path.removeprefix(f"{self._workdir}/")
        is_test = relative != path and self._selection.rules.harness.is_test(relative)
        return relative in self._selection.merged or (is_test and path in self._used.existing)
