"""One trial's model calls: admitted, edited, answered, metered and recorded."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext, suppress
from functools import partial

from aiohttp import web

from runner.errors import BadInput, Fault
from runner.gateway import editing, offline
from runner.gateway.answer import Answer
from runner.gateway.blame import Blame
from runner.gateway.calls import Call, Halt, HaltReason, Refusal, Reply, error_reply, route
from runner.gateway.gateway import Access, Gateway
from runner.gateway.meter import Meter, add_usage
from runner.gateway.prices import known_cost
from runner.gateway.providers import PROVIDERS
from runner.gateway.recording import Exchange, Recorder
from runner.gateway.retry import Retrier
from runner.gateway.stopwatch import Stopwatch
from runner.results import Usage

MAX_REQUEST_BYTES = 64 << 20
_RETURNED_HEADERS = ("request-id", "x-request-id", "retry-after", "retry-after-ms")


class Endpoint:
    def __init__(self, gateway: Gateway, access: Access) -> None:
        self.gateway = gateway
        self.access = access
        self.model = access.stand_in or gateway.upstream
        self.retrier = Retrier(self.model, access)
        self.blame = Blame(gateway, access, self.model)
        self.recorder = Recorder(access.recording, access.mask) if access.recording else None
        self.calling = Stopwatch()
        self.usage = Usage()
        self.spent = 0.0
        # The provider's, if the agent has not recovered from one. `find_fault` has the last word on it.
        self.fault: Fault | None = None
        # Airlock's own, such as a full disk.
        self.breakdown: Exception | None = None
        self.halted: HaltReason | None = None
        self._asked = 0

    @property
    def model_changed(self) -> bool:
        """Whether the run names a model, and another one did its work."""
        return self.blame.history.model_changed

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            call = await self._read(request)
            self._admit(call)
            with self.calling.running():
                return await self._answer(request, call)
        except Refusal as refusal:
            reply = error_reply(refusal.status, str(refusal))
            return await _send(request, reply, reply.chunks)
        except Halt as halt:
            self.fault = self.blame.fault
            self.halted = self.halted or halt.reason
            with suppress(Exception):
                await asyncio.to_thread(self.access.halt, halt.reason)
        except (ConnectionError, RecursionError):
            pass
        except Exception as error:
            self.breakdown = self.breakdown or error
        if request.transport:
            request.transport.close()
        return web.Response(status=502)

    async def find_fault(self) -> Fault | None:
        # A trial that the run cut short is run again, whoever was to blame.
        if self.halted != "run":
            await self.blame.run_control()
        self.fault = self.blame.fault
        return self.fault

    async def _read(self, request: web.BaseRequest) -> Call:
        protocol = route(request.method, request.path)
        data = bytearray()
        try:
            async for chunk in request.content.iter_any():
                data += chunk
                if len(data) > MAX_REQUEST_BYTES:
                    raise Refusal(413, f"the request is larger than {MAX_REQUEST_BYTES >> 20} MiB.")
            body = json.loads(data)
        except (ValueError, RecursionError, web.RequestPayloadError):
            body = None
        if not isinstance(body, dict):
            raise Refusal(400, "the request is not a JSON object.")
        headers = {name.lower(): value for name, value in request.headers.items() if value.isascii()}
        return Call(protocol, request.path, body, dict(request.query), headers)

    def _admit(self, call: Call) -> None:
        limits = self.access.limits
        if call.provider not in self.access.providers:
            key = PROVIDERS[call.provider].key_variable
            raise Refusal(
                400, f"this trial has no {call.provider} model. Set {key}, or check the agent's file."
            )
        if self.gateway.has_ended:
            raise Halt("run")
        if limits.cost and round(self.spent, 10) >= limits.cost:
            raise Halt("budget")
        if self.recorder and self.recorder.size > limits.disk:
            raise Halt("disk")
        if self.access.network != "open" and not self.access.was_open:
            if offline.searches_the_web(named := self.access.model or ""):
                self._stop_run(f"{named} searches the web. Name another model, or pass --network open.")
                raise Halt("run")
            offline.keep_off_the_web(call)

    async def _answer(self, request: web.BaseRequest, call: Call) -> web.StreamResponse:
        hides_usage = editing.ask_for_usage(call)
        self._asked += 1
        began, asked_at, answer = time.time(), time.monotonic(), None
        exchange = Exchange(call=self._asked, ts=int(began * 1000), protocol=call.protocol, path=call.path)
        if not call.only_counts:
            self.blame.history.note_call(exchange.call, call)
        try:
            answer = await self._ask(request, call, exchange.call)
            exchange.status, exchange.content_type = answer.reply.status, answer.reply.content_type
            chunks = self._observed(answer, exchange)
            shown = editing.without_usage_chunk(chunks) if hides_usage else chunks
            return await _send(request, answer.reply, shown)
        except asyncio.CancelledError:
            if not call.only_counts and not (answer and answer.has_ended):
                silent_since = answer.heard_at if answer else asked_at
                self.blame.note_silence(exchange.call, time.monotonic() - silent_since)
            raise
        finally:
            exchange.seconds = round(time.time() - began, 3)
            if self.recorder:
                self.recorder.add(exchange, call)

    async def _ask(self, request: web.BaseRequest, call: Call, number: int) -> Answer:
        def require_wanted() -> None:
            if self.gateway.stopped_by:
                raise Halt("run")
            if request.transport is None:
                raise ConnectionResetError

        note_failure = partial(self.blame.note_failure, number, call)
        if self.access.is_replay:
            return await Answer.to(call, self.model)
        answer = await self.retrier.ask(
            call, self.blame.standing(call.provider), require_wanted, note_failure
        )
        if answer.failure and not answer.has_output:
            note_failure(answer.failure)
            if self.blame.fatal:
                await answer.close()
                raise Halt("run")
        return answer

    async def _observed(self, answer: Answer, exchange: Exchange) -> AsyncGenerator[bytes, None]:
        keeping = self.recorder.reply(exchange.call) if self.recorder else nullcontext(len)
        try:
            with keeping as keep:
                async with aclosing(answer.chunks()) as chunks:
                    async for chunk in chunks:
                        keep(chunk)
                        yield chunk
            exchange.complete = True
        finally:
            if not answer.call.only_counts:
                self._conclude(answer, exchange)

    def _conclude(self, answer: Answer, exchange: Exchange) -> None:
        if answer.failure:
            self.blame.note_failure(exchange.call, answer.call, answer.failure)
        elif answer.has_ended:
            self.blame.note_answer(exchange.call, answer.call, answer.meter.model)
        self.fault = self.blame.fault
        is_whole = answer.has_ended and not answer.failure
        # A reply that broke off before its usage does not make the others' cost unknown.
        if is_whole or (answer.has_output and answer.meter.has_usage):
            exchange.usage = self._charge(answer.meter)

    def _charge(self, meter: Meter) -> Usage:
        usage = meter.usage(self.gateway.prices)
        known = known_cost(usage, self.gateway.prices)
        self.usage = add_usage(self.usage, usage)
        self.spent += known
        self.gateway.spent += known
        unpriced = [model for model, part in usage.models.items() if part.cost_usd is None]
        if unpriced and (self.access.limits.cost or self.gateway.max_cost is not None):
            self._stop_run(_unknown_cost(unpriced[0], meter.has_usage))
        return usage

    def _stop_run(self, message: str) -> None:
        self.gateway.stopped_by = self.gateway.stopped_by or BadInput(message)


def _unknown_cost(model: str, has_usage: bool) -> str:
    if has_usage:
        fix = f"Add --price {model}=INPUT,OUTPUT, in USD for a million tokens."
        return f"the cost of a call to {model} is unknown, so the cost limit cannot hold. {fix}"
    fix = f"Add --price {model}=0,0 if its calls are free, or lift the limit."
    return f"the server of {model} reports no tokens, so the cost limit cannot hold. {fix}"


async def _send(
    request: web.BaseRequest, reply: Reply, chunks: AsyncGenerator[bytes, None]
) -> web.StreamResponse:
    """Reads the reply to its end even if the agent hangs up: the usage comes last."""
    headers = {name: value for name, value in reply.headers.items() if name in _RETURNED_HEADERS}
    headers["content-type"] = reply.content_type
    # The gateway has already retried what can be.
    headers |= {"x-should-retry": "false"} if reply.status != 200 else {}
    response = web.StreamResponse(status=reply.status, headers=headers)
    with suppress(ConnectionError):
        await response.prepare(request)
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk and request.transport:
                with suppress(ConnectionError):
                    await response.write(chunk)
    return response
