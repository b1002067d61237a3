"""The container in which checks run, for each grading mode."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from runner.grading.held import Admitted
from runner.sandbox.apply import apply
from runner.sandbox.archive import Upload
from runner.sandbox.container import Container, writable
from runner.sandbox.environment import Environment, expand
from runner.sandbox.process import Shell
from runner.sandbox.space import disk_limit
from runner.sandbox.work import Work, copy_path, restore_volumes
from runner.task.tree import Tree

# The grader's files lie under a random name in here, so that no link made earlier can name them.
SHELF = "/airlock/grader"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


@contextmanager
def bench(admitted: Admitted, work: Work, files: Tree) -> Iterator[Shell]:
    """A started container with the work in it, and `files` under SHELF where the work cannot change them."""
    environment = admitted.environment
    spec = environment.task.spec
    with ExitStack() as stack:
        if work.live:
            shell = _revived(environment, work.live, stack)
            if files:
                shell.container.put(_shelved(files))
        else:
            shell = _fresh(environment, work, files, stack)
            _bring_work(admitted, work, shell)
        stack.enter_context(disk_limit(shell.container, 2 * spec.limits.disk))
        yield replace(
            shell, user=spec.grader_user or shell.user, env={**shell.env, **expand(spec.grader_env)}
        )


def has_own_tests(environment: Environment) -> bool:
    """Whether the verifier's image holds /tests already."""
    verifier = environment.task.spec.verifier
    return bool(verifier and (verifier.image or "Dockerfile" in environment.task.grader))


def _shelved(files: Tree) -> Upload:
    return Upload().folder("/airlock").emptied_folder(SHELF).tree(SHELF, files)


def _fresh(environment: Environment, work: Work, files: Tree, stack: ExitStack) -> Shell:
    spec = environment.task.spec
    host = _verifier(environment) if spec.verifier else environment
    # Root ignores modes, but not a read-only mount. Another container must hold the writable one.
    holder = None
    if files and (host.layout.uid == 0 or spec.grader_user in ("root", "0")):
        holder = stack.enter_context(Container(host.engine, host.image, mounts=[writable(None, SHELF)]))
        holder.put(Upload().tree("", files), SHELF)
    network, proxy = "open" if spec.grader_network == "open" else "none", dict[str, str]()
    if isinstance(spec.grader_network, list):
        from runner.grading.network import listed_hosts

        network, proxy = stack.enter_context(listed_hosts(environment))
    shell = stack.enter_context(
        host.start(
            spec.limits.grader_timeout,
            image=None if spec.verifier else work.snapshot,
            network=network,
            volumes_from=[f"{holder.name}:ro"] if holder else [],
        )
    )
    if not holder and (files or work.snapshot):
        shell.container.put(_shelved(files))
    return replace(shell, env={**shell.env, **proxy})


def _revived(environment: Environment, shell: Shell, stack: ExitStack) -> Shell:
    spec, container = environment.task.spec, shell.container
    was_open, is_open = spec.network == "open", spec.grader_network == "open"
    if was_open != is_open and container.has_own_bridge:
        container.set_online(is_open)
    if not container.state["Running"]:
        container.start()
    # The agent's proxy is not the grader's.
    env = {name: value for name, value in shell.env.items() if name.lower() not in _PROXY_VARIABLES}
    env |= expand(spec.env)
    if isinstance(spec.grader_network, list):
        from runner.grading.network import listed_hosts

        env |= stack.enter_context(listed_hosts(environment, container.name))[1]
    return replace(shell, env=env)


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
