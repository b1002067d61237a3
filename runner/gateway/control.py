"""The control for a failed model call: the gateway's own smallest call, which no agent has touched.

If it is answered, the provider works and the agent brought the failure about. If it fails too, the fault is
the provider's.
"""

import asyncio
import re
import time
from contextlib import suppress
from typing import Any

from runner.errors import Fault
from runner.gateway.answer import Answer
from runner.gateway.calls import Call, Model, Refusal, provider_of
from runner.gateway.failures import Failure
from runner.gateway.gateway import Gateway
from runner.gateway.history import Target
from runner.results import Usage

TIMEOUT_SECONDS = 60
PROMPT = "Reply with OK."
_ATTEMPTS = 3
_LONGEST_PAUSE_SECONDS = 10
# Responses takes no less.
_MAX_TOKENS = 16
_NAMES_THE_LIMIT = re.compile(r"max_?(output|completion)?_?tokens", re.IGNORECASE)


class Control:
    """Starts at once. `finished` ends with the provider's fault, or with None if the provider works."""

    def __init__(self, gateway: Gateway, model: Model, target: Target) -> None:
        self.usage = Usage(calls=1, cost_usd=0)
        self._gateway, self._model, self._target = gateway, model, target
        self._ended_at = float("inf")
        self.finished = asyncio.create_task(self._run())

    def covers(self, failed_at: float) -> bool:
        """Whether its result says anything about a call that failed at this monotonic time."""
        if self._ended_at >= failed_at:
            return True
        fault = self.finished.result()
        return fault is not None and not fault.transient

    async def _run(self) -> Fault | None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                failure = await self._call_with_retries()
        except TimeoutError:
            failure = Failure(504, f"a call of a few tokens got no reply in {TIMEOUT_SECONDS} s")
        except Refusal:
            # A script has no answer to it, and so no fault either.
            failure = None
        self._ended_at = time.monotonic()
        return failure.as_fault(provider_of(self._target.protocol), self._target.model) if failure else None

    async def _call_with_retries(self) -> Failure | None:
        failure = await self._call(_MAX_TOKENS)
        # Servers differ in what they call the limit, and in how low it may be.
        limit = None if failure and _NAMES_THE_LIMIT.search(failure.message) else _MAX_TOKENS
        if limit is None:
            failure = await self._call(limit)
        for _ in range(_ATTEMPTS - 1):
            if not failure or not failure.is_transient:
                break
            pause = 1 if failure.retry_after is None else failure.retry_after
            await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
            failure = await self._call(limit)
        return failure

    async def _call(self, limit: int | None) -> Failure | None:
        answer = await Answer.to(smallest_call(self._target, limit), self._model)
        with suppress(ConnectionError):
            async for _ in answer.chunks():
                pass
        if not answer.failure:
            self.usage = answer.meter.usage(self._gateway.prices)
            self._gateway.spent += self.usage.cost_usd or 0
        return answer.failure


def smallest_call(target: Target, limit: int | None = _MAX_TOKENS) -> Call:
    """It streams if the failed call did, since a provider may fail in only one of the two forms."""
    messages = [{"role": "user", "content": PROMPT}]
    body: dict[str, Any] = {"model": target.model, "stream": target.streams}
    match target.protocol:
        case "messages":
            body |= {"messages": messages, "max_tokens": limit or 4096}
            return Call("messages", "/v1/messages", body, headers={"anthropic-version": "2023-06-01"})
        case "responses":
            body |= {"input": messages, "store": False} | ({"max_output_tokens": limit} if limit else {})
            return Call("responses", "/v1/responses", body)
        case "chat":
            body |= {"messages": messages} | ({"max_completion_tokens": limit} if limit else {})
            body |= {"stream_options": {"include_usage": True}} if target.streams else {}
            return Call("chat", "/v1/chat/completions", body)
        case "gemini":
            body = {"contents": [{"role": "user", "parts": [{"text": PROMPT}]}]}
            body |= {"generationConfig": {"maxOutputTokens": limit}} if limit else {}
            method = "streamGenerateContent" if target.streams else "generateContent"
            query = {"alt": "sse"} if target.streams else {}
            return Call("gemini", f"/v1beta/models/{target.model}:{method}", body, query)
