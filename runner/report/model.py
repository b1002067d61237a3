"""Defines report.json and <task>.json. The docstrings are also the descriptions in the published schema."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from runner.report.models_used import label_with_models
from runner.report.sequential import Decision
from runner.report.stats import ComparisonVerdict
from runner.results import ModelUsage, Record, Status, Stop
from runner.task.left_out import LeftOutTask

Category = Literal["provider_bug", "transient", "harness", "environment", "policy", "auth", "task_failure"]
TrialStatus = Literal[Status, "unfinished"]
TaskVerdict = Literal["pass", "fail", "flaky", "error"]
Share = Annotated[float, Field(ge=0, le=1)]


class Spend(Record):
    """Says how much money, time or tokens the finished trials used, errors included.

    A figure is null where it is unknown, or where there is nothing to divide by.
    """

    total: float | None = None
    per_trial: float | None = None
    per_pass: float | None = None


class Figures(Record):
    """Holds the counts, rates and spending of a set of trials."""

    # This counts the finished trials. Of those, `n` were scored and the rest are `errors`.
    trials: int
    n: int
    passes: int
    errors: int
    unfinished: int
    false_completions: int
    complete_timeouts: int
    scripted: int
    pass_rate: Share | None
    # This is null unless a verifier gave a reward. A scored trial without one counts as 1 or 0.
    mean_reward: float | None = None
    pass_at_k: dict[int, Share]
    pass_hat_k: dict[int, Share]
    cost_usd: Spend
    tokens: Spend
    seconds: Spend
    # This splits the agent's usage by the model that answered.
    models: dict[str, ModelUsage] = Field(default_factory=dict)
    # These count the trials that have the flag `model_changed`, and name their models, busiest first.
    model_changed: int = 0
    answered_by: list[str] = Field(default_factory=list)
    # The gateway makes calls of its own to test a provider. They are in no other figure.
    control_usage: ModelUsage | None = None
    # These are the calls of `judge` checks. They too are in no other figure.
    judge_usage: ModelUsage | None = None


class TaskReport(Figures):
    """Holds the figures of one agent on one task."""

    task: str
    grading: str
    verdict: TaskVerdict
    flakiness: Share | None


class AgentReport(Figures):
    """Holds the figures of one agent on the suite. Rates are means over the tasks with a scored trial."""

    agent: str
    model: str | None
    label: str
    interval: tuple[Share, Share] | None
    tasks: list[TaskReport]

    @property
    def name(self) -> str:
        return self.name_for(self)

    def name_for(self, figures: Figures) -> str:
        """Returns the name to show beside `figures`, which are the agent's own or one of its tasks'."""
        return label_with_models(self.label, figures.answered_by, figures.model_changed, figures.trials)


class Hint(Record):
    """Describes a pattern that matched the agent's output. An agent can print anything, so it is no proof."""

    name: str
    category: Category
    description: str
    excerpt: str
    issue: str | None


class Cause(Record):
    """Says why a trial did not pass. Everything but the hints comes from recorded facts."""

    category: Category
    kind: str
    facts: list[str]
    hints: list[Hint]


class RoutingStep(Record):
    """Says which hat (one of Ralph's roles) ran in an iteration, and which events it published."""

    iteration: int
    hat: str
    events: list[str] = Field(default_factory=list)


class Routing(Record):
    """Describes how events moved between the hats (Ralph's roles) during a trial."""

    diagnosis: str
    evidence: list[str] = Field(default_factory=list)
    advice: str = ""
    timeline: list[RoutingStep] = Field(default_factory=list)


class EarlierAttempt(Record):
    """Describes an attempt at a trial that a later attempt replaced. It counts in no figure."""

    path: str
    status: TrialStatus
    reason: str
    cost_usd: float | None = None


class TrialReport(Record):
    """Describes a planned trial, finished or not. `path` and `log` are relative to the run's folder."""

    task: str
    label: str
    trial: int
    path: str
    status: TrialStatus
    reason: str = ""
    stop: Stop | None = None
    reward: float | None = None
    flags: list[str] = Field(default_factory=list)
    # These are the models that answered, busiest first.
    models: list[str] = Field(default_factory=list)
    # These files were left out of the trial's folder, because a secret could not be masked in them.
    not_stored: list[str] = Field(default_factory=list)
    attempt: int = 1
    earlier_attempts: list[EarlierAttempt] = Field(default_factory=list)
    scripted: bool = False
    damaged: bool = False
    log: str | None = None
    repro: str | None = None
    cause: Cause | None = None
    routing: Routing | None = None

    @property
    def name(self) -> str:
        """This is the name to show for the trial's agent."""
        changed = int("model_changed" in self.flags)
        return label_with_models(self.label, self.models, changed, trials=1)

    @property
    def title(self) -> str:
        return f"{self.task} / {self.name} #{self.trial}"


class FailureGroup(Record):
    """Collects failed trials that look alike. `trials` holds their paths."""

    title: str
    category: Category
    kind: str
    hint: Hint | None
    tasks: list[str]
    trials: list[str]


class Difference(Record):
    """Names a setting in which two agents differ. A side that lacks the setting is null."""

    setting: str
    base: str | None
    new: str | None


class Change(Record):
    """Says how a figure differs between two agents. Each side is a mean over the tasks that both scored."""

    base: float
    new: float
    change: float
    # This is null if there are too few trials for one.
    interval: tuple[float, float] | None
    level: Share = 0.95


class Uses(Record):
    """Counts the trials that had a skill or a tool, those that used it, and their uses in all."""

    offered: int = 0
    trials: int = 0
    calls: int = 0


class ToolUses(Record):
    """Says how often two agents used a `skill`, an `mcp_server` or an `mcp_tool`.

    A side is null if it lacked that, or if its output does not show its tool calls.
    """

    kind: str
    name: str
    base: Uses | None
    new: Uses | None


class FlippedTask(Record):
    """Describes a task on which two agents differ. `base` and `new` hold the passes and the scored trials."""

    task: str
    base: tuple[int, int]
    new: tuple[int, int]
    change: float
    # These are the paths of one trial of each agent. One of them passed, and the other did not.
    base_trial: str
    new_trial: str


class Stopping(Record):
    """Says why --until-decided stopped comparing two agents."""

    # This is null while the run could still go on.
    decision: Decision | None
    # This is in percentage points.
    margin: float
    # These count the trials of both agents: those that were scored, and those that --trials allowed.
    trials: int
    max_trials: int


class AgentChange(Record):
    """Compares an agent with the first of its run. `base` and `new` are their labels."""

    base: str
    new: str
    verdict: ComparisonVerdict
    # This counts the tasks on which both have a scored trial.
    tasks: int
    # This counts the trials of either agent that have no result.
    unfinished: int
    # These count the scored trials in which the base crashed, and those in which the new agent did.
    crashes: tuple[int, int]
    # This is the significance level: 5%, divided by the number of comparisons.
    alpha: float
    # A run with --until-decided has `stopping` in the place of the next three.
    p_value: float | None
    trials_needed: int | None
    detectable: float | None
    stopping: Stopping | None
    differences: list[Difference]
    pass_rate: Change | None
    cost_usd: Change | None
    tokens: Change | None
    # A turn is one model call.
    turns: Change | None
    seconds: Change | None
    tools: list[ToolUses]
    flipped: list[FlippedTask]

    @property
    def is_undecided(self) -> bool:
        """This is true if --until-decided needs more trials."""
        return self.stopping is not None and self.stopping.decision is None


class Report(Record):
    """Holds the results of one Airlock run."""

    format: Literal[1] = 1
    run: str
    started: datetime
    airlock_version: str
    grading: list[str]
    # This names the model that judged the work, for each task whose grade is model-judged.
    judges: dict[str, str] = Field(default_factory=dict)
    notices: list[str]
    left_out: list[LeftOutTask] = Field(default_factory=list)
    counts: dict[TrialStatus, int]
    agents: list[AgentReport]
    comparisons: list[AgentChange] = Field(default_factory=list)
    groups: list[FailureGroup]
    trials: list[TrialReport]


class TaskSummary(Record):
    """Holds the content of <task>.json. Each entry of `agents` covers only that task."""

    format: Literal[1] = 1
    run: str
    task: str
    digest: str
    grading: str
    agents: list[AgentReport]
    trials: list[TrialReport]
