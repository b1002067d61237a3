"""The few changes that the gateway makes to a call: so that it is metered, and reaches no web."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from runner.gateway.calls import Call, Refusal, mappings

# Tools that the agent runs itself. Any other runs at the provider, where it may reach the web.
_OWN_TOOL = re.compile(
    r"function|custom|namespace|local_shell|shell|apply_patch|(tool_search|computer|bash|text_editor|memory)\w*"
)
_WEB_OPTIONS = ("web_search_options", "mcp_servers", "plugins", "search_parameters")
_SEARCHING_MODEL = re.compile(r"-search-|:online|deep-research")
_USAGE_ONLY = re.compile(rb'data:(?=.*"choices":\s*\[\s*\])(?=.*"usage":\s*\{)')
_LONGEST_HELD_LINE = 1 << 16


def keep_off_the_web(call: Call) -> None:
    if _SEARCHING_MODEL.search(call.model) or _links_to_the_web(call.history):
        raise Refusal(400, "this call would have the provider reach the web, which needs `network: open`.")
    for option in _WEB_OPTIONS:
        call.body.pop(option, None)
    if isinstance(call.body.get("tools"), dict):
        call.body["tools"] = [call.body["tools"]]
    offered = call.body.get("tools")
    for holder in call.tool_holders:
        holder["tools"] = [own for tool in mappings(holder["tools"]) if (own := _own_part(call, tool))]
    if offered and not call.body["tools"]:
        for key in ("tools", "tool_choice", "toolConfig"):
            call.body.pop(key, None)


def _own_part(call: Call, tool: dict[str, Any]) -> dict[str, Any]:
    if call.protocol == "gemini":
        return {key: tool[key] for key in tool.keys() & {"functionDeclarations", "function_declarations"}}
    is_hosted = any(place.get("type") != "local" for place in mappings(tool.get("environment")))
    return tool if _OWN_TOOL.fullmatch(str(tool.get("type") or "custom")) and not is_hosted else {}


def _links_to_the_web(parts: Any) -> bool:
    """Whether an image or a file is given by its address, for the provider to fetch."""
    for part in mappings(parts):
        links = [part.get(key) for key in ("url", "image_url", "file_url", "fileUri", "file_uri")]
        if any(isinstance(link, str) and not link.startswith("data:") for link in links):
            return True
        inner = ("content", "output", "parts", "source", "image_url", "fileData", "file_data")
        if any(_links_to_the_web(part[key]) for key in inner if key in part):
            return True
    return False


def ask_for_usage(call: Call) -> bool:
    """True if the reply will hold a chunk that the agent did not ask for."""
    # A background response reports its usage to a later request, which is not forwarded.
    call.body.pop("background", None)
    options = next(iter(mappings(call.body.get("stream_options"))), {})
    if call.protocol != "chat" or not call.streams or options.get("include_usage"):
        return False
    call.body["stream_options"] = options | {"include_usage": True}
    return True


async def without_usage_chunk(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """That chunk has no choices, which breaks clients that do not expect it."""
    held = b""
    async with aclosing(chunks):
        async for chunk in chunks:
            *lines, held = (held + chunk).split(b"\n")
            yield b"".join(line + b"\n" for line in lines if not _USAGE_ONLY.match(line))
            if len(held) > _LONGEST_HELD_LINE:
                yield held
                held = b""
    yield held
