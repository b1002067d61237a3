"""How a run is carried out and judged. Stored in run.json, so that `resume` does the same."""

from typing import Any

from runner.gateway.gateway import Prices
from runner.results import Record


class RunSettings(Record):
    # Null is as many as fit the engine.
    jobs: int | None = None
    overcommit: bool = False
    # Further attempts at a trial that ended in a transient error.
    retries: int = 2
    engine_wait: float = 120.0
    build_network: str | None = None
    # Also those of trials that pass.
    keep_snapshots: bool = False
    cluster: str | None = None
    max_cost: float | None = None
    prices: Prices = {}
    min_pass_rate: float | None = None
    baseline: str | None = None
    max_drop: float | None = None
    # The baseline's gate may pass although some of its tasks changed or are missing.
    allow_changed: bool = False
    # Keys of task.yaml that flags replaced.
    overrides: dict[str, Any] = {}
