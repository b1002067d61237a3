"""Turns an agent's stdout into events and a final message, as it arrives, so that each event has its time."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from pydantic_core import from_json

from runner.results import Event, Stop
from runner.text import printable, tail

Format = Literal["text", "claude", "codex", "mini-swe-agent", "gemini", "cline"]
# A longer line is skipped. A longer text keeps its end.
MAX_LINE_BYTES = 8 << 20
MAX_TEXT = 1 << 16


@contextmanager
def ignoring_bad_output() -> Iterator[None]:
    """Nothing that an agent prints may end its trial. A failed write to the disk still does."""
    try:
        yield
    except OSError:
        raise
    except Exception:
        return


class OutputParser:
    """One process's. Of plain text, the end is the final message."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._pending = bytearray()
        self.final_message = ""
        # How the program says that it ended, where that is not well. Its exit code may still be 0.
        self.stop: Stop | None = None

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk
        if len(self._pending) > MAX_TEXT:
            # The ellipsis lets the rest of a secret be found, if the cut goes through one.
            self._pending[: 3 - MAX_TEXT] = "…".encode()

    def finish(self) -> None:
        self.final_message = printable(bytes(self._pending)).strip()
        self.message(self.final_message)

    def event(self, kind: str, **data: Any) -> None:
        self._emit(Event(ts=int(time.time() * 1000), event=kind, data=data))

    def message(self, text: Any, kind: str = "message") -> None:
        if text := _text(text):
            self.event(kind, role="assistant", text=text)

    def call(self, identifier: Any, name: Any, arguments: Any) -> None:
        arguments = arguments if _can_be_stored(arguments) else {"input": _text(arguments)}
        self.event("tool_call", id=_text(identifier), name=_text(name), arguments=arguments)

    def result(self, identifier: Any, text: Any, is_error: Any) -> None:
        self.event("tool_result", id=_text(identifier), text=_text(text), is_error=bool(is_error))

    def fail(self, why: Any, stop: Stop = "crashed") -> None:
        self.final_message, self.stop = "", stop
        self.event("error", text=_text(why))


class _JsonLines(OutputParser):
    """A line that is cut, too long or of an unknown shape is passed over: output.log still has it."""

    def feed(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._pending += end
            self._read_pending()
        if len(self._pending) <= MAX_LINE_BYTES:
            self._pending += rest

    def finish(self) -> None:
        self._read_pending()

    def read(self, line: Any) -> None:
        raise NotImplementedError

    def _read_pending(self) -> None:
        line, self._pending = self._pending, bytearray()
        if line.startswith(b"{") and len(line) <= MAX_LINE_BYTES:
            with ignoring_bad_output():
                self.read(json.loads(line.decode(errors="replace")))


class _Claude(_JsonLines):
    def read(self, line: Any) -> None:
        if line["type"] in ("assistant", "user"):
            for block in line["message"]["content"]:
                if block["type"] == "tool_use":
                    self.call(block["id"], block["name"], block["input"])
                elif block["type"] == "tool_result":
                    self.result(block["tool_use_id"], block.get("content"), block.get("is_error"))
                elif line["type"] == "assistant":
                    self.message(block.get("thinking"), "reasoning")
                    self.message(block.get("text"))
        elif line["type"] == "result":
            limits: dict[str, Stop] = {"error_max_turns": "iterations", "error_max_budget_usd": "budget"}
            # After an API failure the subtype is still `success`, and the error stands as the result.
            if line.get("is_error") or line["subtype"] != "success":
                self.fail(line.get("result") or line["subtype"], limits.get(line["subtype"], "crashed"))
            else:
                self.final_message, self.stop = _text(line.get("result")), None
            for denial in line.get("permission_denials") or []:
                self.event("error", text=f"permission to use {_text(denial['tool_name'])} was denied")


class _Codex(_JsonLines):
    def __init__(self, emit: Callable[[Event], None]) -> None:
        super().__init__(emit)
        self._started: set[str] = set()
        self._said = ""

    def read(self, line: Any) -> None:
        if line["type"] == "turn.failed":
            self.fail(line["error"]["message"])
        elif line["type"] == "turn.completed":
            self.final_message = self._said
        elif line["type"] in ("item.started", "item.completed"):
            self._read_item(dict(line["item"]), line["type"] == "item.completed")

    def _read_item(self, item: dict[str, Any], is_done: bool) -> None:
        identifier, kind, status = item.pop("id"), item.pop("type"), item.pop("status", None)
        if kind == "agent_message" and is_done:
            self._said = _text(item["text"])
            self.message(self._said)
        elif kind == "reasoning" and is_done:
            self.message(item["text"], "reasoning")
        elif kind not in ("agent_message", "reasoning", "error"):
            outputs = [item.pop(key, None) for key in ("aggregated_output", "result", "error")]
            code = item.pop("exit_code", None)
            if identifier not in self._started:
                self._started.add(identifier)
                self.call(identifier, kind, item)
            if is_done:
                self._started.discard(identifier)
                self.result(
                    identifier, next(filter(None, outputs), ""), code or status in ("failed", "declined")
                )


class _Mini(_JsonLines):
    """The messages of its trajectory, one a line."""

    def read(self, line: Any) -> None:
        extra = line.get("extra") or {}
        if line["role"] == "assistant":
            self.message(line.get("reasoning_content"), "reasoning")
            self.message(line.get("content"))
            for action in extra.get("actions", []):
                self.call(action.get("tool_call_id"), "bash", {"command": action["command"]})
        elif line["role"] == "tool":
            self.result(
                line["tool_call_id"], extra.get("raw_output", line["content"]), extra.get("returncode")
            )
        elif line["role"] == "exit" and extra["exit_status"] == "Submitted":
            self.final_message = _text(extra["submission"]).strip()
            self.message(self.final_message)
        elif line["role"] == "exit":
            self.fail(
                line["content"], "iterations" if extra["exit_status"] == "LimitsExceeded" else "crashed"
            )


class _Gemini(_JsonLines):
    def __init__(self, emit: Callable[[Event], None]) -> None:
        super().__init__(emit)
        self._saying = ""

    def read(self, line: Any) -> None:
        if line["type"] == "message":
            # Its one `user` message is an echo of the prompt.
            self._saying = _text(self._saying + (line["content"] if line["role"] == "assistant" else ""))
        elif line["type"] == "tool_use":
            self._end_message()
            self.call(line["tool_id"], line["tool_name"], line["parameters"])
        elif line["type"] == "tool_result":
            why = (line.get("error") or {}).get("message")
            self.result(line["tool_id"], line.get("output") or why, line["status"] != "success")
        elif line["type"] == "result":
            self.final_message = self._end_message()
            if line["status"] != "success":
                error = line.get("error") or {}
                self.fail(
                    error.get("message"), "iterations" if "TurnLimit" in error.get("type", "") else "crashed"
                )

    def finish(self) -> None:
        super().finish()
        self._end_message()

    def _end_message(self) -> str:
        said, self._saying = self._saying, ""
        self.message(said)
        return said


class _Cline(_JsonLines):
    def read(self, line: Any) -> None:
        if line["type"] == "run_result":
            reason = line["finishReason"]
            self.final_message = _text(line.get("text"))
            if reason != "completed":
                self.fail(
                    self.final_message or reason, "iterations" if reason == "max_iterations" else "crashed"
                )
        elif line["type"] == "agent_event":
            event = line["event"]
            match event["type"], event.get("contentType"):
                case "content_start", "tool":
                    self.call(event.get("toolCallId"), event["toolName"], event.get("input"))
                case "content_end", "tool":
                    self.result(
                        event.get("toolCallId"), event.get("error") or event.get("output"), event.get("error")
                    )
                case "content_end", _:
                    self.message(event.get("reasoning"), "reasoning")
                    self.message(event.get("text"))


def _can_be_stored(arguments: Any) -> bool:
    """Not so with half of a surrogate pair, or nested too deep to be read back."""
    line = json.dumps({"data": {"arguments": arguments}})
    try:
        from_json(line)
    except ValueError:
        return False
    return isinstance(arguments, dict) and len(line) <= 16 * MAX_TEXT


def _text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
        value = "\n".join(str(part.get("text", f"[{part['type']}]")) for part in value)
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return printable(text) if len(text) <= MAX_TEXT else tail(text, MAX_TEXT)


PARSERS: dict[Format, type[OutputParser]] = {
    "text": OutputParser,
    "claude": _Claude,
    "codex": _Codex,
    "mini-swe-agent": _Mini,
    "gemini": _Gemini,
    "cline": _Cline,
}
