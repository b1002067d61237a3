"""Defines the content of a Harbor task.toml, in its old and new spellings.

Keys that Airlock does not use are listed too, so that they cause no warning.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from runner.task.formats.foreign import LenientModel, LenientText
from runner.task.limits import Network
from runner.task.model import AbsolutePath
from runner.units import Duration, Size


def _megabytes_by_default(value: object) -> object:
    is_bare_number = str(value).replace(".", "").isdigit()
    return f"{value}M" if is_bare_number else value


def _zero_as_none(value: object) -> object:
    return value or None


def _expand_short_artifact(value: object) -> object:
    """Reads an artifact that is just a path as `{source = PATH}`."""
    return {"source": value} if isinstance(value, str) else value


Megabytes = Annotated[Size, BeforeValidator(_megabytes_by_default)]


class HarborNetworkSettings(LenientModel):
    """Holds the network keys, which [environment], [agent] and [verifier] all have."""

    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: Network | None = None

    @model_validator(mode="after")
    def _hosts_go_with_their_mode(self) -> Self:
        if isinstance(self.allowed_hosts, list) and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts needs network_mode = "allowlist". Set it, or drop the hosts')
        return self

    def network(self, default: Network) -> Network:
        """Returns the network policy that this table sets, or `default` if it sets none."""
        if self.network_mode is None:
            return default
        if self.network_mode == "public":
            return "open"
        return self.allowed_hosts or "none"


class HarborHealthCheck(LenientModel):
    """Holds the [environment.healthcheck] table."""

    command: str
    interval_sec: Duration = 5.0
    timeout_sec: Duration = 30.0
    start_period_sec: Annotated[Duration | None, BeforeValidator(_zero_as_none)] = None
    start_interval_sec: Duration = 5.0
    retries: int = Field(default=3, ge=1)


class HarborMcpServer(LenientModel):
    """Holds one [[environment.mcp_servers]] table."""

    name: str
    # `http` is another name for `streamable-http`.
    transport: Literal["stdio", "sse", "streamable-http", "http"] = "sse"
    command: str | None = None
    args: list[LenientText] = []
    url: str | None = None
    headers: dict[str, LenientText] = {}


class HarborEnvironment(HarborNetworkSettings):
    """Holds an [environment] table, which describes the agent's container or the verifier's."""

    build_timeout_sec: Duration = 600.0
    docker_image: str | None = None
    os: str = "linux"
    workdir: AbsolutePath | None = None
    env: dict[str, LenientText] = {}
    healthcheck: HarborHealthCheck | None = None
    allow_internet: bool = True
    cpus: float | None = Field(default=None, gt=0)
    memory_mb: Megabytes | None = None
    storage_mb: Megabytes | None = None
    # These two are the old spellings of `memory_mb` and `storage_mb`.
    memory: Size | None = None
    storage: Size | None = None
    gpus: int = 0
    gpu_types: list[str] = []
    tpu: Any = None
    mcp_servers: list[HarborMcpServer] = []
    skills_dir: str | None = None

    @model_validator(mode="after")
    def _spellings_agree(self) -> Self:
        spellings = {"memory": (self.memory, self.memory_mb), "storage": (self.storage, self.storage_mb)}
        for key, (old, new) in spellings.items():
            if old and new and old != new:
                raise ValueError(f"{key} and {key}_mb disagree. Keep one of them")
        return self

    @property
    def default_network(self) -> Network:
        """Returns the network policy of an agent or verifier that sets none of its own."""
        return self.network("open" if self.allow_internet else "none")


class HarborAgent(HarborNetworkSettings):
    """Holds the [agent] table."""

    timeout_sec: Duration | None = None
    user: LenientText | None = None


class HarborCollectCommand(LenientModel):
    """Holds a [[verifier.collect]] command, which runs in the agent's container before grading."""

    command: str
    service: str = "main"
    timeout_sec: Duration = 60.0
    user: LenientText | None = None


class HarborVerifier(HarborNetworkSettings):
    """Holds the [verifier] table."""

    timeout_sec: Duration = 600.0
    user: LenientText | None = None
    env: dict[str, LenientText] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: HarborEnvironment | None = None
    collect: list[HarborCollectCommand] = []

    @model_validator(mode="after")
    def _has_one_mode(self) -> Self:
        if self.environment_mode == "shared" and self.environment:
            raise ValueError("a shared verifier has no environment of its own. Drop the mode, or the table")
        return self

    @property
    def is_separate(self) -> bool:
        """Returns whether the verifier runs in a container of its own, and not in the agent's."""
        return self.environment_mode == "separate" or self.environment is not None


class HarborArtifact(LenientModel):
    """Names a path that is copied from the agent's container to a separate verifier."""

    source: str
    destination: str | None = None
    exclude: list[str] = []
    service: str = "main"


class HarborPackage(LenientModel):
    """Holds the [task] table, which describes the task as a published package."""

    name: str = ""
    version: LenientText | None = None
    description: str = ""
    authors: list[Any] = []
    keywords: list[LenientText] = []


class HarborSolution(LenientModel):
    """Holds the [solution] table."""

    env: dict[str, LenientText] = {}


class HarborConfig(LenientModel):
    """Holds a whole task.toml."""

    schema_version: LenientText = ""
    version: LenientText = ""
    source: str = ""
    task: HarborPackage = Field(default_factory=HarborPackage)
    metadata: dict[str, Any] = {}
    agent: HarborAgent = Field(default_factory=HarborAgent)
    verifier: HarborVerifier = Field(default_factory=HarborVerifier)
    environment: HarborEnvironment = Field(default_factory=HarborEnvironment)
    solution: HarborSolution = Field(default_factory=HarborSolution)
    artifacts: list[Annotated[HarborArtifact, BeforeValidator(_expand_short_artifact)]] = []
    steps: list[Any] = []
    multi_step_reward_strategy: str = "mean"
