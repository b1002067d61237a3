"""One side of a comparison: an agent's counts on each task, from a run or from a baseline file."""

from typing import Any

from pydantic import Field, FiniteFloat, model_validator

from runner.errors import BadInput, suggest
from runner.report import stats
from runner.report.figures import agent_reports, read_trials
from runner.report.models_used import true_name
from runner.results import Record
from runner.store import Run


class Tally(Record):
    """All that a comparison needs of one agent on one task. Cost and seconds are per trial."""

    digest: str
    # The limits, and the grading mode.
    conditions: dict[str, Any]
    n: int = Field(ge=0)
    passes: int = Field(ge=0)
    errors: int
    unfinished: int
    false_completions: int
    complete_timeouts: int
    cost_usd: FiniteFloat | None
    seconds: FiniteFloat | None

    @model_validator(mode="after")
    def _possible(self) -> "Tally":
        if self.passes > self.n:
            raise ValueError("more passes than trials")
        return self

    @property
    def count(self) -> stats.Count:
        return stats.Count(self.passes, self.n)


class Side(Record):
    run: str
    label: str
    scripted: bool
    # As in report.json: the models that answered, and the trials in which it was not the named one.
    models: list[str] = []
    model_changed: int = 0
    answered_by: list[str] = []
    tasks: dict[str, Tally]

    @property
    def name(self) -> str:
        trials = sum(tally.n + tally.errors for tally in self.tasks.values())
        return true_name(self.label, self.answered_by, self.model_changed, trials)


def sides_of(run: Run) -> list[Side]:
    entries = {task.name: task for task in run.manifest.tasks}
    return [
        Side(
            run=run.manifest.id,
            label=agent.label,
            scripted=bool(agent.scripted),
            models=list(agent.models),
            model_changed=agent.model_changed,
            answered_by=agent.answered_by,
            tasks={
                task.task: Tally(
                    **{name: value for name, value in task if isinstance(value, int)},
                    digest=entries[task.task].digest,
                    conditions=entries[task.task].limits | {"grading": task.grading},
                    cost_usd=task.cost_usd.per_trial and round(task.cost_usd.per_trial, 6),
                    seconds=task.seconds.per_trial and round(task.seconds.per_trial, 3),
                )
                for task in agent.tasks
            },
        )
        for agent in agent_reports(run.manifest, read_trials(run))
    ]


def choose(
    base: list[Side], new: list[Side] | None, base_agent: str | None, new_agent: str | None
) -> tuple[list[Side], list[Side]]:
    """Narrows each side to the agent named. With no `new`, the sides are two agents of `base`."""
    if new is not None:
        return _named(base, base_agent), _named(new, new_agent)
    first, second = _named(base, base_agent), _named(base, new_agent)
    if not base_agent:
        first = [side for side in first if side not in second] if new_agent else first[:1]
    if not new_agent:
        second = [side for side in second if side not in first]
    if len(first) != 1 or len(second) != 1 or first == second:
        raise BadInput(
            f"This run's agents are: {', '.join(side.label for side in base)}. "
            "Name a second run, or two different agents with --base-agent and --new-agent."
        )
    return first, second


def _named(sides: list[Side], label: str | None) -> list[Side]:
    if label is None:
        return sides
    if found := [side for side in sides if side.label == label]:
        return found
    raise BadInput(f"No agent is called '{label}'. {suggest(label, (side.label for side in sides))}")
