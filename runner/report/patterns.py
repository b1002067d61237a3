"""Files of failure patterns, in Cline's format, and the hints that they give."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from runner.documents import Strict, load_yaml
from runner.report.model import Category, Hint
from runner.text import one_line

# A pattern like a.*b.*c takes cubic time in the length of a line.
_LINE = 600
_CONTEXT = 100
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
        return re.compile(_JAVASCRIPT.sub(_from_javascript, self.pattern.strip("\n")), re.I | re.M)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        try:
            matches_anything = self.regex.search("")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(
                f"the pattern is not a regex ({error}). Put \\ before a literal ( [ * + or ?"
            ) from None
        if matches_anything:
            raise ValueError("the pattern matches empty text, so every trial. Look for a stray | or *")
        return self


class PatternFile(Strict):
    version: str | None = None
    patterns: list[Pattern]


def load(paths: Sequence[Path] = ()) -> list[Pattern]:
    """The user's patterns come first, and one with a built-in pattern's name replaces it."""
    own = [pattern for path in paths for pattern in load_yaml(path, PatternFile).patterns]
    built_in = load_yaml(Path(__file__).with_name("patterns.yaml"), PatternFile).patterns
    names = {pattern.name for pattern in own}
    return own + [pattern for pattern in built_in if pattern.name not in names]


def hints(patterns: Sequence[Pattern], text: str) -> list[Hint]:
    text = "\n".join(line[start : start + _LINE] for line in text.split("\n") for start in _pieces(line))
    return [
        Hint(
            name=pattern.name,
            category=pattern.category,
            description=pattern.description or "",
            excerpt=_around(found),
            issue=pattern.issue,
        )
        for pattern in patterns
        if (found := pattern.regex.search(text))
    ]


def _pieces(line: str) -> range:
    """Where the overlapping pieces of a line start."""
    return range(0, max(1, len(line) - _CONTEXT), _LINE - _CONTEXT)


def _around(found: re.Match[str]) -> str:
    before = found.string[max(0, found.start() - _CONTEXT) : found.start()].rpartition("\n")[2]
    after = found.string[found.end() : found.end() + _CONTEXT].partition("\n")[0]
    return one_line(before + found[0] + after, 400)
