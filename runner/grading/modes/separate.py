"""Defines separate grading, for tasks that have a `verifier`, as some of Harbor's do."""

from dataclasses import replace

from runner.grading.modes.base import StartRequest
from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.archive import copy_of
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.task.model import Verifier
from runner.task.tree import Tree

_DEFAULT_ARTIFACTS = "/logs/artifacts"


class Separate(Snapshot):
    """Runs the checks in the verifier's own sandbox, which gets only the artifacts that the task names.

    The artifacts are read from a snapshot, so that a stored trial can be graded again.
    """

    name = "separate"
    sets_file_times = False

    def open_sandbox(self, request: StartRequest) -> Sandbox:
        verifier = self.spec.verifier or Verifier()
        sandbox, upload = self.start_fresh(self._verifier_image(verifier), request)
        if not upload.is_empty:
            sandbox.upload(upload)
        snapshot = request.submission.snapshot or self.task_image.id
        with self.task_image.backend.open_image(snapshot) as agent_files:
            for path in (_DEFAULT_ARTIFACTS, *verifier.artifacts):
                sandbox.upload(copy_of(agent_files.download(path), path))
        return sandbox

    def _verifier_image(self, verifier: Verifier) -> TaskImage:
        """Returns the image that the verifier names or that grader/ builds, or else the task's own."""
        task = self.task_image.task
        if not task.verifier_has_own_image:
            return self.task_image
        verifier_task = task.with_spec(
            image=verifier.image, workdir=None, user=None, git=False, setup=[], healthcheck=None
        )
        build_context: Tree = {} if verifier.image else task.grader
        verifier_task = replace(
            verifier_task, name=f"{task.name} (verifier)", template={}, context=build_context
        )
        return TaskImage(self.task_image.backend, verifier_task)
