"""A model call and its reply, in any of the four protocols."""

import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from runner.gateway.providers import ProviderName

Protocol = Literal["messages", "responses", "chat", "gemini"]
# `run` means that the whole run has stopped.
HaltReason = Literal["budget", "disk", "run", "replay"]

# Nothing else is forwarded.
_ROUTES: dict[Protocol, tuple[ProviderName, str]] = {
    "messages": ("anthropic", r"/v1/messages(/count_tokens)?"),
    "responses": ("openai", r"/v1/responses(/compact|/input_tokens)?"),
    "chat": ("openai", r"/v1/chat/completions"),
    "gemini": (
        "gemini",
        r"/v1(beta|alpha)?/models/\w[\w.-]*:(generateContent|streamGenerateContent|countTokens)",
    ),
}
_HISTORY_KEYS = {"messages": "messages", "responses": "input", "chat": "messages", "gemini": "contents"}


class Refusal(Exception):
    """The gateway's own no. It is never the provider's fault."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"airlock: {message}")
        self.status = status


class Halt(Exception):
    """The agent is to be stopped, with its call unanswered."""

    def __init__(self, reason: HaltReason) -> None:
        self.reason = reason


@dataclass
class Call:
    protocol: Protocol
    path: str
    body: dict[str, Any]
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def provider(self) -> ProviderName:
        return provider_of(self.protocol)

    @property
    def model(self) -> str:
        if self.protocol == "gemini":
            return self.path.rpartition("/")[2].partition(":")[0]
        return str(self.body.get("model", ""))

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream")) or ":stream" in self.path

    @property
    def only_counts(self) -> bool:
        """Counting tokens is free, and is no model call."""
        return self.path.lower().endswith("tokens")

    @property
    def history_key(self) -> str:
        return _HISTORY_KEYS[self.protocol]

    @property
    def history(self) -> list[Any]:
        history = self.body.get(self.history_key, [])
        return history if isinstance(history, list) else [history]

    @property
    def turns(self) -> list[int]:
        """Where each of the model's earlier replies starts. In Responses, one reply is several items."""
        spoke = [_is_models(item) for item in self.history]
        return [
            index for index, is_models in enumerate(spoke) if is_models and not (index and spoke[index - 1])
        ]

    @property
    def prompt(self) -> str:
        """All the text before the model's first reply."""
        system = [self.body.get(key) for key in ("system", "instructions", "systemInstruction")]
        opening = self.history[: next(iter(self.turns), None)]
        return "\n".join(strings([system, [item for item in opening if not _offers_tools(item)]]))

    @property
    def tool_holders(self) -> list[dict[str, Any]]:
        """Tools are offered by the request, by items of its history, and by namespaces in either."""
        holders = [holder for holder in (self.body, *self.history) if _offers_tools(holder)]
        for holder in holders:
            holders.extend(filter(_offers_tools, holder["tools"]))
        return holders

    @property
    def tools(self) -> dict[str, dict[str, Any]]:
        offered = [tool for holder in self.tool_holders for tool in mappings(holder["tools"])]
        for tool in offered:
            for key in ("function", "functionDeclarations", "function_declarations"):
                offered += mappings(tool.get(key))
        return {str(tool["name"]): tool for tool in offered if "name" in tool}


@dataclass
class Reply:
    status: int
    content_type: str
    chunks: AsyncGenerator[bytes, None]
    headers: Mapping[str, str] = field(default_factory=dict)


# What answers calls: a provider, a script or a recording.
Model = Callable[[Call], Awaitable[Reply]]


def provider_of(protocol: Protocol) -> ProviderName:
    return _ROUTES[protocol][0]


def route(method: str, path: str) -> Protocol:
    for protocol, (_, pattern) in _ROUTES.items():
        if method == "POST" and re.fullmatch(pattern, path):
            return protocol
    raise Refusal(404, "the gateway forwards only model calls.")


def whole_reply(status: int, body: bytes, kind: str = "application/json", retry_after: str = "") -> Reply:
    async def chunks() -> AsyncGenerator[bytes, None]:
        yield body

    headers = {"retry-after": retry_after} if retry_after else {}
    return Reply(status, kind, chunks(), headers)


def error_reply(status: int, message: str, retry_after: str = "") -> Reply:
    """In a shape that the clients of every protocol read."""
    kinds = {401: "authentication", 403: "permission", 404: "not_found", 429: "rate_limit", 529: "overloaded"}
    kind = kinds.get(status, "api" if status >= 500 else "invalid_request") + "_error"
    body = {"type": "error", "error": {"type": kind, "code": status, "message": message}}
    return whole_reply(status, json.dumps(body).encode(), retry_after=retry_after)


def mappings(value: Any) -> list[dict[str, Any]]:
    """A request is an agent's word, so any part of it may have any shape."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings(inner)


def _is_models(item: Any) -> bool:
    return isinstance(item, dict) and (
        item.get("role") in ("assistant", "model") or str(item.get("type")).endswith(("_call", "reasoning"))
    )


def _offers_tools(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("tools"), list)
