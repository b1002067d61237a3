"""Harbor's task format, which Terminal-Bench 2 and cline-bench use too."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from runner.documents import Document
from runner.errors import BadInput
from runner.files import read_text
from runner.task.formats import compose
from runner.task.formats.foreign import read_toml, starting_files, unknown_keys, unsupported
from runner.task.formats.harbor_config import Config, Environment
from runner.task.model import REFERENCE, SOLVE_SCRIPT, Spec, Task
from runner.task.tree import Entry, Tree, read_tree, with_runnable_scripts
from runner.units import format_size

# Harbor sets no limit where a task names none. Every Airlock trial has one.
STAND_INS = {"timeout": "8h", "memory": "8G", "cpus": 4, "pids": 8192, "disk": "20G"}
LIVE_NOTICE = (
    "Harbor's shared mode grades in the agent's own container, which is easier to cheat. "
    "--grading snapshot tightens that."
)
OPEN_NOTICE = "Harbor tasks have an open network unless they say otherwise. --network none tightens that."
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--(?=.*canary).*-->|#(?=.*canary).*)[ \t]*\n)*(?:[ \t]*\n)*", re.I)


def load(folder: Path) -> Task:
    document = read_toml(folder / "task.toml")
    config = document.parse(Config)
    for location, feature in _unsupported(config, folder):
        raise unsupported(document.place(*location.split(".")), feature)
    service = compose.main_service(folder / "environment")
    image = config.environment.docker_image or (
        None if "build" in service.model_fields_set else service.image
    )
    fields = _agent_side(config, service) | _verifier_side(config, service) | _description(config)
    fields |= {"prompt": _prompt(folder), "image": image, "limits": _limits(config, service)}
    spec = Document(document.path, fields).parse(Spec)
    grader, solution = _uploaded(folder / "tests"), _uploaded(folder / "solution")
    is_bundled = spec.verifier and (spec.verifier.image or "Dockerfile" in grader)
    if not grader.get("test.sh", Entry()).size and not is_bundled:
        raise BadInput(f"{folder}: tests/test.sh is missing or empty, so nothing grades the task. Add it.")
    has_recipe = (folder / "environment/Dockerfile").exists() or compose.find(folder / "environment")
    looser = {LIVE_NOTICE: spec.grading == "live", OPEN_NOTICE: spec.network == "open"}
    return Task(
        name=folder.name,
        folder=folder,
        spec=spec,
        template={} if has_recipe else starting_files(folder / "environment"),
        grader=grader,
        probes={REFERENCE: solution} if SOLVE_SCRIPT in solution else {},
        context={} if image else _context(folder / "environment", service.build),
        origin="harbor",
        notices=(*unknown_keys(config, document), *(notice for notice in looser if looser[notice])),
    )


def _unsupported(config: Config, folder: Path) -> Iterator[tuple[str, str]]:
    """Each with the key that asks for it."""
    verifier = config.verifier
    if config.steps:
        yield "steps", "multi-step tasks"
    for table, place in (("environment", config.environment), ("verifier.environment", verifier.environment)):
        if place and place.os.lower() != "linux":
            yield f"{table}.os", f"{place.os.title()} containers"
        for key, feature in (
            ("gpus", "GPUs"),
            ("tpu", "TPUs"),
            ("mcp_servers", "MCP servers that a task gives its agent"),
            ("skills_dir", "skills that a task gives its agent"),
        ):
            if place and getattr(place, key):
                yield f"{table}.{key}", feature
    if verifier.environment and verifier.environment.healthcheck:
        yield "verifier.environment.healthcheck", "a health check of the verifier's container"
    for service in {part.service for parts in (config.artifacts, verifier.collect) for part in parts} - {
        "main"
    }:
        yield "artifacts", f"sidecars (the service '{service}')"
    if any(step.user not in (None, config.agent.user or "root") for step in verifier.collect):
        yield "verifier.collect", "a collect command with a user of its own"
    if verifier.is_separate and compose.find(folder / "tests"):
        yield "verifier", "a Compose file in tests/"
    if (folder / "trajectory.json").exists():
        yield "", "a history for the agent (trajectory.json)"


def _prompt(folder: Path) -> str:
    prompt = _CANARY.sub("", read_text(folder / "instruction.md"))
    if not prompt.strip():
        raise BadInput(f"{folder / 'instruction.md'}: is empty. Write the prompt there.")
    return prompt


def _description(config: Config) -> dict[str, object]:
    metadata = config.metadata
    tags = metadata.get("tags", [])
    labels = [
        *(tags if isinstance(tags, list) else [tags]),
        metadata.get("category"),
        metadata.get("difficulty"),
    ]
    tags = dict.fromkeys(tag for tag in (*config.task.keywords, *labels) if tag and isinstance(tag, str))
    return {"tags": list(tags), "metadata": metadata, "version": config.task.version}


def _agent_side(config: Config, service: compose.Service) -> dict[str, object]:
    environment, health = config.environment, config.environment.healthcheck
    return {
        "workdir": environment.workdir or service.working_dir,
        "user": config.agent.user or service.user,
        "git": False,
        "env": service.environment | _variables(environment.env),
        "solution_env": {"DEBIAN_FRONTEND": "noninteractive"} | _variables(config.solution.env),
        "network": "none" if service.network_mode == "none" else config.agent.network(environment.baseline),
        "healthcheck": health
        and {
            "command": _in_bash(health.command),
            "interval": health.interval_sec,
            "timeout": health.timeout_sec,
            "start_period": health.start_period_sec,
            "retries": health.retries,
        },
    }


def _verifier_side(config: Config, service: compose.Service) -> dict[str, object]:
    verifier = config.verifier
    own = verifier.environment or Environment()
    collect = [_in_bash(step.command) for step in verifier.collect]
    command = _in_bash(
        f"cd {shlex.quote(own.workdir)} && /tests/test.sh" if own.workdir else "/tests/test.sh"
    )
    network = verifier.network((verifier.environment or config.environment).baseline)
    fields = {
        "grader_env": _variables(own.env | verifier.env),
        "grader_network": "none" if service.network_mode == "none" and not verifier.is_separate else network,
        # Harbor's verifier does not inherit the agent's user.
        "grader_user": verifier.user or service.user or ("root" if config.agent.user else None),
    }
    if not verifier.is_separate:
        return fields | {
            "grading": "live",
            "checks": [{"name": "reward", "reward": "; ".join([*collect, command])}],
        }
    for artifact in config.artifacts:
        for pattern in artifact.exclude:
            excluded = shlex.quote(f"*/{pattern.removeprefix('./').rstrip('/')}")
            collect.append(
                f"cd {shlex.quote(artifact.source)} && find . -path {excluded} -prune -exec rm -rf {{}} +"
            )
    artifacts = [artifact.source for artifact in config.artifacts]
    return fields | {
        "grading": "snapshot",
        "checks": [{"name": "reward", "reward": command}],
        "verifier": {
            "artifacts": list(dict.fromkeys([*artifacts, "/logs/artifacts"])),
            "collect": collect,
            "image": own.docker_image,
        },
    }


def _limits(config: Config, service: compose.Service) -> dict[str, object]:
    """One set serves both containers, so each limit is the larger of the two."""
    places = [config.environment, config.verifier.environment or config.environment]
    ceilings = service.deploy.resources.limits
    memory = (
        max(place.memory_mb or place.memory or 0 for place in places) or service.mem_limit or ceilings.memory
    )
    disk = max(place.storage_mb or place.storage or 0 for place in places)
    stated = {
        "timeout": config.agent.timeout_sec,
        "grader_timeout": config.verifier.timeout_sec,
        "build_timeout": config.environment.build_timeout_sec,
        "cpus": max(place.cpus or 0 for place in places) or service.cpus or ceilings.cpus,
        "memory": memory and format_size(memory),
        "disk": disk and format_size(disk),
    }
    return STAND_INS | {key: value for key, value in stated.items() if value}


def _variables(values: dict[str, str]) -> dict[str, str]:
    """Harbor fills a value only if the whole of it is one ${VAR}."""
    return {
        name: value if re.fullmatch(r"\$\{\w+(:-.*)?\}", value) else value.replace("${", "$${")
        for name, value in values.items()
    }


def _in_bash(command: str) -> str:
    return f"bash -c {shlex.quote(command)}"


def _uploaded(folder: Path) -> Tree:
    rules = folder / ".harborignore"
    if not rules.is_file():
        return with_runnable_scripts(read_tree(folder))
    ignored = GitIgnoreSpec.from_lines([*read_text(rules).splitlines(), "/.harborignore"])
    return with_runnable_scripts(
        {p: entry for p, entry in read_tree(folder).items() if not ignored.match_file(p)}
    )


def _context(environment: Path, build: compose.Build) -> Tree:
    folder = environment / build.context
    if not (folder / build.dockerfile).resolve().is_relative_to(environment.parent.resolve()):
        raise unsupported(environment, "a Dockerfile outside the task's folder")
    if not (folder / build.dockerfile).is_file():
        raise BadInput(f"{folder}: has no {build.dockerfile}. Add one, or name a docker_image in task.toml.")
    recipe = read_text(folder / build.dockerfile)
    for name, value in build.args.items():
        quoted = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
        default = quoted.replace("\\", "\\\\")
        recipe = re.sub(rf"(?m)^(\s*(?i:ARG)\s+{re.escape(name)})(=.*)?$", rf"\1={default}", recipe)
    # What the Compose file means is in the spec, so how it was saved must not change the task's digest.
    files = read_tree(folder, lambda path: path in compose.FILES and path not in recipe, modes=True)
    return files | {"Dockerfile": Entry(recipe.encode())}
