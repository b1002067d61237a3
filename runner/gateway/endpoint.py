"""One trial's model calls: admitted, edited, answered, metered and recorded."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, nullcontext, suppress

from aiohttp import ClientError, web

from runner.errors import Fault
from runner.gateway import editing, faults
from runner.gateway.calls import Call, Halt, HaltReason, Refusal, Reply, error_reply, route
from runner.gateway.hub import Access, Gateway
from runner.gateway.meter import Meter, Stopwatch, add_usage
from runner.gateway.providers import PROVIDERS, ProviderName
from runner.gateway.recording import Exchange, Recorder
from runner.results import Usage
from runner.text import one_line

MAX_REQUEST_BYTES = 64 << 20


class Endpoint:
    def __init__(self, gateway: Gateway, access: Access) -> None:
        self.gateway = gateway
        self.access = access
        self.retrier = faults.Retrier(access.stand_in or gateway.upstream, access, self._note_reply)
        self.recorder = Recorder(access.recording, access.mask) if access.recording else None
        self.calling = Stopwatch()
        self.usage = Usage()
        self.spent = 0.0
        self.last_status: int | None = None
        # The provider's, if the last call ended on one.
        self.fault: Fault | None = None
        # Airlock's own, such as a full disk.
        self.breakdown: Exception | None = None
        # Whether the run names a model, and another one did its work.
        self.model_changed = False
        self.halted: HaltReason | None = None
        self._asked = 0
        self._answered: set[ProviderName] = set()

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
            editing.keep_off_the_web(call)

    async def _answer(self, request: web.BaseRequest, call: Call) -> web.StreamResponse:
        hides_usage = editing.ask_for_usage(call)
        self._asked += 1
        began = time.time()
        exchange = Exchange(call=self._asked, ts=int(began * 1000), protocol=call.protocol, path=call.path)
        try:
            reply = await self._ask(call, lambda: request.transport is not None)
            exchange.status, exchange.content_type = reply.status, reply.content_type
            chunks = self._observed(call, reply, exchange)
            return await _send(request, reply, editing.without_usage_chunk(chunks) if hides_usage else chunks)
        finally:
            exchange.seconds = round(time.time() - began, 3)
            if self.recorder:
                self.recorder.add(exchange, call)

    async def _ask(self, call: Call, is_wanted: Callable[[], bool]) -> Reply:
        standing = self.gateway.standings[call.provider, self.access.stand_in is None]
        if self.access.is_replay:
            reply = await self.retrier.model(call)
        else:
            reply = await self.retrier.ask(call, standing, is_wanted)
        self._note_reply(call, reply)
        standing.accepts_key |= reply.status == 200
        is_forbidden = reply.status == 403 and self._is_runs_model(call) and not standing.accepts_key
        if (faults.refuses_key(reply) or is_forbidden) and not self.access.is_replay:
            key = PROVIDERS[call.provider].key_variable
            message = (
                f"{call.provider} refused {key} ({reply.status}: {faults.explain(reply)}). Check the key."
            )
            self.fault = self.gateway.stopped_by = Fault("auth", message)
            raise Halt("run")
        return reply

    async def _observed(self, call: Call, reply: Reply, exchange: Exchange) -> AsyncGenerator[bytes, None]:
        meter = Meter(call, reply.content_type)
        keeping = self.recorder.reply(exchange.call) if self.recorder else nullcontext(len)
        try:
            with keeping as keep:
                async with aclosing(reply.chunks):
                    async for chunk in reply.chunks:
                        keep(chunk)
                        meter.feed(chunk)
                        yield chunk
            exchange.complete = True
        except (ClientError, TimeoutError) as error:
            meter.fault = 502, f"the reply was cut short ({type(error).__name__})"
            raise ConnectionResetError from None
        finally:
            if reply.status == 200 and not call.only_counts:
                self._settle(call, meter, exchange)

    def _settle(self, call: Call, meter: Meter, exchange: Exchange) -> None:
        exchange.usage = usage = meter.finish()
        if meter.fault:
            self._note_reply(call, error_reply(*meter.fault))
        # A reply that broke off before its usage does not make the others' cost unknown.
        if meter.reported or (exchange.complete and not meter.fault):
            self.usage = add_usage(self.usage, usage)
            self.spent += usage.cost_usd or 0
            self.gateway.spent += usage.cost_usd or 0
            is_limited = self.access.limits.cost or self.gateway.max_cost is not None
            if usage.cost_usd is None and is_limited and call.model not in self.gateway.unpriced:
                self.gateway.unpriced.add(call.model)
                self.access.tell(
                    f"The cost of {one_line(call.model)} is unknown, so no cost limit counts its calls."
                )

    def _note_reply(self, call: Call, reply: Reply) -> None:
        if call.only_counts:
            return
        self.last_status, self.fault = reply.status, None
        if reply.status == 200:
            self._answered.add(call.provider)
            return
        message = f"{call.provider} answered {reply.status} for {call.model}: {faults.explain(reply)}"
        is_misnamed = faults.lacks_model(reply) and call.provider not in self._answered
        if faults.is_transient(reply):
            self.fault = Fault("provider", message, transient=True)
        # An agent could provoke these by asking for some other model.
        elif (is_misnamed or reply.status == 403) and self._is_runs_model(call):
            self.fault = Fault("provider" if is_misnamed else "auth", message)

    def _is_runs_model(self, call: Call) -> bool:
        """Agents drop a `provider/` before the name and a `[variant]` after it, and expand aliases."""
        return (self.access.model or "").rpartition("/")[2].partition("[")[0] in call.model


async def _send(
    request: web.BaseRequest, reply: Reply, chunks: AsyncGenerator[bytes, None]
) -> web.StreamResponse:
    """Reads the reply to its end even if the agent hangs up: the usage comes last."""
    headers = {"content-type": reply.content_type, **reply.headers}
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
