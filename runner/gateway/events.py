"""Splits a reply into its JSON objects as it arrives: the events of a stream, or one whole body."""

import json
import re
from contextlib import suppress
from typing import Any

from runner.gateway.calls import mappings

Event = dict[str, Any]
# Of a longer event only the end is kept, which is where every provider puts the usage.
KEPT_BYTES = 1 << 20
# The `type` of the events that stand for what is not JSON.
DONE, OVERSIZED, UNREADABLE = "airlock.done", "airlock.oversized", "airlock.unreadable"
_STREAM_START = re.compile(rb"\s*(data|event|):")
_SALVAGED_KEY = re.compile(r'"(usage|usageMetadata|service_tier)"\s*:\s*(?=[{"])')


class EventReader:
    def __init__(self, content_type: str) -> None:
        self.is_stream = "event-stream" in content_type
        self._is_first_chunk = True
        self._line = bytearray()
        # The name and the data of an event that takes several lines.
        self._name = ""
        self._data = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        if chunk and self._is_first_chunk:
            # Some servers send a stream under another content type.
            self.is_stream |= bool(_STREAM_START.match(chunk))
            self._is_first_chunk = False
        *ends, rest = chunk.split(b"\n") if self.is_stream else [chunk]
        events = []
        for end in ends:
            self._line += end
            events += self._take_line()
        self._line += rest
        del self._line[:-KEPT_BYTES]
        return events

    def finish(self) -> list[Event]:
        if self.is_stream:
            return self._take_line() + self._take_event()
        self._data = self._line
        return self._take_event()

    def _take_line(self) -> list[Event]:
        line, self._line = self._line, bytearray()
        if not line.strip():
            return self._take_event()
        if line.startswith(b"event:"):
            events = self._take_event()
            self._name = line[6:].decode(errors="replace").strip()
            return events
        if line.startswith((b":", b"id:", b"retry:")):
            return []
        # Not every server puts a blank line between two events.
        events = self._take_event() if self._data and line.startswith((b'data: {"', b"data: [DONE]")) else []
        # Gemini sends an error as bare JSON, with no `data:` before it.
        self._data += line.removeprefix(b"data:")
        del self._data[:-KEPT_BYTES]
        return events

    def _take_event(self) -> list[Event]:
        data, name = self._data, self._name
        self._data, self._name = bytearray(), ""
        text = data.decode(errors="replace").strip()
        if not text:
            return []
        if text == "[DONE]":
            return [{"type": DONE}]
        try:
            events = mappings(json.loads(text))
        except (ValueError, RecursionError):
            events = [_salvage(text)] if len(data) >= KEPT_BYTES else []
        if not events:
            return [{"type": "error" if name == "error" else UNREADABLE, "message": text}]
        return [{"type": name} | event for event in events] if name else events


def _salvage(text: str) -> Event:
    event: Event = {"type": OVERSIZED}
    for key, start in {found[1]: found.end() for found in _SALVAGED_KEY.finditer(text)}.items():
        with suppress(ValueError, RecursionError):
            event[key] = json.JSONDecoder().raw_decode(text, start)[0]
    return event
