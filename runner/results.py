"""What is stored about one trial. Readers ignore keys that they do not know."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runner.errors import BadInput, Fault
from runner.files import write_text
from runner.text import listed, one_line, printable

Status = Literal["pass", "partial", "fail", "timeout", "error"]
Stop = Literal["exited", "crashed", "timeout", "oom", "disk", "budget", "iterations"]


class Record(BaseModel):
    """The base of every model that Airlock stores as JSON."""

    model_config = ConfigDict(populate_by_name=True, defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise BadInput(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
        except ValidationError as error:
            problem = error.errors()[0]
            cause = one_line(f"{'.'.join(map(str, problem['loc']))} {problem['msg']}")
            fix = "Upgrade Airlock" if problem["loc"] == ("format",) else "Restore it from a copy"
            raise BadInput(f"{path}: is damaged or of a newer format ({cause}). {fix}.") from None

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(by_alias=True, indent=2) + "\n")

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class CheckResult(Record):
    name: str
    passed: bool
    detail: str = ""
    # The position of the task's check that gave this result. A pytest or JUnit check gives many.
    check: int = 0
    skipped: bool = False


class Grade(Record):
    class_: str = Field(alias="class")
    score: float
    checks: list[CheckResult]

    @property
    def passed(self) -> bool:
        return bool(self.checks) and all(check.passed for check in self.checks)


class Error(Record):
    category: str
    message: str
    transient: bool = False

    @classmethod
    def of(cls, fault: Fault) -> Self:
        return cls(category=fault.category, message=printable(str(fault)), transient=fault.transient)


class ModelUsage(Record):
    """As metered on the wire. `input_tokens` includes those read from and written to a cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    calls: int = 0
    # Null when no model was called, or one of unknown price.
    cost_usd: float | None = None


class Usage(ModelUsage):
    """The agent's calls in all."""

    # The same calls, by the name of the model that answered them.
    models: dict[str, ModelUsage] = {}


class Traffic(Record):
    """What the gateway saw."""

    # The provider's HTTP status on the last model call.
    last_status: int | None = None
    retries: int = 0
    refused_hosts: list[str] = []
    scripted: bool = False
    # The calls that the gateway made itself during this trial, to learn whether the provider works.
    control_usage: ModelUsage | None = None


class Resources(Record):
    """What the agent's container used, its page cache included."""

    peak_memory_bytes: int = 0
    cpu_seconds: float = 0.0


class Result(Record):
    format: Literal[1] = 1
    task: str
    agent: str
    model: str | None = None
    trial: int
    grading: str = "sealed"
    status: Status
    # Null when the agent never ran.
    stop: Stop | None = None
    # false_completion, no_changes, tampered, withheld, model_changed, output_cut
    flags: list[str] = []
    # The paths that the flag `withheld` is about.
    withheld: list[str] = []
    error: Error | None = None
    grade: Grade | None = None
    usage: Usage = Usage()
    # `total`, and each phase that ran: build, start, agent, collect, grade. `model` is a part of `agent`.
    seconds: dict[str, float] = {}
    exit_code: int | None = None
    final_message: str = ""
    # The last line that a crashed agent wrote to stderr.
    complaint: str = ""
    claims_done: bool = False
    resources: Resources | None = None
    traffic: Traffic | None = None
    attempt: int = 1
    # The image that holds the agent's file system, where one is kept.
    snapshot: str | None = None
    # What is missing from the trial's folder because a secret could not be taken out of it.
    not_stored: list[str] = []

    @property
    def what_is_not_stored(self) -> str:
        return f"{listed(self.not_stored)} held a secret that cannot be masked, and was not stored"

    @property
    def reason(self) -> str:
        """Why it did not pass, on one line."""
        if self.error:
            return one_line(f"{self.error.category}: {self.error.message}", 400)
        parts = [_STOP_REASONS[self.stop]] if self.stop in _STOP_REASONS else []
        if self.stop == "crashed" and self.exit_code is not None:
            parts[0] += f" with exit code {self.exit_code}" + (
                f" ({self.complaint})" if self.complaint else ""
            )
        if failed := [check for check in (self.grade.checks if self.grade else []) if not check.passed]:
            more = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
            parts.append(one_line(f"{failed[0].name}: {failed[0].detail}") + more)
        elif self.status == "timeout" and self.grade:
            parts.append("the work was complete, so the limit may be too tight")
        if "withheld" in self.flags:
            parts.append(f"withheld from the checks: {listed(self.withheld)}")
        return "; ".join(parts)


_STOP_REASONS: dict[Stop | None, str] = {
    "crashed": "the agent crashed",
    "timeout": "stopped at the time limit",
    "oom": "out of memory (oom)",
    "disk": "over the disk limit",
    "budget": "over the cost limit",
    "iterations": "out of iterations",
}


class Event(Record):
    """One line of session.jsonl."""

    # Unix milliseconds.
    ts: int
    # `message` (role, text), `tool_call` (id, name, arguments), `tool_result` (id, text, is_error).
    # Agents may add kinds of their own.
    event: str
    data: dict[str, Any] = {}


class Metrics(Record):
    """metrics.json. Agents may add keys of their own."""

    model_config = ConfigDict(extra="allow")

    iterations: int = 1
    hats_activated: str = ""
    events_published: int = 0
    # Whether the agent claimed to be done. It says nothing of the work.
    completed: bool = False
    duration_seconds: float = 0.0
    exit_code: int | None = None
