"""Defines how a command-line agent is installed and run. `agent_file` loads that from agent.yaml."""

import shlex
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, model_validator

from runner.agents.mcp_config import McpFormat
from runner.agents.parsers import OutputFormat
from runner.agents.variant import Variant, VariantServer
from runner.documents import Strict, error_at
from runner.errors import BadInput
from runner.files import bundled, safe_name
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


class PypiInstall(Strict):
    """Describes packages that are installed with a Python of their own, so that they run in any image."""

    # These are requirements as pip takes them. $VERSION stands for the agent's version.
    packages: list[str] = Field(min_length=1)
    # These commands of the packages go on the PATH.
    commands: list[Annotated[str, Field(pattern=r"^[\w.+-]+$")]] = []
    python: str = Field(default="3.12", pattern=r"^3\.\d+$")
    # These requirements replace the packages' own for the same names.
    overrides: list[Annotated[str, Field(pattern=r"^\S+$")]] = []
    # Releases after this day are ignored, so that a new dependency cannot change or break the agent.
    as_of: date | None = None

    def script(self, version: str) -> str:
        settings = {
            "python": self.python,
            "as_of": f"{self.as_of}T23:59:59Z" if self.as_of else "",
            "overrides": " ".join(self.overrides),
            "commands": " ".join(self.commands),
        }
        lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
        packages = shlex.join(package.replace("$VERSION", version) for package in self.packages)
        steps = (bundled("images") / "agents" / "install-from-pypi.sh").read_text()
        return "\n".join([*lines, f"set -- {packages}", steps])


class AgentKeys(Strict):
    """Holds the keys that an agent file and a loaded agent have in common."""

    format: int = Field(default=1, ge=1, le=1)
    # The default is the file's name, or its folder's name if the file is agent.yaml.
    name: str = ""
    description: str = ""
    version: str | None = None
    # This script runs once, as root in the base image, and fills $PREFIX. Trials get $PREFIX/bin on the PATH.
    install: str | None = None
    # These are installed before that script runs.
    pypi: PypiInstall | None = None
    # Any of these paths in --agent-dir makes the program a build of the user's own, as its name does.
    replaced_by: list[str] = []
    # This command exits with 0 if the program can start in an image.
    check: str | None = None
    env: dict[str, str] = {}
    output: OutputFormat = "text"
    # With `acp`, the command speaks the Agent Client Protocol on its stdin and stdout.
    protocol: Literal["acp"] | None = None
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

    @model_validator(mode="after")
    def _has_one_format(self) -> Self:
        if self.protocol and self.output != "text":
            raise error_at("output", "`protocol` says already what the command prints. Remove `output`.")
        return self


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
    def installs_by_version(self) -> bool:
        texts = [self.install or "", *(self.pypi.packages if self.pypi else ())]
        return any("$VERSION" in text or "${VERSION}" in text for text in texts)

    @property
    def install_script(self) -> str:
        """This is all that installs the program. It is empty if there is nothing to install."""
        version = self.version or ""
        parts = [self.pypi.script(version) if self.pypi else "", self.install or ""]
        if self.installs_by_version:
            parts.insert(0, f"VERSION={shlex.quote(version)}")
        return "\n".join(filter(None, parts))

    @property
    def shows_tool_calls(self) -> bool:
        return self.output != "text" or self.protocol is not None

    @property
    def gets_servers_by_protocol(self) -> bool:
        return self.protocol == "acp" and not self.mcp_path

    def at_version(self, version: str) -> Self:
        """Returns the program in another version. Raises BadInput if its install has only one."""
        if not self.installs_by_version:
            raise BadInput(
                f"{self.name} cannot be had in version {version}. Write $VERSION in its `install` or `pypi`."
            )
        # The day was chosen for the file's own version.
        pypi = self.pypi and self.pypi.model_copy(update={"as_of": None})
        return self if version == self.version else self.model_copy(update={"version": version, "pypi": pypi})

    @property
    def variant_servers(self) -> list[VariantServer]:
        return self.variant.servers if self.variant else []

    @property
    def prefix(self) -> str:
        """The agent's install is mounted at this path."""
        return f"/opt/airlock/agents/{safe_name(self.name)}"
