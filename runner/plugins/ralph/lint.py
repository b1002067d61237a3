"""Finds the mistakes in a preset that Ralph accepts, but that would waste iterations."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import combinations
from pathlib import Path

from runner.documents import Location, read_yaml
from runner.errors import BadInput
from runner.plugins.ralph.preset import (
    DEFAULT_PROMISE,
    REJECTIONS,
    Hat,
    Preset,
    PresetProblem,
    PresetSection,
    format_problems,
    parse_preset,
    topic_matches,
)

# Ralph publishes these topics by itself.
_RALPHS_TOPIC = re.compile(r"(event|human|loop)\..*|.*\.(exhausted|scope_violation)|build\.task\.abandoned")
# This finds the topic wherever a hat's instructions say to emit an event.
_EMITTED_TOPIC = re.compile(r"""(?:ralph emit\s+["']?|<event topic=["'])(\w+(?:\.[\w-]+)+|[A-Z]+_[A-Z_]+)""")
# Ralph knows these keys too, beside those that preset.py parses.
_OTHER_TOP_KEYS = (
    "core events adapters memories tasks skills hooks features tui RObot agent agent_priority"
    " prompt_file max_iterations max_runtime max_cost verbose"
)
_OTHER_EVENT_LOOP_KEYS = (
    "prompt prompt_file max_runtime_seconds max_consecutive_failures persistent"
    " cooldown_delay_seconds starting_hat enforce_hat_scope context_window_tokens"
)
_OTHER_HAT_KEYS = "backend_args args scratchpad disallowed_tools timeout"
# A word that is at least this similar to a known one is taken for a misspelling of it.
_MIN_SIMILARITY = 0.8


def lint_preset(path: Path) -> list[str]:
    """Returns the reasons for which Ralph would refuse a preset or, if there are none, its other mistakes.

    Each message names the line and the fix.
    """
    try:
        document = read_yaml(path)
        preset = parse_preset(document)
    except BadInput as error:
        return str(error).splitlines()
    return format_problems(document, _problems(preset))


def _problems(preset: Preset) -> Iterator[PresetProblem]:
    yield from _misspelt_keys(preset, (), _OTHER_TOP_KEYS)
    yield from _misspelt_keys(preset.event_loop, ("event_loop",), _OTHER_EVENT_LOOP_KEYS)
    if not preset.hats:
        return
    for name, hat in preset.hats.items():
        yield from _misspelt_keys(hat, ("hats", name), _OTHER_HAT_KEYS)
    yield from _hats_that_never_run(preset)
    yield from _missing_end(preset)
    yield from _topics_that_trigger_nothing(preset)
    yield from _unpublished_required_events(preset)
    for name, hat in preset.hats.items():
        yield from _contradictions(name, hat, preset.promise)
    yield from _overlapping_triggers(preset)


def _misspelt_keys(section: PresetSection, location: Location, other_keys: str) -> Iterator[PresetProblem]:
    known = [*type(section).model_fields, *other_keys.split()]
    for key in section.model_extra or {}:
        if key not in known and (hint := _did_you_mean(key, known)):
            yield PresetProblem((*location, key), f"Ralph ignores the key '{key}'. {hint}")


def _hats_that_never_run(preset: Preset) -> Iterator[PresetProblem]:
    start = preset.event_loop.starting_event
    if not start:
        if all(_is_published(preset, trigger) for trigger in _triggers(preset)):
            message = "each hat waits for another, so none starts. Set event_loop.starting_event."
            yield PresetProblem(("hats",), message)
    elif not _triggers_a_hat(preset, start):
        fix = _did_you_mean(start, _triggers(preset)) or "Add a trigger."
        message = f"no hat wakes on the starting event '{start}'. {fix}"
        yield PresetProblem(("event_loop", "starting_event"), message)
    else:
        for name, hat in _unreachable_hats(preset, start).items():
            first_trigger = hat.triggers[0] if hat.triggers else ""
            fix = _did_you_mean(first_trigger, _unhandled_topics(preset)) or "Publish one of its triggers."
            message = f"no event from '{start}' on wakes '{name}'. {fix}"
            yield PresetProblem(("hats", name, "triggers"), message)


def _missing_end(preset: Preset) -> Iterator[PresetProblem]:
    promise = preset.promise
    hat_can_end = any(
        promise in hat.topics or promise in hat.all_instructions for hat in preset.hats.values()
    )
    # An unhandled topic reaches Ralph's coordinator, which is how a preset with no promise of its own ends.
    if not hat_can_end and not _unhandled_topics(preset):
        yield PresetProblem(("hats",), f"no hat can end the loop. Let one publish '{promise}'.")


def _topics_that_trigger_nothing(preset: Preset) -> Iterator[PresetProblem]:
    if preset.promise not in _published_topics(preset):
        # Such a preset relies on an unhandled topic to end.
        return
    unhandled = _unhandled_topics(preset)
    for name, hat in preset.hats.items():
        for topic in unhandled:
            if topic in hat.topics and topic not in preset.event_loop.required_events:
                fix = _did_you_mean(topic, _triggers(preset)) or "Add a trigger, or drop it."
                yield PresetProblem(("hats", name, "publishes"), f"no hat wakes on '{topic}'. {fix}")


def _unpublished_required_events(preset: Preset) -> Iterator[PresetProblem]:
    published = _published_topics(preset)
    for topic in preset.event_loop.required_events:
        if topic not in published and topic != preset.event_loop.starting_event:
            message = f"no hat publishes the required '{topic}', so the loop cannot complete. Publish it."
            yield PresetProblem(("event_loop", "required_events"), message)


def _contradictions(name: str, hat: Hat, promise: str) -> Iterator[PresetProblem]:
    """Yields the places where a hat disagrees with its own `publishes`, or with the preset's promise."""
    default = hat.default_publishes
    if default and default != promise and hat.publishes and default not in hat.publishes:
        message = f"'{default}' is not in `publishes`. Add it there."
        yield PresetProblem(("hats", name, "default_publishes"), message)

    says_default_promise = any(DEFAULT_PROMISE in text for text in (hat.all_instructions, *hat.topics))
    if says_default_promise and promise != DEFAULT_PROMISE:
        message = f"'{name}' says {DEFAULT_PROMISE}, but the promise is {promise}. Use one."
        yield PresetProblem(("hats", name), message)

    declared = (*hat.topics, promise, DEFAULT_PROMISE)
    for topic in dict.fromkeys(_EMITTED_TOPIC.findall(hat.all_instructions)):
        is_declared = any(topic_matches(pattern, topic) for pattern in declared)
        if not is_declared and not _RALPHS_TOPIC.fullmatch(topic):
            fix = _did_you_mean(topic, hat.topics) or "Add it there."
            message = f"'{name}' emits '{topic}', not in `publishes`. {fix}"
            yield PresetProblem(("hats", name, "instructions"), message)


def _overlapping_triggers(preset: Preset) -> Iterator[PresetProblem]:
    """Yields the triggers that two hats share. Ralph picks the hat whose name sorts first."""
    hat_triggers = []
    for name in sorted(preset.hats):
        hat_triggers += [(name, trigger) for trigger in preset.hats[name].triggers if trigger != "*"]
    for (winner, winning_trigger), (loser, losing_trigger) in combinations(hat_triggers, 2):
        if winner != loser and _can_match_one_topic(winning_trigger, losing_trigger):
            message = (
                f"'{losing_trigger}' overlaps '{winning_trigger}' of '{winner}', which wins. "
                "Make the two distinct."
            )
            yield PresetProblem(("hats", loser, "triggers"), message)


def _can_match_one_topic(first_pattern: str, second_pattern: str) -> bool:
    first = first_pattern.split(".")
    second = second_pattern.split(".")
    if len(first) != len(second):
        return False
    return all(left == right or "*" in (left, right) for left, right in zip(first, second, strict=True))


def _unreachable_hats(preset: Preset, start: str) -> dict[str, Hat]:
    """Returns the hats that no chain of events from the starting event triggers."""
    unreached = dict(preset.hats)
    topics = {start}

    def can_run(hat: Hat) -> bool:
        is_triggered_by_ralph = any(_RALPHS_TOPIC.fullmatch(trigger) for trigger in hat.triggers)
        return is_triggered_by_ralph or any(hat.is_triggered_by(topic) for topic in topics)

    while reached := [name for name, hat in unreached.items() if can_run(hat)]:
        for name in reached:
            topics.update(unreached.pop(name).topics)
        topics |= {REJECTIONS[topic] for topic in topics if topic in REJECTIONS}
    return unreached


def _triggers(preset: Preset) -> list[str]:
    return [trigger for hat in preset.hats.values() for trigger in hat.triggers]


def _published_topics(preset: Preset) -> set[str]:
    return {topic for hat in preset.hats.values() for topic in hat.topics}


def _is_published(preset: Preset, trigger: str) -> bool:
    return any(topic_matches(trigger, topic) for topic in _published_topics(preset))


def _triggers_a_hat(preset: Preset, topic: str) -> bool:
    return any(hat.is_triggered_by(topic) for hat in preset.hats.values())


def _unhandled_topics(preset: Preset) -> list[str]:
    """Returns the topics that a hat publishes, and that neither trigger a hat nor end the loop."""
    topics = _published_topics(preset) - {preset.promise, preset.event_loop.cancellation_promise}
    return sorted(topic for topic in topics if not _triggers_a_hat(preset, topic))


def _did_you_mean(word: str, known: Sequence[str]) -> str | None:
    similar = get_close_matches(word, known, n=1, cutoff=_MIN_SIMILARITY)
    return f"Did you mean '{similar[0]}'?" if similar else None
