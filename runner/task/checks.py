"""The checks that a task may declare."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from runner.documents import Strict
from runner.text import one_line

Kind = Literal["file", "answer", "pytest", "run", "reward"]
FILE_CONDITIONS = ("exists", "absent", "unchanged", "contains", "equals", "matches")
_OPTIONS: dict[Kind, tuple[str, ...]] = {
    "file": FILE_CONDITIONS,
    "answer": (),
    "pytest": (),
    "run": ("junit", "stdin", "stdout"),
    "reward": (),
}


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(
            f"is not a regular expression ({error}). Escape special characters with \\"
        ) from None
    return pattern


def _path(path: str) -> str:
    if not path.strip() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"'{path}' is empty or leaves its folder. Name a path without '..'")
    return str(PurePosixPath(path))


Regex = Annotated[str, AfterValidator(_regex)]
InnerPath = Annotated[str, AfterValidator(_path)]


class Check(Strict):
    """Exactly one of `file`, `answer`, `pytest`, `run` and `reward`, with that kind's options."""

    name: str | None = None
    fail_as: str | None = None

    file: InnerPath | None = None
    exists: bool | None = None
    absent: bool | None = None
    unchanged: bool | None = None
    contains: str | None = None
    equals: str | None = None
    matches: Regex | None = None

    answer: Regex | None = None

    pytest: InnerPath | None = None

    run: str | None = None
    junit: InnerPath | None = None
    stdin: str | None = None
    stdout: str | None = None
    # Patterns of tests that the reference may skip. Any other skip fails calibration.
    may_skip: list[str] = []

    # A command that finds grader/ at /tests and writes its verdict to /logs/verifier, as Harbor's do.
    reward: str | None = None

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        kinds = [kind for kind in _OPTIONS if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError(f"a check needs exactly one of {', '.join(_OPTIONS)}. Write one check for each")
        if not getattr(self, self.kind).strip():
            raise ValueError(f"'{self.kind}' is empty, so it could never fail. Fill it in")
        for kind, options in _OPTIONS.items():
            for option in options:
                if kind != self.kind and getattr(self, option) is not None:
                    raise ValueError(f"'{option}' goes with '{kind}', not with '{self.kind}'. Remove it")
        wants_content = self.exists or any(v is not None for v in (self.contains, self.equals, self.matches))
        if self.wants_no_file and wants_content:
            raise ValueError("a file cannot be both absent and present. Keep one condition")
        return self

    @property
    def kind(self) -> Kind:
        return next(kind for kind in _OPTIONS if getattr(self, kind) is not None)

    @property
    def wants_no_file(self) -> bool:
        return self.absent is True or self.exists is False

    @property
    def runs_code(self) -> bool:
        return self.kind not in ("file", "answer")

    @property
    def lists_tests(self) -> bool:
        return self.pytest is not None or self.junit is not None

    @property
    def label(self) -> str:
        conditions = [word for word in FILE_CONDITIONS if getattr(self, word) is not None]
        stdin = [] if self.stdin is None else [f"< {self.stdin!r}"]
        return self.name or one_line(
            " ".join([self.kind, getattr(self, self.kind), *conditions, *stdin]), 100
        )
