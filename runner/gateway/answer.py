"""Follows one reply as it passes: whether its output has begun, whether it ended well, and its usage."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self

from aiohttp import ClientError

from runner.gateway.calls import Call, Model, Reply, error_reply, mappings
from runner.gateway.events import DONE, KEPT_BYTES, OVERSIZED, UNREADABLE, Event, EventReader
from runner.gateway.failures import Failure
from runner.gateway.meter import Meter

# The start of a reply is held back no longer than this, so that the agent does not give up on it.
_HOLD_SECONDS = 20
_BEFORE_OUTPUT = (
    *("message_start", "ping", "content_block_start", "keepalive", UNREADABLE),
    *("response.created", "response.queued", "response.in_progress"),
    *("response.output_item.added", "response.content_part.added"),
)
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", DONE)
# A whole reply of any protocol has one of these.
_REPLY_KEYS = {"content", "output", "choices", "candidates", "promptFeedback", "usage", "usageMetadata"}


class Answer:
    def __init__(self, call: Call, reply: Reply) -> None:
        self.call = call
        self.reply = reply
        self.meter = Meter(call)
        self.failure: Failure | None = None
        # From then on the call cannot be made again without the agent seeing it, or without paying twice.
        self.has_output = False
        self.has_ended = False
        # Monotonic time of the provider's last bytes.
        self.heard_at = time.monotonic()
        self._events = EventReader(reply.content_type)
        self._held: list[bytes] = []
        # Whether the reply stopped without an ending or an error, and whether its connection broke.
        self._is_unfinished = self._was_cut = False
        self._rest = self._read()

    @classmethod
    async def to(cls, call: Call, model: Model) -> Self:
        """Makes the call, and holds the reply back until its output begins or it fails."""
        answer = cls(call, await model(call))
        await answer._hold()
        if answer._is_unfinished and not answer.has_output and answer.failure:
            answer = cls(call, error_reply(answer.failure.status, answer.failure.message))
            await answer._hold()
        return answer

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """Yields the reply as the provider sent it, and raises ConnectionError where that was cut off."""
        async with aclosing(self._rest):
            yield b"".join(self._held)
            async for chunk in self._rest:
                yield chunk
        if self._was_cut:
            raise ConnectionResetError

    async def close(self) -> None:
        await self._rest.aclose()

    async def _hold(self) -> None:
        deadline, size = time.monotonic() + _HOLD_SECONDS, 0
        async for chunk in self._rest:
            self._held.append(chunk)
            size += len(chunk)
            if not self.failure and self.reply.status == 200:
                self.has_output |= size > KEPT_BYTES or self.heard_at > deadline
            if self.failure or self.has_output:
                return

    async def _read(self) -> AsyncGenerator[bytes, None]:
        status, error_body = self.reply.status, b""
        try:
            async with aclosing(self.reply.chunks):
                async for chunk in self.reply.chunks:
                    self.heard_at = time.monotonic()
                    if status == 200:
                        self._note(self._events.feed(chunk))
                    else:
                        error_body += chunk
                    yield chunk
        except (ClientError, TimeoutError, ConnectionError) as error:
            if not self.has_ended:
                self._was_cut = not self.failure
                self._break_off(f"the reply was cut short ({type(error).__name__})")
            return
        if status != 200:
            self.failure = Failure.of_response(
                status, error_body.decode(errors="replace"), self.reply.headers
            )
            return
        self._note(self._events.finish())
        if not self.has_ended and not self.failure:
            self._break_off("the reply ended before it was complete")

    def _break_off(self, message: str) -> None:
        if not self.failure:
            self.failure, self._is_unfinished = Failure(502, message), True

    def _note(self, events: list[Event]) -> None:
        for event in events:
            self.meter.read(event)
            if self.failure:
                continue
            if error := _error_in(event):
                self.failure = Failure.of_event(error, self.reply.headers)
            elif self._events.is_stream:
                self.has_ended |= self._is_end(event)
                self.has_output |= self.has_ended or _is_output(event)
            else:
                self._note_whole(event)

    def _is_end(self, event: Event) -> bool:
        if event.get("type") in _LAST_EVENTS or (event.get("type") == OVERSIZED and "usage" in event):
            return True
        if self.call.protocol == "chat":
            # The usage comes with the reason for stopping, or alone after it. Some servers send no [DONE].
            choices = mappings(event.get("choices"))
            return bool(event.get("usage")) and all(choice.get("finish_reason") for choice in choices)
        reasons = [each.get("finishReason") for each in mappings(event.get("candidates"))]
        reasons += [each.get("blockReason") for each in mappings(event.get("promptFeedback"))]
        return any(reasons) or (event.get("type") == OVERSIZED and "usageMetadata" in event)

    def _note_whole(self, event: Event) -> None:
        """A proxy or a login page may answer 200 in the model's place."""
        if event.get("type") == UNREADABLE:
            if not event["message"].startswith(("{", "[")):
                self.failure = Failure.of_response(200, event["message"], {})
        elif not event or event.keys() & _REPLY_KEYS or self.call.only_counts or self.has_output:
            self.has_output = self.has_ended = True
        else:
            self.failure = Failure.of_event({"code": "unknown"} | event, self.reply.headers)


def _error_in(event: Event) -> dict[str, Any] | None:
    response, choices = mappings(event.get("response")), mappings(event.get("choices"))
    for part in (event, *response, *choices):
        if error := part.get("error"):
            return error if isinstance(error, dict) else {"message": str(error)}
    if event.get("type") == "error":
        return event
    if event.get("type") == "response.failed" or any(
        each.get("finish_reason") == "error" for each in choices
    ):
        return {"message": "the reply failed, with no reason given"}
    return None


def _is_output(event: Event) -> bool:
    if "choices" not in event:
        return event.get("type") not in _BEFORE_OUTPUT
    deltas = [choice.get("delta") for choice in mappings(event["choices"])]
    return not all(
        isinstance(delta, dict) and not any(value for key, value in delta.items() if key != "role")
        for delta in deltas
    )
