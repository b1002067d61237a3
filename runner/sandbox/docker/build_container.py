"""Runs the steps that build a task's image or install an agent, in a container that may download."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from docker.types import Mount

from runner.errors import Fault
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker import host_settings
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.process import Shell
from runner.sandbox.model import ExecResult
from runner.task.tree import Tree
from runner.text import tail

# The message of a failed build ends with this many characters of its output.
SHOWN_OUTPUT_LENGTH = 3000
# The container lives this much longer than its steps may run.
_SLACK_SECONDS = 60
_SECONDS_ALONE = 1800
_FOLDER_ALONE = "/workspace"


@contextmanager
def start_build_container(
    engine: Engine, image: str, seconds: float, *, mounts: Sequence[Mount] = (), has_owner_label: bool = True
) -> Iterator[Shell]:
    """Starts a container with the build network and the host's settings, and yields a shell of root's."""
    options = ContainerOptions(
        lifetime=seconds + _SLACK_SECONDS,
        network="open" if engine.build_network == "default" else engine.build_network,
        has_capabilities=True,
        has_owner_label=has_owner_label,
    )
    with Container(engine, image, options, mounts=mounts) as container:
        settings = Upload().folder(host_settings.FOLDER).tree(host_settings.FOLDER, host_settings.files())
        container.upload(settings)
        container.start()
        yield Shell(container, env=host_settings.variables())


def run_alone(engine: Engine, image: str, script: str, files: Tree, mounts: Sequence[Mount]) -> ExecResult:
    """Runs a script in a container of its own, and returns its output with the host's passwords masked."""
    with start_build_container(engine, image, _SECONDS_ALONE, mounts=mounts) as root:
        root.container.upload(Upload().folder(_FOLDER_ALONE).tree(_FOLDER_ALONE, files))
        done = replace(root, workdir=_FOLDER_ALONE).run(
            script, Deadline(_SECONDS_ALONE), env={"HOME": "/root"}
        )
    mask = host_settings.masker()
    return replace(
        done, stdout=bytearray(mask(bytes(done.stdout))), stderr=bytearray(mask(bytes(done.stderr)))
    )


def run_step(shell: Shell, command: str, deadline: Deadline, description: str) -> None:
    """Runs a command. If it fails, this raises a Fault whose message starts with `description`."""
    done = shell.run(command, deadline)
    if done.code is None:
        message = f"{description} took too long. If it needs more time, raise limits.build_timeout."
        raise Fault("build", message)
    if done.code != 0:
        mask = host_settings.masker()
        output = tail(mask(done.output), SHOWN_OUTPUT_LENGTH)
        advice = host_settings.network_advice(output, shell.container.engine.build_network)
        raise Fault("build", f"{description} exited with {done.code}:\n{output}{advice}")
