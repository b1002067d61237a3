"""Finds the grading modes. A mode decides what is taken from an agent's sandbox, and where the checks run."""

from runner.errors import BadInput
from runner.extensions import load_subclass, plugins
from runner.grading.modes.base import Mode
from runner.grading.modes.hardened import Hardened
from runner.grading.modes.live import Live
from runner.grading.modes.sealed import Sealed
from runner.grading.modes.separate import Separate
from runner.grading.modes.snapshot import Snapshot
from runner.sandbox.task_image import TaskImage
from runner.task.model import grading_mode_names

MODES: dict[str, type[Mode]] = {mode.name: mode for mode in (Sealed, Snapshot, Hardened, Live, Separate)}
# Tasks, results and baselines spell the separate mode as `snapshot` with a `verifier`.
_NAMES_WITH_VERIFIER = {Snapshot.name: Separate.name, Hardened.name: Separate.name}


def mode_class(grading: str) -> type[Mode]:
    """Returns the class for a value of `grading` in task.yaml. Raises BadInput if there is none."""
    for plugin in reversed(plugins()):
        if grading in plugin.grading_modes:
            return load_subclass(plugin.grading_modes[grading], Mode)  # type: ignore[type-abstract]
    if grading not in MODES:
        raise BadInput(
            f"There is no grading mode '{grading}'. Use one of {', '.join(grading_mode_names())}, "
            "or add the plug-in that defines it to AIRLOCK_PLUGINS."
        )
    return MODES[grading]


def mode_of(task_image: TaskImage) -> Mode:
    """Returns the mode in which the image's task is graded."""
    spec = task_image.task.spec
    name = _NAMES_WITH_VERIFIER.get(spec.grading, spec.grading) if spec.verifier else spec.grading
    return mode_class(name)(task_image)
