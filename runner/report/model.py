"""report.json. The docstrings are the descriptions in docs/schemas/report.schema.json."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from runner.report.models_used import true_name
from runner.results import ModelUsage, Record, Status, Stop

Category = Literal["provider_bug", "transient", "harness", "environment", "policy", "auth", "task_failure"]
Outcome = Literal[Status, "unfinished"]
Share = Annotated[float, Field(ge=0, le=1)]


class Spend(Record):
    """Over finished trials, errors included. Null where unknown, or where there is nothing to divide by."""

    total: float | None = None
    per_trial: float | None = None
    per_pass: float | None = None


class Figures(Record):
    # Finished: `n` were scored, and the rest are `errors`.
    trials: int
    n: int
    passes: int
    errors: int
    unfinished: int
    false_completions: int
    complete_timeouts: int
    scripted: int
    pass_rate: Share | None
    pass_at_k: dict[int, Share]
    pass_hat_k: dict[int, Share]
    cost_usd: Spend
    tokens: Spend
    seconds: Spend
    # The agent's usage, by the model that answered.
    models: dict[str, ModelUsage] = Field(default_factory=dict)
    # How many trials have the flag `model_changed`, and the models that answered in them, busiest first.
    model_changed: int = 0
    answered_by: list[str] = Field(default_factory=list)
    # The gateway's own calls, which test a provider. They are in no other figure.
    control_usage: ModelUsage | None = None


class TaskReport(Figures):
    """One agent on one task."""

    task: str
    grading: str
    verdict: Literal["pass", "fail", "flaky", "error"]
    flakiness: Share | None


class AgentReport(Figures):
    """One agent on the suite. Rates are means over the tasks that have a scored trial."""

    agent: str
    model: str | None
    label: str
    interval: tuple[Share, Share] | None
    tasks: list[TaskReport]

    @property
    def name(self) -> str:
        return self.name_on(self)

    def name_on(self, figures: Figures) -> str:
        """Returns its name beside these figures: its own, or those of one of its tasks."""
        return true_name(self.label, figures.answered_by, figures.model_changed, figures.trials)


class Hint(Record):
    """A pattern that matched the agent's output. The agent can print anything, so it proves nothing."""

    name: str
    category: Category
    description: str
    excerpt: str
    issue: str | None


class Cause(Record):
    """Why a trial did not pass. All but the hints is from recorded facts."""

    category: Category
    kind: str
    facts: list[str]
    hints: list[Hint]


class Step(Record):
    iteration: int
    hat: str
    events: list[str] = Field(default_factory=list)


class Routing(Record):
    """How events moved between the hats of a loop."""

    diagnosis: str
    evidence: list[str] = Field(default_factory=list)
    advice: str = ""
    timeline: list[Step] = Field(default_factory=list)


class Attempt(Record):
    """An earlier try at a trial. It counts in no figure."""

    path: str
    status: Outcome
    reason: str
    cost_usd: float | None = None


class TrialReport(Record):
    """A planned trial. `path` and `log` start at the run's folder."""

    task: str
    label: str
    trial: int
    path: str
    status: Outcome
    reason: str = ""
    stop: Stop | None = None
    flags: list[str] = Field(default_factory=list)
    # The models that answered, busiest first.
    models: list[str] = Field(default_factory=list)
    # What was left out of the trial's folder, because a secret could not be masked in it.
    not_stored: list[str] = Field(default_factory=list)
    attempt: int = 1
    earlier_attempts: list[Attempt] = Field(default_factory=list)
    scripted: bool = False
    damaged: bool = False
    log: str | None = None
    repro: str | None = None
    cause: Cause | None = None
    routing: Routing | None = None

    @property
    def name(self) -> str:
        return true_name(self.label, self.models, int("model_changed" in self.flags), 1)

    @property
    def title(self) -> str:
        return f"{self.task} / {self.name} #{self.trial}"


class Group(Record):
    """Failures that look alike. `trials` holds their paths."""

    title: str
    category: Category
    kind: str
    hint: Hint | None
    tasks: list[str]
    trials: list[str]


class Report(Record):
    """The results of one Airlock run."""

    format: Literal[1] = 1
    run: str
    started: datetime
    airlock_version: str
    grading: list[str]
    notices: list[str]
    counts: dict[Outcome, int]
    agents: list[AgentReport]
    groups: list[Group]
    trials: list[TrialReport]


class TaskSummary(Record):
    """<task>.json. Each entry of `agents` holds that one task."""

    format: Literal[1] = 1
    run: str
    task: str
    digest: str
    grading: str
    agents: list[AgentReport]
    trials: list[TrialReport]
