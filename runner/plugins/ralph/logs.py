"""Reads the iterations and events of a Ralph run from its logs, in today's format or that of January 2026.

A run leaves up to three files:

    session.jsonl           Ralph's recording, which has the events
    output.log              what Ralph and its backend printed, with a banner for each iteration
    .ralph/events*.jsonl    Ralph's events file, which says when each iteration ended

The first two do not say which event belongs to which iteration. The events file does, if it was kept. Without
it, the events are divided among the iterations at the longest pauses between them.
"""

import os
import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from runner.documents import read_yaml
from runner.errors import BadInput
from runner.plugins.ralph.lines import read_json_lines, read_lines
from runner.plugins.ralph.preset import DEFAULT_PROMISE, parse_preset
from runner.store import TrialPaths
from runner.text import one_line, printable

# Ralph prints this at the start of each iteration. The groups are the iteration's number and its hat.
BANNER = re.compile(
    r"^ ITERATION (\d{1,6}) [|│] (?:\S+ )?([^|│\n]+) [|│] [^|│\n]* elapsed [|│] .*$", re.MULTILINE
)
# Ralph routes all the events of one iteration together, so they are at most this far apart.
SAME_MOMENT_MS = 10

# Ralph publishes these topics by itself, so they say nothing about what a hat did.
_BOOKKEEPING_TOPIC = re.compile(
    r"task\.(start|resume)|loop\.(terminate|cancel)|iteration\.summary|event\.(malformed|orphaned)|human\..*"
    r"|build\.task\.abandoned|.*\.(exhausted|scope_violation)"
)
# With these words, a backend announces that it takes on another hat.
_SWITCH_PHRASE = re.compile(
    r"(?i)\b(?:let me put on|(?:now )?putting on|i(?:'ll| will) (?:now )?(?:switch to|put on)|"
    r"(?:now )?switching to|now (?:wearing|acting as))(?: [\w'-]+){1,4}? (?:hat|role|phase)\b"
    r"|\bnow i need to perform(?: [\w'-]+){1,4}"
)
# A backend can write anything to the logs, so these bound what is kept of them.
_MAX_ITERATIONS = 10_000
_MAX_SWITCH_PHRASES = 20
_MAX_NAME_LENGTH = 80
# Reading a JSON line of an unexpected shape raises one of these.
_UNEXPECTED_SHAPE = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


@dataclass(frozen=True)
class BusEvent:
    """Describes one event that was published on Ralph's event bus."""

    topic: str
    # This is a Unix time, as are all times in this module.
    time_ms: int
    # A wave is a set of events whose work is meant to run in parallel.
    in_wave: bool
    is_bookkeeping: bool


@dataclass
class RalphIteration:
    """Describes one iteration of Ralph's loop, which is one run of the backend."""

    number: int
    hat: str
    events: list[BusEvent] = field(default_factory=list)
    # These are the distinct phrases in which the backend said that it changed hats.
    switch_phrases: list[str] = field(default_factory=list)

    @property
    def topics(self) -> list[str]:
        return [event.topic for event in self.events]


@dataclass(frozen=True)
class RalphRun:
    """Holds what the logs say about one run of Ralph."""

    iterations: list[RalphIteration]
    # The starting event is not among these, since Ralph publishes it before it begins to record.
    all_events: list[BusEvent]
    # This is Ralph's own word for why it ended, or None if it was killed.
    termination_reason: str | None
    # The last iteration emitted these topics. Ralph never routes them if it has run out of iterations.
    last_emitted: list[str]

    @property
    def hat_events(self) -> list[BusEvent]:
        """These are the events that hats published, without Ralph's own bookkeeping."""
        return [event for event in self.all_events if not event.is_bookkeeping]

    @property
    def bookkeeping_count(self) -> int:
        return sum(event.is_bookkeeping for event in self.all_events)

    @property
    def hats(self) -> list[str]:
        return sorted({iteration.hat for iteration in self.iterations})

    @property
    def completed(self) -> bool:
        return self.termination_reason == "completed"

    def reached(self, promise: str) -> bool:
        """Says whether a hat emitted the promise, even if Ralph did not notice.

        Ralph checks its limit on iterations before it looks for the promise, so it misses a promise that is
        made in the last iteration allowed.
        """
        return self.completed or promise in self.last_emitted


@dataclass
class _SessionFile:
    """Collects the facts in session.jsonl."""

    events: list[BusEvent] = field(default_factory=list)
    # Only some recordings have a line for each iteration, which fills these two.
    iterations: list[RalphIteration] = field(default_factory=list)
    iteration_times_ms: list[int] = field(default_factory=list)
    termination_reason: str | None = None
    # This is the number of iterations that Ralph reported when it ended.
    reported_iterations: int = 0

    @property
    def routed_events(self) -> list[BusEvent]:
        """These are the events that follow an iteration, which leaves out the loop's start and end."""
        return [event for event in self.events if event.topic not in ("task.start", "loop.terminate")]

    def add_line(self, kind: str, time_ms: int, data: dict[str, Any]) -> None:
        if kind == "bus.publish":
            topic = one_line(data["topic"], _MAX_NAME_LENGTH)
            is_bookkeeping = bool(_BOOKKEEPING_TOPIC.fullmatch(topic))
            self.events.append(BusEvent(topic, time_ms, bool(data.get("wave_id")), is_bookkeeping))
            if topic == "loop.terminate":
                self.termination_reason = re.findall(r"## Reason\s+(\w+)", data["payload"])[0]
                self.reported_iterations = int(re.findall(r"- Iterations: (\d+)", data["payload"])[0])
        elif kind == "_meta.iteration":
            self.iterations.append(RalphIteration(int(data["n"]), one_line(data["hat"], _MAX_NAME_LENGTH)))
            self.iteration_times_ms.append(time_ms)
        elif kind == "_meta.termination":
            # This line spells the reason in CamelCase, and loop.terminate spells it in snake_case.
            reason = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", data["reason"]).lower()
            self.termination_reason = "completed" if reason == "completion_promise" else reason
            self.reported_iterations = int(data["iterations"])


@dataclass
class _EventsFile:
    """Holds the facts in Ralph's events file."""

    iteration_ends_ms: list[int] = field(default_factory=list)
    last_emitted: list[str] = field(default_factory=list)


def find_log_folders(root: Path) -> list[Path]:
    """Returns each folder at or below `root` that has a recording, once, however many links lead to it."""
    if root.is_file():
        root = root.parent
    found = []
    visited = set()
    for name, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        subfolders.sort()
        session_file = TrialPaths(folder).events
        if session_file.name in files:
            subfolders.clear()
            if _is_ralphs_recording(session_file):
                found.append(folder)
    if not found:
        raise BadInput(
            f"{root} holds no recording of Ralph's. Name a folder with the {TrialPaths(root).events.name} "
            "that `ralph run --record-session` wrote, and its output.log."
        )
    return found


def read_promise(folder: Path) -> str:
    """Returns the promise of the config that is stored with the logs, or else Ralph's default."""
    try:
        return parse_preset(read_yaml(TrialPaths(folder).merged_config)).promise
    except BadInput:
        return DEFAULT_PROMISE


def read_ralph_run(folder: Path, events_file: Path | None = None) -> RalphRun:
    """Reads the logs in a folder, and skips any line that is cut short or has an unknown shape.

    `events_file` is by default the newest one that the folder has.
    """
    paths = TrialPaths(folder)
    session = _read_session_file(paths.events)
    events_file = events_file or _newest_events_file(paths)
    summaries = _read_events_file(events_file) if events_file else _EventsFile()
    iterations = _read_output_log(paths.output_log) or session.iterations or _guess_iterations(session)
    run = RalphRun(iterations, session.events, session.termination_reason, summaries.last_emitted)

    if known_times := session.iteration_times_ms or summaries.iteration_ends_ms:
        # An iteration's events are routed after its own summary, and before that of the next iteration.
        boundaries = known_times[1:]
    else:
        boundaries = _ends_of_longest_pauses(session.routed_events, max(len(iterations) - 1, 0))
    for event in run.hat_events:
        index = min(bisect_right(boundaries, event.time_ms), len(iterations) - 1)
        iterations[index].events.append(event)
    return run


def _is_ralphs_recording(file: Path) -> bool:
    """The trials of other agents have a file of the same name."""
    return any(line.get("event") in ("_meta.loop_start", "bus.publish") for line in read_json_lines(file))


def _read_session_file(file: Path) -> _SessionFile:
    session = _SessionFile()
    for line in read_json_lines(file):
        with suppress(*_UNEXPECTED_SHAPE):
            session.add_line(line["event"], int(line["ts"]), line["data"])
    return session


def _read_output_log(file: Path) -> list[RalphIteration]:
    """Returns an iteration for each of Ralph's banners, with its hat but not yet its events."""
    iterations: list[RalphIteration] = []
    for raw_line in read_lines(file):
        # In Claude Code's stream, only the assistant's lines are its own words.
        if raw_line.startswith('{"type":') and not raw_line.startswith('{"type":"assistant"'):
            continue
        line = printable(raw_line)
        if banner := BANNER.match(line):
            number = int(banner[1])
            # Ralph's banners count up. Any other banner was printed by the backend.
            is_next = not iterations or number == iterations[-1].number + 1
            if is_next and len(iterations) < _MAX_ITERATIONS:
                iterations.append(RalphIteration(number, one_line(banner[2], _MAX_NAME_LENGTH)))
        elif iterations:
            _add_switch_phrases(iterations[-1], line)
    return iterations


def _add_switch_phrases(iteration: RalphIteration, line: str) -> None:
    if len(iteration.switch_phrases) >= _MAX_SWITCH_PHRASES:
        return
    for match in _SWITCH_PHRASE.findall(line)[:_MAX_SWITCH_PHRASES]:
        phrase = one_line(match, _MAX_NAME_LENGTH)
        if phrase not in iteration.switch_phrases:
            iteration.switch_phrases.append(phrase)


def _guess_iterations(session: _SessionFile) -> list[RalphIteration]:
    """Returns as many iterations as Ralph reported, or else one for each burst of events."""
    if session.reported_iterations > 0:
        count = min(session.reported_iterations, _MAX_ITERATIONS)
    elif events := session.routed_events:
        count = len(_ends_of_longest_pauses(events, _MAX_ITERATIONS)) + 1
    else:
        count = 0
    return [RalphIteration(number, "unknown") for number in range(1, count + 1)]


def _newest_events_file(paths: TrialPaths) -> Path | None:
    """Looks in a trial's copy of the agent's notes, and in the folder itself. The names hold a timestamp."""
    pattern = ".ralph/events*.jsonl"
    return max([*paths.notes.glob(pattern), *paths.folder.glob(pattern)], default=None)


def _read_events_file(file: Path) -> _EventsFile:
    ends_ms = []
    last_emitted: list[str] = []
    since_last_summary: list[str] = []
    for line in read_json_lines(file):
        with suppress(*_UNEXPECTED_SHAPE):
            if line["topic"] == "iteration.summary":
                ends_ms.append(int(datetime.fromisoformat(line["ts"]).timestamp() * 1000))
                last_emitted = since_last_summary
                since_last_summary = []
            else:
                since_last_summary.append(str(line["topic"]))
    return _EventsFile(sorted(ends_ms), last_emitted)


def _ends_of_longest_pauses(events: list[BusEvent], max_count: int) -> list[int]:
    """Returns the times at which the longest pauses between the events end, in order of time."""
    pauses = []
    for earlier, later in pairwise(events):
        length_ms = later.time_ms - earlier.time_ms
        if length_ms > SAME_MOMENT_MS:
            pauses.append((length_ms, later.time_ms))
    longest = sorted(pauses, reverse=True)[:max_count]
    return sorted(end_ms for _, end_ms in longest)
