"""Defines how a run is carried out and judged. run.json stores this, so that `resume` does the same."""

from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from runner.gateway.gateway import Prices
from runner.results import Record


class TaskOverrides(Record):
    """Holds the keys of task.yaml that flags replace in every task of a run. Each task validates them."""

    network: str | list[str] | None = None
    grader_network: str | list[str] | None = None
    grading: str | None = None
    # These are keys of `limits`, as the user wrote them. A value of None removes the task's own limit.
    limits: dict[str, object] = {}

    def updated(self, later: "TaskOverrides") -> "TaskOverrides":
        """Returns these overrides with those of `later` laid on top."""
        merged = self.model_dump() | later.model_dump() | {"limits": self.limits | later.limits}
        return TaskOverrides.model_validate(merged)

    @model_serializer(mode="wrap")
    def _only_given_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value not in (None, {})}


class RunSettings(Record):
    """Holds the flags of `airlock run`, other than those that choose the tasks and the agents."""

    # None runs as many trials at once as fit the engine.
    jobs: int | None = None
    overcommit: bool = False
    # A trial that ends in a transient error gets this many further attempts.
    retries: int = 2
    engine_wait: float = 120.0
    build_network: str | None = None
    # Without this, only the trials that do not pass keep their snapshots.
    keep_snapshots: bool = False
    judge_model: str | None = None
    cluster: str | None = None
    max_cost: float | None = None
    prices: Prices = {}
    min_pass_rate: float | None = None
    baseline: str | None = None
    max_drop: float | None = None
    # This lets the baseline's gate pass although some of its tasks changed or are missing.
    allow_changed: bool = False
    overrides: TaskOverrides = TaskOverrides()

    @property
    def runs_on_this_host(self) -> bool:
        """This is false for a cluster, whose workers have keys and variables of their own."""
        return not self.cluster or self.cluster == "local"
