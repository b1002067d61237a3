"""Follows a reply as it passes, to learn whether its output has begun, how it ended and what it used."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Self

from aiohttp import ClientError

from runner.gateway.calls import Call, JsonObject, Model, ModelReply, error_reply, objects_in
from runner.gateway.meter import Meter
from runner.gateway.server.events import DONE, MAX_EVENT_BYTES, OVERSIZED, UNREADABLE, EventReader
from runner.gateway.server.failures import ProviderFailure

# The start of a reply is held back no longer than this, so that the agent does not give up on it.
_MAX_HOLD_SECONDS = 20
_EVENTS_BEFORE_OUTPUT = (
    "message_start",
    "ping",
    "content_block_start",
    "keepalive",
    "response.created",
    "response.queued",
    "response.in_progress",
    "response.output_item.added",
    "response.content_part.added",
    UNREADABLE,
)
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", DONE)
# In every protocol, a reply that is not streamed has one of these keys.
_REPLY_KEYS = {"content", "output", "choices", "candidates", "promptFeedback", "usage", "usageMetadata"}


class MonitoredReply:
    """Wraps a model's reply, and reads its events as the bytes go by.

    The start of the reply is held back until its output begins. Until then, a failed call can be made again
    without the agent seeing it, and without paying twice.
    """

    def __init__(self, call: Call, reply: ModelReply) -> None:
        self.call = call
        self.reply = reply
        self.meter = Meter(call)
        self.failure: ProviderFailure | None = None
        self.has_output = False
        # Whether the provider has marked the reply as complete.
        self.has_ended = False
        self.last_bytes_at = time.monotonic()
        # Whether the reply stopped with neither an ending nor an error.
        self._is_truncated = False
        self._connection_broke = False
        self._events = EventReader(reply.content_type)
        self._held_chunks: list[bytes] = []
        self._unread_chunks = self._read()

    @classmethod
    async def request(cls, call: Call, model: Model) -> Self:
        """Makes the call, and returns once the reply's output has begun or the call has failed."""
        monitored = cls(call, await model(call))
        await monitored._hold_until_output()
        if monitored.failure and monitored._is_truncated and not monitored.has_output:
            # The agent has seen nothing yet, so it can get a proper error instead of half a reply.
            monitored = cls(call, error_reply(monitored.failure.status, monitored.failure.message))
            await monitored._hold_until_output()
        return monitored

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """Yields the body as the provider sent it. Raises ConnectionError where the connection broke."""
        async with aclosing(self._unread_chunks):
            yield b"".join(self._held_chunks)
            async for chunk in self._unread_chunks:
                yield chunk
        if self._connection_broke:
            raise ConnectionResetError

    async def close(self) -> None:
        await self._unread_chunks.aclose()

    async def _hold_until_output(self) -> None:
        deadline = time.monotonic() + _MAX_HOLD_SECONDS
        size = 0
        async for chunk in self._unread_chunks:
            self._held_chunks.append(chunk)
            size += len(chunk)
            has_held_enough = size > MAX_EVENT_BYTES or self.last_bytes_at > deadline
            if has_held_enough and self.reply.status == 200 and not self.failure:
                self.has_output = True
            if self.failure or self.has_output:
                return

    async def _read(self) -> AsyncGenerator[bytes, None]:
        status = self.reply.status
        error_body = b""
        try:
            async with aclosing(self.reply.chunks):
                async for chunk in self.reply.chunks:
                    self.last_bytes_at = time.monotonic()
                    if status == 200:
                        self._note_events(self._events.feed(chunk))
                    else:
                        error_body += chunk
                    yield chunk
        except (ClientError, TimeoutError, ConnectionError) as error:
            if not self.has_ended and not self.failure:
                self._connection_broke = True
                self._note_truncation(f"the reply was cut short ({type(error).__name__})")
            return
        if status != 200:
            text = error_body.decode(errors="replace")
            self.failure = ProviderFailure.from_response(status, text, self.reply.headers)
            return
        self._note_events(self._events.finish())
        if not self.has_ended and not self.failure:
            self._note_truncation("the reply ended before it was complete")

    def _note_truncation(self, message: str) -> None:
        self.failure = ProviderFailure(502, message)
        self._is_truncated = True

    def _note_events(self, events: list[JsonObject]) -> None:
        for event in events:
            self.meter.read(event)
            if self.failure:
                continue
            if error := _error_in(event):
                self.failure = ProviderFailure.from_event(error, self.reply.headers)
            elif self._events.is_stream:
                self.has_ended |= self._is_last(event)
                self.has_output |= self.has_ended or _is_output(event)
            else:
                self._note_whole_body(event)

    def _is_last(self, event: JsonObject) -> bool:
        is_oversized = event.get("type") == OVERSIZED
        if event.get("type") in _LAST_EVENTS or (is_oversized and "usage" in event):
            return True
        if self.call.protocol == "chat":
            # The usage comes with the reason for stopping, or alone after it. Some servers send no [DONE].
            choices = objects_in(event.get("choices"))
            return bool(event.get("usage")) and all(choice.get("finish_reason") for choice in choices)
        # Gemini has no closing event. Its last one gives the reason for stopping.
        is_finished = any(each.get("finishReason") for each in objects_in(event.get("candidates")))
        is_blocked = any(each.get("blockReason") for each in objects_in(event.get("promptFeedback")))
        return is_finished or is_blocked or (is_oversized and "usageMetadata" in event)

    def _note_whole_body(self, body: JsonObject) -> None:
        """Checks that a body is a model's reply. A proxy or a login page may answer 200 instead."""
        if body.get("type") == UNREADABLE:
            # What starts as JSON was cut short, and `_read` reports that.
            if not body["message"].startswith(("{", "[")):
                self.failure = ProviderFailure.from_response(200, body["message"], {})
        elif not body or body.keys() & _REPLY_KEYS or self.call.only_counts_tokens or self.has_output:
            self.has_output = True
            self.has_ended = True
        else:
            self.failure = ProviderFailure.from_event({"code": "unknown"} | body, self.reply.headers)


def _error_in(event: JsonObject) -> JsonObject | None:
    choices = objects_in(event.get("choices"))
    for part in (event, *objects_in(event.get("response")), *choices):
        if error := part.get("error"):
            return error if isinstance(error, dict) else {"message": str(error)}
    if event.get("type") == "error":
        return event
    has_failed_choice = any(choice.get("finish_reason") == "error" for choice in choices)
    if event.get("type") == "response.failed" or has_failed_choice:
        return {"message": "the reply failed, with no reason given"}
    return None


def _is_output(event: JsonObject) -> bool:
    if "choices" not in event:
        return event.get("type") not in _EVENTS_BEFORE_OUTPUT
    return not all(_is_empty_delta(choice.get("delta")) for choice in objects_in(event["choices"]))


def _is_empty_delta(delta: object) -> bool:
    """Whether a delta of a Chat Completions stream holds nothing but the role, as the first one does."""
    return isinstance(delta, dict) and not any(value for key, value in delta.items() if key != "role")
