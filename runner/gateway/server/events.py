"""Splits a reply into its JSON objects as it arrives: the events of a stream, or one whole body."""

import json
import re
from contextlib import suppress

from runner.gateway.calls import JsonObject, objects_in

# Only the end of a longer event is kept, which is where every provider puts the usage.
MAX_EVENT_BYTES = 1 << 20

# The reader makes up events of these types for data that it cannot parse as a JSON object.
DONE = "airlock.done"
OVERSIZED = "airlock.oversized"
UNREADABLE = "airlock.unreadable"

_STREAM_START = re.compile(rb"\s*(data|event|):")
_USAGE_FIELD = re.compile(r'"(usage|usageMetadata|service_tier)"\s*:\s*(?=[{"])')


class EventReader:
    """Parses server-sent events, or a plain JSON body, chunk by chunk and in bounded memory."""

    def __init__(self, content_type: str) -> None:
        self.is_stream = "event-stream" in content_type
        self._is_first_chunk = True
        # The line that has not ended yet. A plain body is treated as one line.
        self._line = bytearray()
        # The name and the data of the event that has not ended yet.
        self._name = ""
        self._data = bytearray()

    def feed(self, chunk: bytes) -> list[JsonObject]:
        """Returns the events that this chunk completes."""
        if chunk and self._is_first_chunk:
            # Some servers send a stream under another content type.
            self.is_stream |= bool(_STREAM_START.match(chunk))
            self._is_first_chunk = False
        *line_ends, rest = chunk.split(b"\n") if self.is_stream else [chunk]
        events = []
        for line_end in line_ends:
            self._line += line_end
            events += self._end_line()
        self._line += rest
        del self._line[:-MAX_EVENT_BYTES]
        return events

    def finish(self) -> list[JsonObject]:
        """Returns the events that are left when the reply ends."""
        if self.is_stream:
            return self._end_line() + self._end_event()
        self._data = self._line
        return self._end_event()

    def _end_line(self) -> list[JsonObject]:
        line = self._line
        self._line = bytearray()
        if not line.strip():
            return self._end_event()
        if line.startswith(b"event:"):
            events = self._end_event()
            self._name = line.removeprefix(b"event:").decode(errors="replace").strip()
            return events
        if line.startswith((b":", b"id:", b"retry:")):
            return []
        # Not every server puts a blank line between two events.
        starts_next_event = self._data and line.startswith((b'data: {"', b"data: [DONE]"))
        events = self._end_event() if starts_next_event else []
        # Gemini sends an error as bare JSON, with no `data:` before it.
        self._data += line.removeprefix(b"data:")
        del self._data[:-MAX_EVENT_BYTES]
        return events

    def _end_event(self) -> list[JsonObject]:
        events = _parse_event(self._name, self._data)
        self._name = ""
        self._data = bytearray()
        return events


def _parse_event(name: str, data: bytearray) -> list[JsonObject]:
    text = data.decode(errors="replace").strip()
    if not text:
        return []
    if text == "[DONE]":
        return [{"type": DONE}]
    try:
        events = objects_in(json.loads(text))
    except (ValueError, RecursionError):
        events = [_usage_of_oversized_event(text)] if len(data) >= MAX_EVENT_BYTES else []
    if not events:
        return [{"type": "error" if name == "error" else UNREADABLE, "message": text}]
    if name:
        return [{"type": name} | event for event in events]
    return events


def _usage_of_oversized_event(text: str) -> JsonObject:
    """Recovers the last value of each usage field from JSON whose start is missing."""
    event: JsonObject = {"type": OVERSIZED}
    value_starts = {found[1]: found.end() for found in _USAGE_FIELD.finditer(text)}
    for key, start in value_starts.items():
        with suppress(ValueError, RecursionError):
            event[key], _ = json.JSONDecoder().raw_decode(text, start)
    return event
