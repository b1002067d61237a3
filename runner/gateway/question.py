"""Asks a model one question from the host, for Airlock's own use."""

import asyncio
import json
from typing import Any

from runner.errors import Fault
from runner.gateway.calls import ApiProtocol, Model, Refusal, objects_in, provider_of
from runner.gateway.gateway import Gateway
from runner.gateway.providers import ready_providers
from runner.gateway.script import load_script
from runner.gateway.scripted import ScriptedModel
from runner.gateway.server.control import text_call
from runner.gateway.server.history import CallTarget
from runner.gateway.server.replies import MonitoredReply

_PROTOCOL_BY_PREFIX: dict[str, ApiProtocol] = {
    "anthropic/": "messages",
    "gemini/": "gemini",
    "openai/": "chat",
}
_PAUSES_SECONDS = (1, 4, 15, None)
_TIMEOUT_SECONDS = 300


class Questioner:
    """Puts questions to one model. Making one raises BadInput if this host lacks the model's key."""

    def __init__(self, gateway: Gateway, model: str) -> None:
        self._gateway = gateway
        script = load_script(model)
        self._scripted = ScriptedModel(script) if script else None
        self._target = _target_of(script.model if script else model)
        if script is None:
            ready_providers([provider_of(self._target.protocol)], f"--model {model}")

    def ask(self, question: str) -> str:
        """Returns the answer's text, or raises a Fault if there is none. Any thread may call it."""
        try:
            return self._gateway.wait(asyncio.wait_for(self._ask(question), _TIMEOUT_SECONDS))
        except (TimeoutError, ConnectionError, Refusal) as error:
            raise Fault(
                "provider", f"{self._target.model} gave no answer ({error or 'it took too long'})."
            ) from None

    async def _ask(self, question: str) -> str:
        model: Model = self._scripted or self._gateway.upstream
        for pause in _PAUSES_SECONDS:
            reply = await MonitoredReply.request(text_call(self._target, question, None), model)
            body = b"".join([chunk async for chunk in reply.chunks()])
            if reply.failure is None:
                break
            if pause is None or not reply.failure.is_transient:
                raise reply.failure.as_fault(provider_of(self._target.protocol), self._target.model)
            await asyncio.sleep(min(reply.failure.retry_after or pause, _TIMEOUT_SECONDS))
        self._gateway.spent += reply.meter.usage(self._gateway.prices).cost_usd or 0
        return _text_of(json.loads(body))


def _target_of(model: str) -> CallTarget:
    """A prefix such as openai/ names the provider. Without one, the start of the model's name does."""
    for prefix, protocol in _PROTOCOL_BY_PREFIX.items():
        if model.startswith(prefix):
            return CallTarget(protocol, model.removeprefix(prefix), streams=False)
    if model.startswith("gemini"):
        return CallTarget("gemini", model, streams=False)
    return CallTarget("messages" if model.startswith("claude") else "chat", model, streams=False)


def _text_of(reply: dict[str, Any]) -> str:
    """Reads a reply of any of the three protocols, without its reasoning."""
    parts = objects_in(reply.get("content"))
    for candidate in objects_in(reply.get("candidates"))[:1]:
        parts += [
            part
            for content in objects_in(candidate.get("content"))
            for part in objects_in(content.get("parts"))
        ]
    for choice in objects_in(reply.get("choices"))[:1]:
        parts += [{"text": message.get("content")} for message in objects_in(choice.get("message"))]
    return "".join(
        part["text"] for part in parts if isinstance(part.get("text"), str) and not part.get("thought")
    )
