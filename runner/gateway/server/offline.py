"""Keeps a call from reaching the web through the provider.

A provider can reach the web with a hosted tool (one that it runs itself), a model that searches, or a link to
data that it fetches. The whole request is searched, so these are found wherever they stand. Tools and data
must be of a kind that is known to be safe. Any other field passes, so that new ordinary ones keep working.
"""

import re
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Literal

from runner.gateway.calls import Call, JsonObject, Refusal, as_list, objects_in, strings_in
from runner.text import one_line

# The agent runs these tools itself, or they only search the agent's tools. Any other may reach the web.
_AGENT_TOOL_TYPE = re.compile(
    r"function|custom|namespace|local_shell|shell|apply_patch|computer(_use(_preview)?)?|tool_search\w*"
    r"|(bash|text_editor|memory|wait|computer|computer_toolset|browser_toolset)_\d{8}"
)
_GEMINI_AGENT_TOOLS = {"functionDeclarations", "function_declarations", "computerUse", "computer_use"}
# These only point to a tool, which is checked where it is defined.
_TOOL_POINTERS = ("tool_reference", "tool_definition")
# These known hosted tools are refused even in a field where no tool is expected.
_HOSTED_TOOL_TYPE = re.compile(r"web_(search|fetch)|code_(execution|interpreter)|file_search|mcp")
_SEARCHING_MODEL = re.compile(r"-search(-|$)|:online|deep-research|(^|/)(sonar|compound)\b|@preset/", re.I)
_ADDRESS = re.compile(r"\s*[a-z][a-z\d+.-]*://\S+\s*", re.IGNORECASE)

_FieldKind = Literal["opaque", "text", "link", "stored", "tools", "tool", "model", "web", "other"]
# What a field holds, by its name in snake case. The first match decides.
_FIELD_KINDS: dict[_FieldKind, str] = {
    # The agent's own JSON, such as schemas and its tools' arguments. The provider acts on nothing in it.
    "opaque": r"(\w+_)?(schema|metadata)|parameters|properties|input_examples|arguments|args|actions?"
    r"|operation|citations|annotations|labels",
    "text": r"(\w+_)?text|content|output|input|thinking|reasoning(_content)?|summary|refusal|instructions"
    r"|system|title|description|name|context|stdout|stderr",
    "link": r"(\w+_)?ur[li]s?",
    "stored": r"(\w+_)?file_ids?|vector_store_ids|cached_content",
    "tools": r"(\w+_)?tools(ets)?",
    "tool": r"tool|definition",
    "model": r"models?",
    "web": r"(?!disable)(\w+_)?(web|search|mcp|plugins|grounding|data_sources|connectors)(_\w+)?",
}
# At the top of a request, these name a prompt or a container that the provider keeps, with its tools.
_STORED_CONFIG_KEYS = ("prompt", "container", "preset")
# Each pair is a type of block, and the field in which that type holds the agent's own data.
_AGENT_DATA_FIELDS = (("tool_use", "input"), ("text", "data"), ("search_result", "source"))
# Only the end of a longer key is looked at, which bounds the time that the patterns take.
_LONGEST_KEY = 100


def searches_the_web(model: str) -> bool:
    return bool(_SEARCHING_MODEL.search(model))


def keep_off_the_web(call: Call, harmless: list[Any] | None = None) -> None:
    """Removes the hosted tools from a call, and raises Refusal if that is not enough.

    `harmless` has messages that need not be searched again, by their position. It is brought up to date.
    """
    if searches_the_web(call.model):
        raise _refusal(f"the model {call.model}")
    for key in _STORED_CONFIG_KEYS:
        if call.body.get(key):
            raise _refusal(f"the stored `{key}`")
    request_filter = _RequestFilter(call, [] if harmless is None else harmless)
    request_filter.visit(call.body)
    removed = request_filter.removed
    if not removed:
        return
    forced_tools = set(strings_in(call.body.get("tool_choice"))) - call.tools.keys()
    # Without its tool, the model would make up an answer, and the agent would take it for search results.
    if not request_filter.has_agent_tool or forced_tools.intersection(removed):
        raise _refusal(f"the tool {removed[0]}")


class _RequestFilter:
    """Walks a request. It removes hosted tools in place, and raises Refusal for what it cannot remove."""

    def __init__(self, call: Call, harmless: list[Any]) -> None:
        self._call = call
        self._harmless = harmless
        self._tool_lists = 0
        # The types and names of the tools that have been removed.
        self.removed: list[str] = []
        self.has_agent_tool = False

    def visit(self, value: Any, in_messages: bool = False) -> None:
        if isinstance(value, list):
            for item in value:
                self.visit(item, in_messages)
        elif isinstance(value, dict):
            type_name = value.get("type")
            if isinstance(type_name, str) and _HOSTED_TOOL_TYPE.match(type_name):
                raise _refusal(f"the tool {type_name}")
            for key in list(value):
                self._visit_field(value, key, in_messages)
        # Servers fetch media from fields of many names, such as `file_data` and `video`.
        elif in_messages and isinstance(value, str) and _ADDRESS.fullmatch(value):
            raise _refusal("data given by its address")

    def _visit_field(self, parent: JsonObject, key: str, in_messages: bool) -> None:
        value = parent[key]
        kind = _kind_of(key)
        if kind == "opaque" or value in (None, False, "", []):
            return
        if (kind == "text" and _is_text(value)) or (in_messages and _is_agent_data(parent, key)):
            return
        if kind == "stored" or (kind == "link" and _links_out(value)):
            raise _refusal(f"data given by `{key}`")
        if kind == "model" and any(map(searches_the_web, strings_in(value))):
            raise _refusal("a model that searches")
        if kind == "tool" and not all(map(_is_agent_tool_or_pointer, objects_in(value))):
            raise _refusal("a tool that is added in the conversation")
        if kind == "web" and not in_messages:
            self.removed.append(key)
            del parent[key]
            return
        if kind == "tools" and (key == "tools" or objects_in(value)):
            self._tool_lists += 1
            parent[key] = self._without_hosted_tools(value)
        if parent is self._call.body and key == self._call.history_key and isinstance(value, list):
            self._visit_messages(value)
        else:
            self.visit(parent[key], in_messages or key == self._call.history_key)

    def _visit_messages(self, messages: list[Any]) -> None:
        """Each call repeats the conversation, and comparing a message is much quicker than searching it."""
        harmless = []
        for message, known in zip_longest(messages, self._harmless[: len(messages)]):
            tool_lists = self._tool_lists
            if message != known:
                self.visit(message, in_messages=True)
            # A message that offers tools counts towards what the whole request may do.
            harmless.append(message if self._tool_lists == tool_lists else None)
        self._harmless[:] = harmless

    def _without_hosted_tools(self, offered: Any) -> list[JsonObject]:
        # Some servers take a bare name for a hosted tool.
        if _is_text(offered):
            self.removed += strings_in(offered)
        kept = []
        for tool in objects_in(offered):
            if agent_part := self._agent_part(tool):
                kept.append(agent_part)
                self.has_agent_tool |= agent_part.get("type") != "namespace"
        return kept

    def _agent_part(self, tool: JsonObject) -> JsonObject:
        """Returns as much of an entry in `tools` as the agent runs itself, and notes the rest as removed."""
        if self._call.protocol == "gemini":
            # One entry holds several tools, each under its own key.
            self.removed += [key for key in tool if key not in _GEMINI_AGENT_TOOLS]
            return {key: value for key, value in tool.items() if key in _GEMINI_AGENT_TOOLS}
        if _is_agent_tool(tool):
            return tool
        self.removed += strings_in([tool.get("type", "of no type"), tool.get("name")])
        return {}


# A long conversation has the same few keys thousands of times.
@lru_cache(1024)
def _kind_of(key: str) -> _FieldKind:
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[-_LONGEST_KEY:]).lower()
    for kind, pattern in _FIELD_KINDS.items():
        if re.fullmatch(pattern, snake_case):
            return kind
    return "other"


def _is_agent_data(block: JsonObject, key: str) -> bool:
    """Whether a field of a message holds the agent's own data, on which the provider does not act.

    The protocols use the same keys for other things too, so each counts only in its own type of block.
    """
    is_function_response = key == "response" and "name" in block
    return is_function_response or (block.get("type"), key) in _AGENT_DATA_FIELDS


def _is_text(value: Any) -> bool:
    return all(isinstance(item, str) for item in as_list(value))


def _links_out(value: Any) -> bool:
    return any(isinstance(link, str) and not link.startswith("data:") for link in as_list(value))


def _is_agent_tool(tool: JsonObject) -> bool:
    if any(environment.get("type") != "local" for environment in objects_in(tool.get("environment"))):
        return False
    if tool.get("type") == "video_read":
        return tool.get("execution") == "client"
    if not tool.get("type"):
        return "name" in tool or "function" in tool
    return bool(_AGENT_TOOL_TYPE.fullmatch(str(tool["type"])))


def _is_agent_tool_or_pointer(tool: JsonObject) -> bool:
    return tool.get("type") in _TOOL_POINTERS or _is_agent_tool(tool)


def _refusal(what: str) -> Refusal:
    return Refusal(
        400, f"{one_line(what, 80)} may have the provider reach the web, which needs `network: open`."
    )
