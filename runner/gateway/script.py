"""Defines and loads the script file of `--model scripted:FILE`."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, Json, field_validator, model_validator

from runner.documents import Strict, read_yaml
from runner.errors import BadInput
from runner.gateway.providers import ProviderName
from runner.units import Duration

PREFIX = "scripted:"
# Each of these keys of a step is allowed only together with another.
_KEY_OWNERS = {"arguments": "tool", "times": "fault", "retry_after": "fault"}


class Tokens(Strict):
    """Gives the token counts that a scripted reply reports. `input` includes the cached tokens."""

    input: int = Field(default=100, ge=0)
    output: int = Field(default=10, ge=0)
    cache_read: int = Field(default=0, ge=0)
    cache_write: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.cache_read + self.cache_write > self.input:
            raise ValueError("`input` includes the cache's tokens. Make it at least their sum")
        return self


class ScriptStep(Strict):
    """Describes one reply: some text, a shell command to run, a call of a named tool, or an HTTP error."""

    say: str | None = None
    run: str | None = None
    tool: str | None = None
    arguments: Json[dict[str, Any]] | None = None
    # An HTTP status, which is sent `times` times before the script goes on.
    fault: int | None = Field(default=None, ge=400, le=599)
    times: int = Field(default=1, ge=1)
    retry_after: float | None = Field(default=None, ge=0)
    delay: Duration | None = None
    usage: Tokens | None = None

    @field_validator("arguments", mode="before")
    @classmethod
    def _is_text(cls, value: object) -> object:
        # YAML's scalars are read as text, which would lose a tool's numbers and booleans.
        if isinstance(value, dict | list):
            raise ValueError('should be JSON in quotes. Write it like \'{"path": "a.txt"}\'')
        return value

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        actions = [action for action in (self.run, self.tool, self.fault) if action is not None]
        is_empty = not actions and self.say is None
        if is_empty or len(actions) > 1:
            raise ValueError(
                "a step needs `say`, or one of `run`, `tool` and `fault`. Give each its own step"
            )
        for key, owner in _KEY_OWNERS.items():
            if key in self.model_fields_set and not getattr(self, owner):
                raise ValueError(f"`{key}` goes with `{owner}`. Add that, or remove it")
        return self

    @property
    def calls_tool(self) -> bool:
        return self.run is not None or self.tool is not None


class Conversation(Strict):
    """Lists the replies for one of the agent's conversations."""

    # The agent's prompt must contain this text.
    when: str = ""
    provider: ProviderName | None = None
    # Whether it may be played more than once in a trial.
    repeat: bool = False
    steps: list[ScriptStep] = Field(min_length=1)


class Script(Strict):
    """Holds a whole script file."""

    # The model name that the agent is given, and that the tokens are priced by.
    model: str = "scripted"
    usage: Tokens = Tokens()
    conversations: list[Conversation] = []
    # These are played whenever no entry of `conversations` fits.
    steps: list[ScriptStep] = []

    @model_validator(mode="after")
    def _has_steps(self) -> Self:
        if not self.steps and not self.conversations:
            raise ValueError("the script is empty. Add `steps:`, such as [{run: ls}, {say: Done.}]")
        return self


def load_script(model: str | None) -> Script | None:
    """Loads the script that a `--model` value names. Returns None if the value names a real model."""
    if not model or not model.startswith(PREFIX):
        return None
    if model == PREFIX:
        raise BadInput(f"--model {PREFIX} names no file. Write it like {PREFIX}script.yaml.")
    return read_yaml(Path(model.removeprefix(PREFIX)).expanduser()).parse(Script)
