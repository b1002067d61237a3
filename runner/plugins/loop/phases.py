"""Defines the content of phases.yaml, which gives each step a phase, and each phase a backend."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from runner.documents import Strict

BUILT_IN_PHASES = Path(__file__).with_name("phases.yaml")
# A phase that has this as its backend goes to the council.
COUNCIL = "council"

# In a phrase, this stands for any text on the same line.
_GAP = "..."
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
# These match the edges of a word. The `image` of image.py and the `search` of src/search are not words.
_WORD_START = r"(?<![\w/])(?<!\w\.)"
_WORD_END = r"(?![\w/]|\.\w)"


def _validate_phrase(phrase: str) -> str:
    if not all(part.strip() for part in phrase.split(_GAP)):
        raise ValueError(f"'{phrase}' lacks a word. Write it like debug, or fix ... tests")
    return phrase


class Phase(Strict):
    """Describes one kind of step, such as research, and names the backend that takes it."""

    name: str = Field(min_length=1)
    # This is a built-in agent, an agent file, or `council`.
    backend: str = Field(min_length=1)
    # A step belongs to this phase if it holds one of these words or phrases.
    words: list[Annotated[str, AfterValidator(_validate_phrase)]] = []
    # This is added to the prompt.
    advice: str = ""


class CouncilSettings(Strict):
    """Names the council's backends, and the share of its members that must agree."""

    members: list[str] = Field(default=["claude", "codex", "gemini"], min_length=2, max_length=9)
    chair: str = "claude"
    threshold: float = Field(default=0.67, gt=0, le=1)


class PhaseRules(Strict):
    """Holds the content of phases.yaml."""

    phases: list[Phase] = []
    default: Phase = Phase(name="reasoning", backend="claude")
    council: CouncilSettings = CouncilSettings()
    # This maps a backend to its model.
    models: dict[str, str] = {}

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if COUNCIL in (self.default.backend, self.council.chair, *self.council.members):
            raise ValueError("only an entry of `phases` can go to the council. Name an agent elsewhere")
        for phase in self.phases:
            if not phase.words:
                raise ValueError(f"no step can reach the phase '{phase.name}'. Give it `words`")
        if unknown := self.models.keys() - set(self.backends(with_council=True)):
            raise ValueError(f"`models` names '{min(unknown)}', which is no backend here. Remove it")
        return self

    def backends(self, with_council: bool) -> list[str]:
        """Returns every backend, in the order of preference for replacing one that has no key."""
        names = [self.default.backend]
        names += [phase.backend for phase in reversed(self.phases)]
        if with_council:
            names += [*self.council.members, self.council.chair]
        return [name for name in dict.fromkeys(names) if name != COUNCIL]

    def phase_of(self, step: str) -> Phase:
        """Returns the first phase that has one of its words in the step, outside any code there."""
        prose = _CODE.sub(" ", step)
        for phase in self.phases:
            if any(_contains_phrase(prose, phrase) for phrase in phase.words):
                return phase
        return self.default


def _contains_phrase(text: str, phrase: str) -> bool:
    patterns = [_whole_words_pattern(part) for part in phrase.split(_GAP)]
    if len(patterns) == 1:
        return bool(patterns[0].search(text))
    return any(_matches_in_order(patterns, line) for line in text.splitlines())


def _whole_words_pattern(words: str) -> re.Pattern[str]:
    escaped = r"\s+".join(re.escape(word) for word in words.split())
    return re.compile(_WORD_START + escaped + _WORD_END, re.IGNORECASE)


def _matches_in_order(patterns: list[re.Pattern[str]], line: str) -> bool:
    position = 0
    for pattern in patterns:
        match = pattern.search(line, position)
        if not match:
            return False
        position = match.end()
    return True
