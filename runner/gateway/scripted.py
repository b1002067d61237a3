"""Plays a script: picks the conversation, finds the step, and fits it to the agent's tools."""

import asyncio
import json
import re
import shlex
from collections import Counter
from dataclasses import dataclass
from typing import Any

from runner.gateway.calls import Call, Refusal, Reply, error_reply, strings
from runner.gateway.script import Conversation, Script, Step, Tokens
from runner.gateway.scripted_replies import Turn, render

_PLAY_IN_ID = re.compile(r"call_scripted_(\d+)_")
# These programs offer tools in every conversation but those for titles, summaries and the like.
_TOOL_USERS = re.compile(r"claude-cli|codex|GeminiCLI")
_ASIDE = Turn(
    "aside", "This request offers no tools, so the script was not played.", Tokens(input=0, output=0)
)
_MINI_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_SHELL_TOOLS = ("Bash", "bash", "shell_command", "run_shell_command", "execute_command", "execute_bash")


@dataclass
class _Play:
    """One playing of one of the script's conversations."""

    conversation: int
    prompt: str
    first_turn: int


class ScriptedModel:
    """One trial's. A request's own history says how far its conversation is, so parallel ones never mix."""

    def __init__(self, script: Script) -> None:
        self.script = script
        fallback = [Conversation(steps=script.steps, repeat=True)] if script.steps else []
        self.conversations = [*script.conversations, *fallback]
        self.plays: list[_Play] = []
        self.faults: Counter[tuple[int, int]] = Counter()

    async def __call__(self, call: Call) -> Reply:
        if call.only_counts:
            return render(call, _ASIDE)
        if not call.tools and _TOOL_USERS.search(call.headers.get("user-agent", "")):
            return render(call, _ASIDE)
        number = self._continued(call)
        play = self._choose(call) if number is None else self.plays[number]
        if not call.tools and any(step.calls_tool for step in self.conversations[play.conversation].steps):
            return render(call, _ASIDE)
        turn = len(call.turns) - play.first_turn
        step = self._step(play.conversation, turn)
        if number is None and not step.fault:
            number = len(self.plays)
            self.plays.append(play)
        await asyncio.sleep(step.delay or 0)
        if step.fault:
            pause = "" if step.retry_after is None else f"{step.retry_after:g}"
            return error_reply(step.fault, step.say or "A scripted fault.", pause)
        tokens = step.usage or self.script.usage
        return render(call, Turn(f"scripted_{number}_{turn}", step.say or "", tokens, _tool_call(call, step)))

    def _continued(self, call: Call) -> int | None:
        if not call.turns:
            return None
        named = _PLAY_IN_ID.findall(" ".join(strings(call.history[call.turns[0] :])))
        if named and int(named[0]) < len(self.plays):
            return int(named[0])
        prompt, turns = call.prompt, len(call.turns)
        alike = [n for n, play in enumerate(self.plays) if play.prompt == prompt and play.first_turn < turns]
        return alike[-1] if alike else None

    def _choose(self, call: Call) -> _Play:
        prompt, played = call.prompt, {play.conversation for play in self.plays}
        fitting = [
            (not (each.when or each.provider), index)
            for index, each in enumerate(self.conversations)
            if (each.repeat or index not in played)
            and each.when in prompt
            and each.provider in (None, call.provider)
        ]
        if not fitting:
            raise Refusal(
                400, "the script has no conversation left for this prompt. Add one, or `repeat: true`."
            )
        return _Play(min(fitting)[1], prompt, len(call.turns))

    def _step(self, conversation: int, turn: int) -> Step:
        """Faults take no turn. Past the end, the last step repeats unless it calls a tool."""
        steps = self.conversations[conversation].steps
        for index, step in enumerate(steps):
            if not step.fault:
                if not turn:
                    return step
                turn -= 1
            elif not turn and self.faults[conversation, index] < step.times:
                self.faults[conversation, index] += 1
                return step
        return Step(say="Done.") if steps[-1].calls_tool else steps[-1]


def _tool_call(call: Call, step: Step) -> tuple[str, dict[str, Any] | str] | None:
    if step.tool:
        return step.tool, step.arguments or {}
    if step.run is not None:
        return _shell_call(call, step.run)
    # Two agents can end only through a tool.
    if "submit_and_exit" in call.tools:
        return "submit_and_exit", {"summary": (step.say or "").ljust(10), "verified": True}
    if list(call.tools) == ["bash"] and _MINI_SUBMIT in call.prompt:
        return _shell_call(call, f"printf '%s\\n' {_MINI_SUBMIT} {shlex.quote(step.say or '')}")
    return None


def _shell_call(call: Call, command: str) -> tuple[str, dict[str, Any] | str]:
    codex = {"cmd": command, "yield_time_ms": 30_000}
    forms: dict[str, dict[str, Any] | str] = {name: {"command": command} for name in _SHELL_TOOLS}
    forms |= {"exec_command": codex, "run_commands": {"commands": [command]}}
    forms |= {"exec": f"text(await tools.exec_command({json.dumps(codex)}))"}
    for name in forms:
        if name in call.tools:
            return name, forms[name]
    raise Refusal(400, f"`run` knows none of the tools {', '.join(call.tools)}. Use `tool` and `arguments`.")
