import random

from runner.agents.trajectory import trajectory
from runner.results import Event, Usage

AGENT = {"name": "own", "version": "1", "model_name": None}


def event(kind, identifier="", text=""):
    data = {"id": identifier, "name": "bash", "arguments": {"command": text}, "text": text}
    return Event(ts=1_700_000_000_000, event=kind, data=data)


def test_one_reply_and_its_results_make_one_step():
    events = [event("reasoning", text="Hm."), event("message", text="Looking.")]
    events += [event("tool_call", "a"), event("tool_call", "b")]
    events += [event("tool_result", "b", "B"), event("tool_result", "a", "A"), event("message", text="Done.")]
    usage = Usage(input_tokens=30, output_tokens=4, cache_read_tokens=20, calls=2)
    found = trajectory(AGENT, "Fix it.", events, usage)
    prompt, work, end = found["steps"]
    assert prompt == {"step_id": 1, "source": "user", "message": "Fix it."}
    assert (work["reasoning_content"], work["message"], end["message"]) == ("Hm.", "Looking.", "Done.")
    assert work["timestamp"] == "2023-11-14T22:13:20+00:00"
    assert [result["content"] for result in work["observation"]["results"]] == ["B", "A"]
    assert found["final_metrics"] == {
        "total_prompt_tokens": 30,
        "total_completion_tokens": 4,
        "total_cached_tokens": 20,
        "total_cost_usd": None,
        "total_steps": 3,
    }


def shuffled_events(chance):
    kinds = ["reasoning", "message", "tool_call", "tool_result", "error", "iteration"]
    return [
        event(chance.choice(kinds), chance.choice("abc"), f"text {n}") for n in range(chance.randrange(20))
    ]


def test_events_in_any_order_keep_atifs_rules_and_lose_no_message():
    chance = random.Random(1)
    for _ in range(500):
        events = shuffled_events(chance)
        steps = trajectory(AGENT, "Fix it.", events, Usage())["steps"]
        assert [step["step_id"] for step in steps] == list(range(1, len(steps) + 1))
        said = [each.data["text"] for each in events if each.event == "message"]
        assert [step["message"] for step in steps[1:] if step["message"]] == said
        for step in steps:
            called = {call["tool_call_id"] for call in step.get("tool_calls", [])}
            assert {
                each["source_call_id"] for each in step.get("observation", {}).get("results", [])
            } <= called
