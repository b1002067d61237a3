"""The samples for Gemini and Cline follow their sources. The other three also run in tests/agents."""

import json
import random
import subprocess

import pytest

from runner.agents.agent_file import built_in_agent_files, load_agent_spec
from runner.agents.parsers import MAX_LINE_BYTES, MAX_TEXT, PARSERS
from runner.results import Event

LS = {"command": "ls"}


def claude(role, **block):
    return {"type": role, "message": {"content": [block]}}


def codex(stage, **item):
    return {"type": f"item.{stage}", "item": item}


def cline(stage, kind, **event):
    return {"type": "agent_event", "event": {"type": f"content_{stage}", "contentType": kind} | event}


def gemini(role, text):
    return {"type": "message", "role": role, "content": text, "delta": role == "assistant"}


def mini_exit(status, text=""):
    return {"role": "exit", "content": text, "extra": {"exit_status": status, "submission": text}}


# Each says "Looking.", runs ls, which prints the promise, and ends with "Déjà vu."
GOOD = {
    "claude": [
        {"type": "system", "subtype": "init"},
        claude("assistant", type="text", text="Looking."),
        claude("assistant", type="tool_use", id="c1", name="Bash", input=LS),
        claude("user", type="tool_result", tool_use_id="c1", content=[{"type": "text", "text": "PROMISE"}]),
        claude("assistant", type="text", text="Déjà vu."),
        {"type": "result", "subtype": "success", "is_error": False, "result": "Déjà vu."},
    ],
    "codex": [
        codex("completed", id="e", type="error", message="Model metadata not found."),
        codex("completed", id="m1", type="agent_message", text="Looking."),
        codex("started", id="c1", type="command_execution", aggregated_output="", exit_code=None, **LS),
        codex("completed", id="c1", type="command_execution", aggregated_output="PROMISE", exit_code=0, **LS),
        codex("completed", id="m2", type="agent_message", text="Déjà vu."),
        {"type": "turn.completed", "usage": {}},
    ],
    "mini-swe-agent": [
        {"role": "user", "content": "Say PROMISE"},
        {"role": "assistant", "content": "Looking.", "extra": {"actions": [LS | {"tool_call_id": "c1"}]}},
        {"role": "tool", "tool_call_id": "c1", "content": "", "extra": {"raw_output": "PROMISE"}},
        mini_exit("Submitted", "Déjà vu.\n"),
    ],
    "gemini": [
        {"type": "init", "session_id": "s", "model": "m"},
        gemini("user", "Say PROMISE"),
        gemini("assistant", "Looking."),
        {"type": "tool_use", "tool_name": "run_shell_command", "tool_id": "c1", "parameters": LS},
        {"type": "tool_result", "tool_id": "c1", "status": "success", "output": "PROMISE"},
        gemini("assistant", "Déjà "),
        gemini("assistant", "vu."),
        {"type": "result", "status": "success", "stats": {}},
    ],
    "cline": [
        cline("start", "text", text="Look"),
        cline("end", "text", text="Looking."),
        cline("start", "tool", toolName="run_commands", toolCallId="c1", input=LS),
        cline("end", "tool", toolName="run_commands", toolCallId="c1", output="PROMISE"),
        cline("end", "text", text="Déjà vu."),
        {"type": "run_result", "finishReason": "completed", "text": "Déjà vu."},
    ],
}


def as_bytes(lines):
    return b"".join(json.dumps(line, ensure_ascii=False).encode() + b"\n" for line in lines)


def read(name, data, size=1 << 16):
    events = []
    reader = PARSERS[name](events.append)
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    reader.finish()
    return reader, [(event.event, event.data) for event in events]


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("size", [1, 7, 1 << 16])
def test_every_format_gives_the_same_events_however_it_is_cut_up(name, size):
    reader, events = read(name, b"a warning \xff\n" + as_bytes(GOOD[name]).rstrip(), size)
    assert events[1][1].pop("name")
    assert events == [
        ("message", {"role": "assistant", "text": "Looking."}),
        ("tool_call", {"id": "c1", "arguments": LS}),
        ("tool_result", {"id": "c1", "text": "PROMISE", "is_error": False}),
        ("message", {"role": "assistant", "text": "Déjà vu."}),
    ]
    assert (reader.final_message, reader.stop) == ("Déjà vu.", None)


@pytest.mark.parametrize("name", GOOD)
def test_a_program_that_was_cut_off_has_no_final_message(name):
    assert read(name, as_bytes(GOOD[name])[:-9])[0].final_message == ""


@pytest.mark.parametrize(
    ("name", "last", "stop"),
    [
        ("claude", {"type": "result", "subtype": "success", "is_error": True, "result": "401"}, "crashed"),
        ("claude", {"type": "result", "subtype": "error_max_turns"}, "iterations"),
        ("claude", {"type": "result", "subtype": "error_max_budget_usd"}, "budget"),
        ("codex", {"type": "turn.failed", "error": {"message": "high demand"}}, "crashed"),
        ("mini-swe-agent", mini_exit("LimitsExceeded"), "iterations"),
        ("mini-swe-agent", mini_exit("RepeatedFormatError"), "crashed"),
        ("gemini", {"type": "result", "status": "error", "error": {"type": "Error"}}, "crashed"),
        (
            "gemini",
            {"type": "result", "status": "error", "error": {"type": "FatalTurnLimitedError"}},
            "iterations",
        ),
        ("cline", {"type": "run_result", "finishReason": "mistake_limit", "text": "Done."}, "crashed"),
        ("cline", {"type": "run_result", "finishReason": "max_iterations"}, "iterations"),
    ],
)
def test_a_bad_end_is_read_from_the_output_and_leaves_no_final_message(name, last, stop):
    reader, events = read(name, as_bytes([*GOOD[name][:-1], last]))
    assert (reader.stop, reader.final_message, events[-1][0]) == (stop, "", "error")


def gemini_error(text, severity="error"):
    return {"type": "error", "severity": severity, "message": text}


@pytest.mark.parametrize("severity", ["warning", "error"])
@pytest.mark.parametrize("position", [3, 7])
def test_an_error_that_gemini_survives_is_shown_in_order_and_is_no_failure(severity, position):
    lines = GOOD["gemini"].copy()
    lines.insert(position, gemini_error("Blocked", severity))
    reader, events = read("gemini", as_bytes(lines))
    assert events.pop(1 if position == 3 else 4) == ("error", {"text": "Blocked"})
    assert events == read("gemini", as_bytes(GOOD["gemini"]))[1]
    assert (reader.final_message, reader.stop) == ("Déjà vu.", None)


def test_what_gemini_said_before_its_last_tool_call_is_no_final_message():
    lines = [*GOOD["gemini"][:3], gemini_error("Blocked"), *GOOD["gemini"][3:5], GOOD["gemini"][-1]]
    assert read("gemini", as_bytes(lines))[0].final_message == ""


@pytest.mark.parametrize(
    ("text", "status", "stop"),
    [("Empty response", "error", "crashed"), ("Maximum session turns exceeded", "success", "iterations")],
)
def test_an_error_that_ends_gemini_is_shown_once(text, status, stop):
    lines = [*GOOD["gemini"][:-1], gemini_error(text), {"type": "result", "status": status}]
    reader, events = read("gemini", as_bytes(lines))
    assert [data["text"] for kind, data in events if kind == "error"] == [text]
    assert (reader.final_message, reader.stop) == ("", stop)


@pytest.mark.parametrize("status", ["verified", "unverified"])
def test_clines_final_message_is_the_summary_that_it_submitted(status):
    line = {
        "type": "run_result",
        "finishReason": "completed",
        "text": f"Submission recorded ({status}): DONE",
    }
    reader, events = read("cline", as_bytes([line]))
    assert reader.final_message == "DONE"
    assert events == [("message", {"role": "assistant", "text": "DONE"})]


def test_clines_batch_of_commands_reads_as_text_and_fails_if_one_did():
    output = [
        {"query": "ls", "result": "a\nb", "success": True},
        {"query": "false", "result": "", "error": "Exit 1", "success": False},
    ]
    _, events = read("cline", as_bytes([cline("end", "tool", toolCallId="c1", output=output)]))
    assert events == [("tool_result", {"id": "c1", "text": "a\nb\nExit 1", "is_error": True})]


def test_an_error_that_cline_survives_is_shown_and_is_no_failure():
    event = {"type": "error", "error": {"name": "Error", "message": "Bad call"}, "recoverable": True}
    reader, events = read("cline", as_bytes([{"type": "agent_event", "event": event}, *GOOD["cline"]]))
    assert (events[0], reader.stop) == (("error", {"text": "Bad call"}), None)


def spoiled(value, chance):
    if chance.random() < 0.12:
        return chance.choice(
            [None, 7, "", "\ud800", [], [[]], [{"type": 1}], {}, {"a": "\ud800"}, float("nan")]
        )
    if isinstance(value, dict):
        return {key: spoiled(inner, chance) for key, inner in value.items() if chance.random() > 0.05}
    return [spoiled(inner, chance) for inner in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", GOOD)
def test_lines_of_any_shape_give_events_that_can_be_stored(name):
    chance, stored = random.Random(4), []
    for _ in range(400):
        reader = PARSERS[name](stored.append)
        reader.feed("\n".join(json.dumps(spoiled(line, chance)) for line in GOOD[name]).encode())
        reader.finish()
        assert isinstance(reader.final_message.encode(), bytes)
    assert len([Event.model_validate_json(event.model_dump_json()) for event in stored]) > 400


def test_arguments_of_any_depth_can_be_stored():
    stored = []
    for depth in range(190, 300):
        PARSERS["text"](stored.append).emit_tool_call(
            "c1", "own", {"a": json.loads("[" * depth + "]" * depth)}
        )
    read_back = [Event.model_validate_json(event.model_dump_json()) for event in stored]
    assert {next(iter(event.data["arguments"])) for event in read_back} == {"a", "input"}


def test_an_endless_line_is_skipped_and_of_plain_text_the_end_is_kept():
    reader, _ = read("claude", b"{" * (2 * MAX_LINE_BYTES) + b"\n" + as_bytes(GOOD["claude"]))
    assert reader.final_message == "Déjà vu."
    message = read("text", b"x" * (9 * MAX_TEXT) + b"\n\x1b[32mDone.\x1b[0m\n")[0].final_message
    assert message.endswith("x\nDone.") and len(message) <= MAX_TEXT


@pytest.mark.parametrize("name", built_in_agent_files())
def test_a_built_in_agent_is_valid_shell_and_installs_the_version_that_it_names(name):
    program = load_agent_spec(name)
    assert program.installs_by_version
    for script in (program.install_script, program.command):
        assert subprocess.run(["sh", "-n", "-c", script], capture_output=True).stderr == b""
