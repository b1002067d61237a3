"""A Ralph preset: the YAML that defines hats. Ralph runs it; this file only finds its faults beforehand."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from runner.documents import Document, Location, read_yaml
from runner.errors import BadInput

DEFAULT_PROMISE = "LOOP_COMPLETE"
_RESERVED_TRIGGERS = ("task.start", "task.resume")
# Ralph publishes these by itself.
_OWN_TOPICS = re.compile(r"(event|human|loop)\..*|.*\.(exhausted|scope_violation)|build\.task\.abandoned")
# What a gated topic turns into when its payload lacks the evidence.
REJECTIONS = {
    "build.done": "build.blocked",
    "review.done": "review.blocked",
    "verify.passed": "verify.failed",
}
_EMIT = re.compile(r"""(?:ralph emit\s+["']?|<event topic=["'])(\w+(?:\.[\w-]+)+|[A-Z]+_[A-Z_]+)""")
_OTHER_KEYS = {
    "preset": "core events adapters memories tasks skills hooks features tui RObot agent agent_priority"
    " prompt_file max_iterations max_runtime max_cost verbose",
    "event_loop": "prompt prompt_file max_runtime_seconds max_consecutive_failures persistent"
    " cooldown_delay_seconds starting_hat enforce_hat_scope context_window_tokens",
    "hat": "backend_args args scratchpad disallowed_tools timeout",
}


class _Section(BaseModel):
    """Ralph ignores the keys that it does not know, and its own presets have some."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class Hat(_Section):
    name: str
    description: str | None = None
    triggers: list[str] = []
    publishes: list[str] = []
    default_publishes: str | None = None
    instructions: str = ""
    extra_instructions: list[str] = []
    backend: Any = None
    max_activations: int | None = Field(default=None, ge=0)
    concurrency: int = Field(default=1, ge=1)
    aggregate: dict[str, Any] | None = None

    @property
    def topics(self) -> list[str]:
        return [*self.publishes, *filter(None, [self.default_publishes])]

    @property
    def text(self) -> str:
        return "\n".join([self.instructions, *self.extra_instructions])

    def wakes_on(self, topic: str) -> bool:
        return any(matches(trigger, topic) for trigger in self.triggers)


class _EventLoop(_Section):
    starting_event: str | None = None
    completion_promise: str = DEFAULT_PROMISE
    cancellation_promise: str = ""
    required_events: list[str] = []
    max_iterations: int = Field(default=100, ge=1)
    max_cost_usd: float | None = Field(default=None, gt=0)


class _Cli(_Section):
    backend: str = "claude"
    command: str | None = None


class Preset(_Section):
    event_loop: _EventLoop = _EventLoop()
    cli: _Cli = _Cli()
    hats: dict[str, Hat] = {}
    # The older, flat spelling, which wins.
    completion_promise: str | None = None

    @property
    def promise(self) -> str:
        return self.completion_promise or self.event_loop.completion_promise

    @property
    def backends(self) -> list[str]:
        """Those that hats name for themselves."""
        named = (
            h.backend.get("type") if isinstance(h.backend, dict) else h.backend for h in self.hats.values()
        )
        return list(dict.fromkeys(name for name in named if isinstance(name, str)))


@dataclass(frozen=True)
class _Finding:
    location: Location
    message: str


def matches(pattern: str, topic: str) -> bool:
    """A lone * matches anything. Any other * stands for one whole segment."""
    wanted, given = pattern.split("."), topic.split(".")
    return pattern == "*" or (
        len(wanted) == len(given) and all(a in ("*", b) for a, b in zip(wanted, given, strict=True))
    )


def lint_preset(path: Path) -> list[str]:
    """What Ralph would refuse, or else what would waste iterations. Each names the line and the fix."""
    try:
        document = read_yaml(path)
        preset = parse_preset(document)
    except BadInput as error:
        return str(error).splitlines()
    return _told(document, [*_misspelt_keys(preset), *_dead_ends(preset), *_contradictions(preset)])


def parse_preset(document: Document) -> Preset:
    """Raises BadInput for what Ralph would refuse to load."""
    if document.data is None:
        raise BadInput(f"{document.path}: is empty. Add `event_loop:` and `hats:`.")
    preset = document.parse(Preset)
    if refusals := _told(document, list(_refusals(preset))):
        raise BadInput("\n".join(refusals))
    return preset


def _told(document: Document, findings: list[_Finding]) -> list[str]:
    in_order = sorted(findings, key=lambda finding: document.lines.get(finding.location, 0))
    return [f"{document.place(*finding.location)}: {finding.message}" for finding in in_order]


def _refusals(preset: Preset) -> Iterator[_Finding]:
    if not preset.promise.strip():
        yield _Finding(
            ("event_loop", "completion_promise"), "the promise is empty. Write one, or drop the key."
        )
    if preset.cli.backend == "custom" and not preset.cli.command:
        yield _Finding(("cli", "backend"), "a custom backend needs a command. Add `command:`.")
    owners: dict[str, str] = {}
    for name, hat in preset.hats.items():
        if not (hat.description or "").strip():
            yield _Finding(("hats", name), f"hat '{name}' has no description. Add `description:`.")
        if hat.aggregate and hat.concurrency > 1:
            yield _Finding(
                ("hats", name, "aggregate"), "a hat that aggregates runs alone. Drop `concurrency`."
            )
        for trigger in hat.triggers:
            place = ("hats", name, "triggers")
            if trigger in _RESERVED_TRIGGERS:
                yield _Finding(
                    place, f"'{trigger}' is Ralph's own. Set a `starting_event`, and trigger on that."
                )
            elif trigger in owners:
                yield _Finding(
                    place, f"'{trigger}' already triggers '{owners[trigger]}'. Keep one of the two."
                )
            owners[trigger] = name


def _misspelt_keys(preset: Preset) -> Iterator[_Finding]:
    sections: list[tuple[str, Location, _Section]] = [("preset", (), preset)]
    sections += [("event_loop", ("event_loop",), preset.event_loop)]
    sections += [("hat", ("hats", name), hat) for name, hat in preset.hats.items()]
    for kind, location, section in sections:
        known = [*type(section).model_fields, *_OTHER_KEYS[kind].split()]
        for key in section.model_extra or {}:
            if key not in known and (close := get_close_matches(key, known, 1, 0.8)):
                yield _Finding((*location, key), f"Ralph ignores the key '{key}'. Did you mean '{close[0]}'?")


def _dead_ends(preset: Preset) -> Iterator[_Finding]:
    hats, start = preset.hats, preset.event_loop.starting_event
    triggers = [trigger for hat in hats.values() for trigger in hat.triggers]
    published = {topic for hat in hats.values() for topic in hat.topics}
    ends = {preset.promise, preset.event_loop.cancellation_promise}
    unheard = {topic for topic in published - ends if not any(hat.wakes_on(topic) for hat in hats.values())}
    if start and hats and not any(hat.wakes_on(start) for hat in hats.values()):
        message = (
            f"no hat wakes on the starting event '{start}'. {_nearest(start, triggers, 'Add a trigger.')}"
        )
        yield _Finding(("event_loop", "starting_event"), message)
    elif not start and hats and all(any(matches(t, topic) for topic in published) for t in triggers):
        yield _Finding(
            ("hats",), "each hat waits for another, so none starts. Set event_loop.starting_event."
        )
    elif start:
        for name in _unreachable(hats, start):
            fix = _nearest(
                next(iter(hats[name].triggers), ""), sorted(unheard), "Publish one of its triggers."
            )
            yield _Finding(("hats", name, "triggers"), f"no event from '{start}' on wakes '{name}'. {fix}")
    # An unheard topic reaches Ralph's coordinator, which is how a preset with no promise of its own ends.
    has_ending = preset.promise in published or any(preset.promise in hat.text for hat in hats.values())
    if hats and not has_ending and not unheard:
        yield _Finding(("hats",), f"no hat can end the loop. Let one publish '{preset.promise}'.")
    for name, hat in hats.items():
        for topic in sorted(unheard.intersection(hat.topics)) if preset.promise in published else ():
            if topic not in preset.event_loop.required_events:
                fix = _nearest(topic, triggers, "Add a trigger, or drop it.")
                yield _Finding(("hats", name, "publishes"), f"no hat wakes on '{topic}'. {fix}")
    for topic in preset.event_loop.required_events if hats else ():
        if topic not in published | {start}:
            message = f"no hat publishes the required '{topic}', so the loop cannot complete. Publish it."
            yield _Finding(("event_loop", "required_events"), message)


def _unreachable(hats: dict[str, Hat], start: str) -> list[str]:
    asleep, topics = dict(hats), {start}

    def wakes(hat: Hat) -> bool:
        return any(map(hat.wakes_on, topics)) or any(map(_OWN_TOPICS.fullmatch, hat.triggers))

    while woken := [name for name, hat in asleep.items() if wakes(hat)]:
        for name in woken:
            topics.update(asleep.pop(name).topics)
        topics |= {REJECTIONS[topic] for topic in topics & REJECTIONS.keys()}
    return list(asleep)


def _contradictions(preset: Preset) -> Iterator[_Finding]:
    for name, hat in preset.hats.items():
        place, default = ("hats", name), hat.default_publishes
        if default and default != preset.promise and hat.publishes and default not in hat.publishes:
            yield _Finding((*place, "default_publishes"), f"'{default}' is not in `publishes`. Add it there.")
        if preset.promise != DEFAULT_PROMISE and DEFAULT_PROMISE in (hat.text + " ".join(hat.topics)):
            yield _Finding(
                place, f"'{name}' says {DEFAULT_PROMISE}, but the promise is {preset.promise}. Use one."
            )
        for topic in dict.fromkeys(_EMIT.findall(hat.text)):
            is_declared = any(matches(each, topic) for each in (*hat.topics, preset.promise, DEFAULT_PROMISE))
            if not is_declared and not _OWN_TOPICS.fullmatch(topic):
                fix = _nearest(topic, hat.topics, "Add it there.")
                yield _Finding(
                    (*place, "instructions"), f"'{name}' emits '{topic}', not in `publishes`. {fix}"
                )
    patterns = [(name, t) for name, hat in sorted(preset.hats.items()) for t in hat.triggers if t != "*"]
    for (first, one), (second, other) in combinations(patterns, 2):
        if first != second and _overlap(one, other):
            message = f"'{other}' overlaps '{one}' of '{first}', which wins. Make the two distinct."
            yield _Finding(("hats", second, "triggers"), message)


def _overlap(one: str, other: str) -> bool:
    left, right = one.split("."), other.split(".")
    return len(left) == len(right) and all(a == b or "*" in (a, b) for a, b in zip(left, right, strict=True))


def _nearest(topic: str, known: list[str], otherwise: str) -> str:
    close = get_close_matches(topic, known, 1, 0.8)
    return f"Did you mean '{close[0]}'?" if close else otherwise
