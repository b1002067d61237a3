"""Defines separate grading, for tasks that have a `verifier`, as some of Harbor's do."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

from runner.grading.modes.base import StartRequest
from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.archive import Upload, copy_of
from runner.sandbox.changes import Changes
from runner.sandbox.clock import Deadline
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.task.model import Verifier
from runner.task.services import MAIN
from runner.task.tree import Tree

_REMOVAL_SECONDS = 60
_DEFAULT_ARTIFACTS = "/logs/artifacts"
# A snapshot holds neither services nor shared volumes, so the artifacts of such a task are first copied here.
_ARTIFACT_COPIES = "/airlock/artifacts"


class Separate(Snapshot):
    """Runs the checks in the verifier's own sandbox, which gets only the artifacts that the task names.

    The artifacts are read from a snapshot, so that a stored trial can be graded again.
    """

    name = "separate"
    sets_file_times = False

    def empty_submission(self) -> AbstractContextManager[Submission]:  # type: ignore[override]
        return self.probe_submission({}) if self.spec.services else super().empty_submission()

    def make_submission(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        if self.spec.services:
            # This removes whatever the agent left there to pass for a service's artifact.
            sandbox.upload(Upload().folder("/airlock").emptied_folder(_ARTIFACT_COPIES))
            for name, path in self._artifacts():
                source = sandbox if name == MAIN else sandbox.services[name]
                sandbox.upload(copy_of(source.download(path), f"{_ARTIFACT_COPIES}/{name}{path}"))
        return super().make_submission(changes, sandbox, is_reproducible)

    def open_sandbox(self, request: StartRequest) -> Sandbox:
        verifier = self.spec.verifier or Verifier()
        sandbox, upload = self.start_fresh(self._verifier_image(verifier), request)
        if not upload.is_empty:
            sandbox.upload(upload)
        snapshot = request.submission.snapshot or self.task_image.id
        with self.task_image.backend.open_image(snapshot) as agent_files:
            for name, path in self._artifacts():
                stored_at = f"{_ARTIFACT_COPIES}/{name}{path}" if self.spec.services else path
                if name != MAIN:
                    _remove(sandbox, path)
                sandbox.upload(copy_of(agent_files.download(stored_at), path))
        return sandbox

    def _artifacts(self) -> Iterator[tuple[str, str]]:
        """Yields the container and the path of each artifact. Those of the services come last."""
        verifier = self.spec.verifier or Verifier()
        for path in dict.fromkeys([_DEFAULT_ARTIFACTS, *verifier.artifacts]):
            yield MAIN, path
        for name, service in self.spec.services.items():
            for path in service.artifacts:
                yield name, path

    def _verifier_image(self, verifier: Verifier) -> TaskImage:
        """Returns the image that the verifier names or that grader/ builds, or else the task's own."""
        task = self.task_image.task
        if not task.verifier_has_own_image:
            return self.task_image
        verifier_task = task.with_spec(
            image=verifier.image, workdir=None, user=None, git=False, setup=[], healthcheck=None, services={}
        )
        build_context: Tree = {} if verifier.image else task.grader
        verifier_task = replace(
            verifier_task, name=f"{task.name} (verifier)", template={}, context=build_context
        )
        return TaskImage(self.task_image.backend, verifier_task)


def _remove(sandbox: Sandbox, path: str) -> None:
    """Removes what the agent's own artifacts put at a path, so that only the service's can be there."""
    sandbox.exec(f"rm -rf {shlex.quote(path)}", Deadline(_REMOVAL_SECONDS), user="0")
