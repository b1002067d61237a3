"""Plays a script as a model: it picks the conversation, finds the step, and fits it to the agent's tools."""

import asyncio
import json
import re
import shlex
from collections import Counter
from dataclasses import dataclass

from runner.gateway.calls import Call, ModelReply, Refusal, error_reply, strings_in
from runner.gateway.script import Conversation, Script, ScriptStep, Tokens
from runner.gateway.scripted_replies import ScriptedTurn, ToolCall, render

# The id of each tool call holds the number of its playback, and agents send those ids back.
_PLAYBACK_IN_ID = re.compile(r"call_scripted_(\d+)_")
# These agents offer tools in every call but their side calls: those for titles, summaries and the like.
_AGENTS_WITH_SIDE_CALLS = re.compile(r"claude-cli|codex|GeminiCLI")
_SIDE_CALL_TURN = ScriptedTurn(
    "aside", "This request offers no tools, so the script was not played.", Tokens(input=0, output=0)
)
# mini-swe-agent ends when a command prints this.
_MINI_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_SHORTEST_SUMMARY = 10
_SHELL_TOOLS = ("Bash", "bash", "shell_command", "run_shell_command", "execute_command", "execute_bash")


@dataclass
class _Playback:
    """Ties one of the agent's conversations to the script's conversation that answers it."""

    # The index in `ScriptedModel._conversations`.
    conversation: int
    prompt: str
    # How many replies the agent's conversation already had when this playback began.
    first_turn: int


class ScriptedModel:
    """Answers one trial's calls from a script.

    A request's own history says how far its conversation has come, so parallel conversations never mix.
    """

    def __init__(self, script: Script) -> None:
        self._script = script
        self._conversations = list(script.conversations)
        if script.steps:
            self._conversations.append(Conversation(steps=script.steps, repeat=True))
        self._playbacks: list[_Playback] = []
        # How often each `fault` step has been played, by the indexes of its conversation and of the step.
        self._fault_counts: Counter[tuple[int, int]] = Counter()

    async def __call__(self, call: Call) -> ModelReply:
        is_side_call = not call.tools and _AGENTS_WITH_SIDE_CALLS.search(call.headers.get("user-agent", ""))
        if call.only_counts_tokens or is_side_call:
            return render(call, _SIDE_CALL_TURN)
        number = self._continued_playback(call)
        playback = self._new_playback(call) if number is None else self._playbacks[number]
        needs_tools = any(step.calls_tool for step in self._conversations[playback.conversation].steps)
        if needs_tools and not call.tools:
            return render(call, _SIDE_CALL_TURN)

        turn = len(call.turn_starts) - playback.first_turn
        step = self._step_at(playback.conversation, turn)
        # After a fault the same request comes again, and must still find its conversation unplayed.
        if number is None and not step.fault:
            number = len(self._playbacks)
            self._playbacks.append(playback)
        await asyncio.sleep(step.delay or 0)
        if step.fault:
            reply = error_reply(step.fault, step.say or "A scripted fault.")
            if step.retry_after is not None:
                reply.headers = {"retry-after": f"{step.retry_after:g}"}
            return reply
        tokens = step.usage or self._script.usage
        turn_id = f"scripted_{number}_{turn}"
        return render(call, ScriptedTurn(turn_id, step.say or "", tokens, _tool_call(call, step)))

    def _continued_playback(self, call: Call) -> int | None:
        """Returns the number of the playback that this call continues, by its ids or else by its prompt."""
        turn_starts = call.turn_starts
        if not turn_starts:
            return None
        in_id = _PLAYBACK_IN_ID.search(" ".join(strings_in(call.history[turn_starts[0] :])))
        if in_id and int(in_id[1]) < len(self._playbacks):
            return int(in_id[1])
        prompt = call.prompt
        for number, playback in reversed(list(enumerate(self._playbacks))):
            if playback.prompt == prompt and playback.first_turn < len(turn_starts):
                return number
        return None

    def _new_playback(self, call: Call) -> _Playback:
        """Picks the first conversation that fits the call. Those with `when` or `provider` come first."""
        prompt = call.prompt
        # aider puts made-up exchanges before the user's own message.
        whole_text = "\n".join([prompt, *strings_in(call.history)])
        played = {playback.conversation for playback in self._playbacks}
        specific = []
        general = []
        for index, conversation in enumerate(self._conversations):
            is_available = conversation.repeat or index not in played
            fits = conversation.when in whole_text and conversation.provider in (None, call.provider)
            if not (is_available and fits):
                continue
            if conversation.when or conversation.provider:
                specific.append(index)
            else:
                general.append(index)
        candidates = specific + general
        if not candidates:
            raise Refusal(
                400, "the script has no conversation left for this prompt. Add one, or `repeat: true`."
            )
        return _Playback(candidates[0], prompt, first_turn=len(call.turn_starts))

    def _step_at(self, conversation: int, turn: int) -> ScriptStep:
        """Returns the step for a turn, or a fault that is due before it. A fault does not use up a turn.

        Past the end of the conversation, the last step repeats unless it calls a tool.
        """
        steps = self._conversations[conversation].steps
        turns_to_skip = turn
        for index, step in enumerate(steps):
            if not step.fault:
                if turns_to_skip == 0:
                    return step
                turns_to_skip -= 1
            elif turns_to_skip == 0 and self._fault_counts[conversation, index] < step.times:
                self._fault_counts[conversation, index] += 1
                return step
        return ScriptStep(say="Done.") if steps[-1].calls_tool else steps[-1]


def _tool_call(call: Call, step: ScriptStep) -> ToolCall | None:
    if step.tool:
        return ToolCall(step.tool, step.arguments or {})
    if step.run is not None:
        return _shell_call(call, step.run)
    # Two agents can end only through a tool, so a step that only speaks calls that tool.
    text = step.say or ""
    if "submit_and_exit" in call.tools:
        return ToolCall("submit_and_exit", {"summary": text.ljust(_SHORTEST_SUMMARY), "verified": True})
    if list(call.tools) == ["bash"] and _MINI_SUBMIT in call.prompt:
        return _shell_call(call, f"printf '%s\\n' {_MINI_SUBMIT} {shlex.quote(text)}")
    return None


def _shell_call(call: Call, command: str) -> ToolCall:
    """Returns a call that runs the command, through whichever known shell tool the agent offers."""
    codex_arguments = {"cmd": command, "yield_time_ms": 30_000}
    known_forms = [
        *(ToolCall(name, {"command": command}) for name in _SHELL_TOOLS),
        ToolCall("terminal", {"command": command, "security_risk": "LOW"}),
        ToolCall("exec_command", codex_arguments),
        ToolCall("run_commands", {"commands": [command]}),
        ToolCall("exec", f"text(await tools.exec_command({json.dumps(codex_arguments)}))"),
    ]
    offered = call.tools
    for form in known_forms:
        if form.name in offered:
            return form
    raise Refusal(400, f"`run` knows none of the tools {', '.join(offered)}. Use `tool` and `arguments`.")
