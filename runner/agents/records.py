"""The files that describe a trial's agent: its surroundings, its settings, its metrics and its trajectory."""

import json
import platform
from datetime import UTC, datetime
from pathlib import Path

from runner import __version__
from runner.agents.config import AgentConfig
from runner.agents.context import AgentOutcome
from runner.agents.install import AgentInstall
from runner.agents.logs import read_events
from runner.agents.parsers import ignoring_bad_output
from runner.agents.trajectory import trajectory
from runner.documents import dump_yaml
from runner.files import write_text
from runner.masking import Masker
from runner.masking.masker import map_strings
from runner.plugins.ralph import agent as ralph
from runner.results import Metrics, Result
from runner.sandbox.task_image import TaskImage
from runner.task.model import Task

METRICS_FILE = "metrics.json"
_SETTINGS = {"workdir", "user", "limits", "network", "grader_network", "grading", "promise", "protect"}


def write_surroundings(
    folder: Path, environment: TaskImage, kit: AgentInstall, result: Result, mask: Masker
) -> None:
    task, engine, setup, versions = environment.task, environment.engine.info, kit.setup, kit.versions
    facts = {
        "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
        "airlock_version": __version__,
        "task": task.name,
        "task_digest": task.digest,
        "image": environment.image,
        "agent": result.agent,
        "agent_version": None if setup.has_files else next(iter(versions.values()), None),
        "programs": versions,
        "own_build": setup.has_files,
        "model": result.model,
        "os": platform.platform(terse=True),
        "hostname": platform.node(),
        "engine": {
            key: engine.get(key) for key in ("ServerVersion", "Architecture", "CgroupVersion", "NCPU")
        },
    }
    write_text(folder / "environment.json", json.dumps(facts, indent=2) + "\n")
    settings = {"task": task.name} | task.spec.model_dump(mode="json", include=_SETTINGS)
    settings |= {"agent": result.agent, "model": result.model, "trial": result.trial}
    settings |= {"command": setup.programs[0].command} if setup.programs else {}
    settings |= {"env": setup.env, "secrets": setup.secrets, "options": setup.options}
    write_text(folder / "merged-config.yml", dump_yaml(map_strings(mask.text, settings)))


def write_metrics(folder: Path, outcome: AgentOutcome, result: Result) -> None:
    metrics = {"completed": result.claims_done, "duration_seconds": result.seconds["agent"]}
    metrics |= {"exit_code": outcome.exit_code} | outcome.metrics  # type: ignore[arg-type]
    Metrics.model_validate(metrics).write(folder / METRICS_FILE)


def read_output(folder: Path, task: Task, setup: AgentConfig, result: Result, mask: Masker) -> None:
    """Reads what the agent's stored output says of its run, and writes its trajectory.

    It runs after grading, and may run again on the same trial.
    """
    events_folder = folder
    if setup.kind == ralph.NAME:
        events_folder = folder / ralph.BACKEND_FOLDER
        with ignoring_bad_output():
            own = ralph.read_outcome(folder, task, setup, result)
            Metrics.model_validate(Metrics.read(folder / METRICS_FILE).as_json() | own).write(
                folder / METRICS_FILE
            )
    version = next((program.version for program in setup.programs), None)
    agent = {
        "name": result.agent,
        "version": version or "unknown",
        "model_name": _model_that_ran(setup, result),
    }
    with ignoring_bad_output():
        steps = trajectory(agent, mask.text(task.spec.prompt), read_events(events_folder), result.usage)
        with (folder / "trajectory.json").open("w", encoding="utf-8") as file:
            json.dump(steps, file, indent=1)


def _model_that_ran(setup: AgentConfig, result: Result) -> str | None:
    models = result.usage.models if "model_changed" in result.flags else {}
    return max(models, key=lambda name: models[name].output_tokens, default=setup.model)
