"""The table that gives each step its phase, and each phase its backend."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from runner.documents import Strict

BUILT_IN = Path(__file__).with_name("phases.yaml")
COUNCIL = "council"
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
# `image.py` and `src/search` are names, not words.
_BEFORE, _AFTER = r"(?<![\w/])(?<!\w\.)", r"(?![\w/]|\.\w)"


def _phrase(text: str) -> str:
    if not all(part.strip() for part in text.split("...")):
        raise ValueError(f"'{text}' lacks a word. Write it like debug, or fix ... tests")
    return text


class Phase(Strict):
    name: str = Field(min_length=1)
    # A built-in agent, an agent file, or `council`.
    backend: str = Field(min_length=1)
    words: list[Annotated[str, AfterValidator(_phrase)]] = []
    # Added to the prompt.
    advice: str = ""


class CouncilSettings(Strict):
    members: list[str] = Field(default=["claude", "codex", "gemini"], min_length=2, max_length=9)
    chair: str = "claude"
    threshold: float = Field(default=0.67, gt=0, le=1)


class Table(Strict):
    phases: list[Phase] = []
    default: Phase = Phase(name="reasoning", backend="claude")
    council: CouncilSettings = CouncilSettings()
    models: dict[str, str] = {}

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if COUNCIL in (self.default.backend, self.council.chair, *self.council.members):
            raise ValueError("only an entry of `phases` can go to the council. Name an agent elsewhere")
        if mute := [phase.name for phase in self.phases if not phase.words]:
            raise ValueError(f"no step can reach the phase '{mute[0]}'. Give it `words`")
        if unknown := self.models.keys() - set(self.backends(with_council=True)):
            raise ValueError(f"`models` names '{min(unknown)}', which is no backend here. Remove it")
        return self

    def backends(self, with_council: bool) -> list[str]:
        """In the order in which they stand in for one that has no key."""
        seats = [*self.council.members, self.council.chair] if with_council else []
        named = [self.default.backend, *(phase.backend for phase in reversed(self.phases)), *seats]
        return [name for name in dict.fromkeys(named) if name != COUNCIL]

    def phase_of(self, step: str) -> Phase:
        prose = _CODE.sub(" ", step)
        fitting = (phase for phase in self.phases if any(_holds(prose, words) for words in phase.words))
        return next(fitting, self.default)


def _holds(text: str, phrase: str) -> bool:
    parts = [
        re.compile(_BEFORE + r"\s+".join(map(re.escape, part.split())) + _AFTER, re.IGNORECASE)
        for part in phrase.split("...")
    ]

    def in_order(piece: str) -> bool:
        at = 0
        for part in parts:
            if not (found := part.search(piece, at)):
                return False
            at = found.end()
        return True

    return any(map(in_order, text.splitlines() if len(parts) > 1 else [text]))
