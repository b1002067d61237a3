"""Routing health: whether each of Ralph's hats got an iteration of its own, and handed on with one event."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from runner.plugins.ralph.preset import REJECTIONS
from runner.plugins.ralph.recording import SAME_MOMENT_MS, Recording, Turn
from runner.text import counted

# The share of iterations that may go wrong in one way before it is the diagnosis.
_TOLERANCE = 0.25
_SHOWN = 3
_ADVICE = {
    "good": "Routing works: about one event an iteration.",
    "several_hats": (
        "One iteration plays several hats, so they share a context. Check that each hat's instructions end "
        "with one `ralph emit` and say to stop there."
    ),
    "recovery_loops": (
        "Iterations end without an event, and Ralph spends more on waking the loop again. Check that each "
        "hat names the exact `ralph emit` to run on every outcome, or give it `default_publishes`."
    ),
    "no_events": (
        "No hat ever handed on. Check in output.log that the backend starts and can run `ralph emit`, and in "
        "the preset that `starting_event` wakes a hat whose instructions say what to emit."
    ),
}


def diagnose(recording: Recording, promise: str) -> dict[str, Any]:
    """As `routing` in metrics.json."""
    turns = recording.turns
    crowded = sum(max(_handovers(turn), len(turn.switches), 1) - 1 for turn in turns)
    recoveries = max(_topics(recording)["task.resume"], len(_silent(turns)))
    if not recording.events:
        diagnosis = "no_events"
    elif recoveries > max(crowded, 1, _TOLERANCE * len(turns)):
        diagnosis = "recovery_loops"
    else:
        diagnosis = "several_hats" if crowded >= _TOLERANCE * len(turns) else "good"
    timeline: list[dict[str, Any]] = [
        {"iteration": turn.number, "hat": turn.hat, "events": [event.topic for event in turn.events]}
        for turn in turns
    ]
    if timeline and (recording.reason == "completed" or promise in recording.last_emitted):
        timeline[-1]["events"].append(promise)
    evidence = list(_evidence(recording))
    return {"diagnosis": diagnosis, "evidence": evidence, "advice": _ADVICE[diagnosis], "timeline": timeline}


def _handovers(turn: Turn) -> int:
    """A wave is one."""
    return sum(not event.in_wave for event in turn.events) + any(event.in_wave for event in turn.events)


def _silent(turns: list[Turn]) -> list[Turn]:
    """The last iteration has no one to hand on to."""
    return [turn for turn in turns[:-1] if not turn.events]


def _topics(recording: Recording) -> Counter[str]:
    return Counter(event.topic for event in recording.published)


def _evidence(recording: Recording) -> Iterator[str]:
    turns, events, topics = recording.turns, recording.events, _topics(recording)
    left_out = len(recording.published) - len(events)
    tally = f"{counted(len(events), 'event')} in {counted(len(turns), 'iteration')}"
    yield f"{tally}, not counting {left_out} of Ralph's own."
    if silent := _silent(turns):
        hats = ", ".join(dict.fromkeys(turn.hat for turn in silent))
        yield (
            f"{counted(len(silent), 'iteration')} before the last published nothing ({hats}), "
            f"and Ralph sent task.resume {counted(topics['task.resume'], 'time')}."
        )
    for turn in [turn for turn in turns if len(turn.switches) > 1 or _handovers(turn) > 1][:_SHOWN]:
        where = f"Iteration {turn.number} ({turn.hat})"
        if _handovers(turn) > 1:
            names = ", ".join(event.topic for event in turn.events[:10])
            gaps = [after.ts - before.ts for before, after in pairwise(turn.events)]
            moment = "with equal timestamps" if max(gaps) == 0 else f"within {sum(gaps)} ms"
            yield f"{where} published {names}{f', {moment}' if max(gaps) <= SAME_MOMENT_MS else ''}."
        if turn.switches:
            phrases = ", ".join(f'"{phrase}"' for phrase in turn.switches[:_SHOWN])
            yield f"{where} said {phrases}, with no banner between."
    for claim, rejection in REJECTIONS.items():
        if topics[rejection]:
            yield f"{rejection} came {counted(topics[rejection], 'time')}: see if {claim} lacks evidence."
    if topics["event.malformed"]:
        yield f"Ralph could not read {counted(topics['event.malformed'], 'line')} of its events file."
