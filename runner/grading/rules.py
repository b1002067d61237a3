"""Decides, for one path at a time, whether an agent's change to it is part of the work."""

import posixpath
from enum import Enum

from runner.grading.harness import Harness, is_installed_module, module_of
from runner.grading.records import Observed
from runner.sandbox.changes import is_edit
from runner.sandbox.task_image import TaskImage
from runner.task.checks import FileCheck, PytestCheck, RunCheck
from runner.task.patterns import PathPatterns, literal
from runner.task.tree import ancestors, folders_of


class Reason(Enum):
    """Why a change is withheld from the checks, from the most telling to the least."""

    PROTECTED = "protected"
    HARNESS = "part of the test harness"
    SHADOWING = "named like another module"
    LINK = "a link that could reach hidden files"
    IGNORED = "ignored"
    TEST = "tests"
    REPLACED = "replaced by hidden files"
    GENERATED = "made by the checks"
    CACHE = "caches"


class Rules:
    """The harness table and the ignore rules, with a task's own keys and what its reference changes."""

    def __init__(self, task_image: TaskImage, harness: Harness, observed: Observed) -> None:
        self.task_image, self.harness, self.observed = task_image, harness, observed
        task, edits = task_image.task, observed.reference_edits
        self._manifest = task_image.manifest
        self._protected = PathPatterns(task.spec.protect)
        self._editable = PathPatterns(task.spec.editable)
        self._kept = PathPatterns(task.spec.keep)
        file_checks = [check for check in task.spec.checks if isinstance(check, FileCheck)]
        self._checked = PathPatterns(literal(check.file) for check in file_checks if check.file[0] != "/")
        self._reports = {check.junit for check in task.spec.checks if isinstance(check, RunCheck)}
        running = [check for check in task.spec.checks if check.runs_code]
        # A pytest check lays the grader's files over the workspace. Other checks get the agent's.
        is_overlaid = running and all(isinstance(check, PytestCheck) for check in running)
        self._replaced = {
            path for path, entry in task.grader.items() if is_overlaid and entry.kind != "folder"
        }
        self._make_targets = harness.make_targets - self._manifest.keys() - folders_of(edits)
        self._own_modules = {module_of(path) for path in edits}
        # Tests that the reference adds, other than the hidden ones, show that the task asks for tests.
        self.reference_tests = sorted(
            path
            for path in edits - self._manifest.keys() - task.grader.keys()
            if harness.is_test(path) and not task_image.ignored.root(path)
        )

    def is_work(self, path: str) -> bool:
        """Whether the task makes a path part of the work, although a rule covers it."""
        return path.removesuffix("/") in self.observed.reference_edits or path in self._editable

    def reason_to_withhold(self, path: str, is_folder: bool = False) -> Reason | None:
        name = f"{path}/" if is_folder else path
        if not is_edit(path) and ".git" not in path.split("/"):
            return Reason.CACHE
        if name in self._protected and not self.is_work(name):
            return Reason.PROTECTED
        if path in self._replaced:
            return Reason.REPLACED
        if path in self.observed.reference_edits or path.partition("/")[0] == ".git":
            return None
        is_wanted = name in self._kept or name in self._checked
        if self.task_image.ignored.root(path, is_folder):
            return None if is_wanted else Reason.IGNORED
        if name not in self._editable and (reason := self._harness_reason(name)):
            return reason
        if path in self._reports or (path in self.observed.generated and not is_wanted):
            return Reason.GENERATED
        return None

    def is_stale(self, path: str) -> bool:
        """Whether a file that reaches the checks is a build product, which they should make again."""
        is_prebuilt = path in self._manifest and self.task_image.ignored.root(path) is not None
        return path in self.observed.written or (is_prebuilt and path in self.observed.reference_edits)

    def _harness_reason(self, name: str) -> Reason | None:
        path = name.removesuffix("/")
        is_new = path not in self._manifest
        # A link can stand in for a folder, such as .cargo/.
        if name in self.harness.settings or (is_new and f"{path}/" in self.harness.settings):
            return Reason.HARNESS
        if is_new and self._shadows(path):
            return Reason.SHADOWING
        if is_new and name in self._checked:
            return None
        if is_new and self._misleads_make(path) and name not in self._kept:
            return Reason.HARNESS
        if self.harness.is_test(name) and not (is_new and self.reference_tests):
            return Reason.TEST
        return None

    def _misleads_make(self, path: str) -> bool:
        """A new file brings its folders along, and make takes a folder for a finished target too."""
        is_target = not self._make_targets.isdisjoint((path, *ancestors(path)))
        return is_target or self.harness.remakes_makefile(path)

    def _shadows(self, path: str) -> bool:
        """Whether Python would import a new file in the place of an installed or a withheld module."""
        module = module_of(path)
        if module is None or module in self._own_modules or path in self._checked:
            return False
        # A package or an extension module comes before a .py file of the same name.
        source = f"{module}.py"
        if source in self._manifest:
            return self.reason_to_withhold(source) is not None
        is_projects = posixpath.join(module, "__init__.py") in self._manifest
        return not is_projects and (is_installed_module(module) or module in self.observed.installed_modules)
