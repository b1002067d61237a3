"""Logs in the shapes that Ralph writes. tests/ralph meets the same diagnoses on the real program."""

import json
import random
from datetime import UTC, datetime

import pytest

from runner.plugins.ralph.recording import read_recording
from runner.plugins.ralph.routing import diagnose
from tests.support import write_files

GOOD = [("writer", ["test.written"]), ("coder", ["test.passing"]), ("cleaner", [])]
START = 1_770_000_000_000


def logs(folder, turns, *, january=False, said="", reason="completed", pace=30_000):
    def publish(ts, topic, payload=""):
        return {
            "ts": ts,
            "event": "bus.publish",
            "data": {"topic": topic, "payload": payload, "source": None},
        }

    bar, ts, output = "│" if january else "|", START, ""
    session = [{"ts": ts, "event": "_meta.loop_start", "data": {"max_iterations": 9}}]
    for number, (hat, topics) in enumerate(turns, 1):
        banner = f" ITERATION {number} {bar} 🎭 {hat} {bar} 1m 2s elapsed {bar} {number}/9"
        output += f"\x1b[1m\x1b[36m{banner}\x1b[0m\r\n{said}\n" if january else f"{banner}\n{said}\n"
        ts += pace
        session += [publish(ts, topic) for topic in topics or ["task.resume"] * (number < len(turns))]
    session.append(publish(ts, "loop.terminate", f"## Reason\n{reason}\n\n- Iterations: {len(turns)}\n"))
    return write_files(folder, {"output.log": output, "session.jsonl": "\n".join(map(json.dumps, session))})


def routing(folder):
    return diagnose(read_recording(folder), "LOOP_COMPLETE")


@pytest.mark.parametrize("january", [False, True])
def test_good_routing_in_both_formats(tmp_path, january):
    found = routing(logs(tmp_path, GOOD, january=january))
    assert found["diagnosis"] == "good"
    assert found["evidence"] == ["2 events in 3 iterations, not counting 1 of Ralph's own."]
    assert found["timeline"] == [
        {"iteration": 1, "hat": "writer", "events": ["test.written"]},
        {"iteration": 2, "hat": "coder", "events": ["test.passing"]},
        {"iteration": 3, "hat": "cleaner", "events": ["LOOP_COMPLETE"]},
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_logs_saved_on_windows_read_the_same(tmp_path, encoding):
    clean = routing(logs(tmp_path, GOOD))
    for file in tmp_path.iterdir():
        file.write_text(file.read_text(), encoding, newline="\r\n")
    assert routing(tmp_path) == clean


def test_several_hats_by_their_events(tmp_path):
    found = routing(logs(tmp_path, [("writer", ["a.done", "b.done", "c.done"]), ("cleaner", [])]))
    assert found["diagnosis"] == "several_hats"
    assert (
        "Iteration 1 (writer) published a.done, b.done, c.done, with equal timestamps." in found["evidence"]
    )


def test_several_hats_by_their_words(tmp_path):
    said = "Let me put on the Red Team hat.\nNow I need to perform the Fixer role."
    found = routing(logs(tmp_path, GOOD, said=said))
    assert found["diagnosis"] == "several_hats"
    assert '"Let me put on the Red Team hat", "Now I need to perform the Fixer role"' in found["evidence"][1]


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
    assert routing(logs(tmp_path / "a", GOOD, said=said)) == routing(logs(tmp_path / "b", GOOD))


def test_recovery_loops(tmp_path):
    found = routing(logs(tmp_path, [GOOD[0], ("coder", []), ("ralph", []), ("ralph", []), *GOOD[1:]]))
    assert found["diagnosis"] == "recovery_loops"
    assert "3 iterations before the last published nothing (coder, ralph)" in found["evidence"][1]
    assert routing(logs(tmp_path, [GOOD[0], ("coder", []), *GOOD[1:]]))["diagnosis"] == "good"


def test_no_events_however_many_ralph_publishes_itself(tmp_path):
    turns = [("writer", ["event.malformed"]), ("ralph", ["writer.exhausted"]), ("ralph", []), ("ralph", [])]
    found = routing(logs(tmp_path, turns, reason="max_iterations"))
    assert found["diagnosis"] == "no_events"
    assert [step["events"] for step in found["timeline"]] == [[]] * 4


def test_the_events_file_places_events_that_pauses_cannot(tmp_path):
    logs(tmp_path, GOOD, pace=2, reason="max_iterations")
    times = [datetime.fromtimestamp((START + 2 * n - 0.5) / 1000, UTC).isoformat() for n in (1, 2, 3)]
    lines = [{"topic": "iteration.summary", "ts": time} for time in times]
    lines.insert(2, {"topic": "LOOP_COMPLETE", "ts": times[2]})
    write_files(tmp_path, {".ralph/events-1.jsonl": "\n".join(map(json.dumps, lines))})
    expected = [["test.written"], ["test.passing"], ["LOOP_COMPLETE"]]
    assert [step["events"] for step in routing(tmp_path)["timeline"]] == expected


def test_a_recording_alone_is_enough(tmp_path):
    (logs(tmp_path, GOOD) / "output.log").unlink()
    assert [step["hat"] for step in routing(tmp_path)["timeline"]] == ["unknown"] * 3
    with (tmp_path / "session.jsonl").open("a") as file:
        for n, (hat, _) in enumerate(GOOD):
            line = {
                "ts": START + 30_000 * n + 1,
                "event": "_meta.iteration",
                "data": {"n": n + 1, "hat": hat},
            }
            file.write("\n" + json.dumps(line))
    assert routing(tmp_path) == routing(logs(tmp_path / "whole", GOOD))


def test_damaged_logs_lose_no_event_that_can_be_read(tmp_path):
    for seed in range(200):
        chance = random.Random(seed)
        logs(tmp_path, [("hat", ["a.b"] * chance.randrange(3)) for _ in range(chance.randrange(5))])
        for file in (tmp_path / "session.jsonl", tmp_path / "output.log"):
            data = bytearray(file.read_bytes())
            for _ in range(chance.randrange(4) if data else 0):
                data[chance.randrange(len(data))] = chance.choice(b'\xff"9{\n ')
            file.write_bytes(data[: chance.choice([None, len(data) // 2])])
        recording = read_recording(tmp_path)
        assert [event for turn in recording.turns for event in turn.events] == recording.events
        assert diagnose(recording, "X")["advice"]


def test_the_command_reads_a_folder_of_logs(airlock):
    logs(airlock.folder / "logs/tdd/20260116", GOOD, january=True)
    (airlock.folder / "logs/tdd/latest").symlink_to("20260116")
    assert "  2  coder    test.passing" in airlock("routing", "logs/tdd/latest").stdout
    logs(airlock.folder / "logs/mob/1", [("driver", [])])
    assert [each["diagnosis"] for each in airlock.json("routing", "logs", code=1)] == ["no_events", "good"]
    assert "holds no recording" in airlock("routing", "nowhere", code=2).stderr
