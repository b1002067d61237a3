"""Asks a model one question from the host, for Airlock's own use."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from runner.errors import Fault
from runner.gateway.calls import Model, Refusal, objects_in
from runner.gateway.gateway import Gateway
from runner.gateway.model_api import api_on_this_host
from runner.gateway.providers import ProviderName
from runner.gateway.script import load_script
from runner.gateway.scripted import ScriptedModel
from runner.gateway.server.control import ControlCall, text_call
from runner.gateway.server.history import CallTarget
from runner.gateway.server.replies import MonitoredReply
from runner.results import Usage

PAUSES_SECONDS = (1, 4, 15, None)
_TIMEOUT_SECONDS = 600


class Answer(NamedTuple):
    """Holds a model's reply without its reasoning, and what the call used."""

    text: str
    usage: Usage


class Questioner:
    """Puts questions to one model. Any thread may use it."""

    def __init__(
        self, gateway: Gateway, model: str, flag: str = "--model", providers: Sequence[ProviderName] = ()
    ) -> None:
        """Raises BadInput, which names the flag, if this host lacks the model's credentials."""
        self._gateway = gateway
        script = load_script(model)
        self._scripted = ScriptedModel(script) if script else None
        api, route = api_on_this_host(model, flag, providers)
        self._target = CallTarget(api.protocol, api.model, streams=False, route=route)

    def ask(self, question: str) -> Answer:
        """Raises a Fault if there is no answer."""
        try:
            return self._gateway.wait(asyncio.wait_for(self._ask(question), _TIMEOUT_SECONDS))
        except (TimeoutError, ConnectionError, Refusal) as error:
            message = (
                f"{self._target.model} gave no answer ({str(error) or 'it took too long, or broke off'})."
            )
            raise Fault("provider", message, transient=not isinstance(error, Refusal)) from None

    def control(self) -> tuple[Fault | None, Usage]:
        """Makes the smallest possible call, and returns its fault if that fails, and its usage."""

        async def call() -> tuple[Fault | None, Usage]:
            control = ControlCall(self._gateway, self._model, self._target)
            return await control.task, control.usage

        return self._gateway.wait(call())

    @property
    def _model(self) -> Model:
        return self._scripted or self._gateway.upstream

    async def _ask(self, question: str) -> Answer:
        for pause in PAUSES_SECONDS:
            reply = await MonitoredReply.request(text_call(self._target, question, None), self._model)
            body = b"".join([chunk async for chunk in reply.chunks()])
            if reply.failure is None:
                break
            if pause is None or not reply.failure.is_transient:
                raise self._target.fault_for(reply.failure)
            retry_after = reply.failure.retry_after
            await asyncio.sleep(pause if retry_after is None else retry_after)
        usage = reply.meter.usage(self._gateway.prices)
        self._gateway.spent += usage.cost_usd or 0
        try:
            return Answer("".join(map(_text_of, objects_in(json.loads(body)))), usage)
        except ValueError:
            raise Fault("provider", f"the reply of {self._target.model} is not JSON.") from None


def _text_of(reply: dict[str, Any]) -> str:
    """Reads a reply of any protocol."""
    parts = objects_in(reply.get("content"))
    for item in objects_in(reply.get("output")):
        parts += objects_in(item.get("content")) if item.get("type") == "message" else []
    for candidate in objects_in(reply.get("candidates"))[:1]:
        for content in objects_in(candidate.get("content")):
            parts += objects_in(content.get("parts"))
    for choice in objects_in(reply.get("choices"))[:1]:
        parts += [{"text": message.get("content")} for message in objects_in(choice.get("message"))]
    return "".join(
        part["text"] for part in parts if isinstance(part.get("text"), str) and not part.get("thought")
    )
