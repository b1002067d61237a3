"""Converts a trial's events to an ATIF trajectory, the format that Harbor's viewers and trainers read."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from runner.results import Event, Usage

Json = dict[str, Any]
# This gives the field of a step for each kind of event, in the order in which a model produces them.
_STEP_FIELDS = {"reasoning": "reasoning_content", "message": "message", "tool_call": "tool_calls"}


def trajectory(agent: Json, prompt: str, events: Iterable[Event], usage: Usage) -> Json:
    """Returns the content of trajectory.json. `agent` has the keys `name`, `version` and `model_name`."""
    steps: list[Json] = [{"source": "user", "message": prompt}]
    steps_by_call: dict[str, Json] = {}
    for event in events:
        data = event.data
        if event.event == "tool_result" and data["id"] in steps_by_call:
            results = steps_by_call[data["id"]].setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": data["id"], "content": data["text"]})
        elif event.event in _STEP_FIELDS:
            if _starts_step(steps[-1], event.event):
                when = datetime.fromtimestamp(event.ts / 1000, UTC).isoformat()
                steps.append({"source": "agent", "timestamp": when, "message": ""})
            if event.event == "tool_call":
                call = {
                    "tool_call_id": data["id"],
                    "function_name": data["name"],
                    "arguments": data["arguments"],
                }
                steps[-1].setdefault("tool_calls", []).append(call)
                steps_by_call[data["id"]] = steps[-1]
            else:
                steps[-1][_STEP_FIELDS[event.event]] = data["text"]
    return {
        "schema_version": "ATIF-v1.8",
        "agent": agent,
        "steps": [{"step_id": number} | step for number, step in enumerate(steps, 1)],
        "final_metrics": {
            "total_prompt_tokens": usage.input_tokens,
            "total_completion_tokens": usage.output_tokens,
            "total_cached_tokens": usage.cache_read_tokens,
            "total_cost_usd": usage.cost_usd,
            "total_steps": len(steps),
        },
    }


def _starts_step(last: Json, kind: str) -> bool:
    """Tells whether an event of this kind begins a new step, instead of adding to the last one."""
    if last["source"] != "agent" or last.get("observation"):
        return True
    if kind == "tool_call":
        return False
    position = list(_STEP_FIELDS).index(kind)
    return any(last.get(field) for field in list(_STEP_FIELDS.values())[position:])
