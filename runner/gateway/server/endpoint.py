"""Handles one trial's model calls: it admits, edits, answers, meters and records each of them."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from functools import partial

from aiohttp import web

from runner.errors import BadInput, Fault
from runner.gateway.calls import (
    Call,
    HaltAgent,
    HaltReason,
    Refusal,
    error_reply,
    objects_in,
    protocol_of,
)
from runner.gateway.gateway import Access, Gateway
from runner.gateway.meter import Meter, add_usage
from runner.gateway.prices import is_listed, known_cost
from runner.gateway.providers import PROVIDERS
from runner.gateway.recording import Exchange, Recorder
from runner.gateway.routes import route_of
from runner.gateway.server import offline
from runner.gateway.server.blame import FaultTracker
from runner.gateway.server.caller import Caller, send_reply
from runner.gateway.server.replies import MonitoredReply
from runner.gateway.server.retry import Retrier, Stopwatch
from runner.results import USD_DECIMALS, Usage

_MAX_REQUEST_BYTES = 64 << 20
# The event of a Chat Completions stream that has the usage and no choices.
_USAGE_EVENT = re.compile(rb'data:(?=.*"choices":\s*\[\s*\])(?=.*"usage":\s*\{)')
_MAX_USAGE_EVENT_BYTES = 1 << 16


class Endpoint:
    """Serves the model API to one trial, and keeps that trial's usage and faults."""

    def __init__(self, gateway: Gateway, access: Access) -> None:
        self._gateway = gateway
        self._access = access
        self._model = access.local_model or gateway.upstream
        self._recorder = Recorder(access.recording, access.mask) if access.recording else None
        self._call_count = 0
        self._harmless_messages: list[object] = []
        self._callers: list[Caller] = []
        # The part of the cost that is known. `usage.cost_usd` is None as soon as any part is not.
        self._spent = 0.0
        self.retrier = Retrier(self._model, access)
        self.faults = FaultTracker(gateway, access, self._model)
        # Runs while any call is open.
        self.calling = Stopwatch()
        self.usage = Usage()
        # The first error on Airlock's own side, such as a full disk.
        self.internal_error: Exception | None = None
        # Why the gateway stopped the agent, if it did.
        self.halted: HaltReason | None = None

    @property
    def fault(self) -> Fault | None:
        """Returns the provider's fault, if the agent has not recovered from one. See also `find_fault`."""
        return self.faults.fault

    @property
    def model_changed(self) -> bool:
        """Whether the run names a model, and another model did the work."""
        return self.faults.history.model_changed

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answers one HTTP request from the agent, or drops its connection if there is no answer to give."""
        try:
            call = await _read_call(request)
            self._admit(call)
            has_extra_event = _ask_for_usage(call)
            if left := next((each for each in self._callers if each.has_given_up_on(call)), None):
                return await left.hand_over(request)
            with self.calling.running(), self._serving(Caller(call, request)) as caller:
                return await self._answer(caller, has_extra_event)
        except Refusal as refusal:
            reply = error_reply(refusal.status, str(refusal))
            return await send_reply(request, reply, reply.chunks)
        except HaltAgent as halt:
            self.halted = self.halted or halt.reason
            with suppress(Exception):
                await asyncio.to_thread(self._access.halt, halt.reason)
        except (ConnectionError, RecursionError):
            # A connection broke, or the agent's JSON is nested too deeply. Neither is Airlock's error.
            pass
        except Exception as error:
            self.internal_error = self.internal_error or error
        if request.transport:
            request.transport.close()
        return web.Response(status=502)

    async def find_fault(self) -> Fault | None:
        """Returns `fault`, after making the control call that a failure may need to decide it."""
        # A trial that the run cut short is run again, whoever was to blame.
        if self.halted != "run":
            await self.faults.run_control()
        return self.fault

    def _admit(self, call: Call) -> None:
        """Raises Refusal or HaltAgent unless the call may be made. May remove tools that reach the web."""
        access = self._access
        call.route = access.route
        if access.route and "model" in call.body and str(access.model).endswith(f"/{call.model}"):
            # An agent may take the maker in a name like anthropic/MODEL for its own prefix, and drop it.
            call.body["model"] = access.model
        if call.provider not in access.providers:
            key = PROVIDERS[call.provider].key_variable
            raise Refusal(
                400, f"this trial has no {call.provider} model. Set {key}, or check the agent's file."
            )
        if self._gateway.has_ended:
            raise HaltAgent("run")
        if access.limits.cost and round(self._spent, USD_DECIMALS) >= access.limits.cost:
            raise HaltAgent("budget")
        if self._recorder and self._recorder.size > access.limits.disk:
            raise HaltAgent("disk")
        if access.network != "open" and not access.was_open:
            if access.model and offline.searches_the_web(access.model):
                message = f"{access.model} searches the web. Name another model, or pass --network open."
                self._gateway.stop_run(BadInput(message))
                raise HaltAgent("run")
            offline.keep_off_the_web(call, self._harmless_messages)

    @contextmanager
    def _serving(self, caller: Caller) -> Iterator[Caller]:
        self._callers.append(caller)
        try:
            yield caller
        finally:
            self._callers.remove(caller)
            caller.finish()

    async def _answer(self, caller: Caller, has_extra_event: bool) -> web.StreamResponse:
        call = caller.call
        self._call_count += 1
        number = self._call_count
        started_at = time.time()
        started_at_monotonic = time.monotonic()
        exchange = Exchange(call=number, ts=int(started_at * 1000), protocol=call.protocol, path=call.path)
        if not call.only_counts_tokens:
            self.faults.history.note_call(number, call)
        monitored = None
        try:
            monitored = await self._ask_model(caller, number)
            exchange.status = monitored.reply.status
            exchange.content_type = monitored.reply.content_type
            chunks = self._recorded_chunks(monitored, exchange)
            if has_extra_event:
                chunks = _without_usage_event(chunks)
            return await caller.send(monitored.reply, chunks)
        except asyncio.CancelledError:
            # The agent has ended, perhaps because it was waiting for this reply.
            has_ended = monitored is not None and monitored.has_ended
            if not call.only_counts_tokens and not has_ended:
                silent_since = monitored.last_bytes_at if monitored else started_at_monotonic
                self.faults.note_silence(number, time.monotonic() - silent_since)
            raise
        finally:
            exchange.seconds = round(time.time() - started_at, 3)
            if self._recorder:
                self._recorder.add(exchange, call)

    async def _ask_model(self, caller: Caller, number: int) -> MonitoredReply:
        call = caller.call
        if self._access.is_replay:
            return await MonitoredReply.request(call, self._model)

        def require_still_wanted() -> None:
            if self._gateway.stopped_by:
                raise HaltAgent("run")
            if caller.has_left:
                raise ConnectionResetError

        note_failure = partial(self.faults.note_failure, number, call)
        state = self.faults.provider_state(call)
        monitored = await self.retrier.request(call, state, require_still_wanted, note_failure)
        if monitored.failure and not monitored.has_output:
            note_failure(monitored.failure)
            if self.faults.fatal:
                await monitored.close()
                raise HaltAgent("run")
        return monitored

    async def _recorded_chunks(
        self, monitored: MonitoredReply, exchange: Exchange
    ) -> AsyncGenerator[bytes, None]:
        """Yields the reply's body while recording it, and accounts for the call however the body ends."""
        try:
            with ExitStack() as stack:
                record = None
                if self._recorder:
                    record = stack.enter_context(self._recorder.reply_writer(exchange.call))
                async with aclosing(monitored.chunks()) as chunks:
                    async for chunk in chunks:
                        if record:
                            record(chunk)
                        yield chunk
            exchange.complete = True
        finally:
            if not monitored.call.only_counts_tokens:
                self._account_for(monitored, exchange)

    def _account_for(self, monitored: MonitoredReply, exchange: Exchange) -> None:
        if monitored.failure:
            self.faults.note_failure(exchange.call, monitored.call, monitored.failure)
        elif monitored.has_ended:
            self.faults.note_answer(exchange.call, monitored.call, _answering_model(monitored))
        is_whole = monitored.has_ended and not monitored.failure
        # A reply that broke off before its usage is not charged, or the whole trial's cost would be unknown.
        if is_whole or (monitored.has_output and monitored.meter.has_usage):
            exchange.usage = self._charge(monitored.meter)

    def _charge(self, meter: Meter) -> Usage:
        """Adds a call to the totals of the trial and the run, and returns the call's own usage."""
        usage = meter.usage(self._gateway.prices)
        cost = known_cost(usage, self._gateway.prices)
        self.usage = add_usage(self.usage, usage)
        self._spent += cost
        self._gateway.spent += cost
        unpriced = [model for model, part in usage.models.items() if part.cost_usd is None]
        has_cost_limit = self._access.limits.cost or self._gateway.max_cost is not None
        if unpriced and has_cost_limit:
            self._gateway.stop_run(_unknown_cost_error(unpriced[0], meter.has_usage))
        return usage


async def _read_call(request: web.BaseRequest) -> Call:
    protocol = protocol_of(request.method, request.path)
    data = bytearray()
    try:
        async for chunk in request.content.iter_any():
            data += chunk
            if len(data) > _MAX_REQUEST_BYTES:
                raise Refusal(413, f"the request is larger than {_MAX_REQUEST_BYTES >> 20} MiB.")
        body = json.loads(data)
    except (ValueError, RecursionError, web.RequestPayloadError):
        body = None
    if not isinstance(body, dict):
        raise Refusal(400, "the request is not a JSON object.")
    headers = {name.lower(): value for name, value in request.headers.items() if value.isascii()}
    return Call(protocol, request.path, body, dict(request.query), headers)


def _ask_for_usage(call: Call) -> bool:
    """Edits a call so that its reply reports usage. Returns whether this adds an event to the reply."""
    # A background response reports its usage to a later request, which is not forwarded.
    call.body.pop("background", None)
    options = next(iter(objects_in(call.body.get("stream_options"))), {})
    if call.protocol != "chat" or not call.streams or options.get("include_usage"):
        return False
    call.body["stream_options"] = options | {"include_usage": True}
    return True


async def _without_usage_event(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """Drops the event that `_ask_for_usage` added. It has no choices, which breaks some clients."""
    unfinished_line = b""
    async with aclosing(chunks):
        async for chunk in chunks:
            *lines, unfinished_line = (unfinished_line + chunk).split(b"\n")
            yield b"".join(line + b"\n" for line in lines if not _USAGE_EVENT.match(line))
            if len(unfinished_line) > _MAX_USAGE_EVENT_BYTES:
                yield unfinished_line
                unfinished_line = b""
    yield unfinished_line


def _unknown_cost_error(model: str, has_usage: bool) -> BadInput:
    if has_usage:
        cause = f"the cost of a call to {model} is unknown"
        fix = f"Add --price {model}=INPUT,OUTPUT, in USD for a million tokens."
    else:
        cause = f"the server of {model} reports no tokens"
        fix = f"Add --price {model}=0,0 if its calls are free, or lift the limit."
    return BadInput(f"{cause}, so the cost limit cannot hold. {fix}")


def _answering_model(monitored: MonitoredReply) -> str:
    """A name that the user chose, such as that of a deployment, stands for whichever model answers to it."""
    call = monitored.call
    route = route_of(call)
    is_alias = route.is_alias(call.model) and not is_listed(route, call.provider, call.model)
    return call.model if is_alias else monitored.meter.model
