"""Defines an agent's scores on each task, which are what a comparison reads and a baseline file stores."""

from typing import Any, Self

from pydantic import Field, FiniteFloat, model_validator

from runner.errors import BadInput, suggest
from runner.report import stats
from runner.report.experiment import compare_agents
from runner.report.figures import agent_reports, read_trials
from runner.report.model import TaskReport
from runner.report.models_used import label_with_models
from runner.results import Record
from runner.store import Run, TaskEntry
from runner.task.left_out import LeftOutTask


class TaskScore(Record):
    """Holds all that a comparison needs of one agent on one task. Cost and seconds are per trial."""

    digest: str
    # These are the task's limits, its grading mode, and the model of any `judge` check.
    conditions: dict[str, Any]
    n: int = Field(ge=0)
    passes: int = Field(ge=0)
    errors: int
    unfinished: int
    false_completions: int
    complete_timeouts: int
    cost_usd: FiniteFloat | None
    seconds: FiniteFloat | None
    mean_reward: FiniteFloat | None = None

    @model_validator(mode="after")
    def _check_passes(self) -> Self:
        if self.passes > self.n:
            raise ValueError("more passes than trials")
        return self

    @property
    def count(self) -> stats.Count:
        return stats.Count(self.passes, self.n)


class AgentScores(Record):
    """Holds one agent's score on each task of a run."""

    run: str
    label: str
    scripted: bool
    # These three mean what they do in report.json, except that `models` holds only names.
    models: list[str] = []
    model_changed: int = 0
    answered_by: list[str] = []
    tasks: dict[str, TaskScore]
    left_out: list[LeftOutTask] = []
    # These two say that the run had --until-decided, and what that found against the agent of this label.
    stopped_early: bool = Field(default=False, exclude=True)
    sequential_verdicts: dict[str, stats.ComparisonVerdict] = Field(default={}, exclude=True)

    @property
    def name(self) -> str:
        trials = sum(score.n + score.errors for score in self.tasks.values())
        return label_with_models(self.label, self.answered_by, self.model_changed, trials)

    def why_left_out(self, task: str) -> str:
        """Returns the reason in brackets, to follow other text, or "" if the run did not leave it out."""
        return next((f" ({entry.reason})" for entry in self.left_out if entry.task == task), "")


def read_scores(run: Run) -> list[AgentScores]:
    entries = {task.name: task for task in run.manifest.tasks}
    trials = read_trials(run)
    stopped_early = run.manifest.margin is not None
    comparisons = compare_agents(run, trials) if stopped_early else []
    return [
        AgentScores(
            run=run.manifest.id,
            label=agent.label,
            scripted=bool(agent.scripted),
            models=list(agent.models),
            model_changed=agent.model_changed,
            answered_by=agent.answered_by,
            tasks={task.task: _task_score(task, entries[task.task]) for task in agent.tasks},
            left_out=run.manifest.left_out,
            stopped_early=stopped_early,
            sequential_verdicts={each.base: each.verdict for each in comparisons if each.new == agent.label},
        )
        for agent in agent_reports(run.manifest, trials)
    ]


def _task_score(task: TaskReport, entry: TaskEntry) -> TaskScore:
    cost = task.cost_usd.per_trial
    seconds = task.seconds.per_trial
    return TaskScore(
        digest=entry.digest,
        conditions=entry.limits | {"grading": task.grading} | ({"judge": entry.judge} if entry.judge else {}),
        n=task.n,
        passes=task.passes,
        errors=task.errors,
        unfinished=task.unfinished,
        false_completions=task.false_completions,
        complete_timeouts=task.complete_timeouts,
        cost_usd=None if cost is None else round(cost, 6),
        seconds=None if seconds is None else round(seconds, 3),
        mean_reward=None if task.mean_reward is None else round(task.mean_reward, 6),
    )


def select_agents(agents: list[AgentScores], label: str | None) -> list[AgentScores]:
    """Returns the agent of this label, or all agents for None. A label needs no model if it is clear."""
    if label is None:
        return agents
    if found := [agent for agent in agents if agent.label == label]:
        return found
    if len(found := [agent for agent in agents if agent.label.startswith(f"{label}@")]) == 1:
        return found
    if found:
        raise BadInput(f"'{label}' ran on several models. Use one of: {', '.join(a.label for a in found)}.")
    raise BadInput(f"No agent is called '{label}'. {suggest(label, (agent.label for agent in agents))}")


def select_within_run(
    agents: list[AgentScores], base_label: str | None, new_label: str | None
) -> tuple[list[AgentScores], list[AgentScores]]:
    """Picks one base agent of a run, by default the first, and the new agents, by default all others."""
    base = select_agents(agents, base_label)
    new = select_agents(agents, new_label)
    if not base_label:
        base = [agent for agent in base if agent not in new or not new_label][:1]
    if not new_label:
        new = [agent for agent in new if agent not in base]
    if not base or not new or base == new:
        raise BadInput(
            f"This run's agents are: {', '.join(agent.label for agent in agents)}. "
            "Name a second run, or two different agents with --base-agent and --new-agent."
        )
    return base, new
