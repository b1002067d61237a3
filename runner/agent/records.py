"""The files that describe a trial's agent: its surroundings, its settings, its metrics and its trajectory."""

import json
import platform
from datetime import UTC, datetime
from pathlib import Path

from runner import __version__
from runner.agent.desk import Desk, Ending
from runner.agent.kit import Kit
from runner.agent.trajectory import trajectory
from runner.documents import dump_yaml
from runner.files import write_text
from runner.results import Metrics, Result
from runner.sandbox.environment import Environment

_SETTINGS = {"workdir", "user", "limits", "network", "grader_network", "grading", "promise", "protect"}


def write_surroundings(folder: Path, environment: Environment, kit: Kit, result: Result) -> None:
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
    write_text(folder / "merged-config.yml", dump_yaml(settings))


def write_account(desk: Desk, ending: Ending, result: Result) -> None:
    metrics = {"completed": result.claims_done, "duration_seconds": result.seconds["agent"]}
    metrics |= {"exit_code": ending.exit_code} | ending.metrics  # type: ignore[arg-type]
    Metrics.model_validate(metrics).write(desk.folder / "metrics.json")
    version = next((program.version for program in desk.setup.programs), None)
    agent = {"name": result.agent, "version": version or "unknown", "model_name": desk.setup.model}
    steps = trajectory(agent, desk.task.spec.prompt, desk.events.read(), result.usage)
    with (desk.folder / "trajectory.json").open("w", encoding="utf-8") as file:
        json.dump(steps, file, indent=1)
