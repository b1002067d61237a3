"""The grading modes, which say what is taken from an agent's container and where the checks run."""

from runner.extensions import load_subclass, plugins
from runner.grading.modes.base import Mode
from runner.grading.modes.live import Live
from runner.grading.modes.sealed import Sealed
from runner.grading.modes.separate import Separate
from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.task_image import TaskImage

MODES: dict[str, type[Mode]] = {mode.name: mode for mode in (Sealed, Snapshot, Live, Separate)}


def mode_class(grading: str) -> type[Mode]:
    """Returns the class for a value of `grading` in task.yaml."""
    for plugin in plugins():
        if grading in plugin.grading_modes:
            return load_subclass(plugin.grading_modes[grading], Mode)  # type: ignore[type-abstract]
    return MODES[grading]


def mode_of(task_image: TaskImage) -> Mode:
    spec = task_image.task.spec
    # Tasks, results and baselines spell the separate mode as `snapshot` with a `verifier`.
    name = Separate.name if spec.grading == Snapshot.name and spec.verifier else spec.grading
    return mode_class(name)(task_image)
