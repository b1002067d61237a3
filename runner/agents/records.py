"""Writes the files that describe a trial's agent: its environment, settings, metrics and trajectory."""

import json
import platform
from datetime import UTC, datetime

from runner import __version__
from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.install import AgentInstall, is_own_build, mounted_files
from runner.agents.logs import read_events
from runner.agents.parsers import ignoring_bad_output
from runner.agents.registry import load_agent
from runner.agents.tool_use import count_tool_use
from runner.agents.trajectory import trajectory
from runner.documents import dump_yaml
from runner.files import write_text
from runner.masking import Masker
from runner.masking.masker import map_strings
from runner.results import Metrics, Result, ToolUse
from runner.sandbox.task_image import TaskImage
from runner.store import TrialPaths
from runner.task.model import Task

_TASK_SETTINGS = {"workdir", "user", "limits", "network", "grader_network", "grading", "promise", "protect"}


def write_environment(
    paths: TrialPaths, task_image: TaskImage, install: AgentInstall, result: Result
) -> None:
    """Writes environment.json, which says on which versions and which machine the trial ran."""
    files = mounted_files(install.config, install.files)
    has_own_build = any(is_own_build(files, program) for program in install.config.programs)
    facts = {
        "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
        "airlock_version": __version__,
        "task": task_image.task.name,
        "task_digest": task_image.task.digest,
        "image": task_image.id,
        "agent": result.agent,
        "agent_version": next(iter(install.versions.values()), None),
        "programs": install.versions,
        "own_build": has_own_build,
        "model": result.model,
        "os": platform.platform(terse=True),
        "hostname": platform.node(),
        "engine": dict(task_image.backend.describe()),
    }
    write_text(paths.environment, json.dumps(facts, indent=2) + "\n")


def write_merged_config(
    paths: TrialPaths, task: Task, config: AgentConfig, result: Result, mask: Masker
) -> None:
    """Writes merged-config.yml, which shows the main settings of the task and the agent."""
    settings = {"task": task.name} | task.spec.model_dump(mode="json", include=_TASK_SETTINGS)
    settings |= {"agent": result.agent, "model": result.model, "trial": result.trial}
    if config.programs:
        settings["command"] = config.programs[0].command
    settings |= {"env": config.env, "secrets": config.secrets, "options": config.options}
    if config.variants:
        settings["variant"] = config.variants[0].settings()
    write_text(paths.merged_config, dump_yaml(map_strings(mask.text, settings)))


def write_metrics(paths: TrialPaths, outcome: AgentOutcome, result: Result, mask: Masker) -> None:
    metrics = {
        "completed": result.claims_done,
        "duration_seconds": result.seconds["agent"],
        "exit_code": outcome.exit_code,
        **map_strings(mask.text, dict(outcome.metrics)),
    }
    Metrics.model_validate(metrics).write(paths.metrics)


def tool_use_of(context: AgentContext) -> ToolUse | None:
    """Returns None if there is nothing to count, or no transcript to count it in."""
    tools, config = context.tools, context.config
    if (tools.skills or tools.servers) and any(program.shows_tool_calls for program in config.programs[:1]):
        with ignoring_bad_output():
            events = read_events(load_agent(config.kind).events_file(context.paths))
            return count_tool_use(events, tools.skills, tools.servers)
    return None


def read_output(paths: TrialPaths, task: Task, config: AgentConfig, result: Result, mask: Masker) -> None:
    """Lets the agent correct the result from its stored output, and writes its trajectory.

    This runs after grading, so that nothing which an agent printed can keep its work from being graded.
    """
    agent = load_agent(config.kind)
    with ignoring_bad_output():
        agent.read_output(paths, task, config, result)
    version = config.programs[0].version if config.programs else None
    about = {"name": result.agent, "version": version or "unknown", "model_name": _main_model(config, result)}
    with ignoring_bad_output():
        events = read_events(agent.events_file(paths))
        steps = trajectory(about, mask.text(task.spec.prompt), events, result.usage)
        with paths.trajectory.open("w", encoding="utf-8") as file:
            json.dump(steps, file, indent=1)


def _main_model(config: AgentConfig, result: Result) -> str | None:
    """Returns the run's model. If others answered in its place, it returns the one that wrote the most."""
    models = result.usage.models if "model_changed" in result.flags else {}
    return max(models, key=lambda name: models[name].output_tokens, default=config.model)
