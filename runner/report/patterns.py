"""Loads failure patterns, which are written in Cline's YAML format, and matches them to give hints."""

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

# A pattern like a.*b.*c takes cubic time in the length of a line, so longer lines are split.
_MAX_LINE_LENGTH = 600
# A hint quotes this much on each side of a match. The pieces of a split line overlap by as much.
_CONTEXT_LENGTH = 100
_MAX_EXCERPT_LENGTH = 400
# A user's pattern may take this long on one trial's output.
_USER_PATTERN_TIMEOUT = 2.0
# Cline's patterns are JavaScript. Other escapes are matched too, so that what they escape is skipped.
_JAVASCRIPT_SYNTAX = re.compile(
    r"\\k<(?P<backreference>\w+)>|\\.|(?P<named_group>\(\?<)(?=\w)|(?P<any_character>\[\^\])"
)


def _to_python_syntax(found: re.Match[str]) -> str:
    if found["backreference"]:
        return f"(?P={found['backreference']})"
    if found["named_group"]:
        return "(?P<"
    if found["any_character"]:
        return r"[\s\S]"
    return found[0]


def _normalise_category(text: object) -> str:
    return re.sub("[ -]", "_", str(text).strip().lower())


class FailurePattern(Strict):
    """Describes a regular expression that suggests why a trial failed if it matches the agent's output."""

    name: str = Field(min_length=1)
    pattern: str
    category: Annotated[Category, BeforeValidator(_normalise_category)]
    description: str | None = None
    issue: str | None = None

    @cached_property
    def regex(self) -> re.Pattern[str]:
        source = _JAVASCRIPT_SYNTAX.sub(_to_python_syntax, self.pattern.strip("\n"))
        return regexes.compiled(source, re.IGNORECASE | re.MULTILINE)

    def search(self, text: str) -> regexes.Span | None:
        found = self.regex.search(text)
        return found.span() if found else None

    @model_validator(mode="after")
    def _check_compiles(self) -> Self:
        try:
            _ = self.regex
        except ValueError as error:
            raise ValueError(f"the pattern {error}") from None
        return self


class UserPattern(FailurePattern):
    """Describes a user's own pattern. It may be slow, so it is matched in another process with a timeout."""

    def search(self, text: str) -> regexes.Span | None:
        return regexes.search(self.regex, text, _USER_PATTERN_TIMEOUT)

    @model_validator(mode="after")
    def _check_is_selective(self) -> Self:
        try:
            matches_anything = self.search("")
        except regexes.TooSlow as error:
            raise ValueError(str(error)) from None
        if matches_anything:
            raise ValueError("the pattern matches empty text, so every trial. Look for a stray | or *")
        return self


class _UserFile(Strict):
    """Holds the content of a file that was given with --patterns."""

    version: str | None = None
    patterns: list[UserPattern]


class _BuiltInFile(Strict):
    """Holds the content of patterns.yaml."""

    version: str
    patterns: list[FailurePattern]


class PatternMatcher:
    """Matches the user's patterns and then the built-in ones. A user's pattern replaces one of its name."""

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self._patterns: list[FailurePattern] = []
        for path in paths:
            self._patterns += load_yaml(path, _UserFile).patterns
        user_names = {pattern.name for pattern in self._patterns}
        built_in = load_yaml(Path(__file__).with_name("patterns.yaml"), _BuiltInFile).patterns
        self._patterns += [pattern for pattern in built_in if pattern.name not in user_names]
        # There is a notice for each pattern that was too slow. Such a pattern is not tried again.
        self.notices: list[str] = []

    def hints(self, text: str) -> list[Hint]:
        """Returns a hint for each pattern that matches the text."""
        text = _split_long_lines(text)
        hints = []
        for pattern in list(self._patterns):
            try:
                span = pattern.search(text)
            except regexes.TooSlow as error:
                self._patterns.remove(pattern)
                notice = f"The failure pattern {pattern.name} was left out: {error}."
                self.notices.append(one_line(notice, _MAX_EXCERPT_LENGTH))
                continue
            if span:
                hint = Hint(
                    name=pattern.name,
                    category=pattern.category,
                    description=pattern.description or "",
                    excerpt=_excerpt(text, span),
                    issue=pattern.issue,
                )
                hints.append(hint)
        return hints


def _split_long_lines(text: str) -> str:
    """Splits each long line into pieces, which overlap so that a match across a cut is still found."""
    pieces = []
    for line in text.split("\n"):
        for start in range(0, max(1, len(line) - _CONTEXT_LENGTH), _MAX_LINE_LENGTH - _CONTEXT_LENGTH):
            pieces.append(line[start : start + _MAX_LINE_LENGTH])
    return "\n".join(pieces)


def _excerpt(text: str, span: regexes.Span) -> str:
    """Returns a match with some of the text around it on its line."""
    start, end = span
    before = text[max(0, start - _CONTEXT_LENGTH) : start].rpartition("\n")[2]
    after = text[end : end + _CONTEXT_LENGTH].partition("\n")[0]
    return one_line(before + text[start:end] + after, _MAX_EXCERPT_LENGTH)
