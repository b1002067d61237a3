"""A task's workspace in a folder of the host, for the parts of grading that need no engine."""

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
from runner.grading.records import CheckOutcome, CheckRun
from runner.grading.selection import Selection
from runner.sandbox.archive import members
from runner.sandbox.changes import FILE_NAME
from runner.sandbox.collect import collect
from runner.sandbox.manifest import survey
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.task.discovery import load_task
from runner.task.model import REFERENCE, SOLVE_SCRIPT
from runner.task.tree import write_tree
from tests.support import write_files


class FolderContainer:
    def __init__(self, folder):
        self.folder = folder

    def download(self, _workdir):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(self.folder, "workspace")
        archive.seek(0)
        return members(archive)


class FolderEnvironment(TaskImage):
    """`built` holds the files that the image has beside the template's."""

    def __init__(self, folder, built=None):
        self.task, self.id = load_task(folder), "folder"
        self.layout = SimpleNamespace(workdir="/workspace")
        self._start = Path(tempfile.mkdtemp(dir=folder.parent))
        write_tree(self.task.template, write_files(self._start, built or {}))
        self._survey = survey(self.workspace(FolderContainer(self._start)))

    def _surveyed(self):
        return self._survey

    def changes(self, files=None, script=""):
        """Returns the Changes of an agent that writes these files, and then runs the script."""
        scratch = Path(tempfile.mkdtemp(dir=self._start.parent))
        folder = shutil.copytree(self._start, scratch / "workspace", symlinks=True)
        subprocess.run(["sh", "-ec", script], cwd=write_files(folder, files or {}), check=True)
        return collect(self, FolderContainer(folder), scratch / FILE_NAME, "")


class FolderControls(Controls):
    """Applies the reference for real. Its checks do not run: they pass, and write `written`."""

    def __init__(self, environment, written=()):
        super().__init__(environment)
        self.written = written

    def selection(self, files=None, script=""):
        return Selection(self.rules, self._task_image.changes(files, script))

    def _control(self, name):
        def run_checks(_selection, _work, written):
            written.update(self.written)
            return CheckRun(outcomes=[CheckOutcome() for _ in self._task.spec.checks])

        with patch("runner.grading.controls.run_checks", run_checks):
            return self._run(name)

    def _work(self, name):
        probe = self._task.probes[name] if name == REFERENCE else {}
        files = {path: entry.read() for path, entry in probe.items()}
        return nullcontext(Submission(self._task_image.changes(files, files.pop(SOLVE_SCRIPT, ""))))


def environment_of(airlock, template, files=None, built=None, **spec):
    """`template` is a mapping of files, or their names with spaces between them."""
    template = dict.fromkeys(template.split(), "old") if isinstance(template, str) else template
    files = {f"template/{path}": text for path, text in template.items()} | (files or {})
    folder = airlock.task(files=files, **({"checks": [{"run": "./verify"}]} | spec))
    return FolderEnvironment(folder, built)


def controls_of(*task, written=(), **options):
    return FolderControls(environment_of(*task, **options), written)
