"""Defines the records that are stored about one trial. Readers ignore keys that they do not know."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runner.errors import BadInput, Fault
from runner.files import write_text
from runner.text import listed, one_line, printable

Status = Literal["pass", "partial", "fail", "timeout", "error"]
# These are the reasons for which an agent stops running.
Stop = Literal["exited", "crashed", "timeout", "oom", "disk", "budget", "iterations"]
# Sums of money are rounded to this many places, so that floating-point error cannot decide a limit.
USD_DECIMALS = 10


class Record(BaseModel):
    """Serves as the base class of every model that Airlock stores as JSON."""

    model_config = ConfigDict(populate_by_name=True, defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Loads the record from a file. Raises BadInput if the file is missing, damaged or too new."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise BadInput(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            cause = one_line(f"{key} {problem['msg']}")
            fix = "Upgrade Airlock" if problem["loc"] == ("format",) else "Restore it from a copy"
            raise BadInput(f"{path}: is damaged or of a newer format ({cause}). {fix}.") from None

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(by_alias=True, indent=2) + "\n")

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class CheckResult(Record):
    """Records whether one check, or one test within a check, passed."""

    name: str
    passed: bool
    detail: str = ""
    # This is the index of the task's check that gave this result. A pytest or JUnit check gives many.
    check: int = 0
    skipped: bool = False
    # A `reward` check has the number that its verifier wrote, or the mean of several.
    reward: float | None = None
    # A criterion of a `judge` check has the judge's own finding. `min_score` may let an unmet one pass.
    met: bool | None = None


class Grade(Record):
    """Holds the results of all checks, with the score and the outcome class that follow from them."""

    class_: str = Field(alias="class")
    score: float
    # This is the mean of the checks' rewards, if they have any. Unlike the score, it has no bounds.
    reward: float | None = None
    checks: list[CheckResult]

    @property
    def passed(self) -> bool:
        return bool(self.checks) and all(check.passed for check in self.checks)


class Error(Record):
    """Records a `Fault`: a failure that the agent did not cause."""

    category: str
    message: str
    transient: bool = False

    @classmethod
    def of(cls, fault: Fault) -> Self:
        return cls(category=fault.category, message=printable(str(fault)), transient=fault.transient)


class ModelUsage(Record):
    """Counts model calls as the gateway metered them. `input_tokens` includes cache reads and writes."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    calls: int = 0
    # This is null if no model was called, or if the price of a model that was called is unknown.
    cost_usd: float | None = None


def total_usage(usages: Sequence[ModelUsage]) -> ModelUsage:
    """Adds up usages. If the cost of any is unknown, so is the total cost."""
    count_fields = ModelUsage.model_fields.keys() - {"cost_usd"}
    counts = {name: sum(getattr(usage, name) for usage in usages) for name in count_fields}
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    cost = round(sum(costs), USD_DECIMALS) if len(costs) == len(usages) else None
    return ModelUsage(**counts, cost_usd=cost)


class Usage(ModelUsage):
    """Totals the model calls that the agent made in one trial."""

    # This splits the same calls by the name of the model that answered them.
    models: dict[str, ModelUsage] = {}


class JudgeUse(Record):
    """Names the model of a trial's `judge` checks, and counts its calls apart from the agent's."""

    model: str
    usage: ModelUsage


class Traffic(Record):
    """Records what the gateway saw of the agent's requests, apart from their usage."""

    # The provider answered the last model call with this HTTP status.
    last_status: int | None = None
    retries: int = 0
    refused_hosts: list[str] = []
    scripted: bool = False
    # The gateway made these calls itself during the trial, to learn whether the provider works.
    control_usage: ModelUsage | None = None


class Resources(Record):
    """Records the memory and CPU time that the agent's container used. Memory includes its page cache."""

    peak_memory_bytes: int = 0
    cpu_seconds: float = 0.0


class ToolUse(Record):
    """Counts the uses of each skill and MCP server that the agent was given, by its task or its variant."""

    skills: dict[str, int] = {}
    # For each server, this counts the calls of each tool that was called at all.
    mcp: dict[str, dict[str, int]] = {}


class Result(Record):
    """Records how one trial ended, what its checks found, and what it cost."""

    format: Literal[1] = 1
    task: str
    agent: str
    model: str | None = None
    trial: int
    grading: str = "sealed"
    status: Status
    # This is null if the agent never ran.
    stop: Stop | None = None
    # The flags are false_completion, no_changes, tampered, withheld, model_changed, output_cut and
    # not_regraded.
    flags: list[str] = []
    # With the flag `withheld`, these are the paths whose edits the checks did not get.
    withheld: list[str] = []
    error: Error | None = None
    grade: Grade | None = None
    usage: Usage = Usage()
    # This is null unless a model was asked to judge the work.
    judge: JudgeUse | None = None
    # The keys are `total` and each phase that ran: build, start, agent, collect and grade.
    # The keys `model` and `retry` hold the time spent on model calls, and on waiting to retry them.
    seconds: dict[str, float] = {}
    exit_code: int | None = None
    final_message: str = ""
    # If the agent crashed, this is the last line that it wrote to stderr.
    complaint: str = ""
    claims_done: bool = False
    resources: Resources | None = None
    traffic: Traffic | None = None
    # This is null if the agent was given none, or if its output does not show its tool calls.
    tool_use: ToolUse | None = None
    attempt: int = 1
    # This names the image that holds the agent's file system, if one is kept.
    snapshot: str | None = None
    # These files are missing from the trial's folder, because a secret in them could not be masked.
    not_stored: list[str] = []

    @property
    def what_is_not_stored(self) -> str:
        """Returns a message that names the files in `not_stored`, and says why they are missing."""
        return f"{listed(self.not_stored)} held a secret that cannot be masked, and was not stored"

    @property
    def reason(self) -> str:
        """Returns one line that says why the trial did not pass."""
        if self.error:
            return one_line(f"{self.error.category}: {self.error.message}", 400)
        parts = [self._stop_reason(), self._grade_reason()]
        if "withheld" in self.flags:
            parts.append(f"withheld from the checks: {listed(self.withheld)}")
        return "; ".join(part for part in parts if part)

    def _stop_reason(self) -> str:
        reason = _STOP_REASONS.get(self.stop, "")
        if self.stop == "crashed" and self.exit_code is not None:
            reason += f" with exit code {self.exit_code}"
            if self.complaint:
                reason += f" ({self.complaint})"
        return reason

    def _grade_reason(self) -> str:
        if self.grade is None:
            return ""
        failed = [check for check in self.grade.checks if not check.passed]
        if failed:
            detail = failed[0].detail
            if failed[0].reward is not None:
                # The first line quotes what failed, and the verifier's output follows it.
                detail = detail.partition("\n")[0]
            first = one_line(f"{failed[0].name}: {detail}")
            return first if len(failed) == 1 else f"{first} (and {len(failed) - 1} more)"
        if self.status == "timeout":
            return "the work was complete, so the limit may be too tight"
        return ""


_STOP_REASONS: dict[Stop | None, str] = {
    "crashed": "the agent crashed",
    "timeout": "stopped at the time limit",
    "oom": "out of memory (oom)",
    "disk": "over the disk limit",
    "budget": "over the cost limit",
    "iterations": "out of iterations",
}


class Event(Record):
    """Records one step of an agent's session, as one line of the trial's session log."""

    # The time is in milliseconds since the Unix epoch.
    ts: int
    # The kinds, with the keys of their data, are `message` (role, text), `tool_call` (id, name, arguments)
    # and `tool_result` (id, text, is_error). Agents may add kinds of their own.
    event: str
    data: dict[str, Any] = {}


class Metrics(Record):
    """Summarises an agent's session in a few figures. Agents may add keys of their own."""

    model_config = ConfigDict(extra="allow")

    iterations: int = 1
    hats_activated: str = ""
    events_published: int = 0
    # This says whether the agent claimed to be done, and not whether its work passed.
    completed: bool = False
    duration_seconds: float = 0.0
    exit_code: int | None = None
