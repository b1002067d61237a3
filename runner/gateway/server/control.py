"""Makes the control for a failed model call: the smallest possible call, which no agent has touched.

If the control call is answered, the provider works and the agent brought the failure about. If it fails too,
the fault is the provider's.
"""

import asyncio
import math
import re
import time
from contextlib import suppress
from dataclasses import replace

from runner.errors import Fault
from runner.gateway.calls import Call, JsonObject, Model, Refusal
from runner.gateway.gateway import Gateway
from runner.gateway.server.failures import ProviderFailure
from runner.gateway.server.history import CallTarget
from runner.gateway.server.replies import MonitoredReply
from runner.results import Usage

TIMEOUT_SECONDS = 60
PROMPT = "Reply with OK."
DEFAULT_PAUSE_SECONDS = 1
_MAX_PAUSE_SECONDS = 10
_RETRIES = 2
# The Responses protocol accepts no lower limit.
_TOKEN_LIMIT = 16
# The Messages protocol requires a limit, so this one is used where the others send none.
_GENEROUS_TOKEN_LIMIT = 8192
_MENTIONS_TOKEN_LIMIT = re.compile(r"max_?(output|completion)?_?tokens", re.IGNORECASE)


class ControlCall:
    """Starts a control call. Its `task` returns the provider's fault, or None if the provider works."""

    def __init__(self, gateway: Gateway, model: Model, target: CallTarget) -> None:
        self.usage = Usage(calls=1, cost_usd=0)
        self._gateway = gateway
        self._model = model
        self._target = target
        self._ended_at = math.inf
        self.task = asyncio.create_task(self._run())

    def applies_to(self, failed_at: float) -> bool:
        """Whether this control call says anything about a call that failed at this monotonic time."""
        if self._ended_at >= failed_at:
            return True
        fault = self.task.result()
        return fault is not None and not fault.transient

    async def _run(self) -> Fault | None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                failure = await self._call_with_retries()
        except TimeoutError:
            failure = ProviderFailure(504, f"a call of a few tokens got no reply in {TIMEOUT_SECONDS} s")
        except Refusal:
            # A script that has no answer to the control call has no fault to report either.
            failure = None
        self._ended_at = time.monotonic()
        if not failure:
            return None
        return self._target.fault_for(failure)

    async def _call_with_retries(self) -> ProviderFailure | None:
        token_limit: int | None = _TOKEN_LIMIT
        failure = await self._call(token_limit)
        if failure and _MENTIONS_TOKEN_LIMIT.search(failure.message):
            # Servers differ in what they call the limit, and in how low it may be.
            token_limit = None
            failure = await self._call(token_limit)
        for _ in range(_RETRIES):
            if not failure or not failure.is_transient:
                break
            pause = DEFAULT_PAUSE_SECONDS if failure.retry_after is None else failure.retry_after
            await asyncio.sleep(min(pause, _MAX_PAUSE_SECONDS))
            failure = await self._call(token_limit)
        return failure

    async def _call(self, token_limit: int | None) -> ProviderFailure | None:
        reply = await MonitoredReply.request(text_call(self._target, PROMPT, token_limit), self._model)
        with suppress(ConnectionError):
            async for _ in reply.chunks():
                pass
        if not reply.failure:
            self.usage = reply.meter.usage(self._gateway.prices)
            self._gateway.spent += self.usage.cost_usd or 0
        return reply.failure


def text_call(target: CallTarget, text: str, token_limit: int | None) -> Call:
    """Builds a call of one message. It streams if the target does, since a provider may fail in one form."""
    return replace(_plain_text_call(target, text, token_limit), route=target.route)


def _plain_text_call(target: CallTarget, text: str, token_limit: int | None) -> Call:
    messages = [{"role": "user", "content": text}]
    body: JsonObject = {"model": target.model, "stream": target.streams}
    match target.protocol:
        case "messages":
            body |= {"messages": messages, "max_tokens": token_limit or _GENEROUS_TOKEN_LIMIT}
            return Call("messages", "/v1/messages", body, headers={"anthropic-version": "2023-06-01"})
        case "responses":
            body |= {"input": messages, "store": False}
            if token_limit:
                body["max_output_tokens"] = token_limit
            return Call("responses", "/v1/responses", body)
        case "chat":
            body["messages"] = messages
            if token_limit:
                body["max_completion_tokens"] = token_limit
            if target.streams:
                body["stream_options"] = {"include_usage": True}
            return Call("chat", "/v1/chat/completions", body)
        case "gemini":
            body = {"contents": [{"role": "user", "parts": [{"text": text}]}]}
            if token_limit:
                body["generationConfig"] = {"maxOutputTokens": token_limit}
            path = f"/v1beta/models/{target.model}"
            if target.streams:
                return Call("gemini", f"{path}:streamGenerateContent", body, query={"alt": "sse"})
            return Call("gemini", f"{path}:generateContent", body)
