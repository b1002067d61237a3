"""Defines and loads agent.yaml, which says how a command-line agent is installed and run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from runner.agents.mcp_config import McpFormat
from runner.agents.parsers import OutputFormat
from runner.documents import Strict, load_yaml
from runner.errors import BadInput, suggest
from runner.files import bundled, safe_name
from runner.gateway.providers import ProviderName
from runner.task.limits import Network

_FILE_NAMES = ("agent.yaml", "agent.yml")


def _valid_hosts(hosts: list[str]) -> list[str]:
    try:
        TypeAdapter(Network).validate_python(hosts)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    return hosts


def _valid_container_path(path: str) -> str:
    if not path.startswith(("/", "~/")):
        raise ValueError(f"'{path}' would be inside the workspace. Start it with / or ~/")
    return path


Hosts = Annotated[list[str], AfterValidator(_valid_hosts)]
ContainerPath = Annotated[str, AfterValidator(_valid_container_path)]


class AgentSpec(Strict):
    """Describes a command-line agent, which Airlock installs once and can run in any task's image."""

    format: int = Field(default=1, ge=1, le=1)
    # The default is the file's name, or its folder's name if the file is agent.yaml.
    name: str = ""
    description: str = ""
    version: str | None = None
    # This script runs once, as root in the base image, and fills $PREFIX. Trials get $PREFIX/bin on the PATH.
    install: str | None = None
    # This command runs in the workspace, with the prompt on stdin.
    command: str = Field(min_length=1)
    # This command exits with 0 if the program can start in an image.
    check: str | None = None
    env: dict[str, str] = {}
    output: OutputFormat = "text"
    # A task's skills are copied to this folder, and its MCP servers are written to this file in this format.
    # Without a path, they are described in the prompt.
    skills_path: ContainerPath | None = None
    mcp_path: ContainerPath | None = None
    mcp_format: McpFormat = "standard"
    # The agent can call the APIs of these providers through the gateway.
    providers: list[ProviderName] = []
    # This is true for an agent that has no default model.
    needs_model: bool = False
    # The agent needs these logins inside its container, and then calls `hosts` by itself.
    secrets: list[str] = []
    hosts: Hosts = []
    # If --secret names one of these variables, the agent bypasses the gateway and calls that login's hosts.
    logins: dict[str, Hosts] = {}
    # This is false for a file that was written from the docs of the agent's makers, and never run.
    tried: bool = True

    @property
    def prefix(self) -> str:
        """The agent's install is mounted at this path."""
        return f"/opt/airlock/agents/{safe_name(self.name)}"


def built_in_agent_files() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(bundled("images").glob("agents/*/agent.yaml"))}


def load_agent_spec(source: str, other_names: Sequence[str] = ()) -> AgentSpec:
    """Loads a built-in agent, a file, or a folder's agent.yaml. An error may suggest one of `other_names`."""
    known = built_in_agent_files()
    path = Path(source).expanduser()
    candidates = (known.get(source, path), *(path / name for name in _FILE_NAMES))
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if file is None:
        if path.suffix in (".yaml", ".yml") or "/" in source:
            raise BadInput(f"{source}: there is no such agent file. Check the path.")
        raise BadInput(f"There is no agent '{source}'. {suggest(source, [*known, *other_names])}")
    program = load_yaml(file, AgentSpec)
    default = file.resolve().parent.name if file.name in _FILE_NAMES else file.stem
    return program.model_copy(update={"name": program.name or default})
