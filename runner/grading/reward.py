"""A Harbor verifier's verdict, from /logs/verifier."""

import json
import math

from runner.sandbox.container import Container
from runner.text import one_line

FOLDER = "/logs/verifier"
_MAX_BYTES = 1 << 16


def reward_problem(container: Container) -> str | None:
    as_json = container.read(f"{FOLDER}/reward.json", _MAX_BYTES)
    data = as_json if as_json is not None else container.read(f"{FOLDER}/reward.txt", _MAX_BYTES)
    if data is None:
        return f"the grader wrote neither {FOLDER}/reward.txt nor reward.json"
    try:
        rewards = json.loads(data) if as_json is not None else {"reward": float(data)}
        values = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
        if not values or not all(math.isfinite(value) for value in values):
            raise ValueError
    except (ValueError, TypeError, AttributeError, RecursionError):
        return f"the reward is not a finite number: {one_line(data)!r}"
    return None if min(values) >= 1 else f"the reward is {one_line(data)}"
