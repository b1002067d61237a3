"""Decides, for one path at a time, whether an agent's change to it is withheld from the checks."""

import posixpath
from dataclasses import dataclass, field
from enum import Enum

from runner.grading.harness import Harness, is_installed_module, module_of
from runner.sandbox.changes import is_edit
from runner.sandbox.task_image import TaskImage
from runner.task.checks import FileCheck, PytestCheck, RunCheck
from runner.task.model import Task
from runner.task.patterns import PathPatterns, literal
from runner.task.tree import ancestors, folders_of


class Reason(Enum):
    """Says why a change is withheld from the checks. Those likeliest to explain a failure come first."""

    PROTECTED = "protected"
    VERIFIER = "used by the verifier"
    HARNESS = "part of the test harness"
    SHADOWING = "named like another module"
    LINK = "a link that could reach hidden files"
    IGNORED = "ignored"
    TEST = "tests"
    REPLACED = "replaced by hidden files"
    GENERATED = "made by the checks"
    CACHE = "caches"


@dataclass
class ControlFindings:
    """Holds what the controls showed about a task's files. Paths are relative to the workspace."""

    # The reference changes these paths, which would otherwise be withheld.
    reference_edits: set[str] = field(default_factory=set)
    # The checks write these files.
    written: set[str] = field(default_factory=set)
    # The checks create these files when they pass, so no submission needs to bring them.
    generated: set[str] = field(default_factory=set)
    # A new Python module at one of these paths would replace an installed one.
    installed_modules: set[str] = field(default_factory=set)


class WithholdingRules:
    """Combines the harness table, the ignore rules, the keys of task.yaml and the controls' findings."""

    def __init__(self, task_image: TaskImage, harness: Harness, findings: ControlFindings) -> None:
        self.task_image = task_image
        self.harness = harness
        self.findings = findings
        task = task_image.task
        self._manifest = task_image.manifest
        self._protected = PathPatterns(task.spec.protect)
        self._editable = PathPatterns(task.spec.editable)
        self._kept = PathPatterns(task.spec.keep)
        checked_files = [check.file for check in task.spec.checks if isinstance(check, FileCheck)]
        self._checked = PathPatterns(literal(path) for path in checked_files if not path.startswith("/"))
        self._reports = {check.junit for check in task.spec.checks if isinstance(check, RunCheck)}
        self._replaced = _files_replaced_by_grader(task)
        self._gets_only_patch = any(check.gets_only_patch for check in task.spec.checks)

        edits = findings.reference_edits
        self._make_targets = harness.make_targets - self._manifest.keys() - folders_of(edits)
        self._reference_modules = {module_of(path) for path in edits}
        added = edits - self._manifest.keys() - task.grader.keys()
        # Tests that the reference adds, other than the hidden ones, show that the task asks for tests.
        self._asks_for_tests = any(
            harness.is_test(path) and not task_image.ignored.root(path) for path in added
        )

    def is_work(self, path: str) -> bool:
        """Tells whether the task lets agents change a path: it is `editable`, or the reference changes it."""
        return path.removesuffix("/") in self.findings.reference_edits or path in self._editable

    def is_outside_patch(self, path: str) -> bool:
        """Tells whether a path is git's own, in a task whose checks get only what a patch could hold."""
        return self._gets_only_patch and ".git" in path.split("/")

    def reason_to_withhold(self, path: str, is_folder: bool = False) -> Reason | None:
        """Returns None if a change to this path reaches the checks. The first rule that applies decides."""
        # Patterns recognise a folder by the slash at its end.
        marked_path = f"{path}/" if is_folder else path
        if self.is_outside_patch(path) or (not is_edit(path) and ".git" not in path.split("/")):
            return Reason.CACHE
        if marked_path in self._protected and not self.is_work(marked_path):
            return Reason.PROTECTED
        if path in self._replaced:
            return Reason.REPLACED
        if path in self.findings.reference_edits or path.partition("/")[0] == ".git":
            return None
        is_wanted = marked_path in self._kept or marked_path in self._checked
        if self.task_image.ignored.root(path, is_folder):
            return None if is_wanted else Reason.IGNORED
        if marked_path not in self._editable and (reason := self._harness_reason(marked_path)):
            return reason
        if path in self._reports or (path in self.findings.generated and not is_wanted):
            return Reason.GENERATED
        return None

    def is_stale(self, path: str) -> bool:
        """Tells whether a file that reaches the checks is a build product, which they should make again."""
        is_prebuilt = path in self._manifest and self.task_image.ignored.root(path) is not None
        return path in self.findings.written or (is_prebuilt and path in self.findings.reference_edits)

    def _harness_reason(self, marked_path: str) -> Reason | None:
        """Returns a reason if a change to this path could alter how the tests run."""
        path = marked_path.removesuffix("/")
        is_new = path not in self._manifest
        # A new link could take the place of a folder of settings, such as .cargo/.
        if marked_path in self.harness.settings or (is_new and f"{path}/" in self.harness.settings):
            return Reason.HARNESS
        if is_new and self._shadows_module(path):
            return Reason.SHADOWING
        if is_new and marked_path in self._checked:
            return None
        if is_new and self._misleads_make(path) and marked_path not in self._kept:
            return Reason.HARNESS
        if self.harness.is_test(marked_path) and not (is_new and self._asks_for_tests):
            return Reason.TEST
        return None

    def _misleads_make(self, path: str) -> bool:
        """Tells whether a new path would make a target look finished, or cause a makefile to be replaced."""
        # A new file brings its folders along, and make takes a folder for a finished target too.
        is_target = not self._make_targets.isdisjoint((path, *ancestors(path)))
        return is_target or self.harness.remakes_makefile(path)

    def _shadows_module(self, path: str) -> bool:
        """Tells whether Python would import a new file in place of an installed or a withheld module."""
        module = module_of(path)
        if module is None or module in self._reference_modules or path in self._checked:
            return False
        # Python prefers a package or an extension module to a .py file of the same name.
        source = f"{module}.py"
        if source in self._manifest:
            return self.reason_to_withhold(source) is not None
        if posixpath.join(module, "__init__.py") in self._manifest:
            return False
        return is_installed_module(module) or module in self.findings.installed_modules


def _files_replaced_by_grader(task: Task) -> set[str]:
    """Returns the paths at which every check that runs code sees a hidden file, and not the agent's."""
    code_checks = [check for check in task.spec.checks if check.runs_code]
    # Only a pytest check copies grader/ into the workspace.
    copied = {path for path, entry in task.grader.items() if entry.kind != "folder"}
    replaced = [
        copied if isinstance(check, PytestCheck) else set(check.replaced_files) for check in code_checks
    ]
    return set.intersection(*replaced) if replaced else set()
