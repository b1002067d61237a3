"""The checks that a task may declare, with one type for each kind.

A task's digest covers its checks as they serialise, so the order of their fields must not change.
"""

from pathlib import PurePosixPath
from typing import Annotated, ClassVar, Self, get_args

from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator

from runner import regexes
from runner.documents import Strict, error_at
from runner.errors import suggest
from runner.text import one_line


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty, so it could never fail. Fill it in")
    return text


def _not_empty(text: str) -> str:
    if not text:
        raise ValueError("is empty, so it could never fail. Fill it in, or drop the key")
    return text


def _regex(pattern: str) -> str:
    return regexes.compiled(pattern).pattern


def _path(path: str) -> str:
    if not path.strip() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"'{path}' is empty or leaves its folder. Name a path without '..'")
    return str(PurePosixPath(path))


Command = Annotated[str, AfterValidator(_not_blank)]
Substring = Annotated[str, AfterValidator(_not_empty)]
Regex = Annotated[Substring, AfterValidator(_regex)]
InnerPath = Annotated[str, AfterValidator(_path)]


class BaseCheck(Strict):
    """What every kind of check has."""

    # The key that makes a check one of this kind.
    kind: ClassVar[str]
    runs_code: ClassVar[bool] = True

    name: str | None = None
    fail_as: str | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _has_value(cls, value: object) -> object:
        if value is None:
            raise ValueError("has no value")
        return value

    @property
    def lists_tests(self) -> bool:
        """Whether the check gives one result for each test, and not one for the whole."""
        return False

    @property
    def label(self) -> str:
        return self.name or one_line(" ".join([self.kind, getattr(self, self.kind), *self._details()]), 100)

    def _details(self) -> list[str]:
        return []


class FileCheck(BaseCheck):
    """A file or folder must exist, and meet each condition that is given."""

    kind = "file"
    runs_code = False

    file: InnerPath
    exists: bool | None = None
    absent: bool | None = None
    unchanged: bool | None = None
    contains: Substring | None = None
    equals: str | None = None
    matches: Regex | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        wants_file = self.exists or self.absent is False or self.unchanged is not None or self.reads_content
        if self.wants_no_file and wants_file:
            raise ValueError("a file cannot be both absent and present. Keep one condition")
        return self

    @property
    def wants_no_file(self) -> bool:
        return self.absent is True or self.exists is False

    @property
    def reads_content(self) -> bool:
        return any(value is not None for value in (self.contains, self.equals, self.matches))

    def _details(self) -> list[str]:
        return list(self.model_dump(exclude_none=True, exclude={"name", "fail_as", "file"}))


class AnswerCheck(BaseCheck):
    """The agent's final message must match a regular expression."""

    kind = "answer"
    runs_code = False

    answer: Annotated[Regex, AfterValidator(_not_blank)]


class PytestCheck(BaseCheck):
    """`python -m pytest` must pass on this path, with the files of grader/ laid over the workspace."""

    kind = "pytest"

    pytest: InnerPath
    # Patterns of tests that the reference may skip. Any other skip fails calibration.
    may_skip: list[str] = []

    @property
    def lists_tests(self) -> bool:
        return True


class RunCheck(BaseCheck):
    """A command must exit with 0, and print `stdout` or pass each test of `junit` where those are given."""

    kind = "run"

    run: Command
    junit: InnerPath | None = None
    stdin: str | None = None
    stdout: str | None = None
    may_skip: list[str] = []

    @model_validator(mode="after")
    def _skips_need_tests(self) -> Self:
        if self.may_skip and not self.junit:
            raise error_at("may_skip", "'may_skip' needs a test report. Add 'junit', or remove it.")
        return self

    @property
    def lists_tests(self) -> bool:
        return self.junit is not None

    def _details(self) -> list[str]:
        return [] if self.stdin is None else [f"< {self.stdin!r}"]


class RewardCheck(BaseCheck):
    """A command finds grader/ at /tests and must write a reward of 1 to /logs/verifier, as Harbor's do."""

    kind = "reward"

    reward: Command


Check = FileCheck | AnswerCheck | PytestCheck | RunCheck | RewardCheck
KINDS: dict[str, type[Check]] = {check.kind: check for check in get_args(Check)}


def _of_its_kind(fields: object) -> object:
    """Picks the type by the key that names the kind, so that errors speak of that type alone."""
    if isinstance(fields, BaseCheck):
        return fields
    if not isinstance(fields, dict):
        raise ValueError("should be a mapping. Write it like {file: notes.txt}")
    known = {key for check in KINDS.values() for key in check.model_fields}
    kinds = [kind for kind in KINDS if kind in fields]
    allowed = KINDS[kinds[0]].model_fields if len(kinds) == 1 else known
    for key in fields:
        if key not in known:
            raise error_at(key, f"unknown key '{key}'. {suggest(key, allowed)}")
        if key not in allowed:
            owners = " or ".join(f"'{kind}'" for kind, check in KINDS.items() if key in check.model_fields)
            raise error_at(key, f"'{key}' goes with {owners}, not with '{kinds[0]}'. Remove it.")
    if len(kinds) != 1:
        raise ValueError(f"a check needs exactly one of {', '.join(KINDS)}. Write one check for each")
    return KINDS[kinds[0]].model_validate(fields)


AnyCheck = Annotated[Check, BeforeValidator(_of_its_kind)]
