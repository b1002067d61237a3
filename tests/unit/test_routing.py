"""Tests the diagnosis of Ralph's routing on made-up logs. tests/ralph checks the same on the real program."""

import json
import random
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from runner.errors import BadInput
from runner.plugins.ralph.cli import routing_command
from runner.plugins.ralph.lines import MAX_LINE_CHARACTERS, read_lines
from runner.plugins.ralph.logs import read_ralph_run
from runner.plugins.ralph.routing import diagnose
from tests.support import write_files

# An iteration is written as its hat and the topics that it published.
WRITER = ("writer", ["test.written"])
CODER = ("coder", ["test.passing"])
CLEANER = ("cleaner", [])
GOOD = [WRITER, CODER, CLEANER]
START_MS = 1_770_000_000_000
ITERATION_MS = 30_000


def banner(number, hat, january_format):
    if january_format:
        return f"\x1b[1m\x1b[36m ITERATION {number} │ 🎭 {hat} │ 1m 2s elapsed │ {number}/9\x1b[0m\r\n"
    return f" ITERATION {number} | 🎭 {hat} | 1m 2s elapsed | {number}/9\n"


def published(time_ms, topic, payload=""):
    return {
        "ts": time_ms,
        "event": "bus.publish",
        "data": {"topic": topic, "payload": payload, "source": None},
    }


def json_lines(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def logs(folder, iterations, *, january_format=False, said="", reason="completed", iteration_ms=ITERATION_MS):
    """Writes the logs of a run as Ralph would. The backend prints `said` in every iteration."""
    time_ms = START_MS
    output = ""
    session = [{"ts": time_ms, "event": "_meta.loop_start", "data": {"max_iterations": 9}}]
    for number, (hat, topics) in enumerate(iterations, 1):
        output += banner(number, hat, january_format) + said + "\n"
        time_ms += iteration_ms
        session += [published(time_ms, topic) for topic in topics]
        if not topics and number < len(iterations):
            session.append(published(time_ms, "task.resume"))
    summary = f"## Reason\n{reason}\n\n- Iterations: {len(iterations)}\n"
    session.append(published(time_ms, "loop.terminate", summary))
    return write_files(folder, {"output.log": output, "session.jsonl": json_lines(session)})


def routing_of(folder):
    return diagnose(read_ralph_run(folder), "LOOP_COMPLETE")


def airlock_routing(*arguments):
    return CliRunner().invoke(routing_command, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("january_format", [False, True])
def test_one_event_in_each_iteration_is_good_routing(tmp_path, january_format):
    routing = routing_of(logs(tmp_path, GOOD, january_format=january_format))
    assert routing.diagnosis == "good"
    assert routing.evidence == ["2 events in 3 iterations, not counting 1 of Ralph's own."]
    assert routing.as_json()["timeline"] == [
        {"iteration": 1, "hat": "writer", "events": ["test.written"]},
        {"iteration": 2, "hat": "coder", "events": ["test.passing"]},
        {"iteration": 3, "hat": "cleaner", "events": ["LOOP_COMPLETE"]},
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_logs_saved_on_windows_read_the_same(tmp_path, encoding):
    expected = routing_of(logs(tmp_path, GOOD))
    for file in tmp_path.iterdir():
        file.write_text(file.read_text(), encoding, newline="\r\n")
    assert routing_of(tmp_path) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_very_long_line_is_read_in_pieces(tmp_path, encoding):
    longest_piece = "é" * MAX_LINE_CHARACTERS
    (tmp_path / "log").write_text(f"first\n{longest_piece}rest\nlast", encoding)
    assert list(read_lines(tmp_path / "log")) == ["first\n", longest_piece, "rest\n", "last"]


def test_several_events_in_one_iteration_show_several_hats(tmp_path):
    routing = routing_of(logs(tmp_path, [("writer", ["a.done", "b.done", "c.done"]), CLEANER]))
    assert routing.diagnosis == "several_hats"
    assert "Iteration 1 (writer) published a.done, b.done, c.done, with equal timestamps." in routing.evidence


def test_the_backends_own_words_show_several_hats(tmp_path):
    said = "Let me put on the Red Team hat.\nNow I need to perform the Fixer role."
    routing = routing_of(logs(tmp_path, GOOD, said=said))
    assert routing.diagnosis == "several_hats"
    assert '"Let me put on the Red Team hat", "Now I need to perform the Fixer role"' in routing.evidence[1]


@pytest.mark.parametrize(
    "said",
    [
        "Let me put on the writer hat.",
        "I'll switch to a dict. Switching to the other file.",
        '{"type":"user","text":"Let me put on the a hat. Let me put on the b hat."}',
        " ITERATION 7 | ? quoted | 1s elapsed | 7/9",
    ],
)
def test_harmless_words_change_nothing(tmp_path, said):
    expected = routing_of(logs(tmp_path / "silent", GOOD))
    assert routing_of(logs(tmp_path / "talking", GOOD, said=said)) == expected


def test_many_iterations_without_an_event_are_recovery_loops(tmp_path):
    iterations = [WRITER, ("coder", []), ("ralph", []), ("ralph", []), CODER, CLEANER]
    routing = routing_of(logs(tmp_path, iterations))
    assert routing.diagnosis == "recovery_loops"
    assert "3 iterations before the last published nothing (coder, ralph)" in routing.evidence[1]


def test_one_iteration_without_an_event_is_tolerated(tmp_path):
    assert routing_of(logs(tmp_path, [WRITER, ("coder", []), CODER, CLEANER])).diagnosis == "good"


def test_ralphs_own_events_do_not_count(tmp_path):
    iterations = [
        ("writer", ["event.malformed"]),
        ("ralph", ["writer.exhausted"]),
        ("ralph", []),
        ("ralph", []),
    ]
    routing = routing_of(logs(tmp_path, iterations, reason="max_iterations"))
    assert routing.diagnosis == "no_events"
    assert [step.events for step in routing.timeline] == [[], [], [], []]


def test_the_events_file_assigns_events_to_iterations_too_short_for_a_pause(tmp_path):
    def emitted(topic, ms_after_start):
        return {
            "topic": topic,
            "ts": datetime.fromtimestamp((START_MS + ms_after_start) / 1000, UTC).isoformat(),
        }

    logs(tmp_path, GOOD, iteration_ms=2, reason="max_iterations")
    lines = [
        emitted("iteration.summary", 1.5),
        emitted("iteration.summary", 3.5),
        emitted("LOOP_COMPLETE", 5.5),
        emitted("iteration.summary", 5.5),
    ]
    write_files(tmp_path, {".ralph/events-1.jsonl": json_lines(lines)})
    events = [step.events for step in routing_of(tmp_path).timeline]
    assert events == [["test.written"], ["test.passing"], ["LOOP_COMPLETE"]]


def test_without_the_output_the_iterations_are_counted_but_their_hats_are_unknown(tmp_path):
    (logs(tmp_path, GOOD) / "output.log").unlink()
    assert [step.hat for step in routing_of(tmp_path).timeline] == ["unknown"] * 3


def test_a_recording_that_names_its_iterations_needs_no_output(tmp_path):
    expected = routing_of(logs(tmp_path, GOOD))
    (tmp_path / "output.log").unlink()
    with (tmp_path / "session.jsonl").open("a") as file:
        for index, (hat, _) in enumerate(GOOD):
            time_ms = START_MS + ITERATION_MS * index + 1
            line = {"ts": time_ms, "event": "_meta.iteration", "data": {"n": index + 1, "hat": hat}}
            file.write(json_lines([line]))
    assert routing_of(tmp_path) == expected


def damage(file, rng):
    """Overwrites up to three bytes of a file, and may cut it in half."""
    data = bytearray(file.read_bytes())
    if not data:
        return
    for _ in range(rng.randrange(4)):
        data[rng.randrange(len(data))] = rng.choice(b'\xff"9{\n ')
    file.write_bytes(rng.choice([data, data[: len(data) // 2]]))


def test_damaged_logs_lose_no_event_that_can_be_read(tmp_path):
    for seed in range(200):
        rng = random.Random(seed)
        logs(tmp_path, [("hat", ["a.b"] * rng.randrange(3)) for _ in range(rng.randrange(5))])
        damage(tmp_path / "session.jsonl", rng)
        damage(tmp_path / "output.log", rng)
        run = read_ralph_run(tmp_path)
        assert [event for iteration in run.iterations for event in iteration.events] == run.hat_events
        assert len(diagnose(run, "X").timeline) == len(run.iterations)


def test_the_command_prints_the_timeline(tmp_path):
    done = airlock_routing(logs(tmp_path, GOOD))
    assert done.exit_code == 0
    assert done.stdout.splitlines()[1:4] == [
        "    1  writer   test.written",
        "    2  coder    test.passing",
        "    3  cleaner  LOOP_COMPLETE",
    ]


def test_the_command_reads_each_run_in_a_folder_once_and_fails_unless_all_are_good(tmp_path):
    logs(tmp_path / "mob/1", [("driver", [])])
    logs(tmp_path / "tdd/20260116", GOOD, january_format=True)
    (tmp_path / "tdd/latest").symlink_to("20260116")
    done = airlock_routing(tmp_path, "--json")
    assert done.exit_code == 1
    assert [run["diagnosis"] for run in json.loads(done.stdout)] == ["no_events", "good"]


def test_the_command_refuses_a_folder_with_no_recording(tmp_path):
    with pytest.raises(BadInput, match="holds no recording"):
        airlock_routing(tmp_path / "nowhere")
