"""Applies a probe, which is a known solution such as a task's reference, in place of an agent."""

from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.model import ExecResult, Sink
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.secrets import expand
from runner.task.model import ANSWER_FILE, SOLVE_SCRIPT
from runner.task.tree import Tree, with_runnable_scripts

_SOLUTION_FOLDER = "/solution"
# Harbor runs a script with no #! line in bash.
_SOLVE_COMMAND = (
    f"f={_SOLUTION_FOLDER}/{SOLVE_SCRIPT}; "
    'if [ "$(head -c 2 $f)" = "#!" ]; then exec $f; fi; exec "$(command -v bash || echo sh)" $f'
)


def play_probe(
    task_image: TaskImage, sandbox: Sandbox, probe: Tree, deadline: Deadline, sink: Sink | None = None
) -> ExecResult:
    """Runs the probe's solve.sh or, if it has none, copies its files into the workspace.

    The stdout of the result is the probe's final message.
    """
    layout = task_image.layout
    files = {path: entry for path, entry in probe.items() if path != ANSWER_FILE}
    if SOLVE_SCRIPT in probe:
        upload = Upload().folder(_SOLUTION_FOLDER, layout.owner)
        upload.tree(_SOLUTION_FOLDER, with_runnable_scripts(files), layout.owner)
        sandbox.upload(upload)
        env = expand(task_image.task.spec.solution_env)
        done = sandbox.exec(_SOLVE_COMMAND, deadline, env=env, sink=sink, quick_exit=True)
    else:
        sandbox.upload(Upload().tree("", files, layout.owner), layout.workdir)
        done = ExecResult(code=0)
    if ANSWER_FILE in probe:
        done.stdout = bytearray(probe[ANSWER_FILE].read())
    return done
