"""Keeps a task's workspace in a folder of the host, to test the parts of grading that need no engine."""

import io
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from runner.grading.controls import Controls
from runner.grading.records import CheckOutcome, GradingRun
from runner.grading.selection import Selection
from runner.sandbox.archive import members
from runner.sandbox.collect import collect
from runner.sandbox.manifest import scan_files
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.store import TrialPaths
from runner.task.discovery import load_task
from runner.task.model import REFERENCE, SOLVE_SCRIPT
from runner.task.tree import write_tree
from tests.support import write_files


class FolderSource:
    """Serves a folder of the host in the way that a sandbox serves its workspace."""

    def __init__(self, folder):
        self.folder = folder

    def download(self, _workdir):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(self.folder, "workspace")
        archive.seek(0)
        return members(archive)


class FolderTaskImage(TaskImage):
    """Is a task image that is only a folder. It holds the template, and the files in `built`."""

    def __init__(self, task_folder, built=None):
        self.task = load_task(task_folder)
        self.id = "folder"
        self._services = {}
        self.layout = SimpleNamespace(workdir="/workspace")
        self._workspace = Path(tempfile.mkdtemp(dir=task_folder.parent))
        write_files(self._workspace, built or {})
        write_tree(self.task.template, self._workspace)
        self._survey = scan_files(self.workspace(FolderSource(self._workspace)))

    def _scan_workspace(self):
        return self._survey

    def changes(self, files=None, script=""):
        """Returns the Changes of an agent that writes these files, and then runs the script."""
        scratch = Path(tempfile.mkdtemp(dir=self._workspace.parent))
        folder = shutil.copytree(self._workspace, scratch / "workspace", symlinks=True)
        write_files(folder, files or {})
        if script:
            subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
        return collect(self, FolderSource(folder), TrialPaths(scratch).changes, "")


class FolderControls(Controls):
    """Applies the reference for real, but runs no check. Each check passes, and writes `written`."""

    def __init__(self, task_image, written=()):
        super().__init__(task_image)
        self.written = written

    def selection(self, files=None, script=""):
        """Returns the Selection for an agent that writes these files, and then runs the script."""
        return Selection(self.rules, self._task_image.changes(files, script))

    def _control(self, name):
        def run_checks(_selection, _submission, written):
            written.update(self.written)
            return GradingRun(outcomes=[CheckOutcome() for _ in self._task.spec.checks])

        with patch("runner.grading.controls.run_checks", run_checks):
            return self._run(name)

    def _submission(self, name):
        probe = self._task.probes[name] if name == REFERENCE else {}
        files = {path: entry.read() for path, entry in probe.items()}
        script = files.pop(SOLVE_SCRIPT, "")
        return nullcontext(Submission(self._task_image.changes(files, script)))


def task_image_of(airlock, template, files=None, built=None, **spec):
    """Writes a task and returns its image. `files` are further files of the task's folder.

    `template` maps paths to their text, or is a string of paths with spaces between them.
    """
    if isinstance(template, str):
        template = dict.fromkeys(template.split(), "old")
    files = {f"template/{path}": text for path, text in template.items()} | (files or {})
    spec.setdefault("checks", [{"run": "./verify"}])
    return FolderTaskImage(airlock.task(files=files, **spec), built)


def controls_of(airlock, template, files=None, built=None, written=(), **spec):
    """Writes a task, as `environment_of` does, and returns its controls."""
    return FolderControls(task_image_of(airlock, template, files, built, **spec), written)
