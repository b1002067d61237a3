"""agent.yaml: a program that Airlock installs once, and runs in any task's image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from runner.agents.parsers import Format
from runner.documents import Strict, load_yaml
from runner.errors import BadInput, suggest
from runner.files import bundled, safe_name
from runner.gateway.providers import ProviderName
from runner.task.limits import Network

_FILE_NAMES = ("agent.yaml", "agent.yml")


def _hosts(hosts: list[str]) -> list[str]:
    try:
        TypeAdapter(Network).validate_python(hosts)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    return hosts


Hosts = Annotated[list[str], AfterValidator(_hosts)]


class AgentSpec(Strict):
    format: int = Field(default=1, ge=1, le=1)
    # By default the file's name, or its folder's if the file is agent.yaml.
    name: str = ""
    description: str = ""
    version: str | None = None
    # Runs once, as root in the base image, and fills $PREFIX. $PREFIX/bin joins the PATH of trials.
    install: str | None = None
    # Runs in the workspace, with the prompt on stdin.
    command: str = Field(min_length=1)
    # Exits 0 if the program can start in an image.
    check: str | None = None
    env: dict[str, str] = {}
    output: Format = "text"
    # The APIs that it can call through the gateway.
    providers: list[ProviderName] = []
    # Whether it has no model of its own choosing.
    needs_model: bool = False
    # Logins that the gateway cannot hold, and the hosts that it then calls by itself.
    secrets: list[str] = []
    hosts: Hosts = []
    # With one of these as a secret, it leaves the gateway out and calls those hosts.
    logins: dict[str, Hosts] = {}
    # False for one that was written from its makers' docs, and never run.
    tried: bool = True

    @property
    def prefix(self) -> str:
        return f"/opt/airlock/agents/{safe_name(self.name)}"


def built_in_agent_files() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(bundled("images").glob("agents/*/agent.yaml"))}


def load_agent_spec(source: str, other_names: Sequence[str] = ()) -> AgentSpec:
    """`source` is a built-in name, a file, or a folder that holds agent.yaml."""
    known, path = built_in_agent_files(), Path(source).expanduser()
    candidates = (known.get(source, path), *(path / name for name in _FILE_NAMES))
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if file is None:
        if path.suffix in (".yaml", ".yml") or "/" in source:
            raise BadInput(f"{source}: there is no such agent file. Check the path.")
        raise BadInput(f"There is no agent '{source}'. {suggest(source, [*known, *other_names])}")
    program = load_yaml(file, AgentSpec)
    default = file.resolve().parent.name if file.name in _FILE_NAMES else file.stem
    return program.model_copy(update={"name": program.name or default})
