"""Reads a trial's other files. Any may be missing, damaged or huge."""

import json
import os
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from runner.report.model import Routing
from runner.results import Event
from runner.text import printable

_SHORTEST_ENTRY = 240


def read_ends(path: Path | str, head: int, tail: int) -> str:
    """The first and last bytes of a file, with a line that counts those between."""
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size <= head + tail:
                return file.read(size).decode(errors="replace")
            start = file.read(head)
            file.seek(size - tail)
            return (start + _gap(size - head - tail, "bytes").encode() + file.read(tail)).decode(
                errors="replace"
            )
    except OSError:
        return ""


def excerpt(path: Path, room: int) -> str:
    return printable(read_ends(path, room // 2, room // 2))


def clip(text: str, room: int) -> str:
    if len(text) > room:
        text = text[: room // 2] + _gap(len(text) - room, "characters") + text[-room // 2 :]
    return printable(text)


def routing(folder: Path) -> Routing | None:
    text = read_ends(f"{folder}/metrics.json", 1 << 20, 0)
    try:
        return Routing.model_validate(json.loads(text)["routing"]) if '"routing"' in text else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def transcript(folder: Path, room: int) -> list[tuple[str, str, str]]:
    """Kind, heading and text of each event, or of the first and last ones where room is short."""
    lines = [
        line for line in read_ends(folder / "session.jsonl", 4 * room, 4 * room).split("\n") if line.strip()
    ]
    half = max(2, room // _SHORTEST_ENTRY // 2)
    if len(lines) > 2 * half:
        lines = [*lines[:half], "", *lines[-half:]]
    entries: list[tuple[str, str, str]] = []
    for line in lines:
        try:
            kind, heading, text = _entry(Event.model_validate_json(line))
            entries.append((kind, clip(heading, 100), clip(text, max(_SHORTEST_ENTRY, room // len(lines)))))
        except ValidationError:
            if not entries or entries[-1][0] != "gap":
                entries.append(("gap", "Left out here: see session.jsonl", ""))
    return entries


def _entry(event: Event) -> tuple[str, str, str]:
    data = event.data
    match event.event:
        case "message":
            return "message", str(data.get("role", "message")), _as_text(data.get("text", ""))
        case "tool_call":
            return "call", f"call: {data.get('name', '')}", _as_text(data.get("arguments", ""))
        case "tool_result":
            return "result", "error" if data.get("is_error") else "result", _as_text(data.get("text", ""))
    return "other", event.event, _as_text(data)


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}: {item}" for key, item in value.items())
    return str(value)


def _gap(count: int, unit: str) -> str:
    return f"\n[... {count:,} {unit} left out ...]\n"


def cost_of_calls(attempt: Path) -> float:
    """Returns what an attempt's recorded calls cost. One that was cut short has no other record of it."""
    calls = attempt / "model/calls.jsonl"
    lines = calls.read_bytes().splitlines() if calls.is_file() else []
    cost = 0.0
    for line in lines:
        # A crash may have cut the last line short.
        with suppress(ValueError, LookupError, TypeError):
            cost += json.loads(line)["usage"]["cost_usd"]
    return cost
