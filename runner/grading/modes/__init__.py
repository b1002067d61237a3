"""The grading modes, which say what is taken from an agent's container and where the checks run."""

from runner.grading.modes.base import Mode
from runner.grading.modes.live import Live
from runner.grading.modes.sealed import Sealed
from runner.grading.modes.separate import Separate
from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.task_image import TaskImage

MODES: dict[str, type[Mode]] = {mode.name: mode for mode in (Sealed, Snapshot, Live, Separate)}


def mode_of(environment: TaskImage) -> Mode:
    spec = environment.task.spec
    # Tasks, results and baselines spell the separate mode as `snapshot` with a `verifier`.
    name = Separate.name if spec.grading == Snapshot.name and spec.verifier else spec.grading
    return MODES[name](environment)
