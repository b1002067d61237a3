"""Defines a model call and its reply, in any of the four API protocols that the gateway forwards."""

import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pydantic_core

from runner.gateway.providers import ProviderName

# Anthropic's Messages, OpenAI's Responses and Chat Completions, and Google's Gemini.
ApiProtocol = Literal["messages", "responses", "chat", "gemini"]
# Why the gateway stops an agent: its cost limit, its disk limit, or the end of the run or of a replay.
HaltReason = Literal["budget", "disk", "run", "replay"]
JsonObject = dict[str, Any]


class _Route(NamedTuple):
    """Describes the requests of one protocol."""

    provider: ProviderName
    # The field of the request that holds the conversation.
    history_key: str
    path_pattern: str


# The gateway forwards no other path.
_ROUTES: dict[ApiProtocol, _Route] = {
    "messages": _Route("anthropic", "messages", r"/v1/messages(/count_tokens)?"),
    "responses": _Route("openai", "input", r"/v1/responses(/compact|/input_tokens)?"),
    "chat": _Route("openai", "messages", r"/v1/chat/completions"),
    "gemini": _Route(
        "gemini",
        "contents",
        r"/v1(beta|alpha)?/models/\w[\w.-]*:(generateContent|streamGenerateContent|countTokens)",
    ),
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Refusal(Exception):
    """Makes the gateway itself answer a request with an HTTP error. This is never the provider's fault."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"airlock: {message}")
        self.status = status


class HaltAgent(Exception):
    """Makes the gateway stop the agent, and leave its call unanswered."""

    def __init__(self, reason: HaltReason) -> None:
        self.reason = reason


@dataclass
class Call:
    """Holds one request to a model. The body comes from the agent, so any part of it may have any shape."""

    protocol: ApiProtocol
    path: str
    body: JsonObject
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    # The route that the run names. A call of an API that it does not serve goes to the provider itself.
    route: str | None = None

    @property
    def provider(self) -> ProviderName:
        return provider_of(self.protocol)

    @property
    def model(self) -> str:
        if self.protocol == "gemini":
            model_and_method = self.path.rpartition("/")[2]
            return model_and_method.partition(":")[0]
        return str(self.body.get("model", ""))

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream")) or ":stream" in self.path

    @property
    def only_counts_tokens(self) -> bool:
        """Whether this request only counts tokens. Such a request is free, and is not counted as a call."""
        return self.path.lower().endswith("tokens")

    @property
    def history_key(self) -> str:
        return _ROUTES[self.protocol].history_key

    @property
    def history(self) -> list[Any]:
        """Returns the messages of the conversation so far."""
        return as_list(self.body.get(self.history_key, []))

    @property
    def turn_starts(self) -> list[int]:
        """Returns the index in `history` at which each of the model's earlier replies starts."""
        starts = []
        # In the Responses protocol, one reply is several items in a row.
        is_inside_reply = False
        for index, item in enumerate(self.history):
            is_from_model = _is_from_model(item)
            if is_from_model and not is_inside_reply:
                starts.append(index)
            is_inside_reply = is_from_model
        return starts

    @property
    def prompt(self) -> str:
        """Returns all the text that comes before the model's first reply."""
        system = [self.body.get(key) for key in ("system", "instructions", "systemInstruction")]
        starts = self.turn_starts
        opening = self.history[: starts[0]] if starts else self.history
        messages = [item for item in opening if not _offers_tools(item)]
        return "\n".join(strings_in([system, messages]))

    @property
    def tools(self) -> dict[str, JsonObject]:
        """Returns the tools on offer, by name: the request's own, and those in its history or a namespace."""
        # Both lists grow as they are walked, so that nested entries are visited too.
        holders = [holder for holder in (self.body, *self.history) if _offers_tools(holder)]
        offered: list[JsonObject] = []
        for holder in holders:
            offered += objects_in(holder["tools"])
            holders += filter(_offers_tools, holder["tools"])
        for tool in offered:
            for key in ("function", "functionDeclarations", "function_declarations"):
                offered += objects_in(tool.get(key))
        return {str(tool["name"]): tool for tool in offered if "name" in tool}

    def namespace_of(self, full_name: str) -> str | None:
        """Returns the offered namespace in a name like NAMESPACE__TOOL. Codex has one per MCP server."""
        namespaces = (name for name, tool in self.tools.items() if tool.get("type") == "namespace")
        return next((name for name in namespaces if full_name.startswith(f"{name}__")), None)


@dataclass
class ModelReply:
    """Holds the HTTP response to a call. Its body is read as a stream."""

    status: int
    content_type: str
    chunks: AsyncGenerator[bytes, None]
    headers: Mapping[str, str] = field(default_factory=dict)


# Anything that answers calls: a real provider, a script or a recording.
Model = Callable[[Call], Awaitable[ModelReply]]


def provider_of(protocol: ApiProtocol) -> ProviderName:
    return _ROUTES[protocol].provider


def protocol_of(method: str, path: str) -> ApiProtocol:
    """Returns the protocol of an HTTP request. Raises Refusal unless the request is a model call."""
    for protocol, route in _ROUTES.items():
        if method == "POST" and re.fullmatch(route.path_pattern, path):
            return protocol
    raise Refusal(404, "the gateway forwards only model calls.")


def whole_reply(status: int, body: bytes, content_type: str = "application/json") -> ModelReply:
    """Returns a reply whose body is already complete."""

    async def chunks() -> AsyncGenerator[bytes, None]:
        yield body

    return ModelReply(status, content_type, chunks())


def error_reply(status: int, message: str) -> ModelReply:
    return whole_reply(status, error_body(status, message))


def error_body(status: int, message: str) -> bytes:
    """Returns an error in a shape that the clients of every protocol can read."""
    general_type = "api_error" if status >= 500 else "invalid_request_error"
    error = {"type": _ERROR_TYPES.get(status, general_type), "code": status, "message": message}
    return json.dumps({"type": "error", "error": error}).encode()


def to_json(value: Any) -> bytes:
    """Serialises a value quickly. Only the standard library can spell half a surrogate pair."""
    try:
        return pydantic_core.to_json(value)
    except pydantic_core.PydanticSerializationError:
        return json.dumps(value, separators=(",", ":")).encode()


def as_list(value: Any) -> list[Any]:
    """Returns a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def objects_in(value: Any) -> list[JsonObject]:
    """Returns the JSON objects in a value that should be an object or a list of them, but may be anything."""
    return [item for item in as_list(value) if isinstance(item, dict)]


def strings_in(value: Any) -> Iterator[str]:
    """Yields every string in a JSON value, at any depth. Keys are left out."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for inner in value.values():
            yield from strings_in(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from strings_in(inner)


def _is_from_model(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    return item.get("role") in ("assistant", "model") or str(item.get("type")).endswith(
        ("_call", "reasoning")
    )


def _offers_tools(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("tools"), list)
