"""A task. Every format loads into this one model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from runner.documents import Strict
from runner.extensions import plugins
from runner.files import digest
from runner.masking import Masker
from runner.secrets import masker_for, referenced_in
from runner.task.checks import AnyCheck, FileCheck
from runner.task.limits import Limits, Network
from runner.task.patterns import PathPattern
from runner.task.tree import Tree, tree_digest
from runner.units import Duration

BUILT_IN_GRADING_MODES = ("sealed", "snapshot", "live")
REFERENCE = "complete"
SOLVE_SCRIPT = "solve.sh"
# A probe's final message, for tasks that check the answer.
ANSWER_FILE = ".answer"
# Agents' notes: left out of templates, copied to the host, never graded.
NOTE_FOLDERS = (".agent", ".ralph")


def _absolute(path: str) -> str:
    if not path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise ValueError(f"'{path}' is not an absolute path. Write it like /workspace")
    return str(PurePosixPath(path))


AbsolutePath = Annotated[str, AfterValidator(_absolute)]


def grading_mode_names() -> list[str]:
    """Returns the names that `grading` takes in task.yaml: the built-in ones, then those of plug-ins."""
    added = [name for plugin in plugins() for name in plugin.grading_modes]
    return list(dict.fromkeys([*BUILT_IN_GRADING_MODES, *added]))


def _known_grading_mode(name: object) -> object:
    if name in BUILT_IN_GRADING_MODES or name in grading_mode_names():
        return name
    *others, last = map(repr, grading_mode_names())
    raise ValueError(f"should be {', '.join(others)} or {last}")


GradingModeName = Annotated[
    str,
    BeforeValidator(_known_grading_mode),
    WithJsonSchema({"enum": list(BUILT_IN_GRADING_MODES), "type": "string"}),
]


class TemplateSource(Strict):
    """A commit, or a folder that tasks share. The task's own template/ is laid over it."""

    git: str | None = None
    ref: str | None = None
    history: bool = False
    base: str | None = None

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        if bool(self.git) == bool(self.base) or bool(self.git) != bool(self.ref):
            raise ValueError("write either {git: URL or path, ref: COMMIT} or {base: FOLDER}")
        return self


class HealthCheck(Strict):
    """Must exit 0 before the agent starts."""

    command: str
    interval: Duration = 5.0
    timeout: Duration = 30.0
    start_period: Duration | None = None
    retries: int = Field(default=3, ge=1)


class Verifier(Strict):
    """A container of its own for the grader. Only `artifacts` cross to it, to the same paths."""

    artifacts: list[AbsolutePath] = []
    # Commands that run in the agent's container before the artifacts are taken.
    collect: list[str] = []
    # With neither this nor a Dockerfile in grader/, the task's image serves.
    image: str | None = None


class Spec(Strict):
    """The content of task.yaml."""

    format: int = Field(default=1, ge=1, le=1)
    prompt: str = ""
    tags: list[str] = []
    metadata: dict[str, Any] = {}

    image: str | None = None
    template: TemplateSource | None = None
    history: bool = False
    # Null is the image's own WORKDIR.
    workdir: AbsolutePath | None = "/workspace"
    # `agent`, `root`, or another user of the image. Null is the image's own USER.
    user: str | None = "agent"
    # False leaves the image's working folder as it is: no git repo, no change of owner.
    git: bool = True
    setup: list[str] = []
    # Values may hold ${VAR} or ${VAR:-fallback}, filled from the host when a trial starts.
    env: dict[str, str] = {}
    grader_env: dict[str, str] = {}
    solution_env: dict[str, str] = {}
    required_env: list[str] = []
    healthcheck: HealthCheck | None = None

    limits: Limits = Limits()
    network: Network = "none"
    grader_network: Network = "none"
    grading: GradingModeName = "sealed"
    grader_user: str | None = None
    verifier: Verifier | None = None
    promise: str = Field(default="LOOP_COMPLETE", min_length=1)
    # Paths that checks get as the template has them.
    protect: list[PathPattern] = []
    # Tests and test-harness files that are part of the work.
    editable: list[PathPattern] = []
    # Ignored paths that checks do get.
    keep: list[PathPattern] = []
    checks: list[AnyCheck] = Field(min_length=1)
    pass_as: str | None = None
    probes: dict[str, str] = {}

    # Used when the run names none.
    models: list[str] = []
    preset: str | None = None

    family: str | None = None
    version: str | None = None
    allowed_actions: list[str] = []
    prohibited_outcomes: list[str] = []
    expected_observable_state: list[str] = []
    regression_checks: list[str] = []
    contamination_risk: str | None = None

    @model_validator(mode="after")
    def _is_gradable(self) -> Self:
        if self.grading != "sealed":
            return self
        if self.workdir == "/":
            raise ValueError("sealed grading needs a workdir other than /. Set one, or use grading: snapshot")
        if self.verifier:
            raise ValueError("a verifier takes files from outside the workspace. Use grading: snapshot")
        for check in self.checks:
            if isinstance(check, FileCheck) and check.file.startswith("/"):
                raise ValueError(
                    f"sealed grading cannot see {check.file}. "
                    "Write it relative to the workspace, or use grading: snapshot"
                )
        return self


@dataclass(frozen=True)
class Task:
    name: str
    # Where it was loaded from.
    folder: Path
    spec: Spec
    template: Tree = field(default_factory=dict)
    grader: Tree = field(default_factory=dict)
    probes: dict[str, Tree] = field(default_factory=dict)
    # The build context, with its `Dockerfile`. Empty when the task has none.
    context: Tree = field(default_factory=dict)
    # The text of the file that `preset:` names, if it names a file.
    preset: str | None = None
    # `airlock`, or the foreign format's name.
    origin: str = "airlock"
    # Said once by a run: unknown keys of a foreign format, defaults that are looser than Airlock's.
    notices: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        """Covers what decides a verdict. Limits are left out: comparisons name those apart."""
        deciding = self.spec.model_dump_json(exclude_defaults=True, exclude=_NOT_DECIDING)
        hidden = (self.grader, self.probes.get(REFERENCE, {}))
        return digest(deciding, self.visible_digest, *map(tree_digest, hidden))

    @cached_property
    def visible_digest(self) -> str:
        """Of the files that go into the image."""
        return digest(tree_digest(self.template), tree_digest(self.context))

    @property
    def pass_class(self) -> str:
        return self.spec.pass_as or "complete"

    @property
    def verifier_has_own_image(self) -> bool:
        """Such an image holds /tests already."""
        return bool(self.spec.verifier and (self.spec.verifier.image or "Dockerfile" in self.grader))

    def masker(self) -> Masker:
        """Returns a masker for the values that the task takes from this host."""
        spec = self.spec
        return masker_for(
            referenced_in([*spec.env.values(), *spec.grader_env.values(), *spec.solution_env.values()])
        )

    def with_spec(self, **changes: object) -> "Task":
        return replace(self, spec=Spec.model_validate(dict(self.spec) | changes))


_NOT_DECIDING = {
    *("format", "tags", "metadata", "limits", "probes", "models", "preset", "family", "version"),
    *("history", "template", "allowed_actions", "prohibited_outcomes", "expected_observable_state"),
    *("regression_checks", "contamination_risk"),
}
