"""Parses an agent's stdout into events and a final message, with one parser for each output format.

Output is parsed as it arrives, so that each event gets its real time.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from pydantic_core import from_json

from runner.results import Event, Stop
from runner.text import printable, tail

OutputFormat = Literal["text", "events", "claude", "codex", "mini-swe-agent", "gemini", "cline"]
# A longer line is skipped.
MAX_LINE_BYTES = 8 << 20
# Of a longer text, only the end is kept.
MAX_TEXT = 1 << 16


@contextmanager
def ignoring_bad_output() -> Iterator[None]:
    """Suppresses every exception but an OSError, since nothing that an agent prints may end its trial."""
    try:
        yield
    except OSError:
        raise
    except Exception:
        return


class OutputParser:
    """Parses the output of one process as plain text, whose end is the final message.

    The parsers of other formats derive from this class. Their `emit_` methods take values of any type, since
    the values come from the agent.
    """

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._pending = bytearray()
        self.final_message = ""
        # This is set if the program reports that it failed. Its exit code may still be 0.
        self.stop: Stop | None = None

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk
        if len(self._pending) > MAX_TEXT:
            # The ellipsis lets the rest of a secret be found, if the cut goes through one.
            self._pending[: 3 - MAX_TEXT] = "…".encode()

    def finish(self) -> None:
        self.final_message = printable(bytes(self._pending)).strip()
        self.emit_message(self.final_message)

    def emit_event(self, kind: str, **data: Any) -> None:
        self._emit(Event(ts=int(time.time() * 1000), event=kind, data=data))

    def emit_message(self, text: Any, kind: str = "message") -> None:
        if text := as_text(text):
            self.emit_event(kind, role="assistant", text=text)

    def emit_tool_call(self, identifier: Any, name: Any, arguments: Any) -> None:
        arguments = arguments if _can_be_stored(arguments) else {"input": as_text(arguments)}
        self.emit_event("tool_call", id=as_text(identifier), name=as_text(name), arguments=arguments)

    def emit_tool_result(self, identifier: Any, text: Any, is_error: Any) -> None:
        self.emit_event("tool_result", id=as_text(identifier), text=as_text(text), is_error=bool(is_error))

    def fail(self, why: Any, stop: Stop = "crashed") -> None:
        self.final_message = ""
        self.stop = stop
        self.emit_event("error", text=as_text(why))


class JsonLinesParser(OutputParser):
    """Parses one JSON object a line. It skips a line that is cut, too long or of an unknown shape."""

    def feed(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._pending += end
            self._read_pending()
        if len(self._pending) <= MAX_LINE_BYTES:
            self._pending += rest

    def finish(self) -> None:
        self._read_pending()

    def parse_line(self, line: Any) -> None:
        raise NotImplementedError

    def _read_pending(self) -> None:
        line = self._pending
        self._pending = bytearray()
        if line.startswith(b"{") and len(line) <= MAX_LINE_BYTES:
            with ignoring_bad_output():
                self.parse_line(json.loads(line.decode(errors="replace")))


class _EventsParser(JsonLinesParser):
    """Parses lines that are Airlock's own events already, with their data beside `event`."""

    def parse_line(self, line: Any) -> None:
        match line["event"]:
            case "message" | "reasoning":
                self.emit_message(line["text"], line["event"])
            case "tool_call":
                self.emit_tool_call(line["id"], line["name"], line.get("arguments", {}))
            case "tool_result":
                self.emit_tool_result(line["id"], line.get("text"), line.get("is_error"))
            case "final":
                self.final_message = as_text(line["text"]).strip()


class _ClaudeParser(JsonLinesParser):
    """Parses the output of `claude --output-format stream-json`."""

    def parse_line(self, line: Any) -> None:
        if line["type"] in ("assistant", "user"):
            for block in line["message"]["content"]:
                if block["type"] == "tool_use":
                    self.emit_tool_call(block["id"], block["name"], block["input"])
                elif block["type"] == "tool_result":
                    self.emit_tool_result(block["tool_use_id"], block.get("content"), block.get("is_error"))
                elif line["type"] == "assistant":
                    self.emit_message(block.get("thinking"), "reasoning")
                    self.emit_message(block.get("text"))
        elif line["type"] == "result":
            limits: dict[str, Stop] = {"error_max_turns": "iterations", "error_max_budget_usd": "budget"}
            # After an API failure the subtype is still `success`, and the error stands as the result.
            if line.get("is_error") or line["subtype"] != "success":
                self.fail(line.get("result") or line["subtype"], limits.get(line["subtype"], "crashed"))
            else:
                self.final_message = as_text(line.get("result"))
                self.stop = None
            for denial in line.get("permission_denials") or []:
                self.emit_event("error", text=f"permission to use {as_text(denial['tool_name'])} was denied")


class _CodexParser(JsonLinesParser):
    """Parses the output of `codex exec --json`."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        super().__init__(emit)
        self._started: set[str] = set()
        self._last_message = ""

    def parse_line(self, line: Any) -> None:
        if line["type"] == "turn.failed":
            self.fail(line["error"]["message"])
        elif line["type"] == "turn.completed":
            self.final_message = self._last_message
        elif line["type"] in ("item.started", "item.completed"):
            self._read_item(dict(line["item"]), line["type"] == "item.completed")

    def _read_item(self, item: dict[str, Any], is_done: bool) -> None:
        identifier, kind, status = item.pop("id"), item.pop("type"), item.pop("status", None)
        if kind == "agent_message" and is_done:
            self._last_message = as_text(item["text"])
            self.emit_message(self._last_message)
        elif kind == "reasoning" and is_done:
            self.emit_message(item["text"], "reasoning")
        elif kind not in ("agent_message", "reasoning", "error"):
            outputs = [item.pop(key, None) for key in ("aggregated_output", "result", "error")]
            code = item.pop("exit_code", None)
            if identifier not in self._started:
                self._started.add(identifier)
                self.emit_tool_call(identifier, kind, item)
            if is_done:
                self._started.discard(identifier)
                self.emit_tool_result(
                    identifier, next(filter(None, outputs), ""), code or status in ("failed", "declined")
                )


class _MiniSweAgentParser(JsonLinesParser):
    """Parses the messages of mini-swe-agent's trajectory, which its agent file prints one to a line."""

    def parse_line(self, line: Any) -> None:
        extra = line.get("extra") or {}
        # With its own class for the Responses API, it stores that API's replies and items as they are.
        if line.get("type") == "function_call_output":
            line = {"role": "tool", "tool_call_id": line["call_id"], "content": line["output"]}
        elif line.get("object") == "response":
            texts = [part for item in line["output"] if item["type"] == "message" for part in item["content"]]
            line = {"role": "assistant", "content": texts}
        if line["role"] == "assistant":
            self.emit_message(line.get("reasoning_content"), "reasoning")
            self.emit_message(line.get("content"))
            for action in extra.get("actions", []):
                self.emit_tool_call(action.get("tool_call_id"), "bash", {"command": action["command"]})
        elif line["role"] == "tool":
            self.emit_tool_result(
                line["tool_call_id"], extra.get("raw_output", line["content"]), extra.get("returncode")
            )
        elif line["role"] == "exit" and extra["exit_status"] == "Submitted":
            self.final_message = as_text(extra["submission"]).strip()
            self.emit_message(self.final_message)
        elif line["role"] == "exit":
            self.fail(
                line["content"], "iterations" if extra["exit_status"] == "LimitsExceeded" else "crashed"
            )


class _GeminiParser(JsonLinesParser):
    """Parses the JSON stream of the Gemini CLI, which sends each message in pieces."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        super().__init__(emit)
        self._open_message = ""
        # This is the last message since the last tool call.
        self._last_message = ""
        self._has_shown_error = False

    def parse_line(self, line: Any) -> None:
        if line["type"] == "message":
            # Its one `user` message is an echo of the prompt.
            self._open_message = as_text(
                self._open_message + (line["content"] if line["role"] == "assistant" else "")
            )
        elif line["type"] == "tool_use":
            self._end_message()
            self._last_message = ""
            self.emit_tool_call(line["tool_id"], line["tool_name"], line["parameters"])
        elif line["type"] == "tool_result":
            why = (line.get("error") or {}).get("message")
            self.emit_tool_result(line["tool_id"], line.get("output") or why, line["status"] != "success")
        elif line["type"] == "error":
            self._end_message()
            self.emit_event("error", text=as_text(line["message"]))
            self._has_shown_error = True
            # The result that follows this error still reports a success.
            if line["message"] == "Maximum session turns exceeded":
                self.stop = "iterations"
        elif line["type"] == "result":
            self._end_message()
            self._read_result(line["status"], line.get("error") or {})

    def finish(self) -> None:
        super().finish()
        self._end_message()

    def _read_result(self, status: Any, error: Any) -> None:
        if status == "success":
            self.final_message = "" if self.stop else self._last_message
        elif not error and self._has_shown_error:
            # After an empty or blocked reply, only the earlier event gives the reason.
            self.stop = "crashed"
        else:
            self.fail(
                error.get("message"), "iterations" if "TurnLimit" in error.get("type", "") else "crashed"
            )

    def _end_message(self) -> None:
        self.emit_message(self._open_message)
        self._last_message = self._open_message or self._last_message
        self._open_message = ""


class _ClineParser(JsonLinesParser):
    """Parses the JSON output of the Cline CLI."""

    def parse_line(self, line: Any) -> None:
        if line["type"] == "run_result":
            self._read_result(line["finishReason"], as_text(line.get("text")))
        elif line["type"] == "agent_event":
            event = line["event"]
            match event["type"], event.get("contentType"):
                case "content_start", "tool":
                    self.emit_tool_call(event.get("toolCallId"), event["toolName"], event.get("input"))
                case "content_end", "tool":
                    self._read_tool_result(event.get("toolCallId"), event.get("output"), event.get("error"))
                case "content_end", _:
                    self.emit_message(event.get("reasoning"), "reasoning")
                    self.emit_message(event.get("text"))
                # The result repeats any other error.
                case "error", _ if event["recoverable"]:
                    self.emit_event("error", text=as_text(event["error"]["message"]))

    def _read_result(self, reason: Any, text: str) -> None:
        if reason != "completed":
            self.fail(text or reason, "iterations" if reason == "max_iterations" else "crashed")
        elif text.startswith(("Submission recorded (verified): ", "Submission recorded (unverified): ")):
            # This is the reply of the tool `submit_and_exit`, which quotes the model's summary.
            self.final_message = text.partition(": ")[2]
            self.emit_message(self.final_message)
        else:
            self.final_message = text

    def _read_tool_result(self, identifier: Any, output: Any, error: Any) -> None:
        # Its own tools report on each command or file apart, and set no `error` when one of those fails.
        parts = output if isinstance(output, list) else [output]
        if error or not all(isinstance(part, dict) and {"query", "success"} <= part.keys() for part in parts):
            self.emit_tool_result(identifier, error or output, error)
            return
        texts = [as_text(part[key]) for part in parts for key in ("result", "error") if part.get(key)]
        self.emit_tool_result(identifier, "\n".join(texts), not all(part["success"] for part in parts))


def _can_be_stored(arguments: Any) -> bool:
    """Tells whether a tool's arguments can be read back. Half a surrogate pair or deep nesting cannot."""
    line = json.dumps({"data": {"arguments": arguments}})
    try:
        from_json(line)
    except ValueError:
        return False
    return isinstance(arguments, dict) and len(line) <= 16 * MAX_TEXT


def as_text(value: Any) -> str:
    """Returns any JSON value, or a list of content blocks, as printable text of a limited length."""
    if isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
        value = "\n".join(str(part.get("text", f"[{part['type']}]")) for part in value)
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value)
    return printable(text) if len(text) <= MAX_TEXT else tail(text, MAX_TEXT)


PARSERS: dict[OutputFormat, type[OutputParser]] = {
    "text": OutputParser,
    "events": _EventsParser,
    "claude": _ClaudeParser,
    "codex": _CodexParser,
    "mini-swe-agent": _MiniSweAgentParser,
    "gemini": _GeminiParser,
    "cline": _ClineParser,
}
