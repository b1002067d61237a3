"""Finds and parses Ralph's presets, which are the YAML files that define hats.

Ralph itself runs a preset. Airlock parses one only to configure a run and to report its mistakes beforehand.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from runner.documents import Document, Location, read_yaml
from runner.errors import BadInput, suggest
from runner.files import bundled, read_text

DEFAULT_PROMISE = "LOOP_COMPLETE"
# Ralph replaces each of these topics with its rejection if the event's payload lacks the required evidence.
REJECTIONS = {
    "build.done": "build.blocked",
    "review.done": "review.blocked",
    "verify.passed": "verify.failed",
}
_RESERVED_TRIGGERS = ("task.start", "task.resume")
_FILE_NAME = "preset.yml"


class PresetSection(BaseModel):
    """Serves as the base of a preset's mappings. Ralph ignores unknown keys, and its presets have some."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class Hat(PresetSection):
    """Describes one role of a preset: which events trigger it, what it is told, and what it publishes."""

    name: str
    description: str | None = None
    triggers: list[str] = []
    publishes: list[str] = []
    default_publishes: str | None = None
    instructions: str = ""
    extra_instructions: list[str] = []
    # This is a backend's name, or a mapping that has the name under `type`.
    backend: Any = None
    max_activations: int | None = Field(default=None, ge=0)
    concurrency: int = Field(default=1, ge=1)
    aggregate: dict[str, Any] | None = None

    @property
    def topics(self) -> list[str]:
        """These are all the topics that the hat may publish."""
        if self.default_publishes:
            return [*self.publishes, self.default_publishes]
        return self.publishes

    @property
    def all_instructions(self) -> str:
        return "\n".join([self.instructions, *self.extra_instructions])

    @property
    def backend_name(self) -> str | None:
        name = self.backend.get("type") if isinstance(self.backend, dict) else self.backend
        return name if isinstance(name, str) else None

    def is_triggered_by(self, topic: str) -> bool:
        return any(topic_matches(trigger, topic) for trigger in self.triggers)


class _EventLoopSection(PresetSection):
    """Holds the keys under `event_loop`, which say how the loop starts and ends."""

    starting_event: str | None = None
    completion_promise: str = DEFAULT_PROMISE
    cancellation_promise: str = ""
    required_events: list[str] = []
    max_iterations: int = Field(default=100, ge=1)
    max_cost_usd: float | None = Field(default=None, gt=0)


class _CliSection(PresetSection):
    """Holds the keys under `cli`, which say how Ralph starts its backend."""

    backend: str = "claude"
    command: str | None = None
    args: list[str] = []


class Preset(PresetSection):
    """Holds the keys of a preset that Airlock reads."""

    event_loop: _EventLoopSection = _EventLoopSection()
    cli: _CliSection = _CliSection()
    hats: dict[str, Hat] = {}
    # Older presets have this key at the top, where it wins over the one under `event_loop`.
    completion_promise: str | None = None

    @property
    def promise(self) -> str:
        return self.completion_promise or self.event_loop.completion_promise

    @property
    def hat_backends(self) -> list[str]:
        """These are the backends that hats name for themselves."""
        names = dict.fromkeys(hat.backend_name for hat in self.hats.values())
        return [name for name in names if name is not None]


@dataclass(frozen=True)
class PresetFile:
    """Holds a preset both as it was written and as it was parsed."""

    name: str
    text: str
    parsed: Preset

    @classmethod
    def read(cls, file: Path, name: str | None = None) -> Self:
        """Reads a preset. By default it is named after its file, or after the folder of a preset.yml."""
        default_name = file.resolve().parent.name if file.name == _FILE_NAME else file.stem
        return cls(name or default_name, read_text(file), parse_preset(read_yaml(file)))

    @classmethod
    def find(cls, source: str) -> Self:
        """Reads the preset that `source` names: a bundled one, a file, or a folder that holds preset.yml."""
        built_in = {file.parent.name: file for file in bundled("tasks").glob(f"presets/*/{_FILE_NAME}")}
        path = Path(source).expanduser()
        for file in (built_in.get(source, path), path / _FILE_NAME):
            if file.is_file():
                return cls.read(file)
        if path.suffix in (".yml", ".yaml") or "/" in source:
            raise BadInput(f"{source}: there is no such preset file. Check the path.")
        raise BadInput(f"There is no preset '{source}'. {suggest(source, built_in)}")


# With this preset, Ralph runs a plain loop that has no hats.
EMPTY_PRESET = PresetFile("", "{}", Preset())


@dataclass(frozen=True)
class PresetProblem:
    """Describes one mistake in a preset. The message names the fix."""

    location: Location
    message: str


def topic_matches(pattern: str, topic: str) -> bool:
    """Says whether a pattern covers a topic. A lone * matches anything, and any other * one whole segment."""
    if pattern == "*":
        return True
    wanted_segments = pattern.split(".")
    segments = topic.split(".")
    if len(wanted_segments) != len(segments):
        return False
    return all(wanted in ("*", segment) for wanted, segment in zip(wanted_segments, segments, strict=True))


def parse_preset(document: Document) -> Preset:
    """Returns the preset in a YAML document. Raises BadInput if Ralph would refuse to load it."""
    if document.data is None:
        raise BadInput(f"{document.path}: is empty. Add `event_loop:` and `hats:`.")
    preset = document.parse(Preset)
    if messages := format_problems(document, _load_errors(preset)):
        raise BadInput("\n".join(messages))
    return preset


def format_problems(document: Document, problems: Iterable[PresetProblem]) -> list[str]:
    """Returns a message for each problem that starts with its file and line, in the order of the lines."""
    in_order = sorted(problems, key=lambda problem: document.lines.get(problem.location, 0))
    return [f"{document.place(*problem.location)}: {problem.message}" for problem in in_order]


def _load_errors(preset: Preset) -> Iterator[PresetProblem]:
    """Yields the mistakes for which Ralph refuses a preset."""
    if not preset.promise.strip():
        message = "the promise is empty. Write one, or drop the key."
        yield PresetProblem(("event_loop", "completion_promise"), message)
    if preset.cli.backend == "custom" and not preset.cli.command:
        yield PresetProblem(("cli", "backend"), "a custom backend needs a command. Add `command:`.")
    hat_by_trigger: dict[str, str] = {}
    for name, hat in preset.hats.items():
        if not (hat.description or "").strip():
            yield PresetProblem(("hats", name), f"hat '{name}' has no description. Add `description:`.")
        if hat.aggregate and hat.concurrency > 1:
            message = "a hat that aggregates runs alone. Drop `concurrency`."
            yield PresetProblem(("hats", name, "aggregate"), message)
        for trigger in hat.triggers:
            if trigger in _RESERVED_TRIGGERS:
                message = f"'{trigger}' is Ralph's own. Set a `starting_event`, and trigger on that."
                yield PresetProblem(("hats", name, "triggers"), message)
            elif trigger in hat_by_trigger:
                message = f"'{trigger}' already triggers '{hat_by_trigger[trigger]}'. Keep one of the two."
                yield PresetProblem(("hats", name, "triggers"), message)
            hat_by_trigger[trigger] = name
