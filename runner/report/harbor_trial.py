"""Parses the folder of one Harbor trial, and converts its result and logs to Airlock's formats."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from pydantic import Field, FiniteFloat

from runner.files import write_text
from runner.report.evidence import read_ends
from runner.results import CheckResult, Error, Event, Grade, Record, Result, Status, Stop, Usage
from runner.store import AgentVariant, TaskEntry, TrialPaths

# The digest of an imported task is this prefix and Harbor's checksum.
DIGEST_PREFIX = "harbor:"
# This many bytes are copied from each end of a log.
_LOG_END_BYTES = 1 << 18
_MAX_TRAJECTORY_BYTES = 64 << 20
# An agent could have caused these exceptions, so they count against it even where Harbor drops the trial.
_STOP_BY_EXCEPTION: dict[str, Stop] = {
    "AgentTimeoutError": "timeout",
    "NonZeroAgentExitCodeError": "crashed",
    "MemoryLimitExceededError": "oom",
    "SandboxLikelyOutOfMemoryError": "oom",
    "BudgetExceededError": "budget",
    "VerifierTimeoutError": "exited",
    "RewardFileNotFoundError": "exited",
    "RewardFileEmptyError": "exited",
    "VerifierOutputParseError": "exited",
    "ContextWindowExceededError": "crashed",
    "ContextLengthExceededError": "crashed",
    "OutputTokenExceededError": "crashed",
    "OutputLengthExceededError": "crashed",
    "AgentSafetyRefusalError": "crashed",
    "ContentPolicyViolationError": "crashed",
}


class _ErrorRule(NamedTuple):
    """Classifies any other exception whose name holds one of `words`. The first rule that matches applies."""

    words: tuple[str, ...]
    category: str
    transient: bool = False


_ERROR_RULES = (
    _ErrorRule(("authentication", "permissiondenied"), "auth"),
    _ErrorRule(("modelnotfound", "resourcenotfound", "badrequest", "unsupported"), "provider"),
    _ErrorRule(
        ("api", "ratelimit", "internalserver", "serviceunavailable", "networkconnection"),
        "provider",
        transient=True,
    ),
    _ErrorRule(("build", "environment", "healthcheck"), "build"),
    _ErrorRule(("agentsetup",), "agent_start"),
)


class _HarborTiming(Record):
    """Says when a trial, or one of its phases, started and finished."""

    started_at: datetime | None = None
    finished_at: datetime | None = None


class _HarborModel(Record):
    """Names the model that an agent used."""

    name: str


class _HarborAgent(Record):
    """Names a trial's agent and its model."""

    name: str
    model: _HarborModel | None = Field(default=None, alias="model_info")


class _HarborUsage(Record):
    """Counts what an agent's model calls used."""

    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _HarborRewards(Record):
    """Holds the verifier's rewards by name."""

    rewards: dict[str, FiniteFloat] | None = None


class _HarborException(Record):
    """Describes the exception that ended a trial or a step."""

    exception_type: str
    exception_message: str = ""


class _HarborStep(Record):
    """Holds the fields that a trial shares with each step of a multi-step trial."""

    agent_result: _HarborUsage | None = None
    exception_info: _HarborException | None = None


class HarborTrial(_HarborTiming, _HarborStep):
    """Holds the parts of Harbor's result.json that Airlock reads."""

    task_name: str
    task_checksum: str = ""
    config: dict[str, Any] = Field(default_factory=dict)
    agent_info: _HarborAgent
    verifier_result: _HarborRewards | None = None
    verifier_environment_mode: str | None = None
    step_results: list[_HarborStep] | None = None
    environment_setup: _HarborTiming | None = None
    agent_execution: _HarborTiming | None = None
    verifier: _HarborTiming | None = None

    def variant(self) -> AgentVariant:
        model = self.agent_info.model
        return AgentVariant(agent=self.agent_info.name, model=model.name if model else None)

    def task_entry(self) -> TaskEntry:
        path = str(_as_dict(self.config.get("task")).get("path") or "")
        limits = {key: value for key, value in self.config.items() if key.endswith("timeout_multiplier")}
        for section in ("agent", "environment", "verifier"):
            for key, value in _as_dict(self.config.get(section)).items():
                if key.startswith("override_") or key == "max_timeout_sec":
                    limits[f"{section}.{key}"] = value
        return TaskEntry(
            # Airlock names a task after its folder, whereas Harbor prefers the name in task.toml.
            name=Path(path).name.strip(".") or self.task_name.rpartition("/")[2],
            digest=DIGEST_PREFIX + self.task_checksum,
            source=path or self.task_name,
            grading="snapshot" if self.verifier_environment_mode == "separate" else "live",
            limits={key: value for key, value in limits.items() if value is not None},
        )

    def to_result(self, task: TaskEntry, number: int) -> Result:
        exception = next((step.exception_info for step in self._steps() if step.exception_info), None)
        exception_type = exception.exception_type if exception else ""
        message = (
            f"{exception_type}: {exception.exception_message}" if exception else "the trial has no reward"
        )
        rewards = self._rewards()
        status, grade = _grade(rewards, message)
        result = Result(
            task=task.name,
            agent=self.agent_info.name,
            model=self.variant().model,
            trial=number,
            grading=task.grading,
            status=status,
            usage=self._usage(),
            seconds=self._seconds(),
        )
        went_wrong = exception is not None or not rewards
        if went_wrong and status != "pass" and exception_type not in _STOP_BY_EXCEPTION:
            result.status = "error"
            result.error = _error(exception_type, message)
            return result
        result.grade = grade
        result.stop = _STOP_BY_EXCEPTION.get(exception_type, "exited")
        if result.stop == "timeout":
            result.status = "timeout"
        return result

    def _steps(self) -> list[_HarborStep]:
        return [self, *(self.step_results or [])]

    def _rewards(self) -> dict[str, float]:
        """Returns the rewards that count. If one is called "reward", the others do not."""
        if self.verifier_result is None or self.verifier_result.rewards is None:
            return {}
        rewards = self.verifier_result.rewards
        return {"reward": rewards["reward"]} if "reward" in rewards else rewards

    def _usage(self) -> Usage:
        usages = [step.agent_result for step in self._steps() if step.agent_result]
        costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
        return Usage(
            input_tokens=sum(usage.n_input_tokens or 0 for usage in usages),
            output_tokens=sum(usage.n_output_tokens or 0 for usage in usages),
            cache_read_tokens=sum(usage.n_cache_tokens or 0 for usage in usages),
            cost_usd=sum(costs) if costs else None,
        )

    def _seconds(self) -> dict[str, float]:
        timings = {
            "total": self,
            "start": self.environment_setup,
            "agent": self.agent_execution,
            "grade": self.verifier,
        }
        return {
            phase: timing.finished_at.timestamp() - timing.started_at.timestamp()
            for phase, timing in timings.items()
            if timing and timing.started_at and timing.finished_at
        }


def configured_agent(config: dict[str, Any]) -> tuple[object, object]:
    """Returns the agent and the model that a trial's config asks for. Harbor's default agent is oracle."""
    agent = _as_dict(config.get("agent"))
    return agent.get("import_path") or agent.get("name") or "oracle", agent.get("model_name")


def _grade(rewards: dict[str, float], why_no_reward: str) -> tuple[Status, Grade]:
    if not rewards:
        missing = CheckResult(name="reward", passed=False, detail=why_no_reward)
        return "fail", Grade(class_="wrong", score=0, checks=[missing])
    checks = [
        CheckResult(name=key, passed=value >= 1, detail=f"{value:g}", reward=value)
        for key, value in rewards.items()
    ]
    score = sum(min(max(value, 0), 1) for value in rewards.values()) / len(rewards)
    reward = mean(rewards.values())
    if score == 1:
        return "pass", Grade(class_="complete", score=score, reward=reward, checks=checks)
    if score > 0:
        return "partial", Grade(class_="partial", score=score, reward=reward, checks=checks)
    return "fail", Grade(class_="wrong", score=score, reward=reward, checks=checks)


def _error(exception_type: str, message: str) -> Error:
    for rule in _ERROR_RULES:
        if any(word in exception_type.lower() for word in rule.words):
            return Error(category=rule.category, message=message, transient=rule.transient)
    return Error(category="internal", message=message)


def copy_logs(source: Path, target: TrialPaths) -> None:
    """Copies the logs and the transcript from a Harbor trial's folder into an Airlock trial's folder."""
    patterns = {
        target.output_log: "agent/*.txt",
        target.grader_log: "verifier/test-std*.txt",
        target.error_log: "exception.txt",
    }
    for log, pattern in patterns.items():
        parts = [
            read_ends(path, head=_LOG_END_BYTES, tail=_LOG_END_BYTES) for path in _files_in(source, pattern)
        ]
        if any(parts):
            write_text(log, "".join(parts))
    for path in _files_in(source, "agent/trajectory.json"):
        # The agent may have written this file, so it can have any shape.
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            steps = json.loads(read_ends(path, head=_MAX_TRAJECTORY_BYTES))["steps"]
            write_text(target.events, "".join(event.model_dump_json() + "\n" for event in _events(steps)))


def _files_in(folder: Path, pattern: str) -> list[Path]:
    """Finds files, but none outside the folder: an agent could have left a link to any file of the host."""
    real_folder = folder.resolve()
    paths = sorted(folder.glob(pattern))
    return [path for path in paths if path.is_file() and real_folder in path.resolve().parents]


def _events(steps: list[dict[str, Any]]) -> Iterator[Event]:
    for step in steps:
        if text := _content_text(step.get("message")):
            role = "assistant" if step["source"] == "agent" else step["source"]
            yield Event(ts=0, event="message", data={"role": role, "text": text})
        for call in step.get("tool_calls") or []:
            data = {"name": call["function_name"], "arguments": call["arguments"]}
            yield Event(ts=0, event="tool_call", data=data)
        for result in _as_dict(step.get("observation")).get("results", []):
            yield Event(ts=0, event="tool_result", data={"text": _content_text(result.get("content"))})


def _content_text(content: Any) -> str:
    """Returns the text of a trajectory's content, which is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(part.get("text") or "" for part in content)
    return content or ""


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
