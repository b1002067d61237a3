"""Puts one turn of the scripted model in each protocol's words, whole or as a stream."""

import json
from dataclasses import dataclass
from typing import Any

from runner.gateway.calls import Call, Reply, whole_reply
from runner.gateway.script import Tokens

Json = dict[str, Any]


@dataclass(frozen=True)
class Turn:
    id: str
    text: str
    tokens: Tokens
    # A name, and arguments or free text.
    tool: tuple[str, Json | str] | None = None


def render(call: Call, turn: Turn) -> Reply:
    if call.only_counts:
        return whole_reply(200, b'{"input_tokens": 100, "totalTokens": 100}')
    whole, events = _PROTOCOLS[call.protocol](call, turn)
    if call.protocol == "gemini" and call.streams and call.query.get("alt") != "sse":
        return whole_reply(200, json.dumps(events).encode())
    if not call.streams:
        return whole_reply(200, json.dumps(whole).encode())
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    stream = "".join(
        f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)
    )
    end = "data: [DONE]\n\n" if call.protocol == "chat" else ""
    return whole_reply(200, (stream + end).encode(), "text/event-stream")


def _messages(call: Call, turn: Turn) -> tuple[Json, list[Json]]:
    tokens = turn.tokens
    usage = {
        "input_tokens": tokens.input - tokens.cache_read - tokens.cache_write,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
    } | _cost(tokens)
    # Each block: whole, as it starts, and its one delta.
    blocks: list[tuple[Json, Json, Json]] = []
    if turn.text or not turn.tool:
        blocks.append(
            ({"type": "text", "text": turn.text}, {"text": ""}, {"type": "text_delta", "text": turn.text})
        )
    if turn.tool:
        use = {"type": "tool_use", "id": f"call_{turn.id}", "name": turn.tool[0], "input": turn.tool[1]}
        blocks.append(
            (use, {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(turn.tool[1])})
        )
    stop = {"stop_reason": "tool_use" if turn.tool else "end_turn", "stop_sequence": None}
    head = {"id": f"msg_{turn.id}", "type": "message", "role": "assistant", "model": call.model}
    start: Json = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    events: list[Json] = [{"type": "message_start", "message": start}]
    for index, (block, empty, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return head | stop | {"content": [block[0] for block in blocks], "usage": usage}, events


def _responses(call: Call, turn: Turn) -> tuple[Json, list[Json]]:
    items: list[Json] = []
    if turn.text or not turn.tool:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        items.append({"type": "message", "id": f"msg_{turn.id}", "role": "assistant", "content": content})
    if turn.tool:
        name, given = turn.tool
        form = {"type": "custom_tool_call", "input": given}
        if not isinstance(given, str):
            form = {"type": "function_call", "arguments": json.dumps(given)}
        items.append({"id": f"fc_{turn.id}", "call_id": f"call_{turn.id}", "name": name} | form)
    head = {"id": f"resp_{turn.id}", "object": "response", "created_at": 0, "model": call.model}
    whole = head | {"status": "completed", "output": items, "usage": _openai_usage(turn, "input", "output")}
    events: list[Json] = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}}
    ]
    for index, item in enumerate(items):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item})
        if item["type"] == "message":
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            events[-1]["item"] = item | {"content": [item["content"][0] | {"text": ""}]}
            events.append({"type": "response.output_text.delta", "delta": turn.text} | place)
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _chat(call: Call, turn: Turn) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": turn.text}
    if turn.tool:
        function = {"name": turn.tool[0], "arguments": json.dumps(turn.tool[1])}
        message["tool_calls"] = [
            {"index": 0, "id": f"call_{turn.id}", "type": "function", "function": function}
        ]
    end = {"index": 0, "finish_reason": "tool_calls" if turn.tool else "stop"}
    usage = {"usage": _openai_usage(turn, "prompt", "completion")}
    head = {"id": f"chatcmpl_{turn.id}", "object": "chat.completion.chunk", "created": 0, "model": call.model}
    events: list[Json] = [
        head | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        head | {"choices": [end | {"delta": {}}]},
        head | {"choices": []} | usage,
    ]
    return head | {"object": "chat.completion", "choices": [end | {"message": message}]} | usage, events


def _openai_usage(turn: Turn, sent: str, received: str) -> Json:
    tokens = turn.tokens
    return {
        f"{sent}_tokens": tokens.input,
        f"{sent}_tokens_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
        },
        f"{received}_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
    } | _cost(tokens)


def _gemini(call: Call, turn: Turn) -> tuple[Json, list[Json]]:
    parts: list[Json] = [{"text": turn.text}] if turn.text or not turn.tool else []
    if turn.tool:
        parts.append({"functionCall": {"id": f"call_{turn.id}", "name": turn.tool[0], "args": turn.tool[1]}})
    usage = {
        "promptTokenCount": turn.tokens.input,
        "cachedContentTokenCount": turn.tokens.cache_read,
        "candidatesTokenCount": turn.tokens.output,
        "totalTokenCount": turn.tokens.input + turn.tokens.output,
    } | _cost(turn.tokens)
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    whole = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": call.model}
    return whole, [whole]


def _cost(tokens: Tokens) -> Json:
    """A turn of no tokens states that it is free, or it would look like one that was not metered."""
    return {} if tokens.input or tokens.output else {"cost": 0}


_PROTOCOLS = {"messages": _messages, "responses": _responses, "chat": _chat, "gemini": _gemini}
