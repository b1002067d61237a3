"""Keeps a call from reaching the web through the provider.

The whole request is walked, so a tool or a link is found wherever it stands. Tools and data must be of a kind
that is known to be safe. Any other field passes, so that agents and providers can add ordinary ones.
"""

import re
from functools import lru_cache
from typing import Any, Literal

from runner.gateway.calls import Call, Refusal, mappings, strings
from runner.text import one_line

# The agent runs these itself, or they only search among its own. Any other tool may reach the web.
_OWN_TOOL = re.compile(
    r"function|custom|namespace|local_shell|shell|apply_patch|computer(_use(_preview)?)?|tool_search\w*"
    r"|(bash|text_editor|memory|wait|computer|computer_toolset|browser_toolset)_\d{8}"
)
_OWN_GEMINI_TOOLS = {"functionDeclarations", "function_declarations", "computerUse", "computer_use"}
# These only point to a tool, which is checked where it is defined.
_TOOL_POINTERS = ("tool_reference", "tool_definition")
# A known tool of the provider's is also refused where no tool is expected.
_HOSTED_TYPE = re.compile(r"web_(search|fetch)|code_(execution|interpreter)|file_search|mcp")
_SEARCHING_MODEL = re.compile(r"-search(-|$)|:online|deep-research|(^|/)(sonar|compound)\b|@preset/", re.I)
_ADDRESS = re.compile(r"\s*[a-z][a-z\d+.-]*://\S+\s*", re.IGNORECASE)

_Kind = Literal["opaque", "text", "link", "stored", "tools", "tool", "model", "web", "other"]
# What a field holds, by its name in snake case. The first match decides.
_KINDS: dict[_Kind, str] = {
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
_STORED_SETUPS = ("prompt", "container", "preset")


def searches_the_web(model: str) -> bool:
    return bool(_SEARCHING_MODEL.search(model))


def keep_off_the_web(call: Call) -> None:
    """Takes the provider's own tools out of the call, and raises Refusal if that is not enough."""
    if searches_the_web(call.model):
        raise _refusal(f"the model {call.model}")
    for key in _STORED_SETUPS:
        if call.body.get(key):
            raise _refusal(f"the stored `{key}`")
    walk = _Walk(call)
    walk.visit(call.body)
    if not walk.removed:
        return
    forced = set(strings(call.body.get("tool_choice"))) - call.tools.keys()
    # Without its tool, the model would make up an answer, and the agent would take it for search results.
    if not walk.has_own_tool or forced.intersection(walk.removed):
        raise _refusal(f"the tool {walk.removed[0]}")


class _Walk:
    def __init__(self, call: Call) -> None:
        self._call = call
        self.removed: list[str] = []
        self.has_own_tool = False

    def visit(self, value: Any, is_message: bool = False) -> None:
        if isinstance(value, list):
            for item in value:
                self.visit(item, is_message)
        elif isinstance(value, dict):
            if isinstance(kind := value.get("type"), str) and _HOSTED_TYPE.match(kind):
                raise _refusal(f"the tool {kind}")
            for key in list(value):
                self._visit_field(value, key, is_message)
        # Servers fetch media from fields of many names, such as `file_data` and `video`.
        elif is_message and isinstance(value, str) and _ADDRESS.fullmatch(value):
            raise _refusal("data given by its address")

    def _visit_field(self, parent: dict[str, Any], key: str, is_message: bool) -> None:
        value, kind = parent[key], _kind_of(key)
        if kind == "opaque" or value in (None, False, "", []):
            return
        if (kind == "text" and _is_text(value)) or (is_message and _is_agents_own(parent, key)):
            return
        if kind == "stored" or (kind == "link" and _links_out(value)):
            raise _refusal(f"data given by `{key}`")
        if kind == "model" and any(map(searches_the_web, strings(value))):
            raise _refusal("a model that searches")
        if kind == "tool" and not all(map(_is_own_or_pointer, mappings(value))):
            raise _refusal("a tool that is added in the conversation")
        if kind == "web" and not is_message:
            self.removed.append(key)
            del parent[key]
            return
        if kind == "tools" and (key == "tools" or mappings(value)):
            parent[key] = value = self._own_tools(value)
        self.visit(value, is_message or key == self._call.history_key)

    def _own_tools(self, offered: Any) -> list[dict[str, Any]]:
        kept = []
        # Some servers take a bare name for a tool of their own.
        self.removed += strings(offered) if _is_text(offered) else []
        for tool in mappings(offered):
            if self._call.protocol == "gemini":
                own = {key: value for key, value in tool.items() if key in _OWN_GEMINI_TOOLS}
                self.removed += [key for key in tool if key not in own]
            else:
                own = tool if _is_own(tool) else {}
                self.removed += [] if own else strings([tool.get("type", "of no type"), tool.get("name")])
            if own:
                kept.append(own)
                self.has_own_tool |= own.get("type") != "namespace"
        return kept


@lru_cache(1024)
def _kind_of(key: str) -> _Kind:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[-100:]).lower()
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), "other")


def _is_agents_own(parent: dict[str, Any], key: str) -> bool:
    """These names are also used for parts of the protocols, so they count only in their own block."""
    is_function_response = key == "response" and "name" in parent
    own = ("input", "tool_use"), ("data", "text"), ("source", "search_result")
    return is_function_response or (key, parent.get("type")) in own


def _is_text(value: Any) -> bool:
    return all(isinstance(item, str) for item in (value if isinstance(value, list) else [value]))


def _links_out(value: Any) -> bool:
    links = value if isinstance(value, list) else [value]
    return any(isinstance(link, str) and not link.startswith("data:") for link in links)


def _is_own(tool: dict[str, Any]) -> bool:
    if any(place.get("type") != "local" for place in mappings(tool.get("environment"))):
        return False
    if tool.get("type") == "video_read":
        return tool.get("execution") == "client"
    if not tool.get("type"):
        return "name" in tool or "function" in tool
    return bool(_OWN_TOOL.fullmatch(str(tool["type"])))


def _is_own_or_pointer(tool: dict[str, Any]) -> bool:
    return tool.get("type") in _TOOL_POINTERS or _is_own(tool)


def _refusal(what: str) -> Refusal:
    return Refusal(
        400, f"{one_line(what, 80)} may have the provider reach the web, which needs `network: open`."
    )
