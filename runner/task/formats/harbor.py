"""Loads a task in Harbor's format, which Terminal-Bench 2 and cline-bench use too.

The loader translates task.toml and the Compose file into the settings of a task.yaml, and validates those.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from runner.documents import Document
from runner.errors import BadInput, suggest
from runner.files import read_text
from runner.task.formats import compose, compose_services
from runner.task.formats.compose import Compose
from runner.task.formats.compose_config import ComposeService
from runner.task.formats.foreign import read_toml, starting_files, unknown_keys, unsupported
from runner.task.formats.harbor_config import (
    HarborArtifact,
    HarborConfig,
    HarborEnvironment,
    HarborHealthCheck,
    HarborMcpServer,
)
from runner.task.model import REFERENCE, SOLVE_SCRIPT, McpServer, Task, TaskSpec
from runner.task.services import MAIN
from runner.task.tree import Tree, read_tree, with_runnable_scripts
from runner.units import format_size

# Harbor sets no limit where a task names none. Every Airlock trial has limits, so these generous ones apply.
_DEFAULT_LIMITS = {"timeout": "8h", "memory": "8G", "cpus": 4, "pids": 8192, "disk": "20G"}
OPEN_NOTICE = "Harbor tasks have an open network unless they say otherwise. --network none tightens that."
# Benchmarks open their prompts with canary comments, which mark them for removal from training data.
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--(?=.*canary).*-->|#(?=.*canary).*)[ \t]*\n)*(?:[ \t]*\n)*", re.I)


def load(folder: Path) -> Task:
    document = read_toml(folder / "task.toml")
    config = document.parse(HarborConfig)
    if feature := next(_unsupported_features(config, folder), None):
        raise unsupported(document.place(*feature.key.split(".")), feature.description)
    environment = folder / "environment"
    composed = compose.read(environment, _escape_variables(config.environment.env))
    image = _prebuilt_image(config, composed.main)
    services, service_files = compose_services.translate(
        composed, image, _collected_from_services(config, composed, document)
    )
    settings = {
        "prompt": _prompt(folder),
        "image": image,
        "platform": composed.main.named_platform,
        "services": services,
        "limits": _limits(config, composed.main),
        **_descriptive_settings(config),
        **_agent_settings(config, composed),
        **_grader_settings(config, composed),
    }
    spec = Document(document.path, settings).parse(TaskSpec)
    grader = _uploaded_files(folder / "tests")
    solution = _uploaded_files(folder / "solution")
    has_test_script = "test.sh" in grader and grader["test.sh"].size > 0
    tests_are_in_image = spec.verifier and (spec.verifier.image or "Dockerfile" in grader)
    if not has_test_script and not tests_are_in_image:
        raise BadInput(f"{folder}: tests/test.sh is missing or empty, so nothing grades the task. Add it.")
    # With neither a Dockerfile nor a Compose file, environment/ holds the workspace's first files.
    describes_image = (environment / "Dockerfile").exists() or (environment / compose.FILE_NAME).exists()
    notices = list(unknown_keys(config, document))
    if spec.network == "open":
        notices.append(OPEN_NOTICE)
    return Task(
        name=folder.name,
        folder=folder,
        spec=spec,
        template={} if describes_image else starting_files(environment),
        grader=grader,
        probes={REFERENCE: solution} if SOLVE_SCRIPT in solution else {},
        context={} if spec.image else composed.build_context(composed.main.build),
        service_files=service_files,
        origin="harbor",
        notices=tuple(notices),
    )


class _UnsupportedFeature(NamedTuple):
    """Describes something that a task needs and Airlock lacks."""

    # This dotted key of task.toml asks for the feature. It is empty if no key does.
    key: str
    description: str


def _unsupported_features(config: HarborConfig, folder: Path) -> Iterator[_UnsupportedFeature]:
    verifier = config.verifier
    if config.steps:
        yield _UnsupportedFeature("steps", "multi-step tasks")
    yield from _unsupported_in_environment("environment", config.environment)
    if verifier.environment:
        yield from _unsupported_in_environment("verifier.environment", verifier.environment)
        if verifier.environment.healthcheck:
            description = "a health check of the verifier's container"
            yield _UnsupportedFeature("verifier.environment.healthcheck", description)
    agent_user = config.agent.user or "root"
    if any(
        command.user not in (None, agent_user if command.service == MAIN else None)
        for command in verifier.collect
    ):
        yield _UnsupportedFeature("verifier.collect", "a collect command with a user of its own")
    if verifier.is_separate and (folder / "tests" / compose.FILE_NAME).exists():
        yield _UnsupportedFeature("verifier", "a Compose file in tests/")
    if (folder / "trajectory.json").exists():
        yield _UnsupportedFeature("", "a history for the agent (trajectory.json)")


def _unsupported_in_environment(table: str, environment: HarborEnvironment) -> Iterator[_UnsupportedFeature]:
    if environment.os.lower() != "linux":
        yield _UnsupportedFeature(f"{table}.os", f"{environment.os.title()} containers")
    if environment.gpus:
        yield _UnsupportedFeature(f"{table}.gpus", "GPUs")
    if environment.tpu:
        yield _UnsupportedFeature(f"{table}.tpu", "TPUs")


def _prompt(folder: Path) -> str:
    prompt = _CANARY.sub("", read_text(folder / "instruction.md"))
    if not prompt.strip():
        raise BadInput(f"{folder / 'instruction.md'}: is empty. Write the prompt there.")
    return prompt


def _prebuilt_image(config: HarborConfig, service: ComposeService) -> str | None:
    """Returns the image that the task names, or None if the task's image has to be built."""
    if config.environment.docker_image:
        return config.environment.docker_image
    return None if service.is_built else service.image


def _collected_from_services(
    config: HarborConfig, composed: Compose, document: Document
) -> dict[str, dict[str, list[str]]]:
    """Returns the `collect` commands and the `artifacts` of each service other than `main`."""
    collected: dict[str, dict[str, list[str]]] = defaultdict(lambda: {"collect": [], "artifacts": []})
    for step in config.verifier.collect:
        collected[step.service]["collect"].append(step.command)
    for artifact in config.artifacts:
        settings = collected[artifact.service]
        # Only a separate verifier gets artifacts.
        if config.verifier.is_separate:
            settings["collect"] += _exclusion_commands(artifact)
            settings["artifacts"].append(artifact.source)
    collected.pop(MAIN, None)
    for name in sorted(collected.keys() - composed.services.keys()):
        hint = suggest(name, composed.services)
        raise BadInput(f"{document.path}: names the service '{name}', which the task lacks. {hint}")
    return collected


def _limits(config: HarborConfig, service: ComposeService) -> dict[str, object]:
    """Returns one set of limits for the agent's container and the verifier's, the larger of each."""
    environments = [config.environment, config.verifier.environment or config.environment]
    cpus = max(environment.cpus or 0 for environment in environments)
    memory = max(environment.memory_mb or environment.memory or 0 for environment in environments)
    disk = max(environment.storage_mb or environment.storage or 0 for environment in environments)
    stated = {
        "timeout": config.agent.timeout_sec,
        "grader_timeout": config.verifier.timeout_sec,
        "build_timeout": config.environment.build_timeout_sec,
        "cpus": cpus,
        "memory": format_size(memory) if memory else None,
        "disk": format_size(disk) if disk else None,
    }
    # The Compose file counts only where task.toml says nothing.
    limits = _DEFAULT_LIMITS | compose_services.limits_of(service)
    return limits | {key: value for key, value in stated.items() if value}


def _descriptive_settings(config: HarborConfig) -> dict[str, object]:
    metadata = config.metadata
    own_tags = metadata.get("tags", [])
    if not isinstance(own_tags, list):
        own_tags = [own_tags]
    labels = [*config.task.keywords, *own_tags, metadata.get("category"), metadata.get("difficulty")]
    tags = [label for label in labels if label and isinstance(label, str)]
    return {"tags": list(dict.fromkeys(tags)), "metadata": metadata, "version": config.task.version}


def _agent_settings(config: HarborConfig, composed: Compose) -> dict[str, object]:
    environment = config.environment
    service = composed.main
    own_check = environment.healthcheck and _healthcheck(environment.healthcheck)
    network = config.agent.network(environment.default_network)
    return {
        "workdir": environment.workdir or service.working_dir,
        "user": config.agent.user or service.user,
        "git": False,
        "env": composed.environment_of(service) | _escape_variables(environment.env),
        "solution_env": {"DEBIAN_FRONTEND": "noninteractive"} | _escape_variables(config.solution.env),
        "network": "none" if compose_services.is_offline(service, composed) else network,
        "healthcheck": own_check or compose_services.healthcheck_of_main(service),
        "skills_dir": environment.skills_dir,
        "mcp_servers": [_mcp_server(server) for server in environment.mcp_servers],
    }


def _mcp_server(server: HarborMcpServer) -> dict[str, object]:
    settings = server.model_dump(include=set(McpServer.model_fields))
    return settings | {"transport": "streamable-http"} if server.transport == "http" else settings


def _healthcheck(check: HarborHealthCheck) -> dict[str, object]:
    return {
        "command": _in_bash(check.command),
        "interval": check.interval_sec,
        "timeout": check.timeout_sec,
        "start_period": check.start_period_sec,
        "retries": check.retries,
    }


def _grader_settings(config: HarborConfig, composed: Compose) -> dict[str, object]:
    service = composed.main
    verifier = config.verifier
    environment = verifier.environment or HarborEnvironment()
    network = verifier.network((verifier.environment or config.environment).default_network)
    if compose_services.is_offline(service, composed) and not verifier.is_separate:
        network = "none"
    user = verifier.user or service.user
    # Harbor's verifier does not inherit the agent's user.
    if config.agent.user and not user:
        user = "root"
    settings: dict[str, object] = {
        "grader_env": _escape_variables(environment.env | verifier.env),
        "grader_network": network,
        "grader_user": user,
    }

    collect_commands = [_in_bash(step.command) for step in verifier.collect if step.service == MAIN]
    test_script = "/tests/test.sh"
    if environment.workdir:
        test_script = f"cd {shlex.quote(environment.workdir)} && {test_script}"
    if verifier.is_separate:
        command = _in_bash(test_script)
        artifacts = [artifact for artifact in config.artifacts if artifact.service == MAIN]
        exclusions = [command for artifact in artifacts for command in _exclusion_commands(artifact)]
        settings["grading"] = "snapshot"
        settings["verifier"] = {
            "artifacts": list(
                dict.fromkeys([*(artifact.source for artifact in artifacts), "/logs/artifacts"])
            ),
            "collect": [*collect_commands, *exclusions],
            "image": environment.docker_image,
        }
    else:
        command = "; ".join([*collect_commands, _in_bash(test_script)])
        settings["grading"] = "hardened"
    settings["checks"] = [{"name": "reward", "reward": command}]
    return settings


def _exclusion_commands(artifact: HarborArtifact) -> Iterator[str]:
    """Yields commands that delete what an artifact excludes, so that the verifier does not get it."""
    for pattern in artifact.exclude:
        excluded = shlex.quote("*/" + pattern.removeprefix("./").rstrip("/"))
        yield f"cd {shlex.quote(artifact.source)} && find . -path {excluded} -prune -exec rm -rf {{}} +"


def _escape_variables(values: dict[str, str]) -> dict[str, str]:
    """Escapes each ${VAR} that Airlock would fill and Harbor would not. Harbor fills only a whole value."""
    escaped = {}
    for name, value in values.items():
        is_one_variable = re.fullmatch(r"\$\{\w+(:-.*)?\}", value)
        escaped[name] = value if is_one_variable else value.replace("${", "$${")
    return escaped


def _in_bash(command: str) -> str:
    return f"bash -c {shlex.quote(command)}"


def _uploaded_files(folder: Path) -> Tree:
    """Returns the files of tests/ or solution/ that Harbor would upload, honouring .harborignore."""
    files = read_tree(folder)
    ignore_file = folder / ".harborignore"
    if ignore_file.is_file():
        ignored = GitIgnoreSpec.from_lines([*read_text(ignore_file).splitlines(), "/.harborignore"])
        files = {path: entry for path, entry in files.items() if not ignored.match_file(path)}
    return with_runnable_scripts(files)
