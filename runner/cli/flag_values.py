"""Defines the typed objects that hold the values of the flags in options.py."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import click

from runner.agents.protocol import AgentSelection
from runner.cli.gather import Callback, gather
from runner.cli.value_types import NO_LIMIT, CostLimit
from runner.extensions import plugins
from runner.gateway.gateway import Prices
from runner.run.settings import RunSettings, TaskOverrides


@dataclass(frozen=True)
class OverrideFlags:
    """Holds the flags that replace keys of task.yaml. A flag that was not given is None."""

    timeout: float | None = None
    grader_timeout: float | None = None
    memory: str | None = None
    cpus: float | None = None
    pids: int | None = None
    disk: str | None = None
    output: str | None = None
    cost: CostLimit | None = None
    network: str | list[str] | None = None
    grader_network: str | list[str] | None = None
    grading: str | None = None

    def as_overrides(self) -> TaskOverrides:
        limits = {
            name: value for name, value in _given(self).items() if name not in TaskOverrides.model_fields
        }
        return TaskOverrides(
            network=self.network, grader_network=self.grader_network, grading=self.grading, limits=limits
        )


@dataclass(frozen=True)
class SettingsFlags:
    """Holds the flags that say how a run is carried out and judged. A flag that was not given is None."""

    jobs: int | None = None
    overcommit: bool | None = None
    retries: int | None = None
    engine_wait: float | None = None
    build_network: str | None = None
    keep_snapshots: bool | None = None
    judge_model: str | None = None
    cluster: str | None = None
    max_cost: CostLimit | None = None
    prices: Prices | None = None
    min_pass_rate: float | None = None
    baseline: Path | None = None
    max_drop: float | None = None
    allow_changed: bool | None = None

    def applied_to(self, settings: RunSettings) -> RunSettings:
        """Returns the settings with these flags in the place of their own values. Prices are added."""
        changes = _given(self)
        changes["prices"] = settings.prices | (self.prices or {})
        if self.baseline:
            changes["baseline"] = str(self.baseline.resolve())
        return settings.model_copy(update=changes)


def gather_selection(plugin_flags: Sequence[click.Parameter] = ()) -> Callable[[Callback], Callback]:
    """Passes a command an AgentSelection as `selection`, with these flags of plug-ins in its `options`."""

    def decorate(callback: Callback) -> Callback:
        @gather("selection", AgentSelection)
        @functools.wraps(callback)
        def call(selection: AgentSelection, **flags: Any) -> None:
            values = {str(flag.name): flags.pop(str(flag.name)) for flag in plugin_flags}
            options = {name: value for name, value in values.items() if value not in (None, ())}
            implied = [
                agent
                for plugin in plugins()
                for flag, agent in plugin.implied_agents.items()
                if flag in options
            ]
            callback(
                selection=replace(selection, agents=(*selection.agents, *implied), options=options), **flags
            )

        return call

    return decorate


def _given(flags: OverrideFlags | SettingsFlags) -> dict[str, object]:
    """Returns the flags that were given. A cost limit of `none` becomes None."""
    given = {name: value for name, value in asdict(flags).items() if value is not None}
    for name in ("cost", "max_cost"):
        if given.get(name) == NO_LIMIT:
            given[name] = None
    return given
