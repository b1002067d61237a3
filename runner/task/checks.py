"""Defines the checks that a task may declare, with one type for each kind. `runner.grading` runs them.

A task's digest covers its checks as they serialise, so the order of their fields must not change.
"""

import importlib.util
import pkgutil
from difflib import get_close_matches
from pathlib import PurePosixPath
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from runner import regexes
from runner.documents import Strict, error_at
from runner.errors import BadInput, suggest
from runner.extensions import plugins
from runner.text import one_line

_MAX_LABEL_LENGTH = 100
INSTALL_SWEBENCH = "Install Airlock with its extra: pip install --upgrade 'airlock-bench[swebench]'."


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty, so it could never fail. Fill it in")
    return text


def _not_empty(text: str) -> str:
    if not text:
        raise ValueError("is empty, so it could never fail. Fill it in, or drop the key")
    return text


def _valid_regex(pattern: str) -> str:
    return regexes.compiled(pattern).pattern


def _inner_path(path: str) -> str:
    if not path.strip() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"'{path}' is empty or leaves its folder. Name a path without '..'")
    return str(PurePosixPath(path))


Command = Annotated[str, AfterValidator(_not_blank)]
Substring = Annotated[str, AfterValidator(_not_empty)]
Regex = Annotated[Substring, AfterValidator(_valid_regex)]
# Such a path has no `..` in it.
InnerPath = Annotated[str, AfterValidator(_inner_path)]

ResultsFormat = Literal["cargo", "go"]


class BaseCheck(Strict):
    """Holds what every kind of check has. A new kind sets `kind`, and has a field of that name."""

    # This key, in task.yaml, marks a check as being of this kind.
    kind: ClassVar[str]
    # A check that runs no code only reads files or the agent's answer.
    runs_code: ClassVar[bool] = True
    # If true, the check gets only what a patch could hold, and so nothing that the agent did to .git.
    gets_only_patch: ClassVar[bool] = False

    name: str | None = None
    # A trial that fails this check gets this outcome class.
    fail_as: str | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _has_value(cls, value: object) -> object:
        if value is None:
            raise ValueError("has no value")
        return value

    @property
    def lists_tests(self) -> bool:
        """Returns whether the check gives a result for each test, rather than a single result."""
        return False

    @property
    def replaced_files(self) -> list[str]:
        """Returns the paths of the workspace to which the check itself writes hidden tests."""
        return []

    def check_host(self) -> None:
        """Raises BadInput if this host lacks something that it takes to run the check."""

    @property
    def label(self) -> str:
        """Returns the name under which results and reports show the check."""
        if self.name:
            return self.name
        words = [self.kind, str(getattr(self, self.kind)), *self._details()]
        return one_line(" ".join(words), _MAX_LABEL_LENGTH)

    def _details(self) -> list[str]:
        """Returns the words that distinguish this check's label from those of similar checks."""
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


class JudgeCheck(BaseCheck):
    """A model must find that the work meets the criteria of this rubric, which is a file of grader/."""

    kind = "judge"
    runs_code = False

    judge: InnerPath
    # This share of the criteria must be met.
    min_score: float = Field(default=1, gt=0, le=1)


class PytestCheck(BaseCheck):
    """`python -m pytest` must pass on this path, with the files of grader/ copied into the workspace."""

    kind = "pytest"

    pytest: InnerPath
    # The reference may skip the tests that match these patterns. Any other skip fails calibration.
    may_skip: list[str] = []
    # The tests of exactly these names run, but do not count.
    leave_out: list[str] = []

    @property
    def lists_tests(self) -> bool:
        return True


class RunCheck(BaseCheck):
    """A command must exit with 0, and print `stdout` or pass each of its tests where those are given."""

    kind = "run"

    run: Command
    junit: InnerPath | None = None
    stdin: str | None = None
    stdout: str | None = None
    may_skip: list[str] = []
    # The command prints each test's result as this tool does.
    results: ResultsFormat | None = None
    leave_out: list[str] = []

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if self.junit and self.results:
            raise error_at("results", "'junit' and 'results' both say where the results are. Keep one.")
        for key in ("may_skip", "leave_out"):
            if getattr(self, key) and not self.lists_tests:
                raise error_at(key, f"'{key}' needs a test report. Add 'junit' or 'results', or remove it.")
        return self

    @property
    def lists_tests(self) -> bool:
        return self.junit is not None or self.results is not None

    def _details(self) -> list[str]:
        return [] if self.stdin is None else [f"< {self.stdin!r}"]


class RewardCheck(BaseCheck):
    """A command must write a reward of 1 to /logs/verifier, as in Harbor. It finds grader/ at /tests."""

    kind = "reward"

    reward: Command


SwebenchEvalType = Literal["pass_and_fail", "fail_only"]


class SwebenchCheck(BaseCheck):
    """The SWE-bench instance of this id must be resolved. Its eval.sh and tests.json are in grader/."""

    kind = "swebench"
    gets_only_patch = True

    swebench: str
    # These four are as in the instance's row.
    repo: str = ""
    version: str = ""
    log_parser: str
    eval_type: SwebenchEvalType = "pass_and_fail"
    # The instance's test patch changes these files, and its gold patch does not.
    test_files: list[InnerPath] = []

    @property
    def lists_tests(self) -> bool:
        return True

    @property
    def replaced_files(self) -> list[str]:
        return self.test_files

    def check_host(self) -> None:
        if importlib.util.find_spec("swebench") is None:
            raise BadInput(f"Grading {self.swebench} needs the package swebench. {INSTALL_SWEBENCH}")


# People write these kinds in task.yaml. A `swebench` check is made from a row.
BuiltInCheck = FileCheck | AnswerCheck | PytestCheck | RunCheck | RewardCheck | JudgeCheck
KINDS: dict[str, type[BaseCheck]] = {check.kind: check for check in (*get_args(BuiltInCheck), SwebenchCheck)}


def _plugin_runner_paths() -> dict[str, str]:
    """Returns the import path of the runner of each kind of check that a plug-in adds."""
    return {kind: path for plugin in plugins() for kind, path in plugin.checks.items() if kind not in KINDS}


def _load_check_type(kind: str, runner_path: str) -> type[BaseCheck]:
    """Imports a plug-in's runner, and returns the type of the checks that it runs."""
    try:
        runner = pkgutil.resolve_name(runner_path)
    except Exception as error:
        raise error_at(
            kind,
            f"'{kind}' checks need {runner_path}, which cannot be imported "
            f"({type(error).__name__}: {error}). Correct the plug-in, or remove it from AIRLOCK_PLUGINS.",
        ) from None
    check_type = getattr(runner, "check_type", None)
    if not (isinstance(check_type, type) and issubclass(check_type, BaseCheck)):
        raise error_at(
            kind, f"{runner_path} has no check type. Set its `check_type` to a BaseCheck subclass."
        )
    # A field with a default could be left out of the stored task, which would then have no kind.
    field = check_type.model_fields.get(kind)
    if getattr(check_type, "kind", None) != kind or field is None or not field.is_required():
        raise error_at(
            kind,
            f"{check_type.__name__} does not describe '{kind}' checks. "
            f'Give it `kind = "{kind}"` and a field `{kind}` with no default.',
        )
    return check_type


def _parse_check(fields: object) -> BaseCheck:
    """Picks a check's type by the key that names its kind, so that errors speak of that type alone."""
    if isinstance(fields, BaseCheck):
        return fields
    if not isinstance(fields, dict):
        raise ValueError("should be a mapping. Write it like {file: notes.txt}")
    for kind, check_type in KINDS.items():
        if kind in fields and fields.keys() <= check_type.model_fields.keys():
            return check_type.model_validate(fields)

    # A plug-in's runner is imported only for a task that uses it.
    runner_paths = _plugin_runner_paths()
    named_kinds = [kind for kind in runner_paths if kind in fields]
    plugin_types = {kind: _load_check_type(kind, runner_paths[kind]) for kind in named_kinds}
    for check_type in plugin_types.values():
        if fields.keys() <= check_type.model_fields.keys():
            return check_type.model_validate(fields)
    written_kinds = [check.kind for check in get_args(BuiltInCheck)]
    raise _key_error(list(fields), KINDS | plugin_types, all_kinds=[*written_kinds, *runner_paths])


def _key_error(keys: list[str], types: dict[str, type[BaseCheck]], all_kinds: list[str]) -> ValueError:
    """Returns the error that says why the keys of a check fit none of the types."""
    known_keys = set(all_kinds)
    for check_type in types.values():
        known_keys.update(check_type.model_fields)
    named_kinds = [kind for kind in types if kind in keys]
    allowed_keys = set(types[named_kinds[0]].model_fields) if len(named_kinds) == 1 else known_keys
    for key in keys:
        if key not in known_keys:
            fix = suggest(key, allowed_keys)
            if not named_kinds and not get_close_matches(key, allowed_keys, n=1):
                fix = (
                    f"A check needs one of {', '.join(all_kinds)}. "
                    "If a plug-in defines this kind, name it in AIRLOCK_PLUGINS."
                )
            return error_at(key, f"unknown key '{key}'. {fix}")
        if key not in allowed_keys:
            owners = " or ".join(f"'{kind}'" for kind in types if key in types[kind].model_fields)
            return error_at(key, f"'{key}' goes with {owners}, not with '{named_kinds[0]}'. Remove it.")
    return ValueError(f"a check needs exactly one of {', '.join(all_kinds)}. Write one check for each")


# A check serialises with the fields of its own type. The JSON Schema describes the built-in kinds only.
AnyCheck = Annotated[
    SerializeAsAny[BaseCheck], BeforeValidator(_parse_check, json_schema_input_type=BuiltInCheck)
]
