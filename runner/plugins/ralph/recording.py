"""Reads what a Ralph run leaves behind, in January's format or today's: its recording and its output.

The recording has the events and the output has the iterations, and neither says which event came in which.
Ralph's own events file does, where it was kept. Elsewhere the events are split at the longest pauses.
"""

import io
import json
import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from runner.documents import read_yaml
from runner.errors import BadInput
from runner.files import encoding_of
from runner.plugins.ralph.preset import DEFAULT_PROMISE, parse_preset
from runner.text import one_line, printable

SESSION_FILE = "session.jsonl"
BANNER = re.compile(
    r"^ ITERATION (\d{1,6}) [|│] (?:\S+ )?([^|│\n]+) [|│] [^|│\n]* elapsed [|│] .*$", re.MULTILINE
)
_BOOKKEEPING = re.compile(
    r"task\.(start|resume)|loop\.(terminate|cancel)|iteration\.summary|event\.(malformed|orphaned)|human\..*"
    r"|build\.task\.abandoned|.*\.(exhausted|scope_violation)"
)
_SWITCH = re.compile(
    r"(?i)\b(?:let me put on|(?:now )?putting on|i(?:'ll| will) (?:now )?(?:switch to|put on)|"
    r"(?:now )?switching to|now (?:wearing|acting as))(?: [\w'-]+){1,4}? (?:hat|role|phase)\b"
    r"|\bnow i need to perform(?: [\w'-]+){1,4}"
)
# Ralph routes one iteration's events in one go.
SAME_MOMENT_MS = 10
_MAX_LINE_CHARACTERS = 1 << 20
_MAX_ITEMS = 10_000


@dataclass(frozen=True)
class Published:
    topic: str
    # Unix milliseconds.
    ts: int
    # One of several that are meant to run side by side.
    in_wave: bool = False
    is_bookkeeping: bool = False


@dataclass
class Turn:
    """One iteration."""

    number: int
    hat: str
    events: list[Published] = field(default_factory=list)
    # Where the backend said that it changed hats.
    switches: list[str] = field(default_factory=list)


@dataclass
class Recording:
    turns: list[Turn] = field(default_factory=list)
    # All that crossed the bus, but the starting event: Ralph publishes that before it records.
    published: list[Published] = field(default_factory=list)
    # Why Ralph ended, in its own word. Null if it was killed.
    reason: str | None = None
    # The topics of the last iteration, which Ralph never routes when it is out of iterations.
    last_emitted: list[str] = field(default_factory=list)

    @property
    def events(self) -> list[Published]:
        return [event for event in self.published if not event.is_bookkeeping]

    @property
    def hats(self) -> list[str]:
        return sorted({turn.hat for turn in self.turns})


def find_logs(folder: Path) -> list[Path]:
    """The folders at or below it with a recording of Ralph's, each once however many links lead to it."""
    folder = folder.parent if folder.is_file() else folder
    found, seen = [], set()
    for name, below, files in os.walk(folder, followlinks=True):
        place = Path(name)
        below[:] = sorted(below) if place.resolve() not in seen and SESSION_FILE not in files else []
        kinds = (line.get("event") for line in json_lines(place / SESSION_FILE))
        if place.resolve() not in seen and any(kind in ("_meta.loop_start", "bus.publish") for kind in kinds):
            found.append(place)
        seen.add(place.resolve())
    if not found:
        raise BadInput(
            f"{folder} holds no recording of Ralph's. Name a folder with the {SESSION_FILE} that "
            "`ralph run --record-session` wrote, and its output.log."
        )
    return found


def promise_of(folder: Path) -> str:
    with suppress(BadInput):
        return parse_preset(read_yaml(folder / "merged-config.yml")).promise
    return DEFAULT_PROMISE


def read_recording(folder: Path, events_file: Path | None = None) -> Recording:
    """A line that is cut or of an unknown shape is passed over."""
    recording, starts, declared = Recording(_turns(folder / "output.log")), [], 0
    named: list[Turn] = []
    for line in json_lines(folder / SESSION_FILE):
        with suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
            kind, ts, data = line["event"], int(line["ts"]), line["data"]
            if kind == "bus.publish":
                topic = one_line(data["topic"], 80)
                is_own = bool(_BOOKKEEPING.fullmatch(topic))
                recording.published.append(Published(topic, ts, bool(data.get("wave_id")), is_own))
                if topic == "loop.terminate":
                    recording.reason = re.findall(r"## Reason\s+(\w+)", data["payload"])[0]
                    declared = int(re.findall(r"- Iterations: (\d+)", data["payload"])[0])
            elif kind == "_meta.iteration":
                named.append(Turn(int(data["n"]), one_line(data["hat"], 80)))
                starts.append(ts)
            elif kind == "_meta.termination":
                word = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", data["reason"]).lower()
                recording.reason = "completed" if word == "completion_promise" else word
                declared = int(data["iterations"])
    ends, recording.last_emitted = _read_events_file(events_file or _events_file(folder))
    routed = [event for event in recording.published if event.topic not in ("task.start", "loop.terminate")]
    count = min(max(declared, 0), _MAX_ITEMS) or len(_longest_pauses(routed, _MAX_ITEMS)) + bool(routed)
    recording.turns = recording.turns or named or [Turn(number + 1, "unknown") for number in range(count)]
    # An iteration's events are routed after its summary, and before the next one's.
    borders = (starts or ends)[1:] if starts or ends else _longest_pauses(routed, len(recording.turns) - 1)
    for event in recording.events:
        recording.turns[min(bisect_right(borders, event.ts), len(recording.turns) - 1)].events.append(event)
    return recording


def json_lines(file: Path | None) -> Iterator[dict[str, Any]]:
    for _, line in zip(range(10 * _MAX_ITEMS), _lines(file), strict=False):
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(line), dict):
                yield value


def _lines(file: Path | None) -> Iterator[str]:
    """A very long line comes in pieces."""
    if file and file.is_file():
        with file.open("rb") as source:
            text = io.TextIOWrapper(source, encoding_of(source.peek(2)), errors="replace", newline="\n")
            yield from iter(lambda: text.readline(_MAX_LINE_CHARACTERS), "")


def _turns(log: Path) -> list[Turn]:
    turns: list[Turn] = []
    for raw in _lines(log):
        # In Claude Code's stream, only the assistant's lines are its own words.
        if raw.startswith('{"type":') and not raw.startswith('{"type":"assistant"'):
            continue
        line = printable(raw)
        if banner := BANNER.match(line):
            # Ralph's banners count up. Any other was printed by the backend.
            if (not turns or int(banner[1]) == turns[-1].number + 1) and len(turns) < _MAX_ITEMS:
                turns.append(Turn(int(banner[1]), one_line(banner[2], 80)))
        elif turns and len(turns[-1].switches) < 20:
            said = [*turns[-1].switches, *(one_line(phrase, 80) for phrase in _SWITCH.findall(line)[:20])]
            turns[-1].switches = list(dict.fromkeys(said))
    return turns


def _events_file(folder: Path) -> Path | None:
    """In a trial's copy of the notes, or in the folder's own .ralph/."""
    return max(
        [*folder.glob("agent/.ralph/events*.jsonl"), *folder.glob(".ralph/events*.jsonl")], default=None
    )


def _read_events_file(file: Path | None) -> tuple[list[int], list[str]]:
    """When each iteration ended, and what the last one emitted."""
    ends: list[int] = []
    pending: list[str] = []
    last: list[str] = []
    for line in json_lines(file):
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            if line["topic"] == "iteration.summary":
                ends.append(int(datetime.fromisoformat(line["ts"]).timestamp() * 1000))
                last, pending = pending, []
            else:
                pending.append(str(line["topic"]))
    return sorted(ends), last


def _longest_pauses(events: list[Published], most: int) -> list[int]:
    """The times at which they end."""
    pauses = [(after.ts - before.ts, after.ts) for before, after in pairwise(events)]
    longest = sorted((pause for pause in pauses if pause[0] > SAME_MOMENT_MS), reverse=True)[: max(most, 0)]
    return sorted(ts for _, ts in longest)
