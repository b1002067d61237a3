"""Parses the stdout of an ACP program. It makes events of the updates, and passes on every other message."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from runner.agents.parsers import JsonLinesParser, as_text
from runner.results import Event

_MESSAGE_KINDS = {"agent_message_chunk": "message", "agent_thought_chunk": "reasoning"}
# A program that never ends its tool calls must not fill the host's memory.
_MAX_OPEN_CALLS = 100


@dataclass
class _OpenCall:
    """Holds what is known of a tool call. A program may send its name and its input in later updates."""

    fields: dict[str, Any] = field(default_factory=dict)
    is_announced: bool = False


class UpdateParser(JsonLinesParser):
    """Joins the pieces of each message and tool call. It reads them as plain JSON, of whatever version."""

    def __init__(self, emit: Callable[[Event], None], pass_on: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(emit)
        self._pass_on = pass_on
        self._kind = "message"
        self._message_id: object = None
        self._text = ""
        self._calls: dict[str, _OpenCall] = {}

    def parse_line(self, line: Any) -> None:
        if "id" in line:
            self._pass_on(line)
            if line.get("method") == "session/request_permission":
                self._note_permission(line["params"]["toolCall"])
        elif line["method"] == "session/update":
            update = line["params"]["update"]
            if kind := _MESSAGE_KINDS.get(update["sessionUpdate"]):
                self._add_text(kind, update.get("messageId"), as_text([update["content"]]))
            elif update["sessionUpdate"] in ("tool_call", "tool_call_update"):
                self._update_call(update)

    def finish(self) -> None:
        super().finish()
        for identifier in self._calls:
            self._announce(identifier)
        self._end_message()

    def _add_text(self, kind: str, message_id: object, text: str) -> None:
        if (kind, message_id) != (self._kind, self._message_id):
            self._end_message()
        self._kind, self._message_id = kind, message_id
        self._text = as_text(self._text + text)

    def _end_message(self) -> None:
        if text := self._text.strip():
            self.emit_message(text, self._kind)
            if self._kind == "message":
                self.final_message = text
        self._text = ""

    def _note_permission(self, tool_call: dict[str, Any]) -> None:
        if call := self._calls.get(as_text(tool_call["toolCallId"])):
            call.fields = tool_call | call.fields

    def _update_call(self, update: dict[str, Any]) -> None:
        self._end_message()
        identifier = as_text(update["toolCallId"])
        call = self._calls.setdefault(identifier, _OpenCall())
        call.fields |= {key: value for key, value in update.items() if value is not None}
        status = call.fields.get("status")
        has_ended = status in ("completed", "failed")
        if has_ended or call.fields.get("rawInput"):
            self._announce(identifier)
        if has_ended:
            self.emit_tool_result(identifier, _result_of(call.fields), status == "failed")
            del self._calls[identifier]
        elif len(self._calls) > _MAX_OPEN_CALLS:
            oldest = next(iter(self._calls))
            self._announce(oldest)
            del self._calls[oldest]

    def _announce(self, identifier: str) -> None:
        call = self._calls[identifier]
        if not call.is_announced:
            call.is_announced = True
            self.emit_tool_call(identifier, _name_of(call.fields), call.fields.get("rawInput") or {})


def _name_of(call: dict[str, Any]) -> object:
    """Only recent versions of the protocol have a field for a tool's name, so others stand in for it."""
    extras = call.get("_meta")
    own_name = extras.get("tool_name") if isinstance(extras, dict) else None
    return call.get("name") or own_name or call.get("title") or call.get("kind")


def _result_of(call: dict[str, Any]) -> object:
    parts = call.get("content")
    blocks = [part.get("content", part) for part in parts if isinstance(part, dict)] if parts else []
    return as_text(blocks) or call.get("rawOutput")
