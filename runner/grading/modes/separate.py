"""Separate grading: the checks run in a verifier's own container, which gets only the named artifacts."""

from contextlib import ExitStack
from dataclasses import replace

from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.process import Shell
from runner.sandbox.submission import Submission, copy_path, restore_volumes
from runner.sandbox.task_image import TaskImage
from runner.task.model import Verifier
from runner.task.tree import Tree


class Separate(Snapshot):
    """The artifacts are read from a snapshot, so that a stored trial can be graded again."""

    name = "separate"
    sets_file_times = False

    def _container(self, work: Submission, files: Tree, stack: ExitStack) -> Shell:
        environment, verifier = self.environment, self.spec.verifier or Verifier()
        shell, upload = self._start_fresh(self._verifiers_environment(verifier), None, files, stack)
        if not upload.is_empty:
            shell.container.put(upload)
        with Container(environment.engine, work.snapshot or environment.image) as source:
            restore_volumes(environment, source)
            for path in ("/logs/artifacts", *verifier.artifacts):
                copy_path(source, path, shell.container, path)
        return shell

    def _verifiers_environment(self, verifier: Verifier) -> TaskImage:
        task, image = self.environment.task, verifier.image
        if not task.verifier_has_own_image:
            return self.environment
        own = task.with_spec(image=image, workdir=None, user=None, git=False, setup=[], healthcheck=None)
        own = replace(own, name=f"{task.name} (verifier)", template={}, context={} if image else task.grader)
        return TaskImage(self.environment.engine, own)
