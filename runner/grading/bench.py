"""The container in which checks run, for each grading mode."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from runner.grading.held import Admitted
from runner.sandbox.apply import apply
from runner.sandbox.archive import Upload
from runner.sandbox.container import Container, writable
from runner.sandbox.environment import Environment, expand
from runner.sandbox.process import Shell, disk_limit
from runner.sandbox.work import Work, copy_path, restore_volumes
from runner.task.tree import Tree

# The grader's files lie under a random name in here, so that no link made earlier can name them.
SHELF = "/airlock/grader"


@contextmanager
def bench(admitted: Admitted, work: Work, files: Tree) -> Iterator[Shell]:
    """A started container with the work in it, and `files` under SHELF where the work cannot change them."""
    environment = admitted.environment
    spec = environment.task.spec
    upload = Upload().tree("", files)
    with ExitStack() as stack:
        if work.live:
            shell = _revived(environment, work.live)
            shell.container.put(Upload().folder("/airlock").emptied_folder(SHELF).tree(SHELF, files))
        else:
            host = _verifier(environment) if spec.verifier else environment
            # Root ignores modes, but not a read-only mount. Another container must hold the writable one.
            holder = None
            if host.layout.uid == 0 and files:
                holder = stack.enter_context(
                    Container(host.engine, host.image, mounts=[writable(None, SHELF)])
                )
                holder.put(upload, SHELF)
            shell = stack.enter_context(
                host.start(
                    spec.limits.grader_timeout,
                    image=None if spec.verifier else work.snapshot,
                    network="open" if spec.grader_network == "open" else "none",
                    volumes_from=[f"{holder.name}:ro"] if holder else [],
                    upload=None
                    if holder
                    else Upload().folder("/airlock").emptied_folder(SHELF).tree(SHELF, files),
                )
            )
            _bring_work(admitted, work, shell)
        stack.enter_context(disk_limit(shell.container, 2 * spec.limits.disk))
        yield replace(
            shell, user=spec.grader_user or shell.user, env={**shell.env, **expand(spec.grader_env)}
        )


def has_own_tests(environment: Environment) -> bool:
    """Whether the verifier's image holds /tests already."""
    verifier = environment.task.spec.verifier
    return bool(verifier and (verifier.image or "Dockerfile" in environment.task.grader))


def _revived(environment: Environment, shell: Shell) -> Shell:
    spec, container = environment.task.spec, shell.container
    if (spec.network == "open") != (spec.grader_network == "open") and container.has_own_bridge:
        container.set_online(spec.grader_network == "open")
    if not container.state["Running"]:
        container.start()
    return shell


def _verifier(environment: Environment) -> Environment:
    task = environment.task
    if not task.spec.verifier or not has_own_tests(environment):
        return environment
    image = task.spec.verifier.image
    own = task.with_spec(image=image, workdir=None, user=None, git=False, setup=[], healthcheck=None)
    own = replace(own, name=f"{task.name} (verifier)", template={}, context={} if image else task.grader)
    return Environment(environment.engine, own)


def _bring_work(admitted: Admitted, work: Work, shell: Shell) -> None:
    environment = admitted.environment
    verifier = environment.task.spec.verifier
    if work.snapshot is None:
        apply(environment, shell, admitted.deleted, admitted.members())
    elif verifier is None:
        restore_volumes(environment, shell.container)
    else:
        with Container(environment.engine, work.snapshot) as source:
            restore_volumes(environment, source)
            for path in ("/logs/artifacts", *verifier.artifacts):
                copy_path(source, path, shell.container, path)
