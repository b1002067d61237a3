"""Reads the files that a trial stored beside its result. Any of them may be missing, damaged or huge."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from runner.report.model import Routing
from runner.results import Event
from runner.store import TrialPaths
from runner.text import printable

_MAX_METRICS_BYTES = 1 << 20
_MIN_ENTRY_LENGTH = 240
_MAX_HEADING_LENGTH = 100
# An event's line of JSON is longer than the text that is shown of it, so more is read than will fit.
_BYTES_READ_PER_CHARACTER = 4


class TranscriptEntry(NamedTuple):
    """Holds one event of a transcript as the HTML page shows it. `kind` is the name of a CSS class."""

    kind: str
    heading: str
    text: str


def read_ends(path: Path, *, head: int = 0, tail: int = 0) -> str:
    """Returns a file's first `head` and last `tail` bytes as text, or "" if the file cannot be read.

    If that is not the whole file, a line between the two parts says how much was left out.
    """
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= head + tail:
                data = file.read(size)
            else:
                data = file.read(head) + _gap_line(size - head - tail, "bytes").encode()
                file.seek(size - tail)
                data += file.read(tail)
    except OSError:
        return ""
    return data.decode(errors="replace")


def excerpt(path: Path, budget: int) -> str:
    """Returns about `budget` bytes of a file as printable text, leaving out the middle."""
    return printable(read_ends(path, head=budget // 2, tail=budget // 2))


def clip(text: str, budget: int) -> str:
    """Returns about `budget` characters of a text in printable form, leaving out the middle."""
    if len(text) > budget:
        text = text[: budget // 2] + _gap_line(len(text) - budget, "characters") + text[-budget // 2 :]
    return printable(text)


def _gap_line(count: int, unit: str) -> str:
    return f"\n[... {count:,} {unit} left out ...]\n"


def read_routing(paths: TrialPaths) -> Routing | None:
    text = read_ends(paths.metrics, head=_MAX_METRICS_BYTES)
    try:
        return Routing.model_validate(json.loads(text)["routing"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def read_transcript(paths: TrialPaths, budget: int) -> list[TranscriptEntry]:
    """Returns a trial's events in about `budget` characters. If they do not fit, the middle is left out."""
    end_bytes = _BYTES_READ_PER_CHARACTER * budget
    text = read_ends(paths.events, head=end_bytes, tail=end_bytes)
    lines = [line for line in text.split("\n") if line.strip()]
    lines_per_end = max(2, budget // _MIN_ENTRY_LENGTH // 2)
    if len(lines) > 2 * lines_per_end:
        # The empty line is not an event, so it becomes a gap below.
        lines = [*lines[:lines_per_end], "", *lines[-lines_per_end:]]
    entries: list[TranscriptEntry] = []
    for line in lines:
        try:
            entry = _transcript_entry(Event.model_validate_json(line))
        except ValidationError:
            if not entries or entries[-1].kind != "gap":
                entries.append(TranscriptEntry("gap", f"Left out here: see {paths.events.name}", ""))
            continue
        heading = clip(entry.heading, _MAX_HEADING_LENGTH)
        text = clip(entry.text, max(_MIN_ENTRY_LENGTH, budget // len(lines)))
        entries.append(TranscriptEntry(entry.kind, heading, text))
    return entries


def _transcript_entry(event: Event) -> TranscriptEntry:
    data = event.data
    match event.event:
        case "message":
            return TranscriptEntry(
                "message", str(data.get("role", "message")), _as_text(data.get("text", ""))
            )
        case "tool_call":
            return TranscriptEntry(
                "call", f"call: {data.get('name', '')}", _as_text(data.get("arguments", ""))
            )
        case "tool_result":
            heading = "error" if data.get("is_error") else "result"
            return TranscriptEntry("result", heading, _as_text(data.get("text", "")))
    return TranscriptEntry("other", event.event, _as_text(data))


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}: {item}" for key, item in value.items())
    return str(value)


def cost_of_calls(attempt: TrialPaths) -> float:
    """Adds up an attempt's recorded model calls. They are the only record of cost if it was cut short."""
    calls = attempt.model_call_log
    lines = calls.read_bytes().splitlines() if calls.is_file() else []
    cost = 0.0
    for line in lines:
        # A crash may have cut the last line short.
        with suppress(ValueError, LookupError, TypeError):
            cost += json.loads(line)["usage"]["cost_usd"]
    return cost
