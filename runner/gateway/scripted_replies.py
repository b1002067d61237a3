"""Renders one turn of the scripted model in each of the four protocols, as a whole body or as a stream."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from runner.gateway.calls import Call, JsonObject, ModelReply, whole_reply
from runner.gateway.script import Tokens


class ToolCall(NamedTuple):
    """Names a tool for the agent to run, and its input."""

    name: str
    # A custom tool of the Responses protocol takes free text.
    arguments: JsonObject | str


@dataclass(frozen=True)
class ScriptedTurn:
    """Holds what the scripted model says in one reply, in no particular protocol."""

    id: str
    text: str
    tokens: Tokens
    tool: ToolCall | None = None

    @property
    def has_text_part(self) -> bool:
        """Whether the reply has a text part. It does unless a tool call is all that it holds."""
        return bool(self.text) or not self.tool

    @property
    def tool_call_id(self) -> str:
        return f"call_{self.id}"


class _Rendering(NamedTuple):
    """Holds one reply in both of a protocol's forms."""

    body: JsonObject
    events: list[JsonObject]


def render(call: Call, turn: ScriptedTurn) -> ModelReply:
    """Returns the turn as the reply to this call, in the protocol and the form that the call asks for."""
    if call.only_counts_tokens:
        return whole_reply(200, b'{"input_tokens": 100, "totalTokens": 100}')
    renderers = {"messages": _messages, "responses": _responses, "chat": _chat, "gemini": _gemini}
    body, events = renderers[call.protocol](call, turn)
    if not call.streams:
        return whole_reply(200, json.dumps(body).encode())
    if call.protocol == "gemini" and call.query.get("alt") != "sse":
        return whole_reply(200, json.dumps(events).encode())
    stream = "".join(map(_server_sent_event, events))
    if call.protocol == "chat":
        stream += "data: [DONE]\n\n"
    return whole_reply(200, stream.encode(), "text/event-stream")


def _server_sent_event(event: JsonObject) -> str:
    name_line = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name_line}data: {json.dumps(event)}\n\n"


def _messages(call: Call, turn: ScriptedTurn) -> _Rendering:
    blocks: list[JsonObject] = []
    if turn.has_text_part:
        blocks.append({"type": "text", "text": turn.text})
    if turn.tool:
        name, arguments = turn.tool
        blocks.append({"type": "tool_use", "id": turn.tool_call_id, "name": name, "input": arguments})
    tokens = turn.tokens
    usage = {
        "input_tokens": tokens.input - tokens.cache_read - tokens.cache_write,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
        **_stated_cost(tokens),
    }
    head: JsonObject = {"id": f"msg_{turn.id}", "type": "message", "role": "assistant", "model": call.model}
    stop = {"stop_reason": "tool_use" if turn.tool else "end_turn", "stop_sequence": None}

    start: JsonObject = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    events: list[JsonObject] = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        events += _messages_block_events(index, block)
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return _Rendering(head | stop | {"content": blocks, "usage": usage}, events)


def _messages_block_events(index: int, block: JsonObject) -> list[JsonObject]:
    if block["type"] == "text":
        empty_block = block | {"text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        empty_block = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    return [
        {"type": "content_block_start", "index": index, "content_block": empty_block},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]


def _responses(call: Call, turn: ScriptedTurn) -> _Rendering:
    items: list[JsonObject] = []
    if turn.has_text_part:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        items.append({"type": "message", "id": f"msg_{turn.id}", "role": "assistant", "content": content})
    if turn.tool:
        name, arguments = turn.tool
        tool_item = {"id": f"fc_{turn.id}", "call_id": turn.tool_call_id, "name": name}
        if namespace := call.namespace_of(name):
            tool_item |= {"namespace": namespace, "name": name.removeprefix(f"{namespace}__")}
        if isinstance(arguments, str):
            items.append(tool_item | {"type": "custom_tool_call", "input": arguments})
        else:
            items.append(tool_item | {"type": "function_call", "arguments": json.dumps(arguments)})
    head: JsonObject = {"id": f"resp_{turn.id}", "object": "response", "created_at": 0, "model": call.model}
    usage = _openai_usage(turn.tokens, "input", "output")
    body = head | {"status": "completed", "output": items, "usage": usage}

    start = head | {"status": "in_progress", "output": []}
    events: list[JsonObject] = [{"type": "response.created", "response": start}]
    for index, item in enumerate(items):
        events += _responses_item_events(index, item)
    events.append({"type": "response.completed", "response": body})
    return _Rendering(body, [event | {"sequence_number": number} for number, event in enumerate(events)])


def _responses_item_events(index: int, item: JsonObject) -> list[JsonObject]:
    added = {"type": "response.output_item.added", "output_index": index, "item": item}
    done = {"type": "response.output_item.done", "output_index": index, "item": item}
    if item["type"] != "message":
        return [added, done]
    (part,) = item["content"]
    added["item"] = item | {"content": [part | {"text": ""}]}
    delta = {
        "type": "response.output_text.delta",
        "delta": part["text"],
        "item_id": item["id"],
        "output_index": index,
        "content_index": 0,
    }
    return [added, delta, done]


def _chat(call: Call, turn: ScriptedTurn) -> _Rendering:
    message: JsonObject = {"role": "assistant", "content": turn.text}
    if turn.tool:
        function = {"name": turn.tool.name, "arguments": json.dumps(turn.tool.arguments)}
        message["tool_calls"] = [
            {"index": 0, "id": turn.tool_call_id, "type": "function", "function": function}
        ]
    last_choice = {"index": 0, "finish_reason": "tool_calls" if turn.tool else "stop"}
    usage = _openai_usage(turn.tokens, "prompt", "completion")
    head = {"id": f"chatcmpl_{turn.id}", "object": "chat.completion.chunk", "created": 0, "model": call.model}
    events: list[JsonObject] = [
        head | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        head | {"choices": [last_choice | {"delta": {}}]},
        head | {"choices": [], "usage": usage},
    ]
    body = head | {
        "object": "chat.completion",
        "choices": [last_choice | {"message": message}],
        "usage": usage,
    }
    return _Rendering(body, events)


def _openai_usage(tokens: Tokens, input_name: str, output_name: str) -> JsonObject:
    return {
        f"{input_name}_tokens": tokens.input,
        f"{input_name}_tokens_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
        },
        f"{output_name}_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        **_stated_cost(tokens),
    }


def _gemini(call: Call, turn: ScriptedTurn) -> _Rendering:
    parts: list[JsonObject] = []
    if turn.has_text_part:
        parts.append({"text": turn.text})
    if turn.tool:
        name, arguments = turn.tool
        parts.append({"functionCall": {"id": turn.tool_call_id, "name": name, "args": arguments}})
    usage = {
        "promptTokenCount": turn.tokens.input,
        "cachedContentTokenCount": turn.tokens.cache_read,
        "candidatesTokenCount": turn.tokens.output,
        "totalTokenCount": turn.tokens.input + turn.tokens.output,
        **_stated_cost(turn.tokens),
    }
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    body = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": call.model}
    return _Rendering(body, [body])


def _stated_cost(tokens: Tokens) -> JsonObject:
    """Marks a turn of no tokens as free. It would otherwise look like a turn that was not metered."""
    return {} if tokens.input or tokens.output else {"cost": 0}
