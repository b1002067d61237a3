"""Files of failure patterns, in Cline's format, and the hints that they give."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from runner import regexes
from runner.documents import Strict, load_yaml
from runner.report.model import Category, Hint
from runner.text import one_line

# A pattern like a.*b.*c takes cubic time in the length of a line.
_LINE = 600
_CONTEXT = 100
_SECONDS = 2.0
_JAVASCRIPT = re.compile(r"\\k<(\w+)>|\\.|(\(\?<)(?=\w)|(\[\^\])")


def _from_javascript(found: re.Match[str]) -> str:
    return f"(?P={found[1]})" if found[1] else "(?P<" if found[2] else r"[\s\S]" if found[3] else found[0]


class Pattern(Strict):
    name: str = Field(min_length=1)
    pattern: str
    category: Annotated[
        Category, BeforeValidator(lambda text: re.sub("[ -]", "_", str(text).strip().lower()))
    ]
    description: str | None = None
    issue: str | None = None

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return regexes.compiled(_JAVASCRIPT.sub(_from_javascript, self.pattern.strip("\n")), re.I | re.M)

    def search(self, text: str) -> regexes.Span | None:
        found = self.regex.search(text)
        return found.span() if found else None

    @model_validator(mode="after")
    def _usable(self) -> Self:
        try:
            _ = self.regex
        except ValueError as error:
            raise ValueError(f"the pattern {error}") from None
        return self


class OwnPattern(Pattern):
    """A user's pattern, which may be slow and is therefore matched in another process."""

    def search(self, text: str) -> regexes.Span | None:
        return regexes.search(self.regex, text, _SECONDS)

    @model_validator(mode="after")
    def _is_selective(self) -> Self:
        try:
            matches_anything = self.search("")
        except regexes.TooSlow as error:
            raise ValueError(str(error)) from None
        if matches_anything:
            raise ValueError("the pattern matches empty text, so every trial. Look for a stray | or *")
        return self


class PatternFile(Strict):
    version: str | None = None
    patterns: list[OwnPattern]


class _BuiltInFile(Strict):
    version: str
    patterns: list[Pattern]


class Patterns:
    """The user's patterns come first, and one with a built-in pattern's name replaces it."""

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        own = [pattern for path in paths for pattern in load_yaml(path, PatternFile).patterns]
        built_in = load_yaml(Path(__file__).with_name("patterns.yaml"), _BuiltInFile).patterns
        names = {pattern.name for pattern in own}
        self._patterns = [*own, *(pattern for pattern in built_in if pattern.name not in names)]
        # One for each pattern that was too slow, and was not tried again.
        self.notices: list[str] = []

    def hints(self, text: str) -> list[Hint]:
        text = "\n".join(line[start : start + _LINE] for line in text.split("\n") for start in _pieces(line))
        hints = []
        for pattern in list(self._patterns):
            try:
                span = pattern.search(text)
            except regexes.TooSlow as error:
                self._patterns.remove(pattern)
                self.notices.append(
                    one_line(f"The failure pattern {pattern.name} was left out: {error}.", 400)
                )
                continue
            if span:
                known = pattern.model_dump(include={"name", "category", "issue"})
                hints.append(
                    Hint(**known, description=pattern.description or "", excerpt=_around(text, *span))
                )
        return hints


def _pieces(line: str) -> range:
    """Where the overlapping pieces of a line start."""
    return range(0, max(1, len(line) - _CONTEXT), _LINE - _CONTEXT)


def _around(text: str, start: int, end: int) -> str:
    before = text[max(0, start - _CONTEXT) : start].rpartition("\n")[2]
    after = text[end : end + _CONTEXT].partition("\n")[0]
    return one_line(before + text[start:end] + after, 400)
