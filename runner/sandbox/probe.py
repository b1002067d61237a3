"""Plays a known outcome in an agent's container: files laid over the workspace, or a solve.sh run in it."""

from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.model import ExecResult, Sink
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.secrets import expand
from runner.task.model import ANSWER_FILE, SOLVE_SCRIPT
from runner.task.tree import Tree, with_runnable_scripts

_FOLDER = "/solution"
# Harbor runs a script with no #! line in bash.
_SOLVE = (
    f"f={_FOLDER}/{SOLVE_SCRIPT}; "
    'if [ "$(head -c 2 $f)" = "#!" ]; then exec $f; fi; exec "$(command -v bash || echo sh)" $f'
)


def play_probe(
    task_image: TaskImage, sandbox: Sandbox, probe: Tree, clock: Deadline, sink: Sink | None = None
) -> ExecResult:
    """The stdout of the result is the probe's final message."""
    layout = task_image.layout
    files = {path: entry for path, entry in probe.items() if path != ANSWER_FILE}
    if SOLVE_SCRIPT in probe:
        upload = Upload().folder(_FOLDER, layout.owner)
        sandbox.upload(upload.tree(_FOLDER, with_runnable_scripts(files), layout.owner))
        done = sandbox.exec(
            _SOLVE, clock, env=expand(task_image.task.spec.solution_env), sink=sink, quick_exit=True
        )
    else:
        sandbox.upload(Upload().tree("", files, layout.owner), layout.workdir)
        done = ExecResult(0)
    if ANSWER_FILE in probe:
        done.stdout = bytearray(probe[ANSWER_FILE].read())
    return done
