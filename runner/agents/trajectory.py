"""A trial's events as an ATIF trajectory, the format that Harbor's viewers and trainers read."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from runner.results import Event, Usage

Json = dict[str, Any]


def trajectory(agent: Json, prompt: str, events: Iterable[Event], usage: Usage) -> Json:
    """`agent` has `name`, `version` and `model_name`."""
    steps: list[Json] = [{"source": "user", "message": prompt}]
    callers: dict[str, Json] = {}
    for event in events:
        data = event.data
        if event.event == "tool_result" and data["id"] in callers:
            results = callers[data["id"]].setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": data["id"], "content": data["text"]})
        elif event.event in _ORDER:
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
                callers[data["id"]] = steps[-1]
            else:
                steps[-1][_ORDER[event.event]] = data["text"]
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


# The parts of one step, in the order in which a model gives them.
_ORDER = {"reasoning": "reasoning_content", "message": "message", "tool_call": "tool_calls"}


def _starts_step(last: Json, kind: str) -> bool:
    later = list(_ORDER.values())[list(_ORDER).index(kind) :] if kind != "tool_call" else []
    return last["source"] != "agent" or any(last.get(key) for key in ("observation", *later))
