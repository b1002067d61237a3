"""Defines the loop's settings, and reads them from its flags and from the host's variables."""

import os
from collections.abc import Mapping
from typing import Literal

from pydantic import Field, ValidationError

from runner.errors import BadInput
from runner.plugins.loop.goal import promise_in_goal
from runner.plugins.loop.phases import PhaseRules
from runner.results import Record
from runner.task.model import TaskSpec

CodexMode = Literal["yolo", "full-auto", "sandbox"]

_DEFAULT_PROMISE = "DONE"
_VARIABLE_BY_SETTING = {
    "max_iterations": "MAX_ITERATIONS",
    "promise": "COMPLETION_PROMISE",
    "council": "USE_COUNCIL",
    "codex_mode": "CODEX_MODE",
}
# An error message says with these words what a setting's value must be.
_VALID_VALUES = {
    "max_iterations": "a whole number above zero",
    "promise": "one line, with no space around it",
    "council": "true or false",
    "codex_mode": "yolo, full-auto or sandbox",
    "check": "a shell command",
}


class LoopSettings(Record):
    """Holds the loop's settings, which run.json stores as `AgentConfig.options`."""

    max_iterations: int = Field(default=30, ge=1)
    # If this is None, the promise comes from the goal or the task.
    promise: str | None = Field(default=None, pattern=r"^\S([^\r\n]*\S)?$")
    council: bool = False
    codex_mode: CodexMode = "full-auto"
    # A promise counts only if this shell command then succeeds.
    check: str | None = Field(default=None, pattern=r"\S")
    # The loop stops after this many iterations in a row that change nothing.
    stall_after: int = Field(default=3, ge=1)
    # This is the content of phases.yaml, or of the file that --phases names.
    table: PhaseRules = PhaseRules()
    # This maps each backend of `table` to the name of its program. A backend that has no key is absent.
    programs: dict[str, str] = {}
    # Only `airlock loop` sets this. A benchmark's loop has no id, and starts afresh at each attempt.
    loop_id: str | None = None

    def promise_for(self, spec: TaskSpec) -> str:
        """Returns the promise that --promise, the goal or the task gives, in that order, or else DONE."""
        task_sets_promise = spec.promise != TaskSpec.model_fields["promise"].default
        fallback = spec.promise if task_sets_promise else _DEFAULT_PROMISE
        return self.promise or promise_in_goal(spec.prompt) or fallback


def read_settings(flags: Mapping[str, object]) -> LoopSettings:
    """Returns the settings that the flags and the host's variables give. A flag wins over its variable."""
    given: dict[str, object] = {}
    for setting, variable in _VARIABLE_BY_SETTING.items():
        if value := os.environ.get(variable):
            given[setting] = value
    given.update(flags)
    try:
        return LoopSettings.model_validate(given)
    except ValidationError as error:
        setting = str(error.errors()[0]["loc"][0])
        source = f"--{setting.replace('_', '-')}" if setting in flags else _VARIABLE_BY_SETTING[setting]
        raise BadInput(f"{source} is {given[setting]!r}. Make it {_VALID_VALUES[setting]}.") from None
