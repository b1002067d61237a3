"""Counts how often an agent used each skill and MCP tool, from the tool calls in its transcript."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from runner.results import Event, ToolUse

_MAX_TOOL_NAME_LENGTH = 100


def count_tool_use(events: Iterable[Event], skills: Sequence[str], servers: Sequence[str]) -> ToolUse:
    """A call that ended in an error, or has no result, is no use."""
    use = ToolUse(skills=dict.fromkeys(skills, 0), mcp={server: {} for server in servers})
    tools = Counter[tuple[str, str]]()
    for name, arguments in _successful_calls(events):
        for skill in skills:
            use.skills[skill] += _uses_skill(name, arguments, skill)
        if found := _mcp_tool(name, arguments, servers):
            tools[found] += 1
    for (server, tool), count in tools.items():
        use.mcp[server][tool[:_MAX_TOOL_NAME_LENGTH]] = count
    return use


def _successful_calls(events: Iterable[Event]) -> Iterator[tuple[str, dict[str, object]]]:
    calls = {}
    for event in events:
        if event.event == "tool_call":
            calls[event.data.get("id")] = (str(event.data.get("name")), event.data.get("arguments") or {})
        elif event.event == "tool_result":
            call = calls.pop(event.data.get("id"), None)
            if call and not event.data.get("is_error"):
                yield call


def _uses_skill(tool: str, arguments: dict[str, object], skill: str) -> bool:
    """An agent either has a tool that loads a skill by its name, or reads the skill's file."""
    if "skill" in tool.lower() and any(str(value).lstrip("/") == skill for value in arguments.values()):
        return True
    return f"/{skill}/SKILL.md" in json.dumps(arguments, ensure_ascii=False)


def _mcp_tool(name: str, arguments: dict[str, object], servers: Sequence[str]) -> tuple[str, str] | None:
    """Returns the server and the tool of a call, whichever way an agent spells them."""
    if name == "mcp_tool_call":
        name = f"mcp__{arguments.get('server')}__{arguments.get('tool')}"
    # One server's name may be the start of another's.
    for server in sorted(servers, key=len, reverse=True):
        spelling = re.sub(r"[\W_]", ".", server, flags=re.ASCII)
        if found := re.fullmatch(rf"(?:mcp__?{spelling}(?:__?|\.)|{spelling}__)(.+)", name):
            return server, found[1]
    # With only one server, an agent may leave its name out.
    if len(servers) == 1 and (found := re.fullmatch("mcp__((?:(?!__).)+)", name)):
        return servers[0], found[1]
    return None
