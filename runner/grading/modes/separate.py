"""Separate grading: the checks run in a verifier's own container, which gets only the named artifacts."""

from contextlib import ExitStack
from dataclasses import replace

from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.archive import copy_of
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.task.model import Verifier
from runner.task.tree import Tree


class Separate(Snapshot):
    """The artifacts are read from a snapshot, so that a stored trial can be graded again."""

    name = "separate"
    sets_file_times = False

    def _container(self, work: Submission, files: Tree, stack: ExitStack) -> Sandbox:
        task_image, verifier = self.task_image, self.spec.verifier or Verifier()
        sandbox, upload = self._start_fresh(self._verifiers_environment(verifier), None, files, stack)
        if not upload.is_empty:
            sandbox.upload(upload)
        with task_image.backend.open_image(work.snapshot or task_image.id) as source:
            for path in ("/logs/artifacts", *verifier.artifacts):
                sandbox.upload(copy_of(source.download(path), path))
        return sandbox

    def _verifiers_environment(self, verifier: Verifier) -> TaskImage:
        task, image = self.task_image.task, verifier.image
        if not task.verifier_has_own_image:
            return self.task_image
        own = task.with_spec(image=image, workdir=None, user=None, git=False, setup=[], healthcheck=None)
        own = replace(own, name=f"{task.name} (verifier)", template={}, context={} if image else task.grader)
        return TaskImage(self.task_image.backend, own)
