"""Defines how a command-line agent is installed and run. `agent_file` loads that from agent.yaml."""

from typing import Annotated

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from runner.agents.mcp_config import McpFormat
from runner.agents.parsers import OutputFormat
from runner.agents.variant import Variant, VariantServer
from runner.documents import Strict
from runner.files import safe_name
from runner.gateway.providers import ProviderName
from runner.task.limits import Network
from runner.task.patterns import PathPattern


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


class AgentKeys(Strict):
    """Holds the keys that an agent file and a loaded agent have in common."""

    format: int = Field(default=1, ge=1, le=1)
    # The default is the file's name, or its folder's name if the file is agent.yaml.
    name: str = ""
    description: str = ""
    version: str | None = None
    # This script runs once, as root in the base image, and fills $PREFIX. Trials get $PREFIX/bin on the PATH.
    install: str | None = None
    # This command exits with 0 if the program can start in an image.
    check: str | None = None
    env: dict[str, str] = {}
    output: OutputFormat = "text"
    # A variant's instructions are written to this file.
    instructions_path: ContainerPath | None = None
    # These lines of a .gitignore match the instructions that the agent reads in a repo. The first is a name.
    repo_instructions_paths: list[PathPattern] = []
    # Skills are copied to this folder, and MCP servers are written to this file in this format. Without a
    # path, a task's are described in the prompt, and a variant's are refused.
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


class AgentSpec(AgentKeys):
    """Describes a command-line agent, which Airlock installs once and can run in any task's image."""

    # This command runs in the workspace, with the prompt on stdin. It includes a variant's arguments.
    command: str = Field(min_length=1)
    # A variant keeps the `name` of its base, and so shares that agent's install.
    variant: Variant | None = None

    @property
    def title(self) -> str:
        """This is the name under which a run shows the agent."""
        return self.variant.name if self.variant else self.name

    @property
    def variant_servers(self) -> list[VariantServer]:
        return self.variant.servers if self.variant else []

    @property
    def prefix(self) -> str:
        """The agent's install is mounted at this path."""
        return f"/opt/airlock/agents/{safe_name(self.name)}"
