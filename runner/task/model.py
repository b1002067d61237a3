"""Defines a task and its settings. Every task format loads into this one model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from runner.documents import Strict
from runner.extensions import plugins
from runner.files import digest
from runner.masking import Masker
from runner.secrets import masker_for, referenced_in
from runner.task.checks import AnyCheck, FileCheck, JudgeCheck, RewardCheck
from runner.task.limits import Limits, Network
from runner.task.mounts import absolute_path
from runner.task.patterns import PathPattern
from runner.task.services import MAIN, Platform, Services
from runner.task.tree import Tree, tree_digest
from runner.units import Duration

BUILT_IN_GRADING_MODES = ("sealed", "snapshot", "hardened", "live")
# A probe is a sample solution in probes/. The probe of this name is the reference, which must pass.
REFERENCE = "complete"
# A probe that has this script is run, rather than copied into the workspace.
SOLVE_SCRIPT = "solve.sh"
# This file of a probe holds its final message, for tasks that check the answer.
ANSWER_FILE = ".answer"
# Agents keep their notes here. Notes are left out of templates, copied to the host, and never graded.
NOTE_FOLDERS = (".agent", ".ralph")


AbsolutePath = Annotated[str, AfterValidator(absolute_path)]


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
    """Names a commit, or a folder that tasks share, to start from. The task's template/ is copied on top."""

    git: str | None = None
    ref: str | None = None
    history: bool = False
    base: str | None = None

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        is_commit = self.git and self.ref and not self.base
        is_folder = self.base and not self.git and not self.ref
        if not (is_commit or is_folder):
            raise ValueError("write either {git: URL or path, ref: COMMIT} or {base: FOLDER}")
        return self


class HealthCheck(Strict):
    """Describes a command that must exit with 0 before the agent starts."""

    command: str
    interval: Duration = 5.0
    timeout: Duration = 30.0
    start_period: Duration | None = None
    retries: int = Field(default=3, ge=1)


class Verifier(Strict):
    """Gives the grader a container of its own. Only `artifacts` are copied into it, to the same paths."""

    artifacts: list[AbsolutePath] = []
    # These commands run in the agent's container before the artifacts are taken.
    collect: list[str] = []
    # With neither this nor a Dockerfile in grader/, the task's image is used.
    image: str | None = None


class McpServer(Strict):
    """Describes an MCP server that a task gives its agent."""

    name: str = Field(min_length=1)
    transport: Literal["stdio", "sse", "streamable-http"]
    # The transport `stdio` starts this command in the agent's container.
    command: str | None = None
    args: list[str] = []
    # The other transports connect to this address.
    url: str | None = None
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        key = "command" if self.transport == "stdio" else "url"
        if not getattr(self, key):
            raise ValueError(f"the transport {self.transport} needs a '{key}'")
        return self


class TaskSpec(Strict):
    """Holds the settings of a task, as task.yaml spells them."""

    # A task's digest covers these fields as they serialise, so their order and defaults must not change.
    format: int = Field(default=1, ge=1, le=1)
    prompt: str = ""
    tags: list[str] = []
    metadata: dict[str, Any] = {}

    image: str | None = None
    # Without this, the image is for the engine's own CPU.
    platform: Platform | None = None
    template: TemplateSource | None = None
    history: bool = False
    # Null means the image's own WORKDIR.
    workdir: AbsolutePath | None = "/workspace"
    # This is `agent`, `root`, or another user of the image. Null means the image's own USER.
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
    # These containers run beside the agent's and the checks'. The entry `main` connects those to them.
    services: Services = {}
    # This folder of the image holds skills for the agent, each in a folder with a SKILL.md.
    skills_dir: str | None = None
    mcp_servers: list[McpServer] = []

    limits: Limits = Limits()
    network: Network = "none"
    grader_network: Network = "none"
    grading: GradingModeName = "sealed"
    grader_user: str | None = None
    verifier: Verifier | None = None
    # An agent prints this text to claim that it is done.
    promise: str = Field(default="LOOP_COMPLETE", min_length=1)
    # Checks get these paths as the template has them, whatever the agent did to them.
    protect: list[PathPattern] = []
    # Checks get the agent's version of these tests and test-harness files, since they are part of the work.
    editable: list[PathPattern] = []
    # Checks get these paths although the template's ignore rules cover them.
    keep: list[PathPattern] = []
    checks: list[AnyCheck] = Field(min_length=1)
    # A trial that passes gets this outcome class.
    pass_as: str | None = None
    # This maps the name of a probe to the outcome class that it must get.
    probes: dict[str, str] = {}

    # A run that names no model or preset uses these.
    models: list[str] = []
    preset: str | None = None

    # These describe the task to people, and change no verdict.
    family: str | None = None
    version: str | None = None
    allowed_actions: list[str] = []
    prohibited_outcomes: list[str] = []
    expected_observable_state: list[str] = []
    regression_checks: list[str] = []
    contamination_risk: str | None = None

    @classmethod
    def fix_for_unknown_key(cls, key: str) -> str:
        if key in Limits.model_fields:
            return f"It belongs under 'limits'. Write it like limits: {{{key}: ...}}."
        return super().fix_for_unknown_key(key)

    @property
    def is_from_commit(self) -> bool:
        """This is true for a task that `airlock new --from-commit` made."""
        return {"commit", "parent"} <= self.metadata.keys()

    @property
    def total_limits(self) -> Limits:
        """These are the task's limits, with the CPUs and the memory of its services added."""
        parts = [service.limits for name, service in self.services.items() if name != MAIN]
        cpus = self.limits.cpus + sum(part.cpus for part in parts)
        memory = self.limits.memory + sum(part.memory for part in parts)
        return self.limits.model_copy(update={"cpus": cpus, "memory": memory})

    @property
    def service_texts(self) -> list[str]:
        """These settings of the services may name variables of the host."""
        return [text for service in self.services.values() for text in service.texts]

    @model_validator(mode="after")
    def _has_verifier_for_artifacts(self) -> Self:
        for name, service in self.services.items():
            if service.artifacts and not self.verifier:
                raise ValueError(
                    f"the artifacts of the service '{name}' go to a verifier. Add one, or drop them"
                )
        return self

    @model_validator(mode="after")
    def _is_gradable(self) -> Self:
        if self.grading == "hardened" and not any(isinstance(check, RewardCheck) for check in self.checks):
            raise ValueError(
                "hardened grading protects a 'reward' check, and this task has none. "
                "Use grading: sealed or snapshot"
            )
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


# These settings decide no verdict, or are covered through the files that they bring, so digests omit them.
_SETTINGS_OUTSIDE_DIGEST = {
    "format",
    "tags",
    "metadata",
    "limits",
    "probes",
    "models",
    "preset",
    "family",
    "version",
    "history",
    "platform",
    "template",
    "allowed_actions",
    "prohibited_outcomes",
    "expected_observable_state",
    "regression_checks",
    "contamination_risk",
}


@dataclass(frozen=True)
class Task:
    """Holds a loaded task: its settings, the files that the agent starts with, and those that grade it."""

    name: str
    # The task was loaded from this folder.
    folder: Path
    spec: TaskSpec
    # The agent starts with these files in its workspace.
    template: Tree = field(default_factory=dict)
    # Only the checks get these files.
    grader: Tree = field(default_factory=dict)
    probes: dict[str, Tree] = field(default_factory=dict)
    # This is the image's build context, with its `Dockerfile`. It is empty when the task has none.
    context: Tree = field(default_factory=dict)
    # This is the text of the file that `preset:` names, if it names a file.
    preset: str | None = None
    # This names the format that the task was written in: `airlock`, `harbor`, `cline` or `exercism`.
    origin: str = "airlock"
    # A run prints these warnings once. They cover another format's unknown keys and its looser defaults.
    notices: tuple[str, ...] = ()
    # These are the services' build contexts and copied files, at the paths that their settings name.
    service_files: Tree = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """Returns a hash of all that decides a verdict, except the limits, which comparisons list apart."""
        spec = self.spec
        # Both modes give honest work the same verdict, so their results can be compared.
        if spec.grading == "hardened":
            spec = spec.model_copy(update={"grading": "live"})
        settings = spec.model_dump_json(exclude_defaults=True, exclude=_SETTINGS_OUTSIDE_DIGEST)
        reference = self.probes.get(REFERENCE, {})
        parts = [settings, self.visible_digest, tree_digest(self.grader), tree_digest(reference)]
        if self.service_files:
            parts.append(tree_digest(self.service_files))
        return digest(*parts)

    @cached_property
    def visible_digest(self) -> str:
        """Returns a hash of the files that go into the image, which are all that the agent can see."""
        return digest(tree_digest(self.template), tree_digest(self.context))

    @property
    def pass_class(self) -> str:
        """Returns the outcome class of a trial that passes."""
        return self.spec.pass_as or "complete"

    @property
    def is_judged(self) -> bool:
        """Returns whether a model has a say in the task's verdicts."""
        return any(isinstance(check, JudgeCheck) for check in self.spec.checks)

    @property
    def verifier_has_own_image(self) -> bool:
        """Returns whether the verifier runs in an image of its own, which holds /tests already."""
        return bool(self.spec.verifier and (self.spec.verifier.image or "Dockerfile" in self.grader))

    def masker(self) -> Masker:
        """Returns a masker for the values that the task takes from this host."""
        spec = self.spec
        values = [*spec.env.values(), *spec.grader_env.values(), *spec.solution_env.values()]
        values += [value for server in spec.mcp_servers for value in server.headers.values()]
        return masker_for(referenced_in([*values, *spec.service_texts]))

    def with_spec(self, **changes: object) -> "Task":
        """Returns a copy with some settings replaced. They are validated as those of task.yaml are."""
        return replace(self, spec=TaskSpec.model_validate(dict(self.spec) | changes))
