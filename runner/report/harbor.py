"""Reads a Harbor job folder by copying its results into a run. The job itself is never written to."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from runner import __version__
from runner.errors import BadInput
from runner.files import digest, read_text, safe_name, write_text
from runner.report.build import IMPORTED_FROM
from runner.report.evidence import read_ends
from runner.results import CheckResult, Error, Event, Grade, Record, Result, Status, Stop, Usage
from runner.store import MANIFEST, RESULT, AgentVariant, Manifest, Run, TaskEntry
from runner.task.tree import OUTPUT_MARKER

DIGEST_PREFIX = "harbor:"
_IMPORTS = Path(".eval/imported")
_LOG_ENDS = 1 << 18
_MAX_RESULT_BYTES = 256 << 20
# Exceptions that an agent could have caused. They count against it here, even where Harbor drops the trial.
_STOPS: dict[str, Stop] = {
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
# Words in the names of the others, and whether trying again may help.
_FAULTS = (
    (("authentication", "permissiondenied"), "auth", False),
    (("modelnotfound", "resourcenotfound", "badrequest", "unsupported"), "provider", False),
    (("api", "ratelimit", "internalserver", "serviceunavailable", "networkconnection"), "provider", True),
    (("build", "environment", "healthcheck"), "build", False),
    (("agentsetup",), "agent_start", False),
)


class _Span(Record):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _Model(Record):
    name: str


class _Agent(Record):
    name: str
    model: _Model | None = Field(default=None, alias="model_info")


class _Usage(Record):
    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _Rewards(Record):
    rewards: dict[str, float] | None = None


class _Exception(Record):
    exception_type: str
    exception_message: str = ""


class _Step(Record):
    agent_result: _Usage | None = None
    exception_info: _Exception | None = None


class _Trial(_Span, _Step):
    task_name: str
    task_checksum: str = ""
    config: dict[str, Any] = Field(default_factory=dict)
    agent_info: _Agent
    verifier_result: _Rewards | None = None
    verifier_environment_mode: str | None = None
    step_results: list[_Step] | None = None
    environment_setup: _Span | None = None
    agent_execution: _Span | None = None
    verifier: _Span | None = None

    def task(self) -> str:
        """Airlock names a task after its folder, and Harbor after task.toml where that has a name."""
        path = str(_mapping(self.config.get("task")).get("path") or "")
        return Path(path).name.strip(".") or self.task_name.rpartition("/")[2]

    def variant(self) -> AgentVariant:
        return AgentVariant(
            agent=self.agent_info.name, model=self.agent_info.model and self.agent_info.model.name
        )


def open_run(path: Path) -> Run:
    """An Airlock run, or a Harbor job."""
    folders = sorted({file.parent for name in ("config.json", RESULT) for file in path.glob(f"*__*/{name}")})
    return _import(path.resolve(), folders) if folders and not (path / MANIFEST).exists() else Run.open(path)


def _import(job: Path, folders: list[Path]) -> Run:
    trials, broken = {}, []
    for folder in folders:
        try:
            trials[folder] = _Trial.model_validate_json(read_text(folder / RESULT, _MAX_RESULT_BYTES))
        except (BadInput, ValidationError):
            broken.append(folder)
    if not trials:
        raise BadInput(
            f"{job} has no Harbor trial with a readable {RESULT}. "
            "Name one job's folder, like jobs/NAME, that has finished a trial."
        )
    cells: dict[tuple[str, str], list[tuple[Path, _Trial]]] = defaultdict(list)
    entries: dict[str, TaskEntry] = {}
    variants: dict[str, AgentVariant] = {}
    for folder, trial in sorted(trials.items(), key=lambda item: str(item[1].started_at)):
        entry = _entry(trial, trial.task())
        if entries.get(entry.name, entry).digest != entry.digest:
            entry = _entry(trial, f"{entry.name}-{trial.task_checksum[:8]}")
        entries[entry.name] = entry
        variant = variants.setdefault(trial.variant().label, trial.variant())
        variant.tasks = list(dict.fromkeys([*(variant.tasks or []), entry.name]))
        cells[entry.name, variant.label].append((folder, trial))
    planned = Counter({cell: len(members) for cell, members in cells.items()})
    for folder in broken:
        name, label = _place_of_unfinished(folder, trials, cells)
        entries.setdefault(name, TaskEntry(name=name, digest=DIGEST_PREFIX, source=name, grading="live"))
        if label:
            variants[label].tasks = list(dict.fromkeys([*(variants[label].tasks or []), name]))
            planned[name, label] += 1
    notices = [
        f"Imported from the Harbor job {job}. Harbor stores no Changes, so no trial can be reproduced."
    ]
    if broken:
        notices.append(f"Unfinished or damaged in that job: {', '.join(folder.name for folder in broken)}.")
    starts = [trial.started_at.astimezone(UTC) for trial in trials.values() if trial.started_at]
    run = Run((_IMPORTS / f"{safe_name(job.name)}-{digest(str(job))[:6]}").resolve())
    shutil.rmtree(run.folder, ignore_errors=True)
    write_text(_IMPORTS / ".gitignore", "*\n")
    write_text(_IMPORTS / OUTPUT_MARKER, "")
    Manifest(
        id=job.name,
        started=min(starts, default=datetime.now(UTC)),
        airlock_version=__version__,
        tasks=sorted(entries.values(), key=lambda entry: entry.name),
        agents=list(variants.values()),
        trials=max(planned.values()),
        settings={IMPORTED_FROM: str(job)},
        notices=notices,
    ).write(run.folder / MANIFEST)
    for target in run.planned_trials():
        if cell := cells[target.task, target.variant.label]:
            folder, trial = cell.pop(0)
            _result(trial, entries[target.task], target.number).write(target.folder / RESULT)
            _copy_logs(folder, target.folder)
    return run


def _place_of_unfinished(
    folder: Path, trials: dict[Path, _Trial], cells: dict[tuple[str, str], list[tuple[Path, _Trial]]]
) -> tuple[str, str | None]:
    """Its task and agent, going by the finished trials with the same folder prefix and agent settings."""
    prefix, agent = folder.name.rpartition("__")[0], None
    with suppress(ValueError, AttributeError, RecursionError):
        agent = _who(json.loads(read_ends(folder / "config.json", 1 << 20, 0)))
    names = (name for (name, _), own in cells.items() if own[0][0].name.rpartition("__")[0] == prefix)
    labels = {trial.variant().label for trial in trials.values() if agent in (None, _who(trial.config))}
    return next(names, prefix), labels.pop() if len(labels) == 1 else None


def _who(config: dict[str, Any]) -> tuple[object, object]:
    """With no name, the agent is Harbor's default."""
    agent = _mapping(config.get("agent"))
    return agent.get("import_path") or agent.get("name") or "oracle", agent.get("model_name")


def _entry(trial: _Trial, name: str) -> TaskEntry:
    limits = {key: value for key, value in trial.config.items() if key.endswith("timeout_multiplier")}
    for part in ("agent", "environment", "verifier"):
        for key, value in _mapping(trial.config.get(part)).items():
            if key.startswith("override_") or key == "max_timeout_sec":
                limits[f"{part}.{key}"] = value
    return TaskEntry(
        name=name,
        digest=DIGEST_PREFIX + trial.task_checksum,
        source=str(_mapping(trial.config.get("task")).get("path") or trial.task_name),
        grading="sealed" if trial.verifier_environment_mode == "separate" else "live",
        limits={key: value for key, value in limits.items() if value is not None},
    )


def _result(trial: _Trial, task: TaskEntry, number: int) -> Result:
    steps = [trial, *(trial.step_results or [])]
    raised = next((step.exception_info for step in steps if step.exception_info), None)
    kind = raised.exception_type if raised else ""
    message = f"{kind}: {raised.exception_message}" if raised else "the trial has no reward"
    rewards = (trial.verifier_result and trial.verifier_result.rewards) or {}
    rewards = {"reward": rewards["reward"]} if "reward" in rewards else rewards
    checks = [CheckResult(name=key, passed=value >= 1, detail=f"{value:g}") for key, value in rewards.items()]
    score = sum(min(max(value, 0), 1) for value in rewards.values()) / max(1, len(rewards))
    status: Status = "pass" if score == 1 else "partial" if score > 0 else "fail"
    grade = Grade(
        class_={"pass": "complete", "fail": "wrong"}.get(status, status),
        score=score,
        checks=checks or [CheckResult(name="reward", passed=False, detail=message)],
    )
    failed = status != "pass" and kind not in _STOPS and bool(raised or not rewards)
    usages = [step.agent_result for step in steps if step.agent_result]
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    spans = {
        "total": trial,
        "start": trial.environment_setup,
        "agent": trial.agent_execution,
        "grade": trial.verifier,
    }
    return Result(
        task=task.name,
        agent=trial.agent_info.name,
        model=trial.variant().model,
        trial=number,
        grading=task.grading,
        status="error" if failed else "timeout" if _STOPS.get(kind) == "timeout" else status,
        stop=None if failed else _STOPS.get(kind, "exited"),
        error=_error(kind, message) if failed else None,
        grade=None if failed else grade,
        usage=Usage(
            input_tokens=sum(usage.n_input_tokens or 0 for usage in usages),
            output_tokens=sum(usage.n_output_tokens or 0 for usage in usages),
            cache_read_tokens=sum(usage.n_cache_tokens or 0 for usage in usages),
            cost_usd=sum(costs) if costs else None,
        ),
        seconds={
            phase: span.finished_at.timestamp() - span.started_at.timestamp()
            for phase, span in spans.items()
            if span and span.started_at and span.finished_at
        },
    )


def _error(kind: str, message: str) -> Error:
    for words, category, transient in _FAULTS:
        if any(word in kind.lower() for word in words):
            return Error(category=category, message=message, transient=transient)
    return Error(category="internal", message=message)


def _copy_logs(source: Path, target: Path) -> None:
    for name, pattern in (
        ("output.log", "agent/*.txt"),
        ("grader.log", "verifier/test-std*.txt"),
        ("error.log", "exception.txt"),
    ):
        if text := "".join(read_ends(path, _LOG_ENDS, _LOG_ENDS) for path in _plain_files(source, pattern)):
            write_text(target / name, text)
    for path in _plain_files(source, "agent/trajectory.json"):
        # The agent may have written it, in any shape.
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            events = _events(json.loads(read_ends(path, 64 << 20, 0))["steps"])
            write_text(target / "session.jsonl", "".join(event.model_dump_json() + "\n" for event in events))


def _plain_files(folder: Path, pattern: str) -> list[Path]:
    """An agent can write in these folders, and its link could point at any file of this machine."""
    inside = folder.resolve()
    return [
        path for path in sorted(folder.glob(pattern)) if path.is_file() and inside in path.resolve().parents
    ]


def _events(steps: list[dict[str, Any]]) -> Iterator[Event]:
    for step in steps:
        if text := _text(step.get("message")):
            role = "assistant" if step["source"] == "agent" else step["source"]
            yield Event(ts=0, event="message", data={"role": role, "text": text})
        for call in step.get("tool_calls") or []:
            yield Event(
                ts=0, event="tool_call", data={"name": call["function_name"], "arguments": call["arguments"]}
            )
        for result in _mapping(step.get("observation")).get("results", []):
            yield Event(ts=0, event="tool_result", data={"text": _text(result.get("content"))})


def _text(content: Any) -> str:
    return (
        "\n".join(part.get("text") or "" for part in content) if isinstance(content, list) else content or ""
    )


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
